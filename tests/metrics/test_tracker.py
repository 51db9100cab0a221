import copy
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from gene_nas import GeneTracker
from gene_nas.errors import UserError
from tests import oracle


def problem():
    layers = nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.Tanh(), nn.Flatten(), nn.Linear(12, 3)
    return nn.Sequential(*layers).double(), torch.randn(8, 2, 4, 4, dtype=torch.float64), torch.randint(3, (8,))


def descend(model, inputs, targets, lr):
    model.zero_grad()
    F.cross_entropy(model(inputs), targets).backward()
    torch.optim.SGD(model.parameters(), lr).step()


def test_every_reading_follows_the_definition_under_a_changing_rate(device):
    model, inputs, targets = (each.to(device) for each in problem())
    tracker, kernels, rates = GeneTracker(model, inputs, targets, 1000, batch_norm="alone"), [], []
    for lr in (0.3, 0.0, 0.1, 0.02, 0.5):
        score = tracker.score()
        assert score.u_sgd == pytest.approx(oracle.u_sgd(kernels, rates, 1000), rel=1e-10)
        assert score.train_loss == pytest.approx(
            F.cross_entropy(copy.deepcopy(model)(inputs), targets).item(), rel=1e-10
        )
        assert score.gene == score.train_loss + 2 * score.u_sgd
        kernels.append(oracle.kernel(model, inputs, targets))
        rates.append(lr)
        tracker.step(lr)
        descend(model, inputs, targets, lr)


@pytest.mark.parametrize("schedule", ["every", "geometric", "adaptive"])
def test_neither_tracking_nor_reading_changes_what_follows(schedule):
    model, inputs, targets = problem()
    models = read, unread, untracked = [copy.deepcopy(model) for _ in range(3)]
    trackers = [GeneTracker(each, inputs, targets, 1000, schedule=schedule) for each in (read, unread)]
    for _ in range(25):
        trackers[0].score()
        for tracker in trackers:
            tracker.step(0.05)
        for each in models:
            descend(each, inputs, targets, 0.05)
    assert trackers[0].score() == trackers[1].score()
    torch.testing.assert_close(read.state_dict(), untracked.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("schedule", ["geometric", "adaptive"])
def test_a_sparse_schedule_is_close_and_cheaper(schedule):
    model, inputs, targets = problem()
    found = {}
    for name in ("every", schedule):
        trained, passes = copy.deepcopy(model), []
        trained.register_forward_hook(lambda *_, passes=passes: passes.append(1))
        tracker = GeneTracker(trained, inputs, targets, 1000, schedule=name)
        for _ in range(100):
            tracker.step(0.05)
            descend(trained, inputs, targets, 0.05)
        found[name] = tracker.score().u_sgd, len(passes) - 100
    assert found[schedule][0] == pytest.approx(found["every"][0], rel=0.03)
    assert found[schedule][1] < found["every"][1] / 2


def test_the_loss_of_outputs_with_no_row_per_sample():
    def loss_fn(outputs, targets):
        return F.cross_entropy(outputs, targets.flatten())

    model, inputs, targets = (
        nn.Sequential(nn.Linear(2, 3), nn.Flatten(0, 1)),
        torch.randn(8, 5, 2),
        torch.randint(3, (8, 5)),
    )
    score = GeneTracker(model, inputs, targets, 1000, loss_fn).score()
    assert score.train_loss == pytest.approx(loss_fn(model(inputs), targets).item())


def test_fewer_gradient_samples_estimate_the_whole_probe():
    model, inputs, targets = problem()
    inputs, targets = 0.1 * inputs + inputs[0], torch.zeros_like(targets)  # so that gradients agree, and a > b / n
    tracker = GeneTracker(model, inputs, targets, 1000, gradient_samples=4, batch_norm="alone")
    tracker.step(1.0)
    tracker.step(1.0)
    kernel = oracle.kernel(model, inputs[:4], targets[:4])
    b, off_diagonal = kernel.trace() / 4, (kernel.sum() - kernel.trace()) / 12
    a = (8 * b + 56 * off_diagonal) / 64
    assert tracker.score().u_sgd == pytest.approx(math.sqrt(a * b / 1000), rel=1e-10)


@pytest.mark.parametrize("schedule", ["every", "geometric", "adaptive"])
def test_a_diverged_model_has_no_finite_score(schedule):
    model, inputs, targets = problem()
    tracker = GeneTracker(model, inputs, targets, 1000, schedule=schedule)
    tracker.step(0.1)
    nn.init.constant_(model[0].weight, math.nan)
    for _ in range(20):
        tracker.step(0.1)
    assert math.isnan(tracker.score().u_sgd)


@pytest.mark.parametrize(
    "options", [{"train_size": 0}, {"schedule": "uniform"}, {"growth": 0.5}, {"tolerance": 0}, {"gradient_samples": 1}]
)
def test_bad_options_are_named(options):
    with pytest.raises(UserError, match=next(iter(options))):
        GeneTracker(*problem(), **{"train_size": 10} | options)
