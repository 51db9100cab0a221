"""The perceptrons that share their hidden layers."""

import pytest
import torch
import torch.nn.functional as F
from numpy.random import RandomState

from gene_nas import gradient_moments
from search_spaces import ChoiceSpace, TaskShape, mlp
from search_spaces.mlp.network import SharedPerceptrons

MEMBERS = 4


def each_member(model, inputs):
    """Compute the members one at a time, as plain perceptrons."""
    features = model.layers[0](inputs)
    heads = zip(model.head.weight.chunk(MEMBERS), model.head.bias.chunk(MEMBERS), strict=True)
    hidden = (model.layers[1:](features * scales) for scales in model.scales.T)
    return torch.stack([F.linear(values, *head) for values, head in zip(hidden, heads, strict=True)])


def shared(outputs):
    torch.manual_seed(0)
    model = SharedPerceptrons(TaskShape((5,), outputs, continuous=2), [6, 6], "silu", 0.0, 8, MEMBERS)
    return model.double(), torch.randn(200, 5, dtype=torch.float64)


@pytest.mark.parametrize("outputs", [1, 3])
def test_it_predicts_the_mean_of_its_members_and_trains_one_for_each_row(outputs):
    model, inputs = shared(outputs)
    assert len(model.scales) == 5 + 2 * 8
    members = each_member(model, inputs)
    mean = members.mean(0) if outputs == 1 else members.softmax(2).mean(0).log()
    torch.testing.assert_close(model.eval()(inputs), mean)
    is_drawn = torch.isclose(model.train()(inputs), members).all(2)
    assert (is_drawn.sum(0) == 1).all()
    assert is_drawn.sum(1).min() > 30


@pytest.mark.filterwarnings("error")
def test_its_gene_is_not_random():
    model, inputs = shared(3)
    first, second = (gradient_moments(model.train(), inputs, inputs[:, :3].argmax(1)) for _ in range(2))
    assert torch.equal(first.sample_grad_sq, second.sample_grad_sq)


def test_a_candidate_without_members_has_the_wide_ranges_on_a_table_too():
    space = ChoiceSpace(mlp, TaskShape((5,), 2, continuous=2))
    written = {"depth": 1, "thresholds": 8, "width": 256, "activation": "relu", "dropout": 0.4}
    arch = space.canonical(written | {"lr": 0.001, "weight_decay": 0.01})
    assert space.build(arch, None)[0].head.in_features == 256
    assert all("members" in space.params(space.sample(RandomState(seed))) for seed in range(12))
