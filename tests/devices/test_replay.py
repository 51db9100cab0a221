"""A training with a graph ends as one without, or says why it has none."""

import itertools
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from gene_nas import Metric, Task
from gene_nas.devices import backend_of, reproducible
from gene_nas.metrics.gene.metric import GeneMetric
from gene_nas.spec import Recipe
from gene_nas.storage import checkpoints
from gene_nas.tasks.images.task import ImageTask
from gene_nas.tasks.task import reference_tensor
from gene_nas.training import replay
from gene_nas.training.trainer import Trainer
from search_spaces import NasBench201

RECIPE = Recipe(epochs=None, steps=20, batch_size=8, lr=0.05, warmup_steps=3, decay="cosine", probe_size=8)
ROWS = torch.randn(40, 4, generator=torch.Generator().manual_seed(0))
TASK = Task((ROWS, (ROWS[:, 0] > 0).long()))
HIDDEN = itertools.count()


class Network(nn.Module):
    """A network with BatchNorm, dropout and an unused layer, and with a `twist(self, features)` in its middle."""

    def __init__(self, twist=lambda self, x: x):
        super().__init__()
        self.first = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(inplace=True), nn.Dropout(0.3))
        self.last, self.unused, self.twist, self.seen = nn.Linear(8, 2), nn.Linear(2, 2), twist, []

    def forward(self, x):
        return self.last(self.twist(self, self.first(x.mul_(2))))


@pytest.fixture
def train(gpu, monkeypatch):
    if not backend_of(gpu).has_graphs:
        pytest.skip("the device has no graphs")
    replay._warn_once.cache_clear()

    def train(build=Network, graphs=True, recipe=RECIPE, task=TASK, optimizer=None, watcher=None, state=None, stop=20):
        global HIDDEN
        HIDDEN = itertools.count()
        monkeypatch.setenv(replay.GRAPHS_VARIABLE, str(int(graphs)))
        torch.manual_seed(0)
        model = build().to(gpu)
        batches, watchers = task.batches(recipe, 0, reference_tensor(model)), [watcher()] if watcher else []
        with reproducible(gpu, 1):
            trainer = Trainer(model, optimizer and optimizer(model.parameters()), None, batches, recipe, 0, watchers)
            if state:
                trainer.load_state_dict(checkpoints.from_bytes(state))
            trainer.train_until(stop)
        return trainer

    return train


def test_graphs_are_off_unless_they_are_asked_for(monkeypatch):
    monkeypatch.delenv(replay.GRAPHS_VARIABLE, raising=False)
    assert not replay.repays_graph(torch.device("cuda"), 1000)
    monkeypatch.setenv(replay.GRAPHS_VARIABLE, "1")
    assert replay.repays_graph(torch.device("cuda"), 1000)


def assert_same(actual, expected):
    assert actual.losses == expected.losses
    torch.testing.assert_close(*(each.model.cpu().state_dict() for each in (actual, expected)), rtol=0, atol=0)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"recipe": RECIPE.override(precision="bfloat16")},
        {"optimizer": torch.optim.AdamW},
        {"watcher": GeneMetric, "recipe": RECIPE.override(probe_schedule="geometric", probe_growth=3)},
    ],
    ids=["plain", "bfloat16", "own optimiser", "probes"],
)
def test_replays_give_the_eager_training(train, options):
    replayed, eager = train(**options), train(graphs=False, **options)
    assert (replayed.replay.obstacle, replayed.replay.replays, eager.replay) == (None, 18, None)
    assert_same(replayed, eager)


def test_a_cell_is_replayed_but_for_an_epoch_s_short_batch(train, digits):
    recipe, space = RECIPE.override(resolution=16, channels=2, cells_per_stage=1), NasBench201()
    options = {"recipe": recipe, "task": ImageTask(digits.part(slice(20))), "stop": 9}
    replayed, eager = (
        train(lambda: space.build(space.arch(77), recipe.network_shape(10)), graphs, **options) for graphs in (1, 0)
    )
    assert (replayed.replay.obstacle, replayed.replay.replays) == (None, 4)
    assert_same(replayed, eager)


def test_a_resumed_training_captures_anew(train):
    resumed = train(state=checkpoints.to_bytes(train(stop=7).state_dict()))
    assert resumed.replay.replays == 11
    assert_same(resumed, train(graphs=False))


def test_a_replay_runs_no_python_of_the_model(train):
    train(lambda: Network(lambda self, x: x + 0 * next(HIDDEN)))
    assert next(HIDDEN) == 7  # two eager steps, the rehearsal, two passes of the capture, and two checks


def counting(self, x):
    self.calls = getattr(self, "calls", 0) + 1
    return x / self.calls


@pytest.mark.parametrize(
    ("twist", "cause"),
    [
        (lambda self, x: x if x.sum() > 20 else -x, "values that it reads from the device"),
        (lambda self, x: x + x[x > 1].sum() / 100, "values that it reads from the device"),
        (lambda self, x: x + torch.ones(8).to(x.device), "between the host and the device"),
        (lambda self, x: x * random.random(), "draws random numbers on the host"),
        (lambda self, x: x * torch.rand(()), "draws random numbers on the host"),
        (counting, "changes Python attributes"),
        (lambda self, x: self.seen.append(1) or x / len(self.seen), "changes Python attributes"),
    ],
)
def test_a_model_that_a_graph_cannot_stand_for_is_trained_eagerly(train, caplog, twist, cause):
    trainer = train(lambda: Network(twist), stop=6)
    assert (trainer.replay.replays, caplog.text.count(cause)) == (0, 1)
    assert_same(trainer, train(lambda: Network(twist), graphs=False, stop=6))


@pytest.mark.parametrize(
    "change",
    [
        lambda model: setattr(model.first[3], "p", 0.1),
        lambda model: model.first[1].eval(),
        lambda model: model.last.requires_grad_(False),
        lambda model: setattr(model.last.weight, "data", model.last.weight.data / 2),
        lambda model: model.last.register_forward_hook(lambda layer, inputs, output: 2 * output),
    ],
    ids=["rate", "mode", "frozen", "memory", "hook"],
)
def test_a_change_between_steps_ends_the_replays(train, change):
    class Meddler(Metric):
        def after_step(self, training):
            if training.step == 6:
                change(training.model)

    trainer = train(watcher=Meddler, stop=9)
    assert (trainer.replay.replays, "was changed" in trainer.replay.obstacle) == (4, True)
    assert_same(trainer, train(graphs=False, watcher=Meddler, stop=9))


def test_a_hook_that_only_watches_sees_every_step(train):
    seen = []

    class Onlooker(Metric):
        def start(self, training):
            training.model.last.register_forward_hook(lambda *_: seen.append(training.step))

    assert train(watcher=Onlooker, stop=5).replay.obstacle == "the model has hooks"
    assert seen == [0, 1, 2, 3, 4]


def test_state_that_cannot_be_seen_is_found_by_the_check(train):
    trainer = train(lambda: Network(lambda self, x: F.leaky_relu(x - 1, 1 / (1 + next(HIDDEN)))), stop=5)
    assert trainer.replay.obstacle == "replay 1 differed from the eager step in its loss"


@pytest.mark.parametrize("fault", ["capture", "loss", "gradients"])
def test_a_faulty_graph_costs_nothing_but_time(train, gpu, monkeypatch, caplog, fault):
    capture = backend_of(gpu).capture

    def faulty(device, work):
        launch, (loss, gradients) = capture(device, work)
        if fault == "capture":
            raise RuntimeError("no graphs today")
        spoilt, launches = loss if fault == "loss" else gradients[0], itertools.count()
        return lambda: (launch(), spoilt.mul_(torch.nan if next(launches) else 1)), (loss, gradients)

    monkeypatch.setattr(backend_of(gpu), "capture", faulty)
    trainer = train(stop=6)
    assert (
        "no graphs today" if fault == "capture" else f"2 differed from the eager step in its {fault}"
    ) in caplog.text
    assert_same(trainer, train(graphs=False, stop=6))
