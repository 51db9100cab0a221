"""Sizes against formulas worked out by hand."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.ao import quantization
from torch.ao.nn import quantized
from torch.nn.utils import parametrizations
from torch.nn.utils.rnn import pack_padded_sequence

from gene_nas.metrics.size import count_size
from tests.metrics.models import Lambda, TextModel, cnn, text

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning", "ignore::FutureWarning")

ENCODER = 48 * (4 * 16 * 16 + 2 * 16 * 32) + 2 * 48 * 48 * 16


def encoder(**options):
    return nn.TransformerEncoderLayer(16, 2, 32, **options)


def weighted(function, *shape):
    return Lambda(lambda m, x: function(x, m.w), w=torch.randn(shape))


def packed_lstm(m, x):
    return m.lstm(pack_padded_sequence(x, [3, 3], batch_first=True))


CASES = {
    "conv1d": (lambda: nn.Conv1d(4, 6, 3, groups=2), (4, 10), 8 * 6 * 2 * 3),
    "conv3d": (lambda: nn.Conv3d(2, 3, 2, stride=2), (2, 4, 4, 4), 8 * 3 * 2 * 8),
    "transposed": (lambda: nn.ConvTranspose2d(4, 6, 3, stride=2), (4, 5, 5), 25 * 4 * 6 * 9),
    "lazy": (lambda: nn.LazyLinear(3), (7, 5), 7 * 15),
    "bilinear": (lambda: Lambda(lambda m, x: m.b(x, x[:, :4]), b=nn.Bilinear(5, 4, 3)), (5,), 3 * (5 * 4 + 4)),
    "einsum": (lambda: weighted(lambda x, w: torch.einsum("bti,tio->bto", x, w), 7, 5, 3), (7, 5), 7 * 15),
    "weight first": (lambda: weighted(lambda x, w: w @ x, 3, 7), (7, 5), 3 * 7 * 5),
    "vector": (lambda: weighted(torch.matmul, 5), (7, 5), 35),
    "broadcast": (lambda: weighted(lambda x, w: (x[:, :, None] * w).sum(1), 5, 3), (5,), 15),
    "unfolded": (lambda: weighted(lambda x, w: (x.unfold(2, 3, 1) * w).sum(-1), 4, 1, 3), (4, 10), 4 * 8 * 3),
    "vecdot": (lambda: weighted(torch.linalg.vecdot, 5), (7, 5), 35),
    "reshaped terms": (lambda: weighted(lambda x, w: (x[:, None] * w).flatten(2).sum(-1), 3, 4, 5), (4, 5), 60),
    "bent terms": (lambda: weighted(lambda x, w: (x[:, None] * w + 1).tanh().sum(-1), 3, 5), (5,), 15),
    "radial basis": (lambda: weighted(lambda x, w: (x[:, None] - w).square().sum(-1), 3, 5), (5,), 15),
    "norms": (lambda: weighted(lambda x, w: (x[:, None] - w).norm(dim=-1), 3, 5), (5,), 15),
    "cosines": (lambda: weighted(lambda x, w: F.cosine_similarity(x[:, None], w[None], -1), 3, 5), (5,), 15),
    "attention by hand": (lambda: Lambda(lambda m, x: (x[:, None] * x[:, :, None]).sum(-1)), (7, 5), 7 * 7 * 5),
    "pooled scale": (lambda: weighted(lambda x, w: (x * w).mean(1), 5), (7, 5), 0),
    "pooled gate": (lambda: Lambda(lambda m, x: (x * x.mean(2, keepdim=True)).mean(2)), (7, 5), 0),
    "distances": (lambda: weighted(torch.cdist, 3, 5), (5,), 15),
    "learned queries": (lambda: weighted(lambda x, w: w.expand(len(x), 4, 4) @ w + x, 4, 4), (4, 4), 64),
    "spectral norm": (lambda: parametrizations.spectral_norm(nn.Linear(5, 3)), (5,), 15),
    "orthogonal": (lambda: parametrizations.orthogonal(nn.Linear(4, 4)), (4,), 16),
    "lstm": (lambda: nn.LSTM(16, 32, batch_first=True), (48, 16), 48 * 4 * 32 * (16 + 32)),
    "projected": (lambda: nn.LSTM(4, 6, proj_size=2, batch_first=True), (5, 4), 5 * (24 * (4 + 2) + 12)),
    "gru": (lambda: nn.GRU(4, 6, 2, bidirectional=True, batch_first=True), (5, 4), 5 * 2 * 18 * (10 + 18)),
    "rnn": (lambda: nn.RNN(4, 6, batch_first=True), (5, 4), 5 * 6 * 10),
    "packed": (lambda: Lambda(packed_lstm, lstm=nn.LSTM(4, 6)), (5, 4), 3 * 24 * 10),
    "lstm cell": (lambda: nn.LSTMCell(4, 6), (4,), 24 * 10),
    "encoder": (lambda: encoder(batch_first=True), (48, 16), ENCODER),
    "sequence first": (lambda: Lambda(lambda m, x: m.e(x.transpose(0, 1)), e=encoder()), (48, 16), ENCODER),
    "attention": (lambda: Lambda(lambda m, x: F.scaled_dot_product_attention(x, x, x)), (2, 7, 4), 2 * 2 * 49 * 4),
    "multi-head": (
        lambda: Lambda(lambda m, x: m.a(x, x, x), a=nn.MultiheadAttention(8, 2, batch_first=True)),
        (5, 8),
        5 * 4 * 64 + 2 * 25 * 8,
    ),
    "free": (lambda: nn.Sequential(nn.BatchNorm1d(4), nn.GroupNorm(2, 4), nn.PReLU(), nn.RMSNorm(5)), (4, 5), 0),
}


@pytest.mark.parametrize("name", CASES)
def test_multiply_adds_follow_the_operations(name, device):
    build, shape, macs = CASES[name]
    assert count_size(build().to(device), torch.randn(2, *shape, device=device))[1:] == (macs, ())


def test_token_ids_in_a_mapping():
    assert count_size(TextModel(), text(2))[1:] == (6 * (4 * 64 + 2 * 8 * 16) + 2 * 36 * 8 + 24, ())


@pytest.mark.parametrize(
    "convert",
    [
        torch.jit.script,
        lambda model: torch.jit.freeze(torch.jit.script(model)),
        lambda model: model.requires_grad_(False),
        quantization.quantize_dynamic,
        lambda model: quantization.quantize_dynamic(model, dtype=torch.float16),
    ],
)
@pytest.mark.parametrize("name", ["lstm", "gru", "lstm cell", "linear"])
def test_scripted_frozen_and_quantised_models_keep_their_size(convert, name):
    build, shape, _ = CASES.get(name, (lambda: nn.Linear(5, 3), (7, 5), None))
    model, inputs = nn.Sequential(build()).eval(), torch.randn(2, *shape)
    expected = count_size(model, inputs)
    assert count_size(convert(model), inputs) == expected


@pytest.mark.parametrize(("kind", "shape"), [("Conv1d", (4, 9)), ("Conv2d", (4, 5, 5)), ("ConvTranspose2d", (4, 5, 5))])
def test_statically_quantised_convolutions(kind, shape):
    model = nn.Sequential(quantized.Quantize(0.1, 0, torch.quint8), getattr(quantized, kind)(4, 6, 3))
    inputs = torch.randn(2, *shape)
    assert count_size(model, inputs) == count_size(getattr(nn, kind)(4, 6, 3), inputs)


def test_a_shared_weight_is_one_parameter_and_two_products():
    layer = nn.Linear(4, 4)
    assert count_size(nn.Sequential(layer, layer), torch.randn(2, 4)) == (20, 32, ())


def test_weights_that_are_frozen_by_hiding_them_are_parameters():
    buffered = Lambda(lambda m, x: F.linear(m.norm(x), m.w), norm=nn.BatchNorm1d(5, affine=False))
    buffered.register_buffer("w", torch.randn(3, 5))
    listed = Lambda(lambda m, x: m.hidden[0](x), hidden=[nn.Linear(5, 3, bias=False)])
    assert count_size(buffered, torch.randn(2, 5)) == count_size(listed, torch.randn(2, 5)) == (15, 15, ())


def test_an_unknown_operation_on_weights_is_named():
    model = weighted(lambda x, w: torch.linalg.solve_triangular(w.triu(), x, upper=True), 4, 4)
    assert count_size(model, torch.randn(2, 4, 1)).uncounted == ("aten::linalg_solve_triangular",)


def test_a_convolution_by_fourier_transform_is_not_taken_for_free():
    model = weighted(lambda x, w: torch.fft.irfft(torch.fft.rfft(x) * torch.fft.rfft(w)), 4, 8)
    assert count_size(model, torch.randn(2, 4, 8)).uncounted == ("a convolution by Fourier transform",)


def test_counting_leaves_no_trace():
    model = Lambda(lambda m, x: m.net(x + torch.rand(1)) + m.table(torch.tensor([0])), net=cnn())
    model.table = nn.Embedding(2, 3, max_norm=0.1)
    inputs, before = torch.randn(2, 3, 4, 4), copy.deepcopy(model.state_dict())
    random_state = torch.get_rng_state()
    count_size(model, inputs)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model.training and torch.equal(torch.get_rng_state(), random_state)
