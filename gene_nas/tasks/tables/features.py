"""The first layer of a table's model, which turns the encoded matrix into the network's inputs."""

import torch
from torch import nn

from gene_nas.tasks.tables.columns import Continuous, Indicator
from gene_nas.tasks.tables.columns.column import GAP
from gene_nas.tasks.tables.preparation import Preparation


class TableFeatures(nn.Module):
    """A layer without parameters that gives the columns' inputs: the continuous ones, then those of 0 or 1.

    Args:
        preparation: The preparation whose ``encode`` makes this layer's input. The output has the shape
            (rows, ``preparation.width``).

    Example:
        >>> from gene_nas.tasks.tables.columns import Category, Number
        >>> age = Number(name="age", has_gaps=True)
        >>> plan = Category(name="plan", categories=("free", "pro"), one_hot=2)
        >>> TableFeatures(Preparation((age, plan)))(torch.tensor([[0.0, 1.0], [torch.nan, 0.0]])).tolist()
        [[0.0, 0.0, 0.0, 1.0], [0.0, 1.0, 1.0, 0.0]]
    """

    def __init__(self, preparation: Preparation) -> None:
        super().__init__()
        inputs = [each for _, each in preparation.inputs()]
        groups = {_Scaling: Continuous, _Marking: Indicator}
        members = {layer: [each for each in inputs if isinstance(each, kind)] for layer, kind in groups.items()}
        self.layers = nn.ModuleList(layer(own) for layer, own in members.items() if own)

    def forward(self, encoded: torch.Tensor) -> torch.Tensor:
        """Return the network's inputs for a batch of encoded rows."""
        parts = [layer(encoded) for layer in self.layers]
        return torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]


class _Inputs(nn.Module):
    """Inputs of one type, with a buffer for each of its fields."""

    entry: torch.Tensor
    lowest: torch.Tensor
    highest: torch.Tensor

    def __init__(self, inputs: list[Continuous | Indicator]) -> None:
        super().__init__()
        for name, values in zip(inputs[0]._fields, zip(*inputs, strict=True), strict=True):
            dtype = torch.int64 if name == "entry" else torch.float32
            self.register_buffer(name, torch.tensor(values, dtype=dtype), persistent=False)


class _Scaling(_Inputs):
    centre: torch.Tensor
    spread: torch.Tensor
    gain: torch.Tensor
    shift: torch.Tensor

    def forward(self, encoded: torch.Tensor) -> torch.Tensor:
        entries = encoded.index_select(1, self.entry)
        scaled = ((entries - self.centre) / self.spread).asinh() * self.gain + self.shift
        return scaled.maximum(self.lowest).minimum(self.highest).masked_fill(entries.isnan(), 0.0)


class _Marking(_Inputs):
    def forward(self, encoded: torch.Tensor) -> torch.Tensor:
        entries = encoded.masked_fill(encoded.isnan(), GAP).index_select(1, self.entry)
        return ((entries >= self.lowest) & (entries <= self.highest)).to(encoded.dtype)
