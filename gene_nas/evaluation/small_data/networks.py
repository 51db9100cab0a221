"""The twelve candidates among which the benchmark chooses, as networks for each kind of data."""

from typing import NamedTuple

import numpy as np
from torch import Tensor, nn

from gene_nas.evaluation.small_data.datasets import Kind

_WIDTH_PER_CHANNEL = 4  # a convolution has a quarter as many channels as a linear layer has units
_EMBEDDING_SIZE = 32


class Design(NamedTuple):
    """One candidate. `norm` is "none", "batch" or "layer", and `rate` multiplies the optimiser's learning rate."""

    width: int
    depth: int
    norm: str
    dropout: float
    rate: float


DESIGNS = (
    Design(16, 1, "none", 0.0, 0.3),
    Design(16, 2, "batch", 0.0, 1.0),
    Design(16, 3, "none", 0.0, 2.0),
    Design(32, 1, "layer", 0.3, 1.0),
    Design(32, 2, "none", 0.0, 1.0),
    Design(32, 3, "batch", 0.3, 0.3),
    Design(64, 1, "batch", 0.0, 2.0),
    Design(64, 2, "none", 0.3, 2.0),
    Design(64, 3, "layer", 0.0, 1.0),
    Design(128, 1, "none", 0.0, 1.0),
    Design(128, 2, "batch", 0.0, 0.3),
    Design(128, 3, "none", 0.0, 1.0),
)


class MeanOfWords(nn.Module):
    """The mean embedding of a text's words. The id 0 is padding."""

    def __init__(self, words: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, _EMBEDDING_SIZE, padding_idx=0)
        nn.init.normal_(self.embedding.weight[1:], std=0.3)

    def forward(self, ids: Tensor) -> Tensor:
        return self.embedding(ids).sum(1) / (ids > 0).sum(1, keepdim=True).clamp_min(1)


def build_network(design: Design, kind: Kind, inputs: np.ndarray, outputs: int) -> nn.Module:
    """Return a perceptron for a table or a text, or a convolutional network with a pooled head for sound or images."""
    layers: list[nn.Module] = []
    features, width = inputs.shape[1], design.width
    if kind == "text":
        layers.append(MeanOfWords(int(inputs.max()) + 1))
        features = _EMBEDDING_SIZE
    if kind in ("audio", "image"):
        width //= _WIDTH_PER_CHANNEL
    for _ in range(design.depth):
        layers += [*_layer(kind, features, width, design.norm), nn.ReLU()]
        features = width
    if kind == "audio":
        layers += [nn.AdaptiveAvgPool1d(4), nn.Flatten()]
    if kind == "image":
        layers += [nn.AdaptiveAvgPool2d(2), nn.Flatten()]
    if kind in ("audio", "image"):
        features *= 4
    return nn.Sequential(*layers, nn.Dropout(design.dropout), nn.Linear(features, outputs))


def _layer(kind: Kind, features: int, width: int, norm: str) -> list[nn.Module]:
    """Return a linear map or a convolution of stride 2, and its normalisation if it has one."""
    layer: nn.Module
    if kind == "image":
        layer = nn.Conv2d(features, width, 3, stride=2, padding=1)
    elif kind == "audio":
        layer = nn.Conv1d(features, width, 3, stride=2, padding=1)
    else:
        layer = nn.Linear(features, width)
    if norm == "batch":
        return [layer, nn.BatchNorm2d(width) if kind == "image" else nn.BatchNorm1d(width)]
    if norm == "layer":
        return [layer, nn.LayerNorm(width) if isinstance(layer, nn.Linear) else nn.GroupNorm(1, width)]
    return [layer]
