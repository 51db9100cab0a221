"""The first layer of a table's model, which turns the encoded matrix into the network's inputs."""

import torch
from torch import nn

from gene_nas.tasks.tables.preparation import Preparation

LARGEST_INPUT = 10.0

_GAP = -(2.0**110)  # stands for NaN in comparisons: below every encoded value, and exact in float32


class TableFeatures(nn.Module):
    """A layer without parameters that scales numbers, marks gaps and expands categories.

    Numbers and dates come first, each as ``gain * asinh((x - centre) / spread)`` within ±10, and 0 for a gap. That is
    linear for ordinary values and logarithmic for outliers. Then come inputs of 0 or 1, column by column: one for each
    common category, one for the rarer categories together, and one for a gap if the training rows had any.

    Args:
        preparation: The preparation whose ``encode`` makes this layer's input, of shape (rows, used columns). The
            output has the shape (rows, ``preparation.width``).

    Example:
        >>> from gene_nas.tasks.tables.preparation import Column
        >>> age = Column("age", "number", has_gaps=True, centre=40.0, spread=20.0)
        >>> plan = Column("plan", "category", categories=("free", "pro"), one_hot=2)
        >>> TableFeatures(Preparation((age, plan)))(torch.tensor([[40.0, 1.0], [torch.nan, 0.0]])).tolist()
        [[0.0, 0.0, 0.0, 1.0], [0.0, 1.0, 1.0, 0.0]]
    """

    number_columns: torch.Tensor
    centre: torch.Tensor
    spread: torch.Tensor
    gain: torch.Tensor
    flag_columns: torch.Tensor
    lowest: torch.Tensor
    highest: torch.Tensor

    def __init__(self, preparation: Preparation) -> None:
        super().__init__()
        numbers = {position: column for position, column in enumerate(preparation.used) if column.kind != "category"}
        flags: list[tuple[int, float, float]] = []  # each is 1 where a column's value lies in a range
        for position, column in enumerate(preparation.used):
            flags += [(position, category, category) for category in range(column.one_hot)]
            if len(column.categories) > column.one_hot:
                flags.append((position, column.one_hot, len(column.categories) - 1))
            if column.has_gaps:
                flags.append((position, _GAP, _GAP))
        self.has_numbers, self.has_flags = bool(numbers), bool(flags)
        self.has_categories = len(numbers) < len(preparation.used)
        for name, values, dtype in (
            ("number_columns", list(numbers), torch.int64),
            ("centre", [column.centre for column in numbers.values()], torch.float32),
            ("spread", [column.spread for column in numbers.values()], torch.float32),
            ("gain", [column.gain for column in numbers.values()], torch.float32),
            ("flag_columns", [position for position, _, _ in flags], torch.int64),
            ("lowest", [lowest for _, lowest, _ in flags], torch.float32),
            ("highest", [highest for _, _, highest in flags], torch.float32),
        ):
            if values:
                self.register_buffer(name, torch.tensor(values, dtype=dtype), persistent=False)

    def forward(self, encoded: torch.Tensor) -> torch.Tensor:
        """Return the network's inputs for a batch of encoded rows."""
        parts = []
        if self.has_numbers:
            numbers = encoded.index_select(1, self.number_columns) if self.has_categories else encoded
            scaled = ((numbers - self.centre) / self.spread).masked_fill(numbers.isnan(), 0.0)
            parts.append((scaled.asinh() * self.gain).clamp(-LARGEST_INPUT, LARGEST_INPUT))
        if self.has_flags:
            values = encoded.masked_fill(encoded.isnan(), _GAP).index_select(1, self.flag_columns)
            parts.append(((values >= self.lowest) & (values <= self.highest)).to(encoded.dtype))
        return torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]
