"""The influence loss agrees with its definition, and a search can rank by it."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import SGD, AdamW, RMSprop

from gene_nas import GeneTracker, InfluenceTracker, Task, run_search


@pytest.fixture
def rows():
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(40, 4, generator=generator)
    return inputs, (inputs[:, 0] + torch.randn(40, generator=generator) > 0).long()


def new_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2))


def train(model, optimizer, rows, steps, *trackers):
    for _ in range(steps):
        for tracker in trackers:
            tracker.step()
        optimizer.zero_grad()
        F.cross_entropy(model(rows[0]), rows[1]).backward()
        optimizer.step()


def sample_gradients(model, rows):
    losses = F.cross_entropy(model(rows[0]), rows[1], reduction="none")
    each = (torch.autograd.grad(loss, list(model.parameters()), retain_graph=True) for loss in losses)
    return torch.stack([torch.cat([part.flatten() for part in parts]) for parts in each]).double()


@pytest.mark.parametrize(("lr", "is_damped"), [(0.01, False), (3.0, True)])
def test_it_is_its_definition_while_the_momentum_changes(rows, lr, is_damped):
    model = new_model()
    optimizer = SGD(model.parameters(), lr, momentum=0.5)
    tracker = InfluenceTracker(model, *rows, train_size=100, optimizer=optimizer)
    first, descent, influence = F.cross_entropy(model(rows[0]), rows[1]).item(), 0, 0
    assert tracker.influence_loss() == pytest.approx(first)
    for momentum in (0.5, 0.5, 0.6, 0.6, 0.7, 0.8):
        optimizer.param_groups[0]["momentum"], gradients = momentum, sample_gradients(model, rows)
        descent += lr / (1 - momentum) * gradients.mean(0).square().sum().item()
        influence += lr / (1 - momentum) * gradients.square().sum(1).mean().item() / 100
        train(model, optimizer, rows, 1, tracker)
    last = F.cross_entropy(model(rows[0]), rows[1]).item()
    share = 3 * (first - last) / descent
    assert (0 < share < 1) == is_damped
    assert tracker.sums() == pytest.approx((descent, influence), rel=1e-4)
    assert tracker.influence_loss() - last == pytest.approx(0.3 * influence * min(1, math.sqrt(share)), rel=1e-3)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (SGD, {"lr": 0.01}),
        (SGD, {"lr": 0.01, "dampening": 0.5}),
        (SGD, {"lr": 0.002, "momentum": 0.8}),
        (SGD, {"lr": 0.004, "momentum": 0.8, "dampening": 0.5}),
        (AdamW, {"lr": 0.001}),
        (RMSprop, {"lr": 0.0002, "momentum": 0.5}),
    ],
)
def test_the_descent_is_the_fall_of_the_loss_under_small_steps(rows, kind, options):
    model = new_model()
    optimizer = kind(model.parameters(), **options)
    tracker = InfluenceTracker(model, *rows, 40, optimizer=optimizer, schedule="geometric")
    first = tracker.score().train_loss
    train(model, optimizer, rows, 80, tracker)
    assert tracker.sums().descent == pytest.approx(first - tracker.score().train_loss, rel=0.15)


@pytest.mark.parametrize(("momentum", "factor"), [(0.9, 1), (0.5, 0.2), (0, 0.1)])
def test_momentum_gene_scales_u_sgd_by_the_length_of_a_step(rows, momentum, factor):
    model = new_model()
    optimizer = SGD(model.parameters(), 0.1, momentum=momentum)
    tracker = InfluenceTracker(model, *rows, 40, optimizer=optimizer, schedule="geometric")
    train(model, optimizer, rows, 14, tracker)
    corrected, score = tracker.momentum_gene(), tracker.score()
    assert corrected == pytest.approx(score.train_loss + 2 * factor * score.u_sgd)


def test_it_resumes_and_leaves_gene_as_it_is(rows):
    model = new_model()
    optimizer = AdamW(model.parameters(), 0.05)
    kinds = (GeneTracker, InfluenceTracker, InfluenceTracker)
    plain, whole, resumed = (kind(model, *rows, 40, optimizer=optimizer) for kind in kinds)
    train(model, optimizer, rows, 3, plain, whole)
    with pytest.raises(ValueError, match="not the state of an InfluenceTracker"):
        resumed.load_state_dict(plain.state_dict())
    resumed.load_state_dict(whole.state_dict())
    train(model, optimizer, rows, 3, plain, whole, resumed)
    assert resumed.influence_loss() == whole.influence_loss() > whole.score().train_loss
    assert whole.score() == plain.score()


def test_an_unknown_length_of_step_is_refused(rows):
    model = new_model()
    with pytest.raises(ValueError, match="optimizer="):
        InfluenceTracker(model, *rows, 40)
    groups = [{"params": model[0].parameters(), "momentum": 0.9}, {"params": model[2].parameters()}]
    with pytest.raises(ValueError, match="one momentum"):
        InfluenceTracker(model, *rows, 40, optimizer=SGD(groups, 0.1)).step()


@pytest.mark.slow
def test_a_search_ranks_by_it_with_genes_own_probes(rows, tmp_path, monkeypatch):
    probes, measure = [], GeneTracker._measure
    monkeypatch.setattr(GeneTracker, "_measure", lambda self: probes.append(type(self)) or measure(self))

    def build(trial):
        width = trial.suggest_int("width", 2, 64)
        return nn.Sequential(nn.Linear(4, width), nn.ReLU(), nn.Linear(width, 2))

    def search(score, halvings):
        options = {"samples": 4, "steps": 40, "workers": 1, "holdout": 0, "halvings": halvings}
        return run_search(build, Task(rows), score=score, out=tmp_path / f"{score}{halvings}", **options)

    plain, halved = search("influence-loss", 0), search("influence-loss", 1)
    assert set(probes) == {InfluenceTracker}
    assert plain.best.score == min(trial.measures["influence_loss"] for trial in plain.trials)
    assert halved.best.score == next(trial.score for trial in plain.trials if trial.index == halved.best.index)
    genes = {trial.index: trial.gene for trial in search("gene", 0).trials}
    assert {trial.index: trial.gene for trial in plain.trials} == genes
    assert search("momentum-gene", 0).best.score == pytest.approx(min(genes.values()))
