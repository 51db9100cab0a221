"""Accuracies from a CSV file, as people and spreadsheets save it."""

import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from gene_nas.errors import UserError
from gene_nas.search.cell_table import (
    STRING_COLUMNS,
    RowCells,
    Table,
    find_table,
    located,
    read_lines,
    require_single,
)
from gene_nas.storage.spreadsheet import from_text
from gene_nas.tasks.tables.cells import GAPS
from search_spaces import SearchSpace

# A network that learns nothing of 100 or 120 classes really scores 1% or less. On those sets no cell reaches 80%.
_CHANCES, _BEST_OF_MANY_CLASSES = (100 / 100, 100 / 120), 80
_ROUNDING = 0.04  # 0.8333 may be written as 0.8

Key = TypeVar("Key")


class MissingColumnError(UserError):
    """A table has none of the columns that were asked for. `header` lists those that it has."""

    def __init__(self, message: str, header: Sequence[str]) -> None:
        super().__init__(message)
        self.header = header


def read_accuracies(path: Path, columns: Sequence[str], space: SearchSpace) -> tuple[str, dict[int, float]]:
    """Return the first of `columns` that the file has, and its percentages by cell. Rows without one are skipped.

    A column in which every value is below 1 holds fractions. Raises `UserError`, naming the line, if a row has no
    cell of `space`, or a value that is no percentage.
    """
    table, column = _find_column(path, columns)
    accuracies, up_to_one = _read_column(path, table, column, RowCells(space).index)
    best = max(accuracies.values(), default=0)
    if best < 1 and up_to_one:
        return column, {index: round(100 * fraction, 10) for index, fraction in accuracies.items()}
    chances = _CHANCES if 1 < best < _BEST_OF_MANY_CLASSES else ()
    _refuse_fractions(path, up_to_one, chances)
    return column, accuracies


def read_named_accuracies(path: Path, column: str, archs: Iterable[str]) -> dict[str, float]:
    """Return a column's accuracies of those `archs` that the file has. All are percentages, or all are fractions."""
    table, _ = _find_column(path, [column])
    names = next((name for name in STRING_COLUMNS if name in table.header), None)
    if names is None:
        raise MissingColumnError(f"{path} has no column arch: it has {', '.join(table.header)}", table.header)
    accuracies, up_to_one = _read_column(path, table, column, lambda row: _name(row.get(names, "")))
    if max(accuracies.values(), default=0) > 1:
        _refuse_fractions(path, up_to_one, ())
    return {arch: accuracies[_name(arch)] for arch in archs if arch.strip() and _name(arch) in accuracies}


def _name(text: str) -> str:
    """Return a candidate's string without the apostrophe that tells a spreadsheet that it is no formula."""
    if not text.strip():
        raise ValueError("it has no arch")
    return from_text(text).strip()


def _find_column(path: Path, columns: Sequence[str]) -> tuple[Table, str]:
    if not (table := find_table(path, read_lines(path))):
        raise UserError(f"{path} has no header row with a column index or arch")
    column = next((name for name in columns if name in table.header), None)
    if column is None:
        held = ", ".join(filter(None, table.header))
        raise MissingColumnError(f"{path} has no column {' or '.join(columns)}: it has {held}", table.header)
    require_single(path, table.header, column)
    return table, column


def _read_column(
    path: Path, table: Table, column: str, key_of: Callable[[dict[str, str]], Key]
) -> tuple[dict[Key, float], dict[int, float]]:
    """Return the accuracies by each row's key, and those that may be fractions by their line."""
    accuracies: dict[Key, float] = {}
    up_to_one: dict[int, float] = {}
    for line, values in table.rows.items():
        with located(f"{path}, line {line}"):
            row = table.named(values)
            if row.get(column, "").lower() not in GAPS:
                key, accuracy = key_of(row), _percentage(row[column])
                if accuracies.setdefault(key, accuracy) != accuracy:
                    name = f"cell {key}" if isinstance(key, int) else repr(key)
                    raise ValueError(f"{name} already has the accuracy {accuracies[key]}")
                if 0 < accuracy <= 1 and not row[column].endswith("%"):
                    up_to_one[line] = accuracy
    return accuracies, up_to_one


def _refuse_fractions(path: Path, up_to_one: dict[int, float], chances: Sequence[float]) -> None:
    for line, accuracy in up_to_one.items():
        if not any(abs(accuracy - chance) < _ROUNDING for chance in chances):
            raise UserError(
                f"{path}, line {line}: the accuracy {accuracy:g} is a fraction among percentages: "
                "give percentages in every row"
            )


def _percentage(text: str) -> float:
    """Read a percentage. None reaches 1,000, so a comma can only be a decimal one."""
    try:
        value = float(text.removesuffix("%").replace(",", "."))
    except ValueError:
        value = math.nan
    if not 0 <= value <= 100:
        raise ValueError(f"the accuracy {text!r} is not a percentage from 0 to 100")
    return value
