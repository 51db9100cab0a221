"""What a measurement must leave alone, ignore, warn of or refuse."""

import copy
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from gene_nas import GeneTracker, gradient_moments
from gene_nas.errors import UserError
from gene_nas.theory import loss_tangent_kernel, neural_tangent_kernel
from tests.gradients.blocks import Block
from tests.oracle import assert_moments_match, gradients, kernel


@pytest.mark.parametrize(("table", "width"), [(nn.Embedding, 12), (nn.EmbeddingBag, 4)])
def test_a_table_that_limits_its_rows_gets_them_back(table, width, device):
    model = nn.Sequential(table(9, 4, max_norm=1.0), nn.Flatten(), nn.Linear(width, 3)).double().to(device)
    inputs, targets = torch.randint(9, (6, 3)), torch.randint(3, (6,))
    before, expected = model[0].weight.detach().clone(), kernel(model, inputs, targets)
    assert_moments_match(gradient_moments(model, inputs, targets), expected)
    torch.testing.assert_close(loss_tangent_kernel(model, (inputs, targets)).cpu(), expected)
    neural_tangent_kernel(model, inputs)
    with torch.inference_mode():
        GeneTracker(model, inputs, targets, 100).score()
    assert torch.equal(model[0].weight, before)


def samples(count=6):
    return torch.randn(count, 4, dtype=torch.float64), torch.randint(3, (count,))


def test_complex_parameters_are_refused_and_real_pairs_are_exact():
    values, (inputs, targets) = torch.randn(4, dtype=torch.complex128), samples()
    model = Block(lambda m, x: (x * m.gain + 1).abs(), gain=nn.Parameter(values))
    with pytest.raises(UserError, match="gain is complex"):
        gradient_moments(model, inputs, targets)
    with pytest.raises(UserError, match="gain is complex"):
        loss_tangent_kernel(model, (inputs, targets))
    pairs = nn.Parameter(torch.view_as_real(values))
    model = Block(lambda m, x: (x * torch.view_as_complex(m.gain) + 1).abs(), gain=pairs)
    assert_moments_match(gradient_moments(model, inputs, targets), kernel(model, inputs, targets))


@pytest.mark.parametrize("count", [2, 6])
@pytest.mark.parametrize("activation", [nn.Tanh, nn.PReLU])
def test_entries_that_a_hook_masks_do_not_count(count, activation):
    model, (inputs, targets) = nn.Sequential(nn.Linear(4, 3), activation(), nn.Linear(3, 3)).double(), samples(count)
    rows, mask = gradients(model, inputs, targets), torch.rand(3, 4) < 0.5
    gradient_moments(model, inputs, targets)
    rows[:, :12] *= mask.flatten()
    model[0].weight.register_hook(lambda gradient: gradient * mask)
    assert_moments_match(gradient_moments(model, inputs, targets), rows @ rows.T)
    torch.testing.assert_close(loss_tangent_kernel(model, (inputs, targets)), rows @ rows.T)
    model(inputs).sum().backward()
    assert torch.equal(model[0].weight.grad != 0, mask)


@pytest.mark.parametrize(
    "hook",
    [
        lambda g: g.clamp(-0.01, 0.01),
        lambda g: g - g.mean(),
        lambda g: g * (g.abs() > g.abs().median()),
        lambda g: None,
    ],
)
def test_hooks_that_are_no_masks_are_off(hook):
    model, (inputs, targets) = nn.Linear(4, 3).double(), samples()
    expected = kernel(model, inputs, targets)
    model.weight.register_hook(hook)
    assert_moments_match(gradient_moments(model, inputs, targets), expected)


def clipped(m, x):
    m.a.weight.data.clamp_(-0.1, 0.1)
    return m.a(x)


def shrunk(m, x):
    m.a.weight.data = 0.9 * m.a.weight.data
    return m.a(x)


def averaged(m, x):
    with torch.no_grad():
        m.centre.lerp_(x.mean(0), 0.5)
    return m.a(x - m.centre)


def tied_and_limited(m, x):
    return m.a(F.embedding(x[:, :3].argmax(1), m.a.weight, max_norm=0.1) + x)


@pytest.mark.parametrize("count", [2, 6])
@pytest.mark.parametrize("run", [clipped, shrunk, averaged, tied_and_limited])
def test_weights_that_the_forward_pass_rewrites_are_put_back(run, count):
    centre = nn.Parameter(torch.ones(4), requires_grad=False)
    model, (inputs, targets) = Block(run, a=nn.Linear(4, 3), centre=centre).double(), samples(count)
    before, expected = copy.deepcopy(model.state_dict()), kernel(model, inputs, targets)
    for loss_fn in (None, F.cross_entropy):
        assert_moments_match(gradient_moments(model, inputs, targets, loss_fn), expected)
        GeneTracker(model, inputs, targets, 100, loss_fn).score()
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("draw", [random.random, np.random.rand])
def test_randomness_from_outside_torch_gives_a_warning(draw):
    model = Block(lambda m, x: m.a(x if draw() < 0.5 else -x), a=nn.Linear(4, 3)).double()
    with pytest.warns(UserWarning, match="draws random numbers"):
        gradient_moments(model, *samples())
