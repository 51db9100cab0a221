"""What each column of a table is taken as, learned from the training rows and applied to any rows."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Self, TypeVar

import numpy as np
import pandas as pd

from gene_nas.errors import UserError
from gene_nas.tasks.tables.cells import find_columns
from gene_nas.tasks.tables.columns import AnyColumn, Category, Column, Continuous, Ignored, Indicator
from gene_nas.tasks.tables.kinds import NAMES_OF_ROWS, Kinds, advising_kind
from gene_nas.tasks.tables.statistics import Targets

Kind = TypeVar("Kind", bound=Column)

_LINES_OF_A_KIND = 4


@dataclass(frozen=True)
class Preparation:
    """The conversion of a table's rows to numbers, in values that can be stored as JSON.

    Attributes:
        table: Each column but the target, in the order of the training table.
        separator: The training file's separator, if it was a text file.
        decimal_mark: Its decimal mark, if it showed one.

    Example:
        >>> frame = pd.DataFrame({"age": ["31", "", "58"], "plan": ["pro", "free", "pro"]})
        >>> preparation = Preparation.fit(frame, Targets(np.array([0, 1, 1]), are_classes=True), Kinds())
        >>> preparation.describe()
        ['Numbers (1): age', 'Categories (1): plan']
        >>> preparation.encode(pd.DataFrame({"Plan": ["Free", "new"], "age": [40, 25]})).tolist()
        [[40.0, 1.0], [25.0, nan]]
    """

    table: tuple[AnyColumn, ...]
    separator: str | None = None
    decimal_mark: str | None = None

    @classmethod
    def fit(cls, frame: pd.DataFrame, targets: Targets, kinds: Kinds) -> Self:
        """Fit a column of the right kind to each of the training rows' columns, which the target's is not among.

        Raises:
            UserError: A cell does not fit its column, or no column is of use.
        """
        preparation = cls(kinds.fit(frame, targets), frame.attrs.get("separator"), frame.attrs.get("decimal_mark"))
        if not preparation.used:
            reasons = ". ".join(preparation.describe()) or "The table has no other column"
            raise UserError(f"no column is left to predict the target from. {reasons}. --column NAME=KIND keeps one")
        return preparation

    def refitted(self, frame: pd.DataFrame, targets: Targets) -> Self:
        """Return the preparation for other training rows. It has the same inputs, and knows no target but theirs."""
        refitted = {column.name: column.refitted(cells, targets) for column, cells in self._with_cells(frame)}
        return replace(self, table=tuple(refitted.get(column.name, column) for column in self.table))

    @property
    def used(self) -> list[AnyColumn]:
        """The columns that the model reads, in the order of the encoded matrix."""
        return [column for column in self.table if not isinstance(column, Ignored)]

    def of_kind(self, kind: type[Kind]) -> list[Kind]:
        return [column for column in self.table if isinstance(column, kind)]

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the used columns."""
        return tuple(column.name for column in self.used)

    @property
    def identifiers(self) -> tuple[str, ...]:
        """The names of the columns that were left out because they only name their rows, groups or times."""
        return tuple(column.name for column in self.of_kind(Ignored) if column.reason in NAMES_OF_ROWS)

    @property
    def size(self) -> int:
        """The number of entries that `encode` makes of a row."""
        return sum(column.size for column in self.used)

    def entries(self) -> dict[str, slice]:
        """Return where each used column lies in the encoded matrix."""
        ends = accumulate(column.size for column in self.used)
        return {column.name: slice(end - column.size, end) for column, end in zip(self.used, ends, strict=True)}

    @property
    def categorical(self) -> tuple[bool, ...]:
        """Whether each entry is the position of a category."""
        return tuple(isinstance(each, Category) and entry == 0 for each in self.used for entry in range(each.size))

    def inputs(self) -> list[tuple[str, Continuous | Indicator]]:
        """Return the network's inputs in their order, each with its column's name and its entry in the matrix."""
        entries = self.entries()
        inputs = [
            (column.name, each._replace(entry=entries[column.name].start + each.entry))
            for column in self.used
            for each in column.inputs()
        ]
        return sorted(inputs, key=lambda pair: isinstance(pair[1], Indicator))

    @property
    def width(self) -> int:
        """The number of the network's inputs."""
        return len(self.inputs())

    @property
    def continuous(self) -> int:
        """How many of the network's inputs are continuous. They come first, and the others are 0 or 1."""
        return sum(isinstance(each, Continuous) for _, each in self.inputs())

    def encode(self, frame: pd.DataFrame, targets: Targets | None = None) -> np.ndarray:
        """Convert rows to a float32 matrix of the shape (rows, size).

        Args:
            frame: The rows, with their columns in any order and letter case, and any others beside them.
            targets: Theirs, if they are the training rows, whose target statistics are then taken out of fold.

        Raises:
            UserError: A used column is missing, or a cell does not fit its column.
        """
        matrix = np.empty((len(frame), self.size), np.float32)
        for (column, cells), place in zip(self._with_cells(frame), self.entries().values(), strict=True):
            with advising_kind(column.name):
                matrix[:, place] = column.encode_training(cells, targets) if targets else column.encode(cells)
        return matrix

    def notices(self, frame: pd.DataFrame, matrix: np.ndarray) -> list[str]:
        """Return sentences on what training did not prepare the model for, in new rows and their encoded matrix."""
        sentences = []
        for (column, cells), place in zip(self._with_cells(frame), self.entries().values(), strict=True):
            sentences += column.notices(cells, matrix[:, place.start])
        return sentences

    def _with_cells(self, frame: pd.DataFrame) -> Iterator[tuple[AnyColumn, pd.Series]]:
        labels = find_columns(frame, self.columns)
        return zip(self.used, (frame[label] for label in labels), strict=True)

    def describe(self) -> list[str]:
        """A few lines of under 100 characters that say which columns were taken as what, and which left out."""
        groups: dict[str, list[str]] = {}
        for column in (*self.used, *self.of_kind(Ignored)):
            name = " ".join(column.name.split())[:60]
            groups.setdefault(column.title, []).append(f"{name} ({column.remark})" if column.remark else name)
        lines = []
        for title, names in groups.items():
            line = f"{title} ({len(names):,}): {', '.join(names)}"
            lines += textwrap.wrap(
                line, 99, subsequent_indent="  ", max_lines=_LINES_OF_A_KIND, placeholder=" ...", break_on_hyphens=False
            )
        return lines
