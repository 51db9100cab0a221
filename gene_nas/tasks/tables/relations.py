"""How a table's rows belong together: as copies, in groups, or in the order of time."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gene_nas.errors import UserError
from gene_nas.tasks.copies import find_copies
from gene_nas.tasks.tables.cells import GAPS, as_text, is_among, name_key
from gene_nas.tasks.tables.dates import holds_dates, read_dates
from gene_nas.tasks.tables.numbers import find_unit, holds_numbers, read_numbers, sample_of
from gene_nas.tasks.tables.screening import is_numeric_identifier


def group_numbers(cells: pd.Series) -> np.ndarray:
    """Return a number for each row, which rows with one value share. A row with a gap is alone."""
    codes, values = pd.factorize(comparable(cells), use_na_sentinel=False)
    text = as_text(pd.Series(values)).str.lower()
    numbers = pd.factorize(text)[0][codes]
    is_gap = is_among(text, GAPS | {"na"})[codes]
    return np.where(is_gap, len(text) + np.arange(len(cells)), numbers)


def read_times(cells: pd.Series) -> np.ndarray:
    """Return a column of dates or numbers as numbers, with minus infinity for its gaps.

    Raises:
        UserError: The column holds neither.
    """
    unit = find_unit(cells)
    if holds_numbers(cells, unit):
        times = read_numbers(cells, unit)
    elif holds_dates(cells):
        times = read_dates(cells)
    else:
        raise UserError(f"`time` needs a column of dates or numbers, and {cells.name!r} holds neither")
    return np.where(np.isnan(times), -np.inf, times)


def row_copies(frames: Sequence[pd.DataFrame], target: str, labels: np.ndarray) -> np.ndarray:
    """Return for each row of the tables, one after the other, the position of its first copy.

    A copy may have another row number or identifier, which no model reads.
    """
    columns = _shared_columns(frames, target)
    columns.sort(key=lambda cells: -as_text(sample_of(cells)).nunique())  # these tell most rows apart at once
    keys = np.arange(len(labels))
    alike = np.arange(len(labels))  # the rows that still equal another
    compared: list[pd.Series] = []
    for cells in columns:
        if _names_rows(cells):
            continue
        codes = pd.factorize(comparable(cells.iloc[alike]), use_na_sentinel=False)[0]
        if compared:
            codes = pd.factorize(keys[alike] * len(labels) + codes)[0]
        compared.append(cells)
        keys[alike] = alike[np.unique(codes, return_index=True)[1]][codes]
        alike = alike[np.bincount(codes)[codes] > 1]
        if len(alike) == 0:
            break
    return find_copies(keys, labels, map(comparable, compared))


def _shared_columns(frames: Sequence[pd.DataFrame], target: str) -> list[pd.Series]:
    """Return the columns that all the tables have, but for the target, each with the cells of all."""
    first, *others = frames
    labels = [{name_key(label): label for label in frame.columns} for frame in others]
    columns = []
    for label, cells in first.items():
        key = name_key(label)
        if str(label) == target or not all(key in each for each in labels):
            continue
        parts = [cells, *(frame[each[key]] for frame, each in zip(others, labels, strict=True))]
        if len({str(part.dtype) for part in parts}) > 1:
            parts = [as_text(part).str.removesuffix(".0") for part in parts]
        columns.append(pd.concat(parts).rename(label) if others else cells)
    return columns


def comparable(cells: pd.Series) -> pd.Series:
    """Return cells that can be hashed, which those of a column of objects need not be."""
    return as_text(cells) if cells.dtype == object else cells


def _names_rows(cells: pd.Series) -> bool:
    """Return whether a column has another word or row number in each row."""
    sample = as_text(sample_of(cells))
    if sample.nunique() < 0.9 * len(sample) or holds_dates(sample):
        return False
    if not holds_numbers(sample, find_unit(sample)):
        return True
    if not sample.str.fullmatch(r"[0-9]+(?:[.]0)?").all():
        return False
    numbers = pd.to_numeric(cells, errors="coerce").dropna().to_numpy(float)
    return is_numeric_identifier(str(cells.name), numbers)
