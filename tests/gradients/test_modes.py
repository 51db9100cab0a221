"""The rules for frozen BatchNorm, BatchNorm of single values and dropout, on each path."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from gene_nas import GeneTracker, gradient_moments
from gene_nas.errors import UserError
from gene_nas.gradients import gradient_paths
from gene_nas.theory import loss_tangent_kernel
from tests.gradients.blocks import WIDTH, Block, network
from tests.oracle import assert_moments_match, kernel, perturbed, u_sgd


@pytest.fixture(params=["rule", "vmap", "layer loop"])
def build(request):
    def build(inner):
        if request.param == "layer loop":
            inner = Reading(inner)
        model = perturbed(network(nn.Sequential(inner, nn.PReLU()) if request.param == "vmap" else inner))
        inputs, targets = torch.randn(6, 5, 3, dtype=torch.float64), torch.randint(3, (6,))
        model(inputs + 1)  # so that running statistics differ from any sample's
        assert set(gradient_paths(copy.deepcopy(model), inputs, targets).values()) == {"rule", request.param}
        return model, inputs, targets

    return build


class Reading(nn.Sequential):
    def forward(self, x):
        x.sum().item()  # which no pass of several samples can
        return super().forward(x)


def over_positions(norm):
    return Block(lambda m, x: m.norm(x.mT).mT, norm=norm)


@pytest.mark.parametrize("rest", ["training", "head only"])
def test_batch_norm_in_evaluation_mode_stays_so(build, rest):
    norm = nn.BatchNorm1d(WIDTH)
    model, inputs, targets = build(over_positions(norm))
    if rest == "head only":
        model.eval()[-1].train()
    norm.eval()
    assert_moments_match(gradient_moments(model, inputs, targets), kernel(model, inputs, targets))
    assert not norm.training and model[-1].training


def test_after_eval_only_batch_norm_with_frozen_weights_is_frozen(build):
    frozen, live = nn.BatchNorm1d(WIDTH).requires_grad_(False), nn.BatchNorm1d(WIDTH)
    model, inputs, targets = build(nn.Sequential(over_positions(frozen), nn.Tanh(), over_positions(live)))
    frozen.eval()
    expected = kernel(model, inputs, targets)
    assert_moments_match(gradient_moments(model.eval(), inputs, targets), expected)
    assert not any(module.training for module in model.modules())


def test_a_tracker_remembers_what_was_frozen_in_training(build):
    frozen, live = nn.BatchNorm1d(WIDTH), nn.BatchNorm1d(WIDTH)
    model, inputs, targets = build(nn.Sequential(over_positions(frozen), nn.Tanh(), over_positions(live)))
    tracker = GeneTracker(model, inputs, targets, 100, batch_norm="alone")
    frozen.eval()
    expected, loss = kernel(model, inputs, targets), F.cross_entropy(copy.deepcopy(model)(inputs), targets).item()
    tracker.step(0.5)
    model.eval()
    tracker.step(0.5)
    score = tracker.score()
    assert (score.train_loss, score.u_sgd) == pytest.approx((loss, u_sgd([expected] * 2, [0.5] * 2, 100)), rel=1e-10)


@pytest.mark.parametrize("shape", [(-1, WIDTH), (-1, WIDTH, 1)])
def test_batch_norm_of_single_values_uses_running_statistics(build, shape):
    block = Block(lambda m, x: x * m.norm(x.mean(1).view(shape)).view(-1, 1, WIDTH), norm=nn.BatchNorm1d(WIDTH))
    model, inputs, targets = build(block)
    assert_moments_match(gradient_moments(model, inputs, targets), kernel(copy.deepcopy(model).eval(), inputs, targets))


def test_dropout_is_off_in_every_form(build):
    def run(m, x):
        x = m.lstm(m.encoder(m.drop(x)))[0]
        x = F.scaled_dot_product_attention(x, x, x, dropout_p=0.5 * m.training)
        return F.dropout(x, 0.5, m.training)

    encoder = nn.TransformerEncoderLayer(WIDTH, 2, 6, dropout=0.5, batch_first=True)
    lstm = nn.LSTM(WIDTH, WIDTH, 2, batch_first=True, dropout=0.5)
    model, inputs, targets = build(Block(run, drop=nn.Dropout1d(0.5), encoder=encoder, lstm=lstm))
    assert_moments_match(gradient_moments(model, inputs, targets), kernel(copy.deepcopy(model).eval(), inputs, targets))
    assert (lstm.dropout, encoder.self_attn.dropout, encoder.dropout.p) == (0.5, 0.5, 0.5)


@pytest.mark.parametrize("outermost", [False, True])
@pytest.mark.parametrize("weights", [False, True])
def test_a_checkpoint_is_computed_again_as_it_was_at_first(outermost, weights):
    def run(m, x):
        return F.dropout(m.norm(m.a(x)) if weights else x, 0.5, m.training).tanh()

    def checkpointed(m, x):
        return checkpoint(run, m, m.first(x), use_reentrant=False)

    block = Block(checkpointed, first=nn.Linear(3, 3), a=nn.Linear(3, 3), norm=nn.BatchNorm1d(3))
    model = (block if outermost else nn.Sequential(block, nn.Linear(3, 3))).double()
    inputs, targets = torch.randn(6, 3, dtype=torch.float64), torch.randint(3, (6,))
    expected = kernel(copy.deepcopy(model).eval(), inputs, targets)
    assert_moments_match(gradient_moments(model, inputs, targets), expected)
    torch.testing.assert_close(loss_tangent_kernel(model, (inputs, targets)), expected)


@pytest.mark.parametrize("first_is_frozen", [True, False])
def test_a_reentrant_checkpoint_is_refused_even_if_nothing_before_it_trains(first_is_frozen):
    def run(m, x):
        return m.last(checkpoint(m.hidden, m.first(x).requires_grad_(), use_reentrant=True))

    model = Block(run, first=nn.Linear(4, 4), hidden=nn.Linear(4, 4), last=nn.Linear(4, 3))
    model.first.requires_grad_(not first_is_frozen)
    with pytest.raises(UserError, match="use_reentrant=False"):
        gradient_moments(model, torch.randn(6, 4), torch.randint(3, (6,)))
