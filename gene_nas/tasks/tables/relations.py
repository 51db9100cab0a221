"""How a table's rows belong together: as copies, in groups, or in the order of time."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gene_nas.errors import UserError
from gene_nas.tasks.copies import find_copies, first_equal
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


def quantities(cells: pd.Series) -> np.ndarray | None:
    """Return numbers or dates, and None for words. It is for the preparation of the whole table to name a bad cell."""
    try:
        return read_times(cells)
    except UserError:
        return None


def row_copies(frames: Sequence[pd.DataFrame], target: str, labels: np.ndarray) -> np.ndarray:
    """Return for each row of the tables, one after the other, the position of its first copy.

    A copy may have another row number or identifier, which no model reads.
    """
    columns = _shared_columns(frames, target)
    columns.sort(key=lambda parts: -comparable(sample_of(parts[0])).nunique())  # these tell most rows apart at once
    keys = np.arange(len(labels))
    alike = np.arange(len(labels))  # the rows that still equal another
    compared: list[pd.Series] = []
    for parts in columns:
        if _names_rows(parts[0]):
            continue
        cells = _joined_cells(parts)
        codes = pd.factorize(cells.iloc[alike], use_na_sentinel=False)[0]
        if compared:
            codes = pd.factorize(keys[alike] * len(labels) + codes)[0]
        compared.append(cells)
        keys[alike] = alike[first_equal(codes)]
        alike = alike[np.bincount(codes)[codes] > 1]
        if len(alike) == 0:
            break
    return find_copies(keys, labels, compared)


def _shared_columns(frames: Sequence[pd.DataFrame], target: str) -> list[list[pd.Series]]:
    """Return each column that all the tables have, but for the target, as each table has it."""
    first, *others = frames
    tables = [{name_key(label): cells for label, cells in frame.items()} for frame in others]
    return [
        [cells, *(table[name_key(label)] for table in tables)]
        for label, cells in first.items()
        if str(label) != target and all(name_key(label) in table for table in tables)
    ]


def _joined_cells(parts: list[pd.Series]) -> pd.Series:
    """Return a column of several tables as one. Each table may spell its numbers, dates and gaps in its own way."""
    if len(parts) == 1:
        return comparable(parts[0])
    numbers = [each for each in map(quantities, parts) if each is not None]
    if len(numbers) == len(parts):
        return pd.Series(np.concatenate(numbers))
    text = pd.concat([as_text(part).str.lower() for part in parts])
    return text.mask(is_among(text, GAPS), "")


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
