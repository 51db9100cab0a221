"""Training-free scores on the kinds of model that users write, against their definitions written out."""

import math
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils.checkpoint import checkpoint

from gene_nas.errors import UserError
from gene_nas.metrics.baselines.az_nas import az_nas
from gene_nas.metrics.baselines.gradient_scores import alignment, gradient_norm
from gene_nas.metrics.baselines.naswot import agreements, naswot
from gene_nas.metrics.baselines.synflow import flows
from gene_nas.metrics.baselines.te_nas import te_nas
from tests.metrics.models import Lambda, TextModel, cnn, text

IMAGE = torch.zeros(1, 3, 4, 4)


def specimen(model, inputs, targets=None, loss_fn=None):
    return SimpleNamespace(
        network=lambda **_: model,
        borrowed_network=lambda: nullcontext(model),
        samples=lambda *_: (inputs, targets),
        shape=SimpleNamespace(resolution=4),
        loss_fn=loss_fn,
    )


def textbook_flows(model, ones):
    """For a model that is linear, and whose weights are its parameters of two or more dimensions."""
    for parameter in model.double().requires_grad_().parameters():
        parameter.data.abs_()
    model(ones).sum().backward()
    weights = [each for each in model.parameters() if each.ndim > 1]
    damped = sum((w * w.grad.log1p()).sum().item() for w in weights)
    return {"synflow": sum((w * w.grad).sum().item() for w in weights), "logsynflow": damped}


def product(function):
    return Lambda(function, w=torch.randn(4, 3), b=torch.randn(3))


LINEAR = {
    "conv1d": (lambda: nn.Conv1d(2, 3, 3), (2, 6)),
    "conv3d": (lambda: nn.Conv3d(2, 3, 2), (2, 3, 3, 3)),
    "transposed": (lambda: nn.ConvTranspose2d(2, 3, 3, 2), (2, 3, 3)),
    "matmul": (lambda: product(lambda m, x: x @ m.w + m.b), (4,)),
    "transposed weight": (lambda: product(lambda m, x: (m.w.T @ x.T).T), (4,)),
    "addmm": (lambda: product(lambda m, x: torch.addmm(m.b, x, m.w)), (4,)),
    "einsum": (lambda: product(lambda m, x: torch.einsum("bi,io->bo", x, m.w)), (4,)),
    "element-wise": (lambda: product(lambda m, x: (x[:, :, None] * m.w).sum(1)), (4,)),
    "shared": (lambda: product(lambda m, x: F.linear(F.linear(x, m.w.T), weight=m.w)), (4,)),
}


@pytest.mark.parametrize("name", LINEAR)
def test_synflow_counts_the_weights_of_every_product(name):
    build, shape = LINEAR[name]
    model = nn.Sequential(build(), nn.Flatten(), nn.LazyLinear(2))
    model(torch.zeros(1, *shape))
    measured, expected = flows(model, torch.randn(1, *shape)), textbook_flows(model, torch.ones(1, *shape).double())
    assert measured["synflow"] == pytest.approx(expected["synflow"])
    if name != "shared":  # whose two forms are damped apart
        assert measured["logsynflow"] == pytest.approx(expected["logsynflow"])


@pytest.mark.parametrize("table", [nn.Embedding, nn.EmbeddingBag])
def test_synflow_starts_at_the_embeddings_of_token_ids(table):
    model, ids = nn.Sequential(table(9, 4, sparse=True), nn.Linear(4, 2)), torch.tensor([[3, 0, 3]])
    measured = flows(model, ids)
    model[0].sparse = False
    assert measured == pytest.approx(textbook_flows(model, ids))


def rms_by_hand(m, x):
    return x * torch.rsqrt(x.float().pow(2).mean(1, keepdim=True) + 1e-6)


@pytest.mark.parametrize(
    "change",
    [
        {"tail": lambda: nn.LogSoftmax(1)},
        {"tail": lambda: nn.Softmax(1)},
        {"tail": nn.Sigmoid},
        {"tail": lambda: Lambda(lambda m, x: SimpleNamespace(logits=x.softmax(1).log()))},
        {"tail": lambda: Lambda(lambda m, x: x - x.logsumexp(1, keepdim=True))},
        {"tail": lambda: Lambda(lambda m, x: F.gumbel_softmax(x).log2())},
        {"tail": lambda: nn.Softmin(1)},
        {"norm": lambda width: Lambda(lambda m, x: (x - x.mean(1, keepdim=True)) / x.std(1, keepdim=True))},
        {"wrap": lambda layer: Lambda(lambda m, x: torch.no_grad()(m.layer)(x), layer=layer)},
        {"norm": lambda width: nn.GroupNorm(2, width)},
        {"norm": lambda width: nn.LayerNorm(4)},
        {"norm": lambda width: nn.InstanceNorm2d(width, affine=True)},
        {"norm": lambda width: Lambda(rms_by_hand)},
        {"activation": nn.ReLU6},
        {"activation": nn.Tanh},
        {"activation": nn.Sigmoid},
        {"activation": lambda: nn.SiLU(inplace=True)},
        {"activation": lambda: Lambda(lambda m, x: x * x.sigmoid())},
        {"wrap": parametrizations.weight_norm},
        {"wrap": lambda layer: layer.requires_grad_(False)},
        {"wrap": lambda layer: Lambda(lambda m, x: checkpoint(m.layer, x, use_reentrant=False), layer=layer)},
    ],
)
def test_synflow_is_that_of_the_plain_network(change):
    expected = textbook_flows(cnn(activation=nn.Identity, norm=nn.Identity), torch.ones_like(IMAGE).double())
    assert flows(cnn(**change), IMAGE) == pytest.approx(expected, rel=1e-6)


def test_synflow_takes_a_computed_weight_as_it_is_applied():
    layer = parametrizations.orthogonal(nn.Linear(4, 4, bias=False))
    assert flows(layer, torch.zeros(1, 4))["synflow"] == pytest.approx(layer.weight.abs().sum().item(), rel=1e-5)


def test_synflow_is_the_same_for_attention_in_any_spelling():
    def projected(m, x):
        return F.linear(x, m.a.in_proj_weight, m.a.in_proj_bias).chunk(3, -1)

    def by_hand(m, x):
        query, key, value = projected(m, x)
        return m.a.out_proj(F.dropout((query @ key.mT / 2).softmax(-1), training=False) @ value)

    layer, results = nn.MultiheadAttention(4, 1, batch_first=True), []
    for spelling in (
        by_hand,
        lambda m, x: m.a(x, x, x),
        lambda m, x: m.a.out_proj(F.scaled_dot_product_attention(*projected(m, x))),
    ):
        results.append(flows(Lambda(spelling, a=layer), torch.zeros(1, 5, 4))["synflow"])
    paths = 5 * (layer.out_proj.weight.abs() @ layer.in_proj_weight[8:].abs()).sum().item()
    assert results == pytest.approx([2 * paths] * 3)


def unrolled(m, x):
    state = None
    for step in x.unbind(1):
        state = m.cell(step, state)
    return state


def gated(m, x):
    for layer in m.layers:
        value, gate = layer(x).chunk(2, -1)
        x = value * F.silu(gate)
    return x


def packed(m, x):
    return m.lstm(pack_padded_sequence(x, [x.size(1)] * len(x), batch_first=True))[1][0][-1]


SEQUENCE_MODELS = {
    "lstm": lambda width: nn.LSTM(3, width, 2, batch_first=True, bidirectional=True),
    "projected": lambda width: nn.LSTM(3, width, proj_size=2, batch_first=True),
    "gru": lambda width: Lambda(lambda m, x: m.gru(x.transpose(0, 1))[1][0], gru=nn.GRU(3, width, bias=False)),
    "packed": lambda width: Lambda(packed, lstm=nn.LSTM(3, width)),
    "cell": lambda width: Lambda(unrolled, cell=nn.LSTMCell(3, width)),
    "gated": lambda width: Lambda(gated, layers=nn.ModuleList(nn.Linear(n, 2 * width) for n in [3, *[width] * 20])),
}


@pytest.mark.parametrize("name", SEQUENCE_MODELS)
def test_long_sequences_and_gates_give_finite_flows_that_grow_with_the_width(name):
    narrow, wide = (flows(SEQUENCE_MODELS[name](width), torch.zeros(1, 300, 3)) for width in (4, 32))
    assert all(0 < narrow[score] < wide[score] < math.inf for score in narrow)


def test_transformers_have_finite_flows_that_grow_with_width_and_depth():
    small, wide, deep = (flows(TextModel(*size), text(1)) for size in ((8, 1), (32, 1), (32, 12)))
    assert all(0 < small[score] < wide[score] < deep[score] < math.inf for score in small)


def textbook_agreements(codes):
    return [[(a == b).sum().item() for a in codes] for b in codes]


@pytest.mark.parametrize("kind", [nn.GELU, nn.ReLU6, nn.LeakyReLU, nn.SiLU, nn.Tanh, nn.Sigmoid, nn.PReLU, nn.Mish])
def test_naswot_counts_the_signs_that_enter_any_activation(kind):
    model, inputs = nn.Sequential(nn.Linear(4, 9), nn.Dropout(), kind(), nn.Linear(9, 2)), torch.randn(6, 4)
    assert agreements(model, inputs).tolist() == textbook_agreements(model[0](inputs) > 0)


@pytest.mark.parametrize("count", [3, 6])
@pytest.mark.parametrize(
    "layout",
    [
        lambda x: x.transpose(0, 1),
        lambda x: x.permute(1, 2, 0),
        lambda x: x.flatten(0, 1),
        lambda x: x.transpose(0, 1).flatten(0, 1),
    ],
)
def test_naswot_finds_the_samples_in_any_layout(layout, count):
    model = Lambda(lambda m, x: layout(x).relu().sum() + m.gates.sigmoid().sum(), gates=torch.randn(count))
    inputs = torch.randn(count, 6, 6)
    assert agreements(model, inputs).tolist() == textbook_agreements(inputs > 0)


@pytest.mark.parametrize(
    "activation",
    [
        lambda x: torch.maximum(x, torch.zeros_like(x)),
        lambda x: torch.where(x > 0, x, 0.1 * x),
        lambda x: x.clip(0, 6),
        lambda x: x * (1 + torch.erf(x / 2**0.5)) / 2,
    ],
)
def test_naswot_counts_an_activation_that_is_written_by_hand(activation):
    layer, inputs = nn.Linear(4, 9), torch.randn(6, 4)
    by_hand = Lambda(lambda m, x: activation(m.layer(x)), layer=layer)
    assert torch.equal(agreements(by_hand, inputs), agreements(nn.Sequential(layer, nn.ReLU()), inputs))


def test_naswot_is_the_same_with_duplicate_samples():
    inputs = torch.randn(5, 3, 4, 4)
    expected = np.linalg.slogdet(agreements(cnn(), inputs)).logabsdet
    assert naswot(specimen(cnn(), inputs[[0, 1, 0, 2, 3, 4, 4]])) == {"naswot": pytest.approx(expected)}


@pytest.mark.parametrize(
    ("build", "inputs"),
    [
        (lambda width: nn.Sequential(nn.Linear(5, width), nn.ReLU()), lambda: torch.randn(128, 5)),  # a singular K
        (TextModel, lambda: text(20)),
        *((SEQUENCE_MODELS[name], lambda: torch.randn(20, 5, 3)) for name in ("lstm", "gru", "packed", "cell")),
    ],
)
def test_naswot_is_finite_and_grows_with_the_width(build, inputs):
    batch = inputs()
    narrow, wide = (naswot(specimen(build(width), batch))["naswot"] for width in (4, 32))
    assert -math.inf < narrow < wide < math.inf


def test_the_first_gradient_takes_any_inputs_and_the_user_s_loss():
    model = Lambda(lambda m, ids, x: (m.table(ids) * x, None), table=nn.Embedding(5, 2, sparse=True))
    ids, x, targets = torch.tensor([1, 1, 4]), torch.randn(3, 2), torch.randn(3, 2)
    rows = (model.table.weight[ids] * x - targets) * x / 3
    expected = torch.cat([rows[0] + rows[1], rows[2]]).norm().item()
    measured = gradient_norm(specimen(model, {"ids": ids, "x": x}, targets, F.mse_loss))
    assert measured == {"gradient_norm": pytest.approx(expected)}


@pytest.mark.parametrize("encode", [lambda y: y, lambda y: y[:, None].float(), lambda y: 0.1 + 0.8 * F.one_hot(y)])
def test_lga_leaves_out_the_layer_that_runs_last_and_its_softmax(encode):
    head, body = nn.Linear(4, 2), nn.Linear(3, 4)
    model = Lambda(lambda m, x, y: {"logits": m.head(m.body(x + y).tanh()).softmax(1)}, head=head, body=body)
    x, labels = torch.randn(6, 3), torch.tensor([0, 1, 0, 1, 1, 0])
    gradients = (torch.autograd.grad(head(body(2 * row).tanh()).sum(), list(body.parameters())) for row in x)
    jacobian = torch.stack([torch.cat([weight.flatten(), bias]) for weight, bias in gradients])
    expected = np.corrcoef((jacobian @ jacobian.T).ravel(), (labels[:, None] == labels).ravel())[0, 1]
    assert alignment(model, (x, x), encode(labels)) == pytest.approx(expected, abs=1e-5)


ROWS = torch.arange(8.0).view(4, 2)
UNDEFINED = {
    "no activation": lambda: naswot(specimen(nn.Linear(2, 2), ROWS)),
    "two distinct samples": lambda: naswot(specimen(nn.ReLU(), torch.ones(4, 2))),
    "no convolution or linear map": lambda: flows(nn.BatchNorm1d(2), ROWS[:1]),
    "TorchScript": lambda: flows(torch.jit.script(nn.Linear(2, 2)), ROWS[:1]),
    "regression": lambda: alignment(nn.Linear(2, 1), ROWS, torch.randn(4)),
    "trains nothing else": lambda: alignment(nn.Linear(2, 2), ROWS, torch.tensor([0, 1, 0, 1])),
    "no trainable parameter": lambda: gradient_norm(specimen(nn.ReLU(), ROWS, torch.tensor([0, 1, 0, 1]))),
    "tiny images": lambda: te_nas(specimen(nn.Linear(2, 2), ROWS)),
    "blocks": lambda: az_nas(specimen(cnn(), IMAGE)),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("cause", UNDEFINED)
def test_a_score_that_is_not_defined_names_the_cause(cause):
    with pytest.raises(UserError, match=cause):
        UNDEFINED[cause]()
