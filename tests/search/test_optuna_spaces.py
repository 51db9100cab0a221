"""Spaces as they are written for Optuna: with pruning, steps, and options that depend on earlier choices."""

import optuna
import pytest
import torch
from torch import nn

from gene_nas import Sampler, run_search
from gene_nas.errors import UserError
from search_spaces import ChoiceSpace


class Mappings(Sampler):
    def propose(self, search):
        return ({"width": width} for width in range(1, 61))


SAMPLERS = ["random", "evolution", "tpe", Mappings()]


@pytest.fixture
def search(tmp_path):
    inputs = torch.randn(60, 4)

    def run(space, sampler, out="run", **options):
        if sampler in ("evolution", "tpe"):
            options["generations"] = 3
        data = inputs, (inputs[:, 0] > 0).long()
        return run_search(space, data, sampler=sampler, score="params", workers=1, out=tmp_path / out, **options)

    return run


def multiples_of(number):
    def space(trial):
        width = trial.suggest_int("width", 1, 60)
        if width % number:
            raise optuna.TrialPruned
        return nn.Sequential(nn.Linear(4, width), nn.Linear(width, 2))

    return space


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_pruned_draw_is_replaced_and_is_no_failure(search, sampler):
    result = search(multiples_of(5), sampler, samples=6)
    assert not result.failures
    assert sorted(trial.index for trial in result.trials) == list(range(6))
    assert {trial.params["width"] % 5 for trial in result.trials} == {0}


def test_endless_new_candidates_that_are_all_pruned_are_an_error_too(search):
    def space(trial):
        trial.suggest_float("rate", 0, 1)
        raise optuna.TrialPruned

    with pytest.raises(UserError, match="raised TrialPruned for all 1,000"):
        search(space, "random", samples=6)


def test_a_space_that_prunes_nearly_all_is_used_up(search):
    result = search(multiples_of(30), "random", samples=6)
    assert sorted(trial.params["width"] for trial in result.trials) == [30, 60]


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_space_that_always_prunes_is_an_error(search, sampler):
    with pytest.raises(UserError, match="raised TrialPruned for all"):
        search(multiples_of(61), sampler, samples=6)


@pytest.mark.filterwarnings("ignore:Most of the trained models failed")
def test_a_run_whose_journal_has_pruned_draws_as_failures_replays_them(search, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(ChoiceSpace, "is_pruned", lambda *_: False)
        stored = search(multiples_of(2), "evolution", samples=9)
    assert stored.failures
    again = search(multiples_of(2), "evolution", samples=9)
    assert [(t.index, t.arch) for t in again.trials] == [(t.index, t.arch) for t in stored.trials]


def test_tpe_follows_options_and_kinds_that_depend_on_an_earlier_choice(search):
    def space(trial):
        width = trial.suggest_categorical("width", [4, 6, 9])
        groups = trial.suggest_categorical("groups", [count for count in range(1, width) if width % count == 0])
        trial.suggest_float("rate", 0.1, 1, log=width == 4)
        (trial.suggest_int if width == 6 else trial.suggest_float)("size", 1, width)
        slope = trial.suggest_float("slope", -0.3, 0.1, step=0.1)
        return nn.Sequential(nn.Linear(4, width), nn.GroupNorm(groups, width), nn.LeakyReLU(slope), nn.Linear(width, 2))

    result = search(space, "tpe", samples=15)
    assert not result.failures
    assert len(result.trials) == 15
    assert {trial.params["width"] for trial in result.trials} == {4, 6, 9}
    assert 0 in {trial.params["slope"] for trial in result.trials} <= {-0.3, -0.2, -0.1, 0, 0.1}
