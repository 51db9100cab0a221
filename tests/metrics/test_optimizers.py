"""Gene in an optimiser's own metric."""

import copy
import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import SGD, Adam, AdamW, RMSprop

from gene_nas import GeneTracker
from gene_nas.errors import UnknownOptimizerError, UserError
from gene_nas.gradients import plan, reductions
from tests import oracle
from tests.gradients.blocks import BLOCKS, Block, network

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated", "ignore:The .grad attribute")

OPTIMIZERS = {
    "SGD": partial(SGD, momentum=0.9),
    "Adam": Adam,
    "Adam with decay": partial(Adam, weight_decay=0.3, betas=(0.5, 0.9)),
    "AdamW": partial(AdamW, weight_decay=0.3),
    "AMSGrad": partial(AdamW, amsgrad=True, betas=(0.9, 0.3)),
    "RMSprop": RMSprop,
    "centred RMSprop": partial(RMSprop, centered=True, momentum=0.5, alpha=0.7, weight_decay=0.1),
}


def samples(*shape, count=7):
    return torch.randn(count, *shape, dtype=torch.float64), torch.randint(3, (count,))


def descend(model, optimizer, inputs, targets):
    optimizer.zero_grad()
    F.cross_entropy(model(inputs), targets).backward()
    optimizer.step()


def assert_follows_the_definition(model, optimizer, inputs, targets, steps=2):
    """Each step trains on one sample, so that the probe has gradients where the optimiser has seen none."""
    tracker, kernels = GeneTracker(model, inputs, targets, 100, optimizer=optimizer, batch_norm="alone"), []
    for step in range(steps):
        rows = oracle.gradients(model, inputs, targets)
        kernels.append(rows * oracle.metric(model, optimizer, rows) @ rows.T)
        tracker.step()
        descend(model, optimizer, inputs[[step]], targets[[step]])
    score = tracker.score()
    assert score.u_sgd == pytest.approx(oracle.u_sgd(kernels, [1] * steps, 100), rel=1e-8)
    assert score.gene == score.train_loss + 2 * score.u_sgd


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_each_optimizer_with_groups_and_a_layer_that_it_does_not_train(name, device):
    model = nn.Sequential(nn.Linear(4, 9), nn.ReLU(), nn.Linear(9, 9), nn.Linear(9, 3)).double().to(device)
    groups = [{"params": model[0].parameters(), "lr": 0.03}, {"params": model[3].parameters()}]
    assert_follows_the_definition(model, OPTIMIZERS[name](groups, 0.1), *(t.to(device) for t in samples(4)), steps=5)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_each_optimizer_on_a_table_whose_rows_are_not_all_read(name, small_chunks):
    model = nn.Sequential(nn.Embedding(30, 2, padding_idx=0), nn.Flatten(), nn.Linear(6, 3)).double()
    words, targets = torch.randint(20, (7, 3)), torch.randint(3, (7,))
    assert_follows_the_definition(model, OPTIMIZERS[name](model.parameters(), 0.1), words, targets, steps=3)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(plan, "_LARGEST_CHUNK", 5)
    monkeypatch.setattr(reductions, "_CPU_BLOCK_ENTRIES", 40)


@pytest.mark.parametrize("name", BLOCKS)
def test_every_path(name, small_chunks):
    model = oracle.perturbed(network(BLOCKS[name][0]()))
    assert_follows_the_definition(model, Adam(model.parameters(), 0.01), *samples(3, 3))


def tied_table(m, x):
    return F.linear(m.table((x.flatten(1) > 0).cumsum(1)[:, :4]).tanh(), m.table.weight).mean(1)


MODELS = {
    "convolutions": lambda: nn.Sequential(
        *(nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.Conv2d(4, 8, 3, 2, groups=2), nn.Tanh()),
        *(nn.Conv2d(8, 8, 2, 2, 1), nn.Conv2d(8, 3, 2), nn.Flatten()),
    ),
    "tied table": lambda: Block(tied_table, table=nn.Embedding(9, 4)),
    "model loop": lambda: torch.jit.script(nn.Sequential(nn.Flatten(), nn.Linear(50, 3))),
}


@pytest.mark.parametrize("name", MODELS)
def test_other_models(name, small_chunks):
    model = MODELS[name]().double()
    assert_follows_the_definition(model, AdamW(model.parameters(), 0.01), *samples(2, 5, 5))


def test_the_paper_s_sgd_scores_exactly_as_with_its_rates():
    model, (inputs, targets) = network(), samples(3, 3)
    optimizer = SGD(model.parameters(), 0.1, 0.9, nesterov=True, weight_decay=5e-4)
    reading, told = (GeneTracker(model, inputs, targets, 100, optimizer=each) for each in (optimizer, None))
    for lr in (0.0, 0.1, 0.03, 0.0):
        optimizer.param_groups[0]["lr"] = lr
        reading.step()
        told.step(lr)
        descend(model, optimizer, inputs, targets)
    assert reading.score() == told.score()


def test_words_that_no_batch_has_had_do_not_swamp_the_score():
    """Adam moves no weight by more than about its rate, which bounds a by lr times the gradient's 1-norm."""
    model, words = nn.Embedding(20, 3).double(), torch.arange(20)
    optimizer = Adam(model.parameters(), 0.01)
    tracker = GeneTracker(model, words, words % 3, 20, optimizer=optimizer)
    for step in range(3):
        tracker.step()
        descend(model, optimizer, words[[step]], words[[step]] % 3)
    assert 0 < tracker.score().u_sgd < 0.02


@pytest.mark.parametrize("schedule", ["every", "geometric"])
def test_a_resumed_tracker_and_its_curve(schedule):
    model, (inputs, targets), readings = network(), samples(3, 3), []
    optimizer = AdamW(model.parameters(), 0.01)
    tracker = GeneTracker(model, inputs, targets, 100, optimizer=optimizer, schedule=schedule)
    for step in range(14):
        if step == 8:
            twin, its_optimizer = copy.deepcopy((model, optimizer))
            resumed = GeneTracker(twin, inputs, targets, 100, optimizer=its_optimizer, schedule=schedule)
            resumed.load_state_dict(tracker.state_dict())
        readings.append(tracker.score().u_sgd)
        tracker.step()
        descend(model, optimizer, inputs, targets)
    for _ in range(6):
        resumed.step()
        descend(twin, its_optimizer, inputs, targets)
    assert resumed.score() == tracker.score()
    steps, lengths = zip(*tracker.curve(), strict=True)
    assert list(steps) == [probe[0] for probe in tracker.state_dict()["probes"]]
    assert lengths == pytest.approx([readings[step] for step in steps], rel=1e-12)


def test_a_diverged_model_has_no_finite_score():
    model, (inputs, targets) = network(), samples(3, 3)
    tracker = GeneTracker(model, inputs, targets, 100, optimizer=Adam(model.parameters()))
    tracker.step()
    nn.init.constant_(model[0].weight, math.nan)
    tracker.step()
    assert math.isnan(tracker.score().u_sgd)


class Lookahead(Adam):
    pass


@pytest.mark.parametrize("kind", [torch.optim.Adagrad, torch.optim.NAdam, Lookahead])
def test_another_optimizer_is_refused_by_name(kind):
    model = network()
    with pytest.raises(UnknownOptimizerError, match=f"metric of {kind.__name__}"):
        GeneTracker(model, *samples(3, 3), 100, optimizer=kind(model.parameters()))


def test_mistakes_are_named():
    with pytest.raises(UserError, match="none of the model's parameters"):
        GeneTracker(network(), *samples(3, 3), 100, optimizer=Adam(network().parameters()))
    with pytest.raises(UserError, match="needs the learning rate"):
        GeneTracker(network(), *samples(3, 3), 100).step()
