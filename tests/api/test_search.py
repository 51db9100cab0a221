import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from gene_nas import run_search
from gene_nas.cli import main
from gene_nas.errors import UserError
from search_spaces import NasBench201, NatsSize
from tests.api.own import QUICK

TINY = {"steps": 1, "channels": 1, "cells_per_stage": 1, "batch_size": 4, "probe_size": 4}


def mlp(width, activation=nn.ReLU):
    return lambda classes: nn.Sequential(nn.Flatten(), nn.LazyLinear(width), activation(), nn.Linear(width, classes))


class Scaled(nn.Module):
    def __init__(self, classes, factor):
        super().__init__()
        self.linear, self.factor = nn.Linear(64, classes), factor

    def forward(self, x):
        return SimpleNamespace(logits=self.linear(x.flatten(1).squeeze()) * self.factor)


class Narrow(NatsSize):
    def __len__(self):
        return 3


@pytest.fixture
def search(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments, **options: run_search(*arguments, **QUICK | {"workers": 1} | options)


@pytest.mark.slow
def test_the_call_and_the_command_do_the_same(search, capsys):
    seen = []
    ranking = search(samples=3, seed=np.int64(1), channels=2, on_trial=seen.append)
    with pytest.raises(SystemExit):
        main("search --preset smoke --steps 4 --samples 3 --seed 1 --channels 2 --workers 1 --out other --json".split())  # noqa: SIM905
    shown = json.loads(capsys.readouterr().out)["ranking"]
    assert [(trial.index, trial.gene) for trial in ranking] == [(trial["index"], trial["gene"]) for trial in shown]
    assert ranking == sorted(seen, key=lambda trial: trial.gene)


@pytest.mark.slow
def test_the_fast_preset_selects_by_its_own_score_and_resumes_a_run_that_selects_by_gene(tmp_path):
    def selected_by(name, **options):
        run_search("nb201", samples=3, workers=1, out=tmp_path / name, **TINY, **options)
        return json.loads((tmp_path / name / "summary.json").read_text())["selected_by"]

    assert selected_by("new") == "meco-flow-loss"
    assert selected_by("old", score="gene") == selected_by("old") == "gene"
    with pytest.raises(UserError, match="score was gene and is now flow-loss"):
        selected_by("old", score="flow-loss")


@pytest.mark.slow
def test_all_the_models_are_trained_whatever_the_preset_screens(search):
    ranking = search(
        {f"mlp {width}": mlp(width) for width in range(1, 21)}, steps=1, batch_size=4, probe_size=4, preset="fast"
    )
    assert {trial.arch for trial in ranking} == {f"mlp {width}" for width in range(1, 21)}
    assert all(trial.parameters == 75 * (trial.index + 1) + 10 for trial in ranking)


def test_a_model_keeps_its_weights_and_gets_the_images_as_they_are(search):
    def zeroed(classes):
        model = nn.Sequential(nn.Conv2d(3, classes, (5, 7)), nn.Flatten())
        for parameter in model.parameters():
            nn.init.zeros_(parameter)
        return model

    data = np.random.default_rng(0).integers(0, 256, (12, 5, 7, 3)), list("abc") * 4
    (trial,) = search({"zeroed": zeroed}, data, preset="paper", steps=1)
    assert trial.measures["tse"] == pytest.approx(np.log(3))


def test_models_that_share_a_part_do_not_train_each_other(search):
    body, head = nn.Linear(64, 8), nn.Linear(8, 10)
    weights, state = body.weight.clone(), torch.get_rng_state()
    first, second = search(dict.fromkeys("ab", lambda _: nn.Sequential(nn.Flatten(), body, head)))
    assert first.gene == second.gene
    assert torch.equal(body.weight, weights)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_scripted_model_scores_as_its_source(search):
    def linear(classes):
        return nn.Sequential(nn.Flatten(), nn.Linear(64, classes))

    first, second = search({"plain": linear, "scripted": lambda classes: torch.jit.script(linear(classes))})
    assert first.gene == pytest.approx(second.gene)


def test_a_model_in_evaluation_mode_is_trained_as_usual_and_frozen_layers_stay_so(search):
    def normed(classes, frozen=lambda model: None):
        model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), *mlp(4)(classes))
        frozen(model)
        return model

    models = {
        "plain": normed,
        "loaded": lambda n: normed(n).eval(),
        "frozen": lambda n: normed(n, lambda m: m[1].eval()),
    }
    losses = {trial.arch: trial.measures["tse"] for trial in search(models)}
    assert losses["plain"] == losses["loaded"] != losses["frozen"]


@pytest.mark.parametrize("score", ["naswot", "stable-flow", "lga", "flops"])
def test_other_scores_measure_the_user_s_models(search, score):
    def frozen(classes):
        return nn.Sequential(nn.Flatten(), nn.Linear(64, 99).requires_grad_(False), *mlp(99)(classes))

    ranking = search({"frozen": frozen, "plain": mlp(200)}, score=score, steps=4 if score == "lga" else None)
    assert len(ranking) == 2
    assert all(None not in trial.measures.values() for trial in ranking)


@pytest.mark.parametrize(
    ("factory", "cause"),
    [
        (lambda _: None, "returned a NoneType"),
        (lambda _: mlp(4)(7), r"returns \(2, 7\), not logits of the shape \(2, 10\)"),
        (lambda n: nn.Conv2d(5, n, 3), "fails on images of 1 x 8 x 8 .* or 3 x 8 x 8"),
    ],
)
def test_a_bad_model_fails_alone_and_can_be_mended(search, factory, cause):
    with pytest.raises(UserError, match=cause):
        search({"bad": factory}, out="alone")
    assert [trial.arch for trial in search({"bad": factory, "good": mlp(4)})] == ["good"]
    seen = []
    assert len(search({"bad": mlp(3), "good": mlp(4)}, on_trial=seen.append)) == 2
    assert [trial.arch for trial in seen] == ["bad"]


def test_a_resume_notices_other_models(search):
    def models(**changes):
        return {"a": mlp(4), "b": lambda classes: Scaled(classes, 1)} | changes

    first = search(models())
    for changed, cause in (
        (models(a=mlp(4, nn.Tanh)), "'a' has other layers"),
        (models(b=lambda classes: Scaled(classes, 1.1)), "'b' has other layers, weights or outputs"),
        (models(b=lambda _: 1 / 0), "'b' no longer runs"),
        (models(c=mlp(2)), "had 2 architectures and now has 3"),
        (dict(reversed(models().items())), "'b' stands where 'a' stood"),
    ):
        with pytest.raises(UserError, match=cause):
            search(changed)
    assert search(models(), on_trial=pytest.fail) == first


@pytest.mark.slow
def test_a_space_object_is_sampled_and_known_again(search):
    class Other(Narrow):
        def build(self, arch, shape):
            return super().build("8:8:8:8:8", shape)

    assert {trial.index for trial in search(Narrow(), **TINY, out="run")} == {0, 1, 2}
    with pytest.raises(UserError, match="another space"):
        search(Other(), **TINY, out="run")
    with pytest.raises(UserError, match="space was"):
        search(NatsSize(), **TINY, out="run")


@pytest.mark.slow
def test_exactly_the_listed_cells_are_trained_and_a_resume_notices_another_list(search):
    options = TINY | {"space": "nb201", "preset": "fast"}
    ranking = search(cells=[NasBench201().arch(21), *np.arange(20, 29)], **options)
    assert {(trial.index, trial.stage) for trial in ranking} == {(index, 0) for index in range(20, 29)}
    assert search(cells=range(28, 19, -1), **options, on_trial=pytest.fail) == ranking
    with pytest.raises(UserError, match="another list of cells: it lists 9 with cell 20, and this search lists 9"):
        search(cells=range(21, 30), **options)


def test_repeats_are_the_searches_of_the_next_seeds(search):
    models, seen = {"a": mlp(4), "b": mlp(32)}, []
    single = [{trial.arch: trial.gene for trial in search(models, seed=seed)} for seed in (5, 6, 7)]
    for trial in search(models, seed=5, repeats=3, on_trial=seen.append):
        genes = [each[trial.arch] for each in single]
        assert [each["gene"] for each in trial.repeats] == genes
        assert (trial.gene, trial.deviation) == pytest.approx((np.mean(genes), np.std(genes, ddof=1)))
    assert len(seen) == 4
    with pytest.raises(UserError, match="repeats was 3 and is now 2"):
        search(models, seed=5, repeats=2)


def test_the_user_s_images_may_move_but_not_change(search, digits, tmp_path):
    for name, count in (("first", 30), ("moved", 30), ("other", 31)):
        np.savez(tmp_path / name, x=digits.images[:count], y=digits.labels[:count])
    first = search(dataset="first.npz", samples=1, channels=1, out="run")
    assert search(dataset=tmp_path / "moved.npz", samples=1, channels=1, out="run", on_trial=pytest.fail) == first
    with pytest.raises(UserError, match="other images"):
        search(dataset="other.npz", samples=1, channels=1, out="run")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dataset": [1, 2, 3]}, "unknown dataset of the type list"),
        ({"cells": [3, "conv"]}, r"cells\[1\]: malformed cell"),
        ({"cells": []}, "lists no cell"),
        ({"cells": [3], "sampler": "evolution"}, "leave out `sampler`"),
        ({"space": {"a": mlp(2)}, "score": "az-nas", "steps": None}, "choose another"),
        ({"space": {"a": mlp(2)}, "score": "consensus", "steps": None}, "choose another"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_folder(search, tmp_path, options, cause):
    with pytest.raises(UserError, match=cause):
        search(**options)
    assert not (tmp_path / "runs").exists()
