"""The networks of the space `mlp`. Saved models hold these tensors' names, so they must not change."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from search_spaces.protocol import InputNeeds, TaskShape

_ACTIVATIONS = {"relu": nn.ReLU, "silu": nn.SiLU}


class SoftThresholds(nn.Module):
    """Joins standardised features with ramps that rise across each of `count` equal parts of the range -2 to 2."""

    starts: Tensor

    def __init__(self, count: int) -> None:
        super().__init__()
        self.slope = count / 4
        self.register_buffer("starts", torch.arange(count) - count / 2, persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        ramps = (features.unsqueeze(2) * self.slope - self.starts).clamp(0, 1) - 0.5
        return torch.cat([features, ramps.flatten(1)], 1)


class Perceptron(nn.Module):
    """Linear layers of the given widths on the flattened input, and a linear head."""

    input_needs = InputNeeds("table")

    def __init__(self, task: TaskShape, widths: Sequence[int], activation: str, dropout: float, thresholds: int):
        super().__init__()
        inputs = math.prod(task.input_shape) * (1 + thresholds)
        self.layers = nn.Sequential(SoftThresholds(thresholds) if thresholds else nn.Identity())
        for width in widths:
            self.layers.extend([nn.Linear(inputs, width), _ACTIVATIONS[activation](), nn.Dropout(dropout)])
            inputs = width
        self.head = nn.Linear(inputs, task.outputs)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.head(self.layers(inputs.flatten(1).to(self.head.weight.dtype)))
