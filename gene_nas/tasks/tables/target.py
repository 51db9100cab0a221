"""The column to predict, as class numbers or as numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from gene_nas.errors import UserError
from gene_nas.tasks.classes import LabelType, label_type_of
from gene_nas.tasks.tables.cells import (
    GAPS,
    GAPS_AMONG_NUMBERS,
    YES_OR_NO,
    as_text,
    category_positions,
    cell_error,
    count_categories,
    find_columns,
    is_among,
    listing,
)
from gene_nas.tasks.tables.columns import Number
from gene_nas.tasks.tables.labels import describe_cases, find_labels
from gene_nas.tasks.tables.numbers import filled_cells, find_unit, holds_numbers, read_numbers, sample_of

MAX_CLASSES = 1_000

_PLAIN_NUMBER = r"[+-]?(?:0|[1-9][0-9]*)(?:[.,][0-9]+)?"


@dataclass(frozen=True, eq=False)
class Target:
    """The values to predict, for the rows of a table that have one.

    Attributes:
        name: The column's name.
        values: For each of `rows`, its class number as int64 or its number as float64.
        class_names: The labels as they were typed, in the order of their numbers, or None for numbers.
        rows: The positions of the rows that have a value. The table's other rows are to be left out.
        label_type: The type that the labels have in the table.
        notices: Sentences on labels that may have been meant otherwise.
        spelling: How the numbers were typed, by which those of a test table are read.
    """

    name: str
    values: np.ndarray
    class_names: tuple[str, ...] | None
    rows: np.ndarray
    label_type: LabelType = "str"
    notices: tuple[str, ...] = ()
    spelling: Number | None = None


def read_target(
    frame: pd.DataFrame,
    target: str,
    kind: Literal["classes", "numbers"] | None = None,
    class_names: Sequence[str] | None = None,
    is_plain: bool = False,
    spelling: Number | None = None,
) -> Target:
    """Read the column to predict.

    Args:
        frame: A table from ``read_table``, or any DataFrame.
        target: The column's name, in any letter case.
        kind: What the column holds. By default, words, categoricals and a few recurring whole numbers are classes.
        class_names: The training table's classes, when `frame` is a validation or test table.
        is_plain: Whether labels are told apart only as categories are, and a categorical is judged by its values.
        spelling: That of the training table's numbers, when `frame` is a validation or test table.

    Raises:
        UserError: The column is missing or empty, has one class or too many, or has a cell that does not fit.

    Example:
        >>> target = read_target(pd.DataFrame({"Churned": ["Yes", "", "No", "yes", "Yes"]}), "churned")
        >>> target.class_names, target.values.tolist(), target.rows.tolist()
        (('No', 'Yes'), [1, 0, 1, 1], [0, 2, 3, 4])
    """
    cells = frame[find_columns(frame, [target])[0]]
    name = str(cells.name)
    if kind is None and isinstance(cells.dtype, pd.CategoricalDtype) and not is_plain:
        kind = "classes"
    if class_names is None and (kind == "numbers" or (kind is None and _looks_measured(cells))):
        unit = find_unit(cells)
        if not holds_numbers(cells, unit) and not as_text(cells).str.contains("[0-9]").any():
            raise UserError(f"the column {name!r} holds no numbers: choose a metric for classes, such as accuracy")
        numbers = spelling.read(cells) if spelling else read_numbers(cells, unit)
        rows = np.flatnonzero(~np.isnan(numbers))
        spelling = Number.spelled_as(cells).plain(numbers) if len(rows) else None
        found = Target(name, numbers[rows], None, rows, spelling=spelling)
    else:
        text = as_text(cells)
        names = _find_classes(text, is_plain) if class_names is None else tuple(class_names)
        positions = category_positions(text, names)
        if (unknown := (positions < 0) & ~is_among(text, GAPS_AMONG_NUMBERS)).any():
            problem = f"is none of the training classes {listing(names)}. Correct it, or leave the cell empty"
            raise cell_error(text, int(unknown.argmax()), problem)
        rows = np.flatnonzero(positions >= 0)
        label_type = label_type_of(cells.iloc[rows])
        found = Target(name, positions[rows].astype(np.int64), names, rows, label_type, describe_cases(text, names))
    if len(rows) == 0:
        raise UserError(f"the column {name!r} is empty, so there is nothing to predict")
    return found


def _looks_measured(cells: pd.Series) -> bool:
    """Whether a column holds quantities, as against labels that may happen to be digits."""
    unit = find_unit(cells)
    if not holds_numbers(cells, unit):
        return False
    if not pd.api.types.is_numeric_dtype(cells):
        text = filled_cells(as_text(cells))
        if text.nunique() <= 2 or sample_of(text).str.fullmatch("0[0-9]+").any():
            return False
    numbers = read_numbers(cells, unit)
    levels, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    if len(levels) <= 2:
        return False
    if (levels % 1).any() or counts.mean() < 2:
        return True
    # Numbered classes run from 0 or 1 without a hole, and lack the thin tail of a count or an age.
    numbered, counts = levels[levels != -1], counts[levels != -1]  # -1 may mark the rows without a class
    is_numbered = numbered[0] in (0, 1) and numbered[-1] - numbered[0] == len(numbered) - 1
    is_even = counts.min() >= max(5, np.median(counts) / 5)
    return not (len(levels) <= 10 or (is_numbered and is_even and len(levels) <= 100))


def _find_classes(text: pd.Series, is_plain: bool) -> tuple[str, ...]:
    """The labels in a column, in numerical or else alphabetical order."""
    text = text[~is_among(text, GAPS)]
    # "NA" is North America among regions, but a gap among numbers or beside yes and no.
    others = text[~is_among(text, GAPS_AMONG_NUMBERS - {"none", "unknown"})]
    distinct = pd.Series(others.unique(), dtype=text.dtype)
    are_numbers = distinct.str.fullmatch(_PLAIN_NUMBER).all()
    if len(distinct) > 1 and (are_numbers or is_among(distinct, YES_OR_NO).all()):
        text = others
    tell_apart = count_categories if is_plain else find_labels
    names = list(tell_apart(text)) if len(distinct) <= 10 * MAX_CLASSES else distinct.tolist()
    if len(names) > MAX_CLASSES:
        raise UserError(
            f"the column {text.name!r} has {len(names):,} different values, and the limit is {MAX_CLASSES:,} classes. "
            "Choose another target or, if it holds quantities, a metric for numbers such as rmse"
        )
    if len(names) == 1:
        raise UserError(f"the column {text.name!r} is always {names[0]!r}, so there is nothing to predict")
    if are_numbers and text is others:
        values = {label: float(label.replace(",", ".")) for label in names}
        _require_labelled(sorted(values.values()), str(text.name))
        return tuple(sorted(names, key=values.__getitem__))
    return tuple(sorted(names, key=lambda label: (label.casefold(), label)))


def _require_labelled(levels: list[float], column: str) -> None:
    """Refuse -1 beside classes that are numbered from 0 or 1. The scales -1, 1 and -1, 0, 1 are classes."""
    lowest, *others = levels
    if lowest == -1 and others[-1] >= 2 and others[0] in (0, 1) and (np.diff(others) == 1).all():
        raise UserError(
            f"the column {column!r} has -1 beside the classes {others[0]:g} to {others[-1]:g}, which usually means "
            "unlabelled: empty those cells, or give the class another name. If the column holds quantities, choose "
            "a metric for numbers such as rmse"
        )
