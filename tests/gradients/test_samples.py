"""The forms that inputs, targets, outputs and losses may take."""

from collections import OrderedDict, UserDict, namedtuple
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from gene_nas import GeneTracker, gradient_moments
from gene_nas.errors import UserError
from gene_nas.gradients import gradient_paths, plan
from gene_nas.gradients.losses import batch_loss
from tests.gradients.blocks import Block
from tests.oracle import assert_moments_match, kernel, u_sgd

SAMPLES = 7


@dataclass(frozen=True)
class Record:
    hidden: torch.Tensor
    logits: torch.Tensor


class Plain:
    def __init__(self, hidden, logits):
        self.hidden, self.logits = hidden, logits


OUTPUTS = {
    "tuple": lambda hidden, logits: (logits, hidden),
    "named tuple": namedtuple("Named", ["hidden", "logits"]),
    "dict": lambda hidden, logits: OrderedDict(hidden=hidden, logits=logits),
    "dataclass": Record,
    "namespace": lambda hidden, logits: SimpleNamespace(hidden=hidden, logits=logits),
    "object": Plain,
}


class Text(nn.Module):
    def __init__(self, activation=nn.Tanh, wrap=lambda hidden, logits: logits):
        super().__init__()
        self.table, self.activation, self.head, self.wrap = nn.Embedding(9, 4), activation(), nn.Linear(4, 3), wrap
        self.double()

    def forward(self, tokens, mask, scale=1):
        hidden = self.activation((self.table(tokens) * mask[..., None]).sum(1) * scale)
        return self.wrap(hidden, self.head(hidden))


def text():
    return torch.randint(9, (SAMPLES, 5)), torch.rand(SAMPLES, 5) < 0.7, torch.randint(3, (SAMPLES,))


@pytest.fixture(params=[nn.Tanh, nn.PReLU], ids=["whole batch", "vmap"])
def activation(request, monkeypatch):
    monkeypatch.setattr(plan, "_LARGEST_CHUNK", 4)
    return request.param


@pytest.mark.parametrize(
    "pack",
    [
        lambda tokens, mask: (tokens, mask, 2),
        lambda tokens, mask: [tokens, mask, 2],
        lambda tokens, mask: {"mask": mask, "scale": 2, "tokens": tokens},
        lambda tokens, mask: UserDict(mask=mask, scale=2, tokens=tokens),
    ],
)
def test_inputs(pack, activation, device):
    model, (tokens, mask, targets) = Text(activation).to(device), text()
    expected = kernel(model, (tokens, mask, 2), targets)
    assert_moments_match(gradient_moments(model, pack(tokens, mask), targets), expected)
    assert "model loop" not in gradient_paths(model, pack(tokens, mask), targets).values()


@pytest.mark.parametrize("name", OUTPUTS)
@pytest.mark.parametrize("loss_fn", [None, nn.CrossEntropyLoss(), F.cross_entropy])
def test_outputs(name, loss_fn, activation):
    model, (*inputs, targets) = Text(activation), text()
    expected, loss = kernel(model, inputs, targets), F.cross_entropy(model(*inputs), targets).item()
    model.wrap = OUTPUTS[name]
    assert_moments_match(gradient_moments(model, inputs, targets, loss_fn), expected)
    assert "model loop" not in gradient_paths(model, inputs, targets, loss_fn).values()
    assert GeneTracker(model, inputs, targets, 100, loss_fn).score().train_loss == pytest.approx(loss)


def test_a_tracker_of_nested_samples_with_a_loss_of_several_parts(activation, device):
    def loss_fn(outputs, targets):
        return F.cross_entropy(outputs.logits, targets["class"]) + F.mse_loss(outputs.hidden, targets["value"])

    model, (tokens, mask, classes) = Text(activation, Record), text()
    inputs, targets = {"tokens": tokens, "mask": mask}, {"class": classes, "value": torch.randn(SAMPLES, 4).double()}
    expected, loss = kernel(model, inputs, targets, loss_fn), loss_fn(model(**inputs), targets).item()
    tracker = GeneTracker(model.to(device), inputs, targets, 100, loss_fn)
    tracker.step(0.5)
    tracker.step(0.5)
    score = tracker.score()
    assert (score.train_loss, score.u_sgd) == pytest.approx((loss, u_sgd([expected] * 2, [0.5] * 2, 100)), rel=1e-10)


@pytest.mark.parametrize(
    "loss_fn", [nn.MSELoss(), nn.HuberLoss(reduction="none"), lambda y, t: (y - t)[t > 0].square().sum()]
)
def test_regression(loss_fn, activation):
    model, inputs, targets = Text(activation), text()[:2], torch.randn(SAMPLES, 3, dtype=torch.float64)
    expected = kernel(model, inputs, targets, lambda y, t: loss_fn(y, t).mean())
    assert_moments_match(gradient_moments(model, inputs, targets, loss_fn), expected)
    assert "model loop" not in gradient_paths(model, inputs, targets, loss_fn).values()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x, y: ((x[0], x[1][:3]), y), r"counts the samples, got \(7, 5\), \(3, 5\)"),
        (lambda x, y: ((*x, torch.tensor(2.0)), y), r"counts the samples, got .*\(\)"),
        (lambda x, y: ((x[0], x[1].tolist()), y), "type list"),
        (lambda x, y: ((x[0], np.ones((SAMPLES, 5))), y), "type ndarray"),
        (lambda x, y: (x, None), "no tensor"),
        (lambda x, y: (x, (y, y)), "targets are a tuple"),
        (lambda x, y: (x, torch.randn(SAMPLES, 3)), "neither class numbers nor probabilities"),
        (lambda x, y: (x, torch.rand(SAMPLES, 3)), "probabilities that sum to 1"),
        (lambda x, y: (x, y[:, None]), "do not fit targets"),
    ],
)
def test_mistakes_are_named(change, cause):
    *inputs, targets = text()
    with pytest.raises(UserError, match=cause):
        gradient_moments(Text(), *change(inputs, targets))


def test_outputs_without_logits_are_named():
    *inputs, targets = text()
    with pytest.raises(UserError, match="returned a dict with no tensor of logits"):
        gradient_moments(Text(wrap=lambda hidden, logits: {"scores": logits}), inputs, targets)


def next_token_loss(outputs, targets, **options):
    return F.cross_entropy(outputs.reshape(-1, 9), targets.T.reshape(-1), **options)


@pytest.mark.parametrize(("count", "positions"), [(5, 5), (4, 5), (2, 2), (3, 2), (2, 3), (1, 2)])
def test_the_loss_of_outputs_with_positions_first(count, positions):
    model = Block(lambda m, t: m.table(t.T), table=nn.Embedding(9, 9)).double()
    inputs, targets = torch.randint(9, (2, count, positions))
    expected = next_token_loss(model(inputs), targets).item()
    assert batch_loss(model(inputs), targets, next_token_loss).item() == pytest.approx(expected)
    assert GeneTracker(model, inputs, targets, 9, next_token_loss).score().train_loss == pytest.approx(expected)
    summed = GeneTracker(model, inputs, targets, 9, lambda y, t: next_token_loss(y, t, reduction="sum"))
    assert summed.score().train_loss == pytest.approx(expected * positions)
