"""Models as other people write them."""

import copy
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from benchmarks.textbook import textbook_network
from gene_nas import gradient_moments
from gene_nas.errors import UserError
from gene_nas.gradients import gradient_paths, plan
from search_spaces import NasBench201
from tests.oracle import assert_moments_match, kernel, perturbed

SAMPLES = 6


class Custom(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.conv, self.norm, self.head = nn.Conv2d(3, 3, 3, padding=1), nn.BatchNorm2d(3), nn.Linear(3, 4)
        self.gain, self.unused = nn.Parameter(torch.ones(3, 1, 1)), nn.Linear(2, 2)
        self.attention = nn.TransformerEncoderLayer(3, 1, 4, dropout=0.0)
        self.features = forward

    def forward(self, x):
        return self.head(self.features(self, x).mean((2, 3)))


FORWARDS = {
    "in-place ReLU": lambda m, x: m.norm(m.conv(x).relu_()).relu_(),
    "input changed in place": lambda m, x: m.conv(x.mul_(2)),
    "layers used twice": lambda m, x: m.norm(m.conv(m.norm(m.conv(x)).tanh())).tanh(),
    "weight used outside its layer": lambda m, x: m.conv(x) * m.conv.weight.square().mean(),
    "transformed weight": lambda m, x: F.conv2d(x, m.conv.weight.tanh()),
    "bare parameter": lambda m, x: m.norm(m.conv(x)).tanh() * m.gain,
    "view of a convolution": lambda m, x: m.conv(x).view(len(x), -1).tanh().view_as(x),
    "view, and a bare parameter": lambda m, x: m.conv(x).view(len(x), -1).tanh().view_as(x) * m.gain,
    "batch reversed": lambda m, x: m.conv(x.flip(0)).flip(0),
    "batch mixed": lambda m, x: m.conv(x + x.mean(0)),
    "batch doubled": lambda m, x: m.norm(m.conv(torch.cat([x, -x]))).tanh()[: len(x)],
    "sequence first": lambda m, x: m.attention(m.conv(x)[..., 0].permute(2, 0, 1)).permute(1, 2, 0)[..., None],
    "checkpointed": lambda m, x: checkpoint(lambda t: m.norm(m.conv(t)).tanh(), x, use_reentrant=False),
    "padded pooling": lambda m, x: F.avg_pool2d(m.conv(x), 3, 1, 1).tanh(),
    "branch without gradient": lambda m, x: m.conv(x) * m.norm(m.conv(x)).detach(),
}


def samples(side=SAMPLES):
    return torch.randn(SAMPLES, 3, side, side, dtype=torch.float64), torch.randint(4, (SAMPLES,))


@pytest.mark.parametrize("name", FORWARDS)
def test_unusual_models(name, device):
    model, (inputs, targets) = perturbed(Custom(FORWARDS[name]).double()), samples()
    expected, given = kernel(model, inputs, targets), inputs.clone()
    assert_moments_match(gradient_moments(model.to(device), inputs, targets), expected)
    assert torch.equal(inputs, given)
    assert name == "checkpointed" or "model loop" not in gradient_paths(model, inputs, targets).values()


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-10), (torch.float32, 5e-3)])
def test_a_textbook_network(dtype, tolerance, device):
    model, (inputs, targets) = perturbed(textbook_network(NasBench201().arch(77), 4, 4, 1)), samples(16)
    expected = kernel(model, inputs, targets)
    found = gradient_moments(model.to(device, dtype), inputs.to(dtype), targets)
    assert (type(found.mean_grad_sq), found.sample_grad_sq.dtype) == (float, dtype)
    assert_moments_match(found, expected, tolerance)


def test_chunks_add_up_and_each_is_one_pass(monkeypatch):
    monkeypatch.setattr(plan, "_LARGEST_CHUNK", 4)
    model, (inputs, targets) = Custom(FORWARDS["in-place ReLU"]).double(), samples()
    assert_moments_match(gradient_moments(model, inputs, targets), kernel(model, inputs, targets))
    sizes = []
    model.register_forward_pre_hook(lambda _, arguments: sizes.append(len(arguments[0])))
    gradient_moments(model, inputs, targets)
    assert sizes == [3, 3]


@pytest.mark.parametrize("count", [1, 2])
def test_very_few_samples(count):
    model, (inputs, targets) = Custom(FORWARDS["in-place ReLU"]).double(), (t[:count] for t in samples())
    assert_moments_match(gradient_moments(model, inputs, targets), kernel(model, inputs, targets))


def test_frozen_parameters_do_not_count_even_if_frozen_later():
    model, (inputs, targets) = Custom(FORWARDS["in-place ReLU"]).double(), samples()
    gradient_moments(model, inputs, targets)
    model.conv.weight.requires_grad_(False)
    assert_moments_match(gradient_moments(model, inputs, targets), kernel(model, inputs, targets))


def test_a_model_that_changes_its_path():
    model, (inputs, targets) = Custom(FORWARDS["in-place ReLU"]).double(), samples()
    for name in ("in-place ReLU", "bare parameter", "layers used twice"):
        model.features = FORWARDS[name]
        assert_moments_match(gradient_moments(model, inputs, targets), kernel(model, inputs, targets))


def test_a_branch_behind_a_gate_that_starts_at_zero():
    model, (inputs, targets) = Custom(lambda m, x: x + m.gain * m.conv(x + x.mean(0))).double(), samples()
    for gain in (0, 1):
        nn.init.constant_(model.gain, gain)
        assert_moments_match(gradient_moments(model, inputs, targets), kernel(model, inputs, targets))


@pytest.mark.parametrize(
    "dropping",
    [
        lambda m, x: torch.dropout(m.conv(x), 0.5, True),
        lambda m, x: checkpoint(lambda t: m.drop(m.conv(t)), x, use_reentrant=False),
    ],
)
def test_dropout_is_off_in_other_forms(dropping):
    model, (inputs, targets) = Custom(lambda m, x: m.conv(x)).double(), samples()
    expected = kernel(model, inputs, targets)
    model.features, model.drop = dropping, nn.Dropout(0.5)
    assert_moments_match(gradient_moments(model, inputs, targets), expected)
    assert model.drop.p == 0.5


def test_a_layer_that_acts_on_its_mode_is_switched_back():
    class Merging(nn.Linear):
        def train(self, mode=True):
            self.merged = not mode
            return super().train(mode)

    model = nn.Sequential(Merging(3, 4)).eval()
    gradient_moments(model, torch.randn(SAMPLES, 3), samples()[1])
    assert model[0].merged


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_every_reduction_gives_a_sample_its_own_gradient(reduction):
    model, (inputs, targets) = Custom(FORWARDS["in-place ReLU"]).double(), samples()
    found = gradient_moments(model, inputs, targets, nn.CrossEntropyLoss(reduction=reduction, label_smoothing=0.1))
    assert_moments_match(found, kernel(model, inputs, targets, nn.CrossEntropyLoss(label_smoothing=0.1)))


def test_dropout_is_off_and_evaluation_mode_measures_as_training():
    model, (inputs, targets) = Custom(FORWARDS["in-place ReLU"]).double(), samples()
    found = gradient_moments(nn.Sequential(nn.Dropout(0.5), copy.deepcopy(model)).eval(), inputs, targets)
    assert_moments_match(found, kernel(model, inputs, targets))


def test_batch_norm_of_single_values_uses_running_statistics():
    model = nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5), nn.Linear(5, 4)).double()
    inputs, targets = torch.randn(SAMPLES, 3, dtype=torch.float64), samples()[1]
    model(inputs + 1)
    assert_moments_match(gradient_moments(model, inputs, targets), kernel(copy.deepcopy(model).eval(), inputs, targets))


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
@pytest.mark.parametrize("name", ["in-place ReLU", "bare parameter"])
def test_the_caller_s_mode_does_not_matter(context, name):
    model, (inputs, targets) = Custom(FORWARDS[name]), samples()
    with context():
        found = gradient_moments(model, inputs.float(), targets.clone())
        assert "model loop" not in gradient_paths(model, inputs.float(), targets.clone()).values()
    assert_moments_match(found, kernel(model, inputs, targets), 1e-4)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("fails", [False, True])
def test_no_trace_is_left(training, fails, device):
    def noisy(m, x):
        random.random(), np.random.random(), torch.rand(1, device=x.device)
        return m.norm(m.conv(x))

    model, (inputs, targets) = Custom(noisy).double().to(device).train(training), samples()
    model.head.weight.grad = torch.ones_like(model.head.weight)

    def state():
        gradients = [p.grad is not None and p.grad.tolist() for p in model.parameters()]
        values = {name: (value.tolist(), value.stride()) for name, value in model.state_dict().items()}
        generators = random.getstate(), np.random.get_state()[1:3][1], torch.get_rng_state().tolist()
        return values, gradients, [module.training for module in model.modules()], generators

    before = state()
    if fails:
        with pytest.raises(ZeroDivisionError):
            gradient_moments(model, inputs, targets, lambda outputs, targets: 1 / 0)
    else:
        with pytest.warns(UserWarning, match="draws random numbers"):
            gradient_moments(model, inputs, targets)
    assert state() == before


@pytest.mark.parametrize("name", ["in-place ReLU", "bare parameter"])
def test_a_pending_backward_survives(name):
    model, (inputs, targets) = Custom(FORWARDS[name]).double(), samples()
    twin = copy.deepcopy(model)
    losses = [F.cross_entropy(each(inputs), targets) for each in (model, twin)]
    gradient_moments(model, inputs, targets)
    sum(losses).backward()
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), rtol=0, atol=0)
    assert torch.equal(model.conv.weight.grad, twin.conv.weight.grad)


@pytest.mark.parametrize(
    ("model", "count", "cause"),
    [
        (nn.Linear(3, 4), 5, "6 inputs and 5 targets"),
        (nn.ReLU(), 6, "no trainable parameters"),
        (nn.Linear(3, 1), 6, "two or more classes"),
        (nn.BatchNorm1d(3, track_running_stats=False), 6, "one value per channel"),
    ],
)
def test_mistakes_are_named(model, count, cause):
    with pytest.raises(UserError, match=cause):
        gradient_moments(model, torch.randn(6, 3), torch.zeros(count, dtype=torch.long))
