"""What every kind of column offers.

A column's cells become one or more entries of the encoded matrix. `TableFeatures` makes the network's inputs of those.
"""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import msgspec
import numpy as np
import pandas as pd

from gene_nas.tasks.tables.columns.graph import Entries, Graph
from gene_nas.tasks.tables.statistics import Targets

LARGEST_INPUT = 10.0
GAP = -(2.0**110)  # stands for NaN in comparisons: below every entry, and exact in float32


class Continuous(NamedTuple):
    """An input that is ``gain * asinh((entry - centre) / spread) + shift`` within its bounds, and 0 for a gap."""

    entry: int
    centre: float
    spread: float
    gain: float
    shift: float = 0.0
    lowest: float = -LARGEST_INPUT
    highest: float = LARGEST_INPUT


class Indicator(NamedTuple):
    """An input that is 1 where an entry lies between two values, both included, and else 0."""

    entry: int
    lowest: float
    highest: float


class Column(msgspec.Struct, frozen=True, kw_only=True, tag_field="kind"):
    """How one column is read, as it was learned from the training rows, in values that can be stored as JSON.

    Attributes:
        name: The name in the training table.
        has_gaps: Whether training rows had gaps, in which case one input marks them.
    """

    source: ClassVar[str]  # the input of the ONNX graph that takes the column
    step: ClassVar[str]  # what a program must do to its cells first

    name: str
    has_gaps: bool = False

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def title(self) -> str:
        """The heading under which the output lists the column."""
        raise NotImplementedError

    @property
    def remark(self) -> str:
        """What the output says of the column beside its name."""
        return ""

    @property
    def size(self) -> int:
        """The number of its entries in the encoded matrix. The first is NaN for a gap."""
        return 1

    def encode(self, cells: pd.Series) -> np.ndarray:
        """Return the entries, of the shape (rows, size). Raises `UserError` for a cell that does not fit."""
        raise NotImplementedError

    def encode_training(self, cells: pd.Series, targets: Targets) -> np.ndarray:
        """Return the entries of the rows that the column was fitted to, of which none may tell its own target."""
        return self.encode(cells)

    def refitted(self, cells: pd.Series, targets: Targets) -> Self:
        """Return the column for other training rows. It has the same inputs, and knows no target but theirs."""
        return self

    def inputs(self) -> list[Continuous | Indicator]:
        """Return the network's inputs that come from the entries."""
        return [Indicator(0, GAP, GAP)] if self.has_gaps else []

    def notices(self, cells: pd.Series, first_entries: np.ndarray) -> list[str]:
        """Return sentences on what training did not prepare the model for in new cells."""
        return self._on_gaps(np.isnan(first_entries))

    def _on_gaps(self, is_gap: np.ndarray) -> list[str]:
        if not is_gap.any():
            return []
        if not self.has_gaps:
            return [f"{self._in_rows(is_gap)} has no value, which it always had in training"]
        return [f"{self._in_rows(is_gap)} has no value"] if is_gap.all() and len(is_gap) > 1 else []

    def _in_rows(self, marks: np.ndarray) -> str:
        return f"In {np.count_nonzero(marks):,} of {len(marks):,} rows, {self.name!r}"

    def examples(self, count: int, random: np.random.RandomState) -> tuple[Any, np.ndarray]:
        """Make up cells, as a data frame has them and as the graph takes them. The first is an ordinary one."""
        raise NotImplementedError

    @classmethod
    def to_onnx(cls, graph: Graph, cells: str, columns: Sequence[Self]) -> list[Entries]:
        """Encode a matrix with all the columns of this kind, at once where that keeps a wide table's graph small."""
        raise NotImplementedError

    @classmethod
    def metadata(cls, columns: Sequence[Self]) -> dict[str, Any]:
        """Return the values that `step` names."""
        raise NotImplementedError


class Ignored(Column, frozen=True, kw_only=True, tag="ignore"):
    """A column that the model does not read. `reason` completes "Left out as"."""

    reason: str

    @property
    def title(self) -> str:
        return f"Left out as {self.reason}"
