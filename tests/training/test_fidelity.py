import copy
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations

from gene_nas.errors import UserError
from gene_nas.metrics.fast_paths import without_fast_paths
from gene_nas.training.fidelity import require_trained_function
from tests.metrics.models import BiasedAttention, Lambda, TextModel, cnn, text


def guarded(model):
    def forward(m, x):
        with without_fast_paths():
            return m.model(x)

    return Lambda(forward, model=model)


def after_linear(layer):
    return nn.Sequential(nn.Linear(8, 8), layer, nn.Linear(8, 3))


def test_without_fast_paths_inference_reads_an_attention_bias_as_training_does():
    model, inputs = BiasedAttention().eval(), torch.randn(4, 5, 8)
    expected = model(inputs)
    with torch.no_grad():
        torch.testing.assert_close(guarded(model)(inputs), expected)
    assert torch.backends.mha.get_fastpath_enabled()


def test_the_setting_returns_when_the_last_of_two_overlapping_users_has_left():
    first, second = without_fast_paths(), without_fast_paths()
    first.__enter__(), second.__enter__()
    first.__exit__(None, None, None)
    assert not torch.backends.mha.get_fastpath_enabled()
    second.__exit__(None, None, None)
    assert torch.backends.mha.get_fastpath_enabled()


LEGITIMATE = {
    "dropout": lambda: nn.Dropout(),
    "functional dropout": lambda: Lambda(lambda m, x: F.dropout(x, training=m.training)),
    "batch norm": lambda: nn.BatchNorm1d(5),
    "batch statistics": lambda: nn.BatchNorm1d(5, track_running_stats=False),
    "instance norm": lambda: nn.InstanceNorm1d(5, track_running_stats=True),
    "noise": lambda: Lambda(lambda m, x: x + torch.randn_like(x) if m.training else x),
    "layer drop": lambda: Lambda(lambda m, x: 0 * x if m.training and random.random() < 0.9 else x),
    "rrelu": nn.RReLU,
    "spectral norm": lambda: parametrizations.spectral_norm(nn.Linear(8, 8)),
    "lstm": lambda: Lambda(lambda m, x: m.lstm(x)[0], lstm=nn.LSTM(8, 8, 2, dropout=0.5, batch_first=True)),
    "encoder": lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
}


@pytest.mark.parametrize("name", LEGITIMATE)
def test_regularisers_and_running_statistics_are_accepted(name, device):
    model, inputs = after_linear(LEGITIMATE[name]()).to(device), torch.randn(4, 5, 8, device=device)
    before, random_state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    require_trained_function(model, inputs)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model.training and torch.equal(torch.get_rng_state(), random_state)


def test_masks_auxiliary_heads_and_an_attention_bias_are_accepted():
    auxiliary = Lambda(lambda m, x: (m.net(x), x.mean()) if m.training else m.net(x), net=cnn())
    cases = [(TextModel(), text(4)), (auxiliary, torch.randn(4, 3, 4, 4))]
    for model, inputs in [*cases, (BiasedAttention(), torch.randn(4, 5, 8))]:
        assert require_trained_function(model, inputs) is None


def accumulating(m, x):
    m.total = getattr(m, "total", 0) + x.detach()
    return m.total


def overflowed():
    norm = nn.BatchNorm1d(5)
    norm.running_var[0] = torch.nan
    return norm


FAULTY = {
    r"layer 1 \(Lambda\).* in evaluation mode": lambda: after_linear(Lambda(lambda m, x: x if m.training else 2 * x)),
    r"layer 1 .*without autograd": lambda: after_linear(Lambda(lambda m, x: x if torch.is_grad_enabled() else -x)),
    r"layer 1 .*draws random numbers": lambda: after_linear(Lambda(lambda m, x: F.dropout(x))),
    "keeps state": lambda: after_linear(Lambda(accumulating)),
    "running_var of the layer 1": lambda: after_linear(overflowed()),
    "forward pass of Lambda": lambda: Lambda(
        lambda m, x: m.drop(x) if m.training else m.drop(x).softmax(-1), drop=nn.Dropout()
    ),
}


@pytest.mark.parametrize("cause", FAULTY)
def test_a_model_that_predicts_otherwise_than_it_trained_is_refused(cause):
    with pytest.raises(UserError, match=cause):
        require_trained_function(FAULTY[cause](), torch.randn(4, 5, 8))
