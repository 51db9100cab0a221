"""The networks of the space `mlp`. Saved models hold these tensors' names, so they must not change."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from search_spaces.protocol import InputNeeds, TaskShape

_ACTIVATIONS = {"relu": nn.ReLU, "silu": nn.SiLU}


class SoftThresholds(nn.Module):
    """Joins features with ramps for the first `continuous`, which rise across `count` equal parts of -2 to 2."""

    starts: Tensor

    def __init__(self, count: int, continuous: int) -> None:
        super().__init__()
        self.continuous = continuous
        self.slope = count / 4
        self.register_buffer("starts", torch.arange(count) - count / 2, persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        ramps = (features[:, : self.continuous, None] * self.slope - self.starts).clamp(0, 1) - 0.5
        return torch.cat([features, ramps.flatten(1)], 1)


class Perceptron(nn.Module):
    """Linear layers of the given widths on the flattened input, and a linear head."""

    input_needs = InputNeeds("table")

    def __init__(self, task: TaskShape, widths: Sequence[int], activation: str, dropout: float, thresholds: int):
        super().__init__()
        features = math.prod(task.input_shape)
        continuous = features if task.continuous is None else task.continuous
        inputs = self.expanded = features + thresholds * continuous
        self.layers = nn.Sequential(
            SoftThresholds(thresholds, continuous) if thresholds * continuous else nn.Identity()
        )
        for width in widths:
            self.layers.extend([nn.Linear(inputs, width), _ACTIVATIONS[activation](), nn.Dropout(dropout)])
            inputs = width
        self.head = nn.Linear(inputs, task.outputs)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.head(self.layers(inputs.flatten(1).to(self.head.weight.dtype)))


class SharedPerceptrons(Perceptron):
    """An ensemble of perceptrons that share their hidden layers, as TabM's do (Gorishniy et al., 2025).

    Each member scales the inputs in its own way, and has its own head. In training each row goes to one member at
    random, so a step costs what one perceptron's does. In evaluation the members' predictions are averaged.
    The number of members is a power of two.
    """

    place_values: Tensor
    numbers: Tensor

    def __init__(
        self, task: TaskShape, widths: Sequence[int], activation: str, dropout: float, thresholds: int, members: int
    ) -> None:
        super().__init__(task._replace(outputs=members * task.outputs), widths, activation, dropout, thresholds)
        self.members = members
        self.register_buffer("place_values", 2.0 ** torch.arange(members.bit_length() - 1), persistent=False)
        self.register_buffer("numbers", torch.arange(members), persistent=False)
        self.scales = nn.Parameter(torch.randn(self.expanded, members))

    def forward(self, inputs: Tensor) -> Tensor:
        expand, *hidden = self.layers
        features = expand(inputs.flatten(1).to(self.head.weight.dtype))
        if self.training:
            is_chosen = self._draw_members(features)
            features = features * F.linear(is_chosen, self.scales)
        else:
            features = features[:, None] * self.scales.T
        for layer in hidden:
            features = layer(features)
        of_each_head = self.head(features).unflatten(-1, (self.members, -1))
        if self.training:
            return (of_each_head * is_chosen[..., None]).sum(1)
        return _mean_prediction(of_each_head.diagonal(dim1=1, dim2=2))

    def _draw_members(self, features: Tensor) -> Tensor:
        """Mark a member for each row. Dropout draws its number's bits, so Gene, which turns that off, sees one."""
        ones = torch.ones_like(features[:, :1]).expand(-1, len(self.place_values))
        bits = F.dropout(ones, 0.5) > 0
        drawn = (bits * self.place_values).sum(1, keepdim=True)
        return (drawn == self.numbers).to(features.dtype)


def _mean_prediction(outputs: Tensor) -> Tensor:
    """Average numbers, or the probabilities of several classes, over the last dimension."""
    if outputs.shape[1] == 1:
        return outputs.mean(2)
    return outputs.log_softmax(1).logsumexp(2) - math.log(outputs.shape[2])
