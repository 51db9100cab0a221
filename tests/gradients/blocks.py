"""Pieces of models, each from (batch, positions, WIDTH) to the same, with the paths that their parameters take."""

import functools

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations, rnn
from torch.utils.checkpoint import checkpoint

WIDTH = 4


class Block(nn.Module):
    def __init__(self, run, **parts):
        super().__init__()
        self.run = run
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.run(self, x)


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x) + self.bias.sin()


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, gain):
        ctx.save_for_backward(x, gain)
        return x * gain

    @staticmethod
    def backward(ctx, g):
        x, gain = ctx.saved_tensors
        return g * gain, (g * x).sum((0, 1))


class Opaque(nn.Module):
    """Neither a rule nor vmap can see inside."""

    def __init__(self):
        super().__init__()
        self.gain = bare(WIDTH)

    def forward(self, x):
        return _Product.apply(x, self.gain)


def bare(*shape):
    return nn.Parameter(torch.randn(shape))


def linear():
    return nn.Linear(WIDTH, WIDTH)


def _tied():
    block = nn.Sequential(linear(), nn.Tanh(), linear())
    block[2].weight = block[0].weight
    return block


def _partly_frozen():
    layer = linear()
    layer.weight.requires_grad_(False)
    return layer


def _written_in_place(m, x):
    y = torch.zeros(x.shape, dtype=x.dtype, device=x.device)
    y[:, 0] = m.a(x[:, -1])
    return x + y


def _packed(m, x):
    lengths = (x[..., 0] > 0).sum(1).clamp_min(1).cpu()
    y, _ = m.a(rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False))
    return rnn.pad_packed_sequence(y, batch_first=True, total_length=x.shape[1])[0]


def _snake(x, gain):
    return x + (gain * x).sin()


@functools.cache
def _scripted():
    return torch.jit.script(_snake)


def _tokens(x):
    return (x[..., 0] > 0).long() + (x[..., 1] > 0).long()


def _encoder(**options):
    return nn.TransformerEncoderLayer(WIDTH, 2, 6, dropout=0.0, **options)


def _attention(**options):
    return nn.MultiheadAttention(WIDTH, 2, batch_first=True, **options)


RULE, VMAP, LOOP = {"rule"}, {"vmap"}, {"layer loop"}
ATTENTION = RULE if hasattr(torch.overrides, "redispatch_function") else RULE | VMAP

BLOCKS = {
    "linear": (linear, RULE),
    "encoder layer": (lambda: _encoder(batch_first=True), ATTENTION),
    "sequence first": (lambda: Block(lambda m, x: m.a(x.transpose(0, 1)).transpose(0, 1), a=_encoder()), ATTENTION),
    "learned queries": (
        lambda: Block(
            lambda m, x: x + m.a(m.q.expand(len(x), 1, -1), x, x)[0], a=_attention(add_bias_kv=True), q=bare(WIDTH)
        ),
        ATTENTION | VMAP,
    ),
    "LSTM": (lambda: Block(lambda m, x: m.a(x)[0], a=nn.LSTM(WIDTH, WIDTH, batch_first=True)), RULE),
    "learned initial state": (
        lambda: Block(
            lambda m, x: m.a(x, m.h.repeat(1, len(x), 1))[0],
            a=nn.GRU(WIDTH, WIDTH, batch_first=True),
            h=bare(1, 1, WIDTH),
        ),
        RULE | VMAP,
    ),
    "projected LSTM": (
        lambda: Block(lambda m, x: m.a(x)[0], a=nn.LSTM(WIDTH, 5, batch_first=True, proj_size=WIDTH)),
        LOOP,
    ),
    "packed sequence": (lambda: Block(_packed, a=nn.GRU(WIDTH, WIDTH)), LOOP),
    "layer scale": (lambda: Block(lambda m, x: x + m.gain * x.tanh(), gain=bare(WIDTH)), VMAP),
    "class token": (
        lambda: Block(lambda m, x: torch.cat([m.token.expand(len(x), 1, -1), x], 1), token=bare(1, 1, WIDTH)),
        VMAP,
    ),
    "positions": (
        lambda: Block(lambda m, x: x + m.a(torch.arange(x.shape[1], device=x.device)), a=nn.Embedding(12, WIDTH)),
        RULE,
    ),
    "scaled padded table": (
        lambda: Block(lambda m, x: x + F.embedding(_tokens(x), 2 * m.table, padding_idx=1), table=bare(3, WIDTH)),
        VMAP,
    ),
    "table scaled by frequency": (
        lambda: Block(lambda m, x: x + m.a(_tokens(x)), a=nn.Embedding(3, WIDTH, scale_grad_by_freq=True)),
        LOOP,
    ),
    "bag of rows": (lambda: Block(lambda m, x: x + m.a(_tokens(x))[:, None], a=nn.EmbeddingBag(3, WIDTH)), LOOP),
    "tied weights": (_tied, RULE),
    "called twice": (lambda: Block(lambda m, x: m.a(m.a(x).tanh()), a=linear()), RULE),
    "weight used outside": (lambda: Block(lambda m, x: m.a(x).tanh() @ m.a.weight, a=linear()), RULE | VMAP),
    "weight converted": (lambda: Block(lambda m, x: F.linear(x, m.w.to(x.dtype)), w=bare(WIDTH, WIDTH)), RULE),
    "weight norm": (lambda: parametrizations.weight_norm(linear()), VMAP),
    "spectral norm": (lambda: parametrizations.spectral_norm(linear()), VMAP),
    "subclass": (lambda: Doubled(WIDTH, WIDTH), RULE | VMAP),
    "frozen weight": (_partly_frozen, RULE),
    "batch folded": (lambda: Block(lambda m, x: m.a(x.flatten(0, 1)).view_as(x), a=linear()), RULE),
    "batch mixed": (lambda: Block(lambda m, x: m.a(x + x.mean(0)), a=linear()), RULE),
    "frames in the batch": (
        lambda: Block(
            lambda m, x: m.b(m.a(torch.cat([x, x.sin()]).mT))[: len(x)].mT.tanh(),
            a=nn.Conv1d(WIDTH, WIDTH, 3, padding=1),
            b=nn.BatchNorm1d(WIDTH),
        ),
        VMAP,
    ),
    "transposed convolution": (lambda: Block(lambda m, x: m.a(x.mT).mT, a=nn.ConvTranspose1d(WIDTH, WIDTH, 1)), VMAP),
    "written in place": (lambda: Block(_written_in_place, a=linear()), RULE),
    "branch on the data": (lambda: Block(lambda m, x: m.a(x) if (x[:, 0, 0] > 0).all() else m.a(-x), a=linear()), RULE),
    "number read": (lambda: Block(lambda m, x: m.a(x) / (1 + x.norm().item()), a=linear()), LOOP),
    "custom autograd": (Opaque, LOOP),
    "TorchScript": (lambda: torch.jit.script(nn.Sequential(linear(), nn.Tanh())), LOOP),
    "scripted function": (lambda: Block(lambda m, x: _scripted()(x, m.gain), gain=bare(WIDTH)), LOOP),
    "checkpointed": (lambda: Block(lambda m, x: checkpoint(m.a, x, use_reentrant=False), a=linear()), LOOP),
}


def network(*blocks, inputs=3, classes=3):
    pooling = Block(lambda _, x: x.tanh().mean(1))
    return nn.Sequential(nn.Linear(inputs, WIDTH), nn.Sequential(*blocks), pooling, nn.Linear(WIDTH, classes)).double()
