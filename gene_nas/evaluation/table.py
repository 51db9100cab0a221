"""Accuracies from a CSV file, as people and spreadsheets save it."""

import math
from collections.abc import Sequence
from pathlib import Path

from gene_nas.errors import UserError
from gene_nas.search.cell_table import find_table, located, read_text, require_single, row_index
from search_spaces import SearchSpace


class MissingColumnError(UserError):
    def __init__(self, message: str, header: Sequence[str]) -> None:
        super().__init__(message)
        self.header = header


def read_accuracies(path: Path, columns: Sequence[str], space: SearchSpace) -> tuple[str, dict[int, float]]:
    """The first of `columns` that the file has, and its percentages by cell. A row with no value there is skipped."""
    if not (table := find_table(path, read_text(path))):
        raise UserError(f"{path} has no header row with a column index or arch")
    column = next((name for name in columns if name in table.header), None)
    if column is None:
        held = ", ".join(filter(None, table.header))
        raise MissingColumnError(f"{path} has no column {' or '.join(columns)}: it has {held}", table.header)
    require_single(path, table.header, column)
    accuracies: dict[int, float] = {}
    for line, values in table.rows:
        with located(f"{path}, line {line}"):
            row = table.named(values)
            if row.get(column):
                index, accuracy = row_index(row, space), _percentage(row[column])
                if accuracies.setdefault(index, accuracy) != accuracy:
                    raise ValueError(f"cell {index} already has the accuracy {accuracies[index]}")
    if accuracies and max(accuracies.values()) <= 1:
        raise UserError(f"no value of {column} in {path} is above 1: give percentages, such as 93.5")
    return column, accuracies


def _percentage(text: str) -> float:
    """No accuracy reaches 1,000, so a comma can only be a decimal one."""
    try:
        value = float(text.removesuffix("%").replace(",", "."))
    except ValueError:
        value = math.nan
    if not 0 <= value <= 100:
        raise ValueError(f"the accuracy {text!r} is not a percentage from 0 to 100")
    return value
