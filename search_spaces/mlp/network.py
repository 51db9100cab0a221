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

    Each member scales the inputs in its own way, and has its own head. The prediction is the members' mean. In
    training, dropout leaves each row one member, so that a step costs about what one perceptron's does. The number of
    members is a power of two.
    """

    place_values: Tensor
    identity: Tensor

    def __init__(
        self, task: TaskShape, widths: Sequence[int], activation: str, dropout: float, thresholds: int, members: int
    ) -> None:
        super().__init__(task._replace(outputs=members * task.outputs), widths, activation, dropout, thresholds)
        self.scales = nn.Parameter(torch.randn(self.expanded, members))
        self.register_buffer("place_values", 2 ** torch.arange(members.bit_length() - 1), persistent=False)
        self.register_buffer("identity", torch.eye(members), persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        expand, *hidden = self.layers
        features = expand(inputs.flatten(1).to(self.head.weight.dtype))
        members = self._members(torch.ones_like(features[:, :1]))
        features = features[:, None] * F.linear(members, self.scales)
        for layer in hidden:
            features = layer(features)
        of_each_head = self.head(features).unflatten(2, (len(self.identity), -1))
        return _mean_prediction((of_each_head * members[..., None]).sum(2))

    def _members(self, ones: Tensor) -> Tensor:
        """Return each row's members, one-hot. They are all, where dropout is off, as it also is for Gene's probe."""
        if self.training:
            undrawn = ones.expand(-1, len(self.place_values))
            bits = F.dropout(undrawn, 0.5)
            if bits is not undrawn:
                numbers = ((bits > 0) * self.place_values).sum(1, keepdim=True)
                return F.embedding(numbers, self.identity)
        return ones[..., None] * self.identity


def _mean_prediction(outputs: Tensor) -> Tensor:
    """Average over the members, which are the second dimension: numbers, or the probabilities of several classes."""
    _, members, width = outputs.shape
    if members == 1 or width == 1:
        return outputs.mean(1)
    return outputs.log_softmax(2).logsumexp(1) - math.log(members)
