"""Accuracies from a CSV file, as people and spreadsheets save it."""

import math
from collections.abc import Sequence
from pathlib import Path

from gene_nas.errors import UserError
from gene_nas.search.cell_table import RowCells, find_table, located, read_text, require_single
from search_spaces import SearchSpace

# A network that learns nothing of 100 or 120 classes really scores 1% or less. On those sets no cell reaches 80%.
_CHANCES, _BEST_OF_MANY_CLASSES = (100 / 100, 100 / 120), 80
_ROUNDING = 0.04  # 0.8333 may be written as 0.8


class MissingColumnError(UserError):
    """A table has none of the columns that were asked for. `header` lists those that it has."""

    def __init__(self, message: str, header: Sequence[str]) -> None:
        super().__init__(message)
        self.header = header


def read_accuracies(path: Path, columns: Sequence[str], space: SearchSpace) -> tuple[str, dict[int, float]]:
    """Return the first of `columns` that the file has, and its percentages by cell. Rows without one are skipped.

    Raises `UserError`, naming the line, if a row has no cell of `space`, or a value that is no percentage.
    """
    if not (table := find_table(path, read_text(path))):
        raise UserError(f"{path} has no header row with a column index or arch")
    column = next((name for name in columns if name in table.header), None)
    if column is None:
        held = ", ".join(filter(None, table.header))
        raise MissingColumnError(f"{path} has no column {' or '.join(columns)}: it has {held}", table.header)
    require_single(path, table.header, column)
    accuracies: dict[int, float] = {}
    up_to_one: dict[int, float] = {}  # by line
    cells = RowCells(space)
    for line, values in table.rows:
        with located(f"{path}, line {line}"):
            row = table.named(values)
            if row.get(column):
                index, accuracy = cells.index(row), _percentage(row[column])
                if accuracies.setdefault(index, accuracy) != accuracy:
                    raise ValueError(f"cell {index} already has the accuracy {accuracies[index]}")
                if 0 < accuracy <= 1 and not row[column].endswith("%"):
                    up_to_one[line] = accuracy
    best = max(accuracies.values(), default=0)
    if accuracies and best <= 1:
        raise UserError(f"no value of {column} in {path} is above 1: give percentages, such as 93.5")
    for line, accuracy in up_to_one.items():
        if not (best < _BEST_OF_MANY_CLASSES and any(abs(accuracy - chance) < _ROUNDING for chance in _CHANCES)):
            raise UserError(
                f"{path}, line {line}: the accuracy {accuracy:g} is a fraction among percentages: "
                "give percentages in every row"
            )
    return column, accuracies


def _percentage(text: str) -> float:
    """Read a percentage. None reaches 1,000, so a comma can only be a decimal one."""
    try:
        value = float(text.removesuffix("%").replace(",", "."))
    except ValueError:
        value = math.nan
    if not 0 <= value <= 100:
        raise ValueError(f"the accuracy {text!r} is not a percentage from 0 to 100")
    return value
