"""Each rule against batches of one. A wrong rule would be caught by the plan and pass unseen, so none may fall back."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils._pytree import tree_leaves

from gene_nas import gradient_moments
from gene_nas.gradients import gradient_paths
from gene_nas.gradients.batch_objective import BatchObjective
from gene_nas.gradients.isolation import measuring
from gene_nas.gradients.reductions import sample_moments
from search_spaces import NasBench201, NetworkShape
from tests.oracle import assert_moments_match, kernel, perturbed


def loss_fn(outputs, targets):
    return (outputs.flatten(1).cumsum(1) * 0.1 - targets[:, None]).sin().mean()


def check(model, shape, device="cpu", tokens=None, whole_batch=True):
    model, targets = perturbed(model.double()), torch.randn(5, dtype=torch.float64)
    inputs = torch.randint(tokens, (5, *shape)) if tokens else torch.randn(5, *shape, dtype=torch.float64)
    expected = kernel(model, inputs, targets, loss_fn)
    model, inputs, targets = (each.to(device) for each in (model, inputs, targets))
    assert_moments_match(gradient_moments(model, inputs, targets, loss_fn), expected, 1e-9)
    assert set(gradient_paths(model, inputs, targets, loss_fn).values()) == {"rule"}
    with measuring(model, inputs.device):
        assert not (whole_batch and BatchObjective(model, inputs, targets, loss_fn).gradients().plan.unruled)


class Around(nn.Module):
    def __init__(self, run, *layers):
        super().__init__()
        self.run, self.layers = run, nn.ModuleList(layers)

    def forward(self, x):
        return self.run(x, *self.layers)


def under_vmap(layer):
    """The same function of a batch of one, which no pass of the whole batch gives."""
    return Around(lambda x, layer: layer(x).mean(0, keepdim=True), layer)


@pytest.mark.filterwarnings("ignore:Using padding=.same.")
@settings(max_examples=150)
@given(st.data(), st.integers(1, 3), st.sampled_from([1, 1, 2]), st.booleans())
def test_convolution(data, dimensions, groups, bias):
    def sizes(low, high):
        return data.draw(st.tuples(*[st.integers(low, high)] * dimensions))

    size, stride, dilation, side = sizes(1, 3), sizes(1, 2), sizes(1, 2), sizes(5, 9)
    padding = data.draw(st.sampled_from([sizes(0, 2), "same", "valid"]))
    assume(padding != "same" or max(stride) == 1)
    inputs, outputs = (groups * data.draw(st.sampled_from([1, 3, 12])) for _ in range(2))
    layer = (nn.Conv1d, nn.Conv2d, nn.Conv3d)[dimensions - 1]
    mode = data.draw(st.sampled_from(["zeros", "zeros", "reflect", "replicate", "circular"]))
    model = layer(inputs, outputs, size, stride, padding, dilation, groups, bias, mode)
    whole_batch = data.draw(st.sampled_from([True, True, True, False]))
    check(model if whole_batch else under_vmap(model), (inputs, *side), whole_batch=whole_batch)


@given(st.lists(st.integers(1, 30), max_size=2), st.integers(1, 20), st.integers(1, 20), st.booleans())
def test_linear(positions, inputs, outputs, bias):
    check(nn.Linear(inputs, outputs, bias), (*positions, inputs))


@pytest.mark.parametrize(
    "make_norm",
    [
        lambda: nn.BatchNorm2d(4),
        lambda: nn.BatchNorm2d(4, affine=False),
        lambda: nn.BatchNorm2d(4, eps=0.1, momentum=None, track_running_stats=False),
        lambda: nn.BatchNorm2d(4).eval(),
        lambda: nn.GroupNorm(2, 4),
        lambda: nn.LayerNorm(5),
        lambda: nn.LayerNorm((4, 3, 5), bias=False),
        lambda: nn.RMSNorm(5),
        lambda: nn.RMSNorm((3, 5), eps=0.1),
        lambda: nn.RMSNorm(5, elementwise_affine=False),
        lambda: nn.Sequential(nn.Flatten(2), nn.BatchNorm1d(4)),
        lambda: nn.Sequential(nn.Unflatten(3, (1, 5)), nn.BatchNorm3d(4)),
    ],
)
@pytest.mark.parametrize("whole_batch", [True, False])
def test_normalisation(make_norm, whole_batch, device):
    model = nn.Sequential(nn.Conv2d(2, 4, 1), nn.Tanh(), make_norm())
    check(model if whole_batch else under_vmap(model), (2, 3, 5), device, whole_batch=whole_batch)


def test_a_large_gradient_keeps_its_precision_in_float32():
    gradients = torch.randn(2, 3072, 768)
    expected = gradients.double().square().sum((1, 2))
    torch.testing.assert_close(sample_moments([gradients]).squares.double(), expected, rtol=2e-6, atol=0)


@given(st.lists(st.integers(1, 6), max_size=2), st.integers(3, 40), st.sampled_from([None, 0, -1]), st.booleans())
def test_embedding(positions, tokens, padding, sparse):
    check(nn.Embedding(tokens, 3, padding, sparse=sparse), positions, tokens=tokens)


@given(st.sampled_from([1, 4, 40]), st.integers(3, 30), st.integers(1, 2), st.integers(0, 2), st.booleans())
def test_a_table_tied_to_linear_maps(positions, tokens, lookups, maps, whole_batch):
    def run(x, table):
        x = sum(table(x.roll(k, 1)) ** (k + 1) for k in range(lookups))
        return torch.cat([x, *(F.linear(x.sin() * (k + 1), table.weight) for k in range(maps))], -1)

    model = Around(run, nn.Embedding(tokens, 4, padding_idx=1))
    check(model if whole_batch else under_vmap(model), [positions], tokens=tokens, whole_batch=whole_batch)


@given(st.sampled_from([1, 30]), st.integers(2, 3))
def test_a_linear_layer_called_several_times(positions, calls):
    check(Around(lambda x, layer: nn.Sequential(*[layer, nn.Tanh()] * calls)(x), nn.Linear(6, 6)), (positions, 6))


def test_a_linear_map_stored_transposed(device):
    def run(x, layer):
        return torch.addmm(layer.bias, x.flatten(0, 1), layer.weight).view_as(x)

    check(Around(run, nn.Linear(4, 4)), (7, 4), device, whole_batch=False)


@settings(max_examples=20)
@given(st.sampled_from([nn.LSTM, nn.GRU, nn.RNN, partial(nn.RNN, nonlinearity="relu")]), st.data())
def test_recurrent_layers(kind, data):
    options = {name: data.draw(st.booleans()) for name in ("bias", "batch_first", "bidirectional")}

    def run(x, layer):
        x = x if layer.batch_first else x.transpose(0, 1)
        _, state = layer(x)
        return torch.cat([each.flatten() for each in tree_leaves(layer(x.sin(), state))])[None]

    model = Around(run, kind(2, 3, data.draw(st.integers(1, 2)), **options))
    check(model, (data.draw(st.integers(1, 5)), 2), whole_batch=False)


@pytest.mark.parametrize("kind", [nn.LSTMCell, nn.GRUCell, nn.RNNCell, partial(nn.RNNCell, nonlinearity="relu")])
def test_recurrent_cells(kind, device):
    def run(x, cell, state=None):
        for step in x.unbind(1):
            state = cell(step, state)
        return torch.cat(tree_leaves(state), 1)

    check(Around(run, kind(2, 3)), (4, 2), device, whole_batch=False)


@pytest.mark.skipif(not hasattr(torch.overrides, "redispatch_function"), reason="this torch hides attention's insides")
@settings(max_examples=15)
@given(st.integers(1, 5), st.booleans(), st.booleans(), st.booleans(), st.booleans())
def test_self_attention(length, batch_first, need_weights, causal, padded):
    def run(x, layer):
        future = torch.ones(length, length, dtype=torch.bool, device=x.device).triu(1) if causal else None
        padding = x[..., 0] > x[:, :1, 0] if padded else None
        x = x if batch_first else x.transpose(0, 1)
        y, _ = layer(x, x, x, padding, need_weights, future)
        return y if batch_first else y.transpose(0, 1)

    check(Around(run, nn.MultiheadAttention(4, 2, batch_first=batch_first)), (length, 4), whole_batch=False)


@pytest.mark.parametrize("index", [0, 77, 6111, 9930])
def test_the_project_s_network(index, device):
    space = NasBench201()
    check(space.build(space.arch(index), NetworkShape(channels=4, cells_per_stage=1)), (3, 16, 16), device)
