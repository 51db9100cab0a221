"""Every path is exact, and a slow layer slows no other."""

import logging
import pickle

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from gene_nas import gradient_moments
from gene_nas.errors import UserError
from gene_nas.gradients import gradient_paths, plan, register_rule
from gene_nas.gradients.rules.registered import LAYER_RULES
from gene_nas.theory import loss_tangent_kernel
from tests.gradients.blocks import BLOCKS, WIDTH, Block, Opaque, linear, network
from tests.oracle import assert_moments_match, kernel, perturbed

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated", "ignore:The .grad attribute")


def samples(count=6, positions=6):
    return torch.randn(count, positions, 3, dtype=torch.float64), torch.randint(3, (count,))


def measure(model, inputs, targets):
    """Check the moments. Returns the paths of the blocks' parameters, and those of the rest."""
    expected = kernel(model, inputs, targets)
    assert_moments_match(gradient_moments(model, inputs, targets), expected, 1e-9)
    paths = gradient_paths(model, inputs, targets)
    return [{path for name, path in paths.items() if name.startswith("1.") == inner} for inner in (True, False)]


@pytest.mark.parametrize("name", BLOCKS)
def test_each_block_takes_its_path(name, device):
    make, paths = BLOCKS[name]
    assert measure(perturbed(network(make())).to(device), *samples()) == [paths, {"rule"}]


@pytest.mark.slow
@settings(max_examples=30)
@given(st.lists(st.sampled_from(list(BLOCKS)), min_size=1, max_size=3), st.integers(3, 6), st.integers(2, 6))
def test_any_blocks_together(names, count, positions):
    model = perturbed(network(*(BLOCKS[name][0]() for name in names)))
    inner, outer = measure(model, *samples(count, positions))
    assert outer == {"rule"} and "model loop" not in inner


@pytest.mark.parametrize("name", ["layer scale", "sequence first", "custom autograd"])
def test_a_chunk_goes_through_the_model_once(name, monkeypatch):
    monkeypatch.setattr(plan, "_LARGEST_CHUNK", 4)
    model, (inputs, targets), calls = network(BLOCKS[name][0]()), samples(11), []
    measure(model, inputs, targets)
    model.register_forward_pre_hook(lambda *_: calls.append(1))
    gradient_moments(model, inputs, targets)
    assert len(calls) == 3


def test_a_model_that_nothing_can_enter():
    model, (inputs, targets) = torch.jit.script(nn.Sequential(nn.Flatten(), nn.Linear(18, 3)).double()), samples()
    assert measure(model, inputs, targets)[0] == {"model loop"}


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("batch mixed", "is not given whole batches: its use of mean"),
        ("number read", "1.0 must run one sample at a time: NotImplementedError: each sample has a number of its own"),
    ],
)
def test_the_log_says_why_a_path_is_given_up(name, reason, caplog):
    with caplog.at_level(logging.INFO, "gene_nas"):
        gradient_moments(network(), *samples())
        assert not caplog.text
        gradient_moments(network(BLOCKS[name][0]()), *samples())
    assert reason in caplog.text


@pytest.mark.parametrize("name", BLOCKS)
def test_kernels_take_the_same_paths(name):
    model, (inputs, targets), calls = perturbed(network(BLOCKS[name][0]())), samples(12, 2), []
    expected = kernel(model, inputs, targets)
    torch.testing.assert_close(loss_tangent_kernel(model, (inputs, targets), loss_fn=F.cross_entropy), expected)
    model.register_forward_pre_hook(lambda *_: calls.append(1))
    loss_tangent_kernel(model, (inputs, targets), loss_fn=F.cross_entropy)
    assert len(calls) < len(inputs)


def test_a_compiled_model_is_measured_without_compiling():
    model, (inputs, targets), graphs = network(nn.PReLU()), samples(), []
    compiled = torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph)
    assert_moments_match(gradient_moments(compiled, inputs, targets), kernel(model, inputs, targets))
    assert not graphs
    compiled(inputs)
    assert graphs


def test_unused_and_frozen_parameters():
    model = network(Block(lambda m, x: x, spare=nn.PReLU(), frozen=linear().requires_grad_(False)))
    paths = gradient_paths(model, *samples())
    assert {name: path for name, path in paths.items() if path != "rule"} == {"1.0.spare.weight": "unused"}


@pytest.mark.parametrize("limit", [lambda x: x.abs().max().clamp_min(50), lambda x: 100 if (x > 50).any() else 1])
def test_a_batch_that_is_mixed_only_by_a_sample_that_is_not_checked(limit):
    inputs, targets = samples()
    inputs[1] *= 1000
    assert measure(network(Block(lambda m, x: m.a(x / limit(x)), a=linear())), inputs, targets) == [{"rule"}] * 2


def test_rows_that_are_one_per_sample_only_in_the_checked_samples():
    def marked_rows(m, x):
        y = torch.zeros_like(x)
        y[x[..., 0] > 50] = m.a(x[x[..., 0] > 50])
        return y

    model = Block(lambda m, x: m.a(x).tanh().sum(1), a=Block(marked_rows, a=nn.Linear(3, 3))).double()
    inputs, targets = samples()
    inputs[[0, 1, 1, 2, 4, 5], [0, 0, 1, 0, 0, 0], 0] = 51
    nn.init.normal_(model.a.a.weight, std=0.01)
    measure(model, inputs, targets)


class LimitedGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, g):
        return g / g.abs().max().clamp_min(50)


def test_a_backward_pass_that_mixes_the_batch_only_on_a_sample_that_is_not_checked():
    limit = Block(lambda _, x: LimitedGradient.apply(x))
    model = Block(lambda m, x: (m.limit(m.a(x.tanh())) * x).sum(1), a=nn.Linear(3, 3), limit=limit).double()
    inputs, targets = samples()
    inputs[1] *= 1000
    targets[1] = model(inputs)[1].argmin()
    assert measure(model, inputs, targets)[1] == {"rule"}


def test_a_model_that_starts_to_mix_its_batch():
    model, (inputs, targets) = network(Block(lambda m, x: m.a(x), a=linear())), samples()
    measure(model, inputs, targets)
    model[1][0].run = lambda m, x: m.a(x + x.mean(0))
    assert measure(model, inputs, targets) == [{"rule"}] * 2


def test_a_model_that_starts_to_use_a_layer_that_vmap_refuses():
    model, (inputs, targets) = network(Block(lambda m, x: m.a(x), a=nn.PReLU(), b=Opaque())), samples()
    assert measure(model, inputs, targets)[0] == {"vmap", "unused"}
    model[1][0].run = lambda m, x: m.b(m.a(x))
    assert measure(model, inputs, targets)[0] == {"vmap", "layer loop"}


def test_an_output_that_is_as_long_as_the_batch_by_chance():
    def loss_fn(outputs, targets):
        return F.cross_entropy(outputs[0], targets, outputs[1], reduction="sum")

    model = Block(lambda m, x: (m.a(x), torch.arange(1.0, 7).double()), a=network(classes=6))
    inputs, targets = samples(6)
    assert_moments_match(gradient_moments(model, inputs, targets, loss_fn), kernel(model, inputs, targets, loss_fn))


def test_a_loss_that_uses_the_model_s_parameters():
    model, (inputs, targets) = network(), samples()
    penalised = Block(lambda m, x: (m.a(x), m.a[0].weight.square().sum()), a=model)
    expected = kernel(penalised, inputs, targets, lambda y, t: F.cross_entropy(y[0], t) + y[1])
    found = gradient_moments(
        model, inputs, targets, lambda y, t: F.cross_entropy(y, t) + model[0].weight.square().sum()
    )
    assert_moments_match(found, expected)


class Keeping(nn.PReLU):
    def forward(self, x):
        self.last = x.detach()
        return super().forward(x)


def test_vmap_leaves_nothing_on_the_model():
    model = nn.Sequential(nn.Linear(3, WIDTH), Keeping(), Opaque(), nn.Flatten()).double()
    assert "layer loop" in gradient_paths(model, *samples()).values()
    assert pickle.loads(pickle.dumps(model))[1].last.shape[1:] == (6, WIDTH)
    assert not any("forward" in vars(layer) for layer in model)


def gain_gradients(layer, inputs, output_gradient):
    return {"gain": (inputs[0] * output_gradient).sum(1)}


class Subclass(Opaque):
    def forward(self, x):
        return super().forward(x).tanh()


@pytest.fixture
def registry():
    yield
    LAYER_RULES.clear()


def test_a_registered_rule_serves_its_own_class(registry, device):
    layer = Opaque()
    model, (inputs, targets) = network(layer, nn.Tanh(), layer, Subclass()).to(device), samples()
    assert measure(model, inputs, targets)[0] == {"layer loop"}
    register_rule(Opaque, gain_gradients)
    assert measure(model, inputs, targets) == [{"registered", "layer loop"}, {"rule"}]
    assert gradient_paths(model, inputs, targets)["1.0.gain"] == "registered"


def test_a_registered_rule_is_called_once_for_all_parameters(registry):
    calls = []

    def rule(layer, inputs, g):
        calls.append(len(g))
        return {"weight": g.mT @ inputs[0], "bias": g.sum(1)}

    class Own(nn.Linear):
        pass

    register_rule(Own, rule)
    assert measure(network(Own(WIDTH, WIDTH)), *samples())[0] == {"registered"}
    assert calls == [3, 6]


def test_a_registered_rule_is_not_used_where_the_samples_are_not_first(registry):
    register_rule(Opaque, gain_gradients)
    model = network(Block(lambda m, x: m.a(x.transpose(0, 1)).transpose(0, 1), a=Opaque()))
    assert measure(model, *samples()) == [{"layer loop"}, {"rule"}]


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        (lambda layer, inputs, g: {"gain": g.sum(1)}, "the gradients differ"),
        (lambda layer, inputs, g: {"gain": g}, r"no tensor of shape \(3, 4\) for 'gain'"),
        (lambda layer, inputs, g: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_wrong_rule_is_named_and_not_used(rule, cause, registry):
    register_rule(Opaque, rule)
    with pytest.warns(UserWarning, match=f"Opaque are not used: .*{cause}"):
        assert measure(network(Opaque()), *samples()) == [{"layer loop"}, {"rule"}]


def test_a_rule_is_registered_for_a_class():
    with pytest.raises(UserError, match=r"subclass of nn\.Module"):
        register_rule(Opaque(), gain_gradients)
