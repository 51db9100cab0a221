"""Small models of the kinds that users write."""

import torch
from torch import nn


class Lambda(nn.Module):
    """`function(self, *inputs)`, with the given layers and weights as attributes."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, nn.Parameter(part) if isinstance(part, torch.Tensor) else part)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


class TextModel(nn.Module):
    """Takes token ids and a mask of the real tokens, and returns its logits in a mapping."""

    def __init__(self, width=8, layers=1, activation="gelu"):
        super().__init__()
        layer = nn.TransformerEncoderLayer(width, 2, 2 * width, activation=activation, batch_first=True)
        self.embedding, self.head = nn.Embedding(20, width), nn.Linear(width, 3)
        self.encoder = nn.TransformerEncoder(layer, layers, enable_nested_tensor=False)

    def forward(self, ids, mask):
        return {"logits": self.head(self.encoder(self.embedding(ids), src_key_padding_mask=~mask).mean(1))}


def text(count, length=6):
    return {"ids": torch.randint(20, (count, length)), "mask": torch.arange(length) < torch.randint(2, 7, (count, 1))}


class BiasedAttention(nn.Module):
    """An encoder layer with an additive attention bias, which torch's fast path takes for a boolean mask."""

    def __init__(self):
        super().__init__()
        self.layer, self.head = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), nn.Linear(8, 3)
        self.register_buffer("bias", -0.05 * (torch.arange(5.0)[:, None] - torch.arange(5.0)).abs())

    def forward(self, x):
        return self.head(self.layer(x, src_mask=self.bias)[:, 0])


def cnn(width=4, activation=nn.ReLU, norm=nn.BatchNorm2d, wrap=lambda layer: layer, tail=nn.Identity):
    torch.manual_seed(1)
    convolutions = [nn.Conv2d(inputs, width, 3, padding=1, bias=False) for inputs in (3, width)]
    head = nn.Linear(width, 3)
    body = [layer for each in convolutions for layer in (wrap(each), norm(width), activation())]
    return nn.Sequential(*body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), head, tail())
