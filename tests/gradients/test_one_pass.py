"""A user's loss is called inside the pass that gives the gradients, where the samples fit one chunk."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from gene_nas import GeneTracker
from gene_nas.gradients.batch_objective import BatchObjective
from gene_nas.gradients.isolation import measuring
from gene_nas.gradients.moments import moment_tensors

LOSSES = {
    "mean": lambda outputs, targets: F.mse_loss(outputs, targets),
    "sum": lambda outputs, targets: (outputs - targets).abs().sum(),
    "root": lambda outputs, targets: F.mse_loss(outputs, targets).sqrt(),
    "in place": lambda outputs, targets: outputs.sub_(targets.mul_(2)).square().mean(),
}


def problem():
    model = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 2)).double()
    return model, torch.randn(12, 3, dtype=torch.float64), torch.randn(12, 2, dtype=torch.float64)


def assert_both_ways_agree(model, objective):
    with measuring(model, torch.device("cpu")):
        expected = moment_tensors(objective.gradients(slice(8)))
        torch.testing.assert_close(moment_tensors(objective.gradients_to_reduce(slice(8))), expected)
        parts = (moment_tensors(way(slice(8))[2:5]) for way in (objective.gradients_to_reduce, objective.gradients))
        torch.testing.assert_close(*parts)


@pytest.mark.parametrize("name", LOSSES)
def test_one_pass_gives_what_two_give(name):
    model, inputs, targets = problem()
    assert_both_ways_agree(model, BatchObjective(model, inputs, targets, LOSSES[name]))


def test_a_penalty_that_is_switched_on_later_counts():
    (model, inputs, targets), strength = problem(), []

    def loss_fn(outputs, targets):
        return F.mse_loss(outputs, targets) + sum(each * model[0].weight.square().sum() for each in strength)

    late = BatchObjective(model, inputs, targets, loss_fn)
    with measuring(model, torch.device("cpu")):
        before = moment_tensors(late.gradients_to_reduce())
        strength.append(3.0)
        after = moment_tensors(late.gradients_to_reduce())
        torch.testing.assert_close(after, moment_tensors(BatchObjective(model, inputs, targets, loss_fn).gradients()))
    assert after[0] > before[0]


def test_a_probe_runs_the_model_and_the_loss_once():
    (model, inputs, targets), calls = problem(), []
    model.register_forward_hook(lambda *_: calls.append("model"))
    tracker = GeneTracker(model, inputs, targets, 12, lambda y, t: calls.append("loss") or F.mse_loss(y, t))
    tracker.step(0.1)
    calls.clear()
    tracker.step(0.1)
    assert calls == ["model", "loss"]
