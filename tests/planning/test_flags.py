"""A flag sets its own field and what plainly follows from it, or else it is refused."""

import inspect
import random
import shutil
from itertools import combinations

import numpy as np
import pytest
from torch import nn

from gene_nas import Task, plan_search, plan_training, run_search, train_model
from gene_nas.planning.dry_run import flag_values
from gene_nas.spec.search import SEARCH_OPTIONS
from gene_nas.spec.training import TRAIN_OPTIONS
from search_spaces import convnet, mlp

RACE = {"halvings"}
LENGTH = {"steps", "epochs", "warmup_steps", *RACE}
SIZE = {*LENGTH, "batch_size", "lr", "probe_size"}  # what is fitted to the number of training samples
SELECTION = {"score", "metric", "validation_share", "folds", *SIZE}
LIMITED = {"screen", "score"}  # of a benchmark
# A value for each flag, and the other flags whose defaults may follow from it.
FLAGS = {
    "holdout": (0.3, SIZE),
    "validation_share": (0.1, {"metric", "folds", *SIZE}),
    "samples": (9, RACE),
    "seed": (3, {"train_seed"}),
    "train_seed": (4, set()),
    "score": ("train-loss", {"folds", *RACE}),
    "metric": ("f1", SELECTION),
    "max_params": (5000, LIMITED),
    "max_macs": (50_000, LIMITED),
    "max_latency_ms": (2.0, LIMITED),
    "limits": ({"parameters": 900.0}, LIMITED),
    "front": ("macs", {"samples", *LIMITED}),
    "sampler": ("evolution", set()),
    "generations": (2, set()),
    "population": (6, set()),
    "screen": ("naswot", RACE),
    "finalists": (4, RACE),
    "halvings": (1, set()),
    "repeats": (2, set()),
    "folds": (3, {"validation_share", "metric", "halvings", *SIZE}),
    "resolution": (20, set()),
    "channels": (8, set()),
    "cells_per_stage": (2, set()),
    "init": ("kaiming", set()),
    "epochs": (7, LENGTH),
    "steps": (90, LENGTH),
    "batch_size": (24, LENGTH),
    "augment": (True, set()),
    "flip": (False, set()),
    "lr": (0.003, set()),
    "warmup_steps": (5, set()),
    "decay": ("constant", set()),
    "momentum": (0.5, set()),
    "weight_decay": (0.01, set()),
    "precision": ("bfloat16", set()),
    "class_weights": (True, set()),
    "probe_size": (400, set()),
    "probe_gradients": (9, set()),
    "probe_schedule": ("adaptive", set()),
    "probe_growth": (3.0, set()),
    "probe_tolerance": (0.1, set()),
    "probe_batch_norm": ("alone", set()),
    "time_budget": (2.0, set()),
    "timeout": (3.0, set()),
    "workers": (1, set()),
    "threads": (2, set()),
}
KINDS = ("table", "photos", "matrix", "task", "digits", "cells")
PAIRS = 24


def values(plan):
    return flag_values(plan.spec, plan.spec.strategy, plan.spec.recipe, plan.resources)


@pytest.mark.parametrize(
    ("given", "rule"),
    [
        ({}, "share"),
        ({"preset": "smoke"}, "share"),
        ({"preset": "paper"}, "alone"),
        ({"score": "influence-loss"}, "alone"),
        ({"score": "influence-loss", "probe_batch_norm": "share"}, "share"),
    ],
)
def test_the_rule_for_batch_norm(given, rule, empty_folder):
    assert plan_search(**given).spec.recipe.probe_batch_norm == rule


def seeded_pairs(kind):
    """Return pairs that hold every flag at least once."""
    shuffler = random.Random(kind)
    names = shuffler.sample(sorted(FLAGS), len(FLAGS))
    pairs = [*zip(names[::2], names[1::2], strict=False), (names[-1], names[0])]
    return pairs + shuffler.sample(list(combinations(names, 2)), max(PAIRS - len(pairs), 0))


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_two_flags_set_their_fields_and_no_others(kind, data, empty_folder):
    default = plan_search(**data[kind])
    accepted = 0
    for pair in seeded_pairs(kind):
        given = {name: FLAGS[name][0] for name in pair}
        try:
            plan = plan_search(**data[kind], **given)
        except ValueError as error:
            assert any(name in str(error) or str(value) in str(error) for name, value in given.items()), given
            continue
        accepted += 1
        after = values(plan)
        assert {name: after[name] for name in pair} == given
        changed = {name for name, value in values(default).items() if after[name] != value}
        assert changed <= {*pair, *FLAGS[pair[0]][1], *FLAGS[pair[1]][1]}, given
        if "holdout" not in pair:
            assert plan.held_out == default.held_out > 0
    assert accepted >= PAIRS // 3
    assert not list(empty_folder.iterdir())


@pytest.mark.parametrize(
    ("kind", "flags", "message"),
    [
        ("table", {"probe_size": 400}, "larger than the 364 training samples"),
        ("table", {"preset": "thorough"}, "cannot fit this data.* only 24 steps"),
        ("table", {"preset": "paper"}, "cannot fit this data"),
        ("table", {"momentum": 0.5}, "`momentum` cannot apply.* own optimiser"),
        ("table", {"weight_decay": 0.1}, "`weight_decay` cannot apply.* own optimiser"),
        ("table", {"channels": 8}, "`channels` cannot apply"),
        ("table", {"augment": True}, "`augment` cannot apply.* not read as images"),
        ("table", {"population": 3}, "`population` cannot apply.* not evolution"),
        ("table", {"probe_tolerance": 0.1}, "`probe_tolerance` cannot apply.* not adaptive"),
        ("table", {"no_stages": True, "halvings": 2}, "`no_stages` trains every candidate"),
        ("digits", {"finalists": 4}, "`finalists` cannot apply.* needs a screen"),
        ("digits", {"latency": lambda path, candidate: 1}, "`latency` cannot apply.* `max_latency_ms`"),
        ("table", {"front": "validation_loss"}, "`front` takes a cost that is known before training"),
        ("table", {"front": "watts"}, "unknown measurement 'watts'"),
        ("digits", {"cells": [6111]}, "another space than the data's default, give `space`"),
        ("digits", {"flip": True}, "`flip` cannot apply"),
        ("photos", {"channels": 8}, "`channels` cannot apply.* `space`"),
        ("photos", {"score": "az-nas"}, "az-nas needs networks that it can resize.* `space`"),
        ("cells", {"sampler": "exhaustive", "samples": 3}, "`samples` cannot apply"),
        ("table", {"score": "naswot", "epochs": 3}, "`epochs` cannot apply.* needs no training"),
        ("table", {"score": "naswot", "probe_size": 9}, "`probe_size` cannot apply.* needs no training"),
        ("cells", {"score": "naswot", "lr": 0.1}, "`lr` cannot apply.* give it to train"),
        ("task", {"class_weights": True}, "`class_weights` cannot apply.* numbers"),
        ("table", {"holdout": 0.001}, "holds out none of the 569 rows: raise `holdout`"),
        ("table", {"validation_share": 0.001}, "raise `validation_share`"),
        ("table", {"validation_share": 0, "metric": "f1"}, "`metric` selects on validation samples"),
        ("task", {"device": "cpu", "workers_per_gpu": 2}, "`workers_per_gpu` cannot apply"),
        ("task", {"steps": 2.5}, "steps must be a whole number"),
        ("task", {"limits": 3}, "limits must be a mapping"),
        ("task", {"class_weights": "no"}, "class_weights must be True or False"),
        ("task", {"samples": "3"}, "samples must be a number"),
    ],
)
def test_what_cannot_apply_is_refused(kind, flags, message, data):
    with pytest.raises(ValueError, match=message):
        plan_search(**data[kind], **flags)


def test_what_does_apply_is_taken(data):
    assert plan_search(**data["task"], momentum=0.5).spec.final_recipe.momentum == 0.5
    assert not plan_search(**data["table"], augment=False).spec.recipe.augment
    assert plan_search(**data["table"], preset="thorough", steps=400).spec.strategy.score == "validation-loss"
    assert plan_search(**data["photos"], preset="smoke").spec.space == "nb201"


def test_a_training_free_search_takes_what_its_winner_inherits_and_asks_for_no_length(data):
    final = plan_search(**data["task"], score="naswot", lr=0.003, batch_size=24).spec.final_recipe
    assert (final.lr, final.batch_size) == (0.003, 24)
    assert plan_search(**data["cells"], score="naswot", class_weights=True).spec.final_recipe.class_weights
    assert not plan_search(**data["table"], score="naswot", preset="paper").spec.strategy.trains


def test_own_validation_samples_leave_no_share_to_give():
    pair = np.zeros((20, 2), np.float32), np.arange(20) % 2
    with pytest.raises(ValueError, match="own validation set"):
        plan_search("mlp", Task(pair, validation=pair), validation_share=0.3)


def test_a_sampler_that_learns_races_in_each_generation(data):
    result = run_search(**data["matrix"], sampler="evolution", samples=8, generations=2, steps=40, workers=1)
    stopped = [trial.generation for trial in result.trials if trial.status == "stopped"]
    assert sorted(stopped) == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("space", "shape", "dtype"),
    [(mlp, (60, 5), float), (convnet, (20, 80, 80, 3), np.uint8), (convnet, (20, 12, 12), float)],
)
def test_a_wrapped_space_gets_the_data_as_the_space_does(space, shape, dtype):
    def wrapped(trial, task):
        model, optimizer = space(trial, task)
        return nn.Sequential(model), optimizer

    def unrelated(trial, task):
        return nn.Sequential(nn.Flatten(), nn.LazyLinear(task.outputs))

    pair = np.random.default_rng(0).uniform(0, 255, shape).astype(dtype), np.arange(shape[0]) % 2
    built_in, own, other = (plan_search(each, pair) for each in (space, wrapped, unrelated))
    assert (own.spec.recipe, own.spec.final_recipe) == (built_in.spec.recipe, built_in.spec.final_recipe)
    assert own.problem.task.fingerprint() == built_in.problem.task.fingerprint() != other.problem.task.fingerprint()


def test_a_training_refuses_what_cannot_apply_too(data):
    arch = {"depth": 0, "thresholds": 0, "lr": 0.01, "weight_decay": 0.1}
    with pytest.raises(ValueError, match="`channels` cannot apply"):
        plan_training(arch, "mlp", **data["table"], channels=8)
    assert plan_training(0, momentum=0.5).spec.recipe.momentum == 0.5


def test_a_training_takes_from_its_run_only_what_still_holds(data, empty_folder):
    run_search(**data["table"], samples=2, steps=4, metric="f1", workers=1, out="run")
    other_column = plan_training("run", target="a").spec
    assert (other_column.target_kind, other_column.metric) == ("numbers", "rmse")
    moved = shutil.copy(data["table"]["dataset"], empty_folder / "moved.csv")
    run_search(dataset=moved, out="run", workers=1)
    assert plan_training("run").spec.dataset == str(moved)
    train_model("run", epochs=1, metric="auc", out="model")
    assert plan_training("run", out="model").spec.metric == "auc"
    with pytest.raises(ValueError, match="was tested by auc"):
        plan_training("run", metric="f1", out="model")


def test_a_run_goes_on_only_with_its_own_table_of_latencies(empty_folder):
    table = empty_folder / "device.csv"
    flags = {"cells": [6111, 21], "score": "params", "latency": table, "max_latency_ms": 5, "workers": 1, "out": "run"}
    table.write_text("index,latency_ms\n6111,4\n21,2\n")
    assert run_search("nb201", **flags).best.index == 6111
    table.write_text("index,latency_ms\n21,2.0\n6111,4.0\n")
    assert run_search("nb201", **flags).best.index == 6111
    table.write_text("index,latency_ms\n6111,40\n21,2\n")
    with pytest.raises(ValueError, match="other times in its table"):
        run_search("nb201", **flags)


@pytest.mark.parametrize(("function", "options"), [(run_search, SEARCH_OPTIONS), (train_model, TRAIN_OPTIONS)])
def test_the_functions_name_their_flags_and_take_no_others(function, options):
    assert options.keys() <= inspect.signature(function).parameters.keys()
    with pytest.raises(TypeError, match="epocs"):
        function("0", epocs=3)
