"""How a table's rows belong together: as copies, in groups, or in the order of time."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gene_nas.errors import UserError
from gene_nas.tasks.copies import find_copies, first_equal
from gene_nas.tasks.tables.cells import GAPS, GAPS_AMONG_NUMBERS, as_text, is_among, name_key
from gene_nas.tasks.tables.dates import holds_dates, read_dates, read_other_dates
from gene_nas.tasks.tables.numbers import find_unit, holds_numbers, read_numbers, sample_of
from gene_nas.tasks.tables.screening import is_numeric_identifier

_WORD_BREAK = "[ \u0e00-\u0e7f\u3040-\u9fff]"  # a space, or a letter of a script that has none
_MOST_OF_A_TEXT = 20  # rows on average: what recurs more often is a category


def group_numbers(cells: pd.Series) -> np.ndarray:
    """Return a number for each row, which rows with one value share. A row without one is alone."""
    codes, values = pd.factorize(comparable(cells), use_na_sentinel=False)
    text = as_text(pd.Series(values)).str.lower()
    numbers = pd.factorize(text)[0][codes]
    is_gap = is_among(text, GAPS_AMONG_NUMBERS)[codes]
    return np.where(is_gap, len(text) + np.arange(len(cells)), numbers)


def has_group(cells: pd.Series) -> np.ndarray:
    """Mark the rows whose group is known."""
    return ~is_among(as_text(cells), GAPS_AMONG_NUMBERS)


def has_new_group(cells: pd.Series, earlier: pd.Series) -> np.ndarray:
    """Mark the rows whose group is known, and is none of those in another table's column."""
    values = _joined_cells([earlier, cells])
    return has_group(cells) & ~values.iloc[len(earlier) :].isin(values.iloc[: len(earlier)]).to_numpy(bool)


def read_times(cells: pd.Series) -> np.ndarray:
    """Return a column of dates or numbers as numbers, with minus infinity for its gaps.

    Raises:
        UserError: The column holds neither.
    """
    times = _read_quantities(cells)
    if times is None:
        times = read_other_dates(cells)
    if times is None:
        raise UserError(f"`time` needs a column of dates or numbers, and {cells.name!r} holds neither")
    return np.where(np.isnan(times), -np.inf, times)


def quantities(cells: pd.Series) -> np.ndarray | None:
    """Return numbers or dates, and None for words. It is for the preparation of the whole table to name a bad cell."""
    try:
        values = _read_quantities(cells)
    except UserError:
        return None
    return None if values is None else np.where(np.isnan(values), -np.inf, values)


def _read_quantities(cells: pd.Series) -> np.ndarray | None:
    unit = find_unit(cells)
    if holds_numbers(cells, unit):
        return read_numbers(cells, unit)
    return read_dates(cells) if holds_dates(cells) else None


def row_copies(frames: Sequence[pd.DataFrame], target: str, labels: np.ndarray) -> np.ndarray:
    """Return for each row of the tables, one after the other, the position of its first copy.

    A copy may have another row number or identifier, which no model reads.
    """
    columns = _shared_columns(frames, target)
    columns.sort(key=lambda parts: -comparable(sample_of(parts[0])).nunique())  # these tell most rows apart at once
    keys = np.arange(len(labels))
    alike = np.arange(len(labels))  # the rows that still equal another
    compared: list[pd.Series] = []
    has_text = np.zeros(len(labels), bool)
    for parts in columns:
        is_text = _holds_text(parts[0])
        if not is_text and _names_rows(parts[0]):
            continue
        cells = _joined_cells(parts)
        if is_text:
            has_text |= ~is_among(as_text(cells), GAPS_AMONG_NUMBERS)
        codes = pd.factorize(cells.iloc[alike], use_na_sentinel=False)[0]
        if compared:
            codes = pd.factorize(keys[alike] * len(labels) + codes)[0]
        compared.append(cells)
        keys[alike] = alike[first_equal(codes)]
        alike = alike[np.bincount(codes)[codes] > 1]
        if len(alike) == 0:
            break
    return find_copies(keys, labels, compared, has_text)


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


def _holds_text(cells: pd.Series) -> bool:
    """Return whether a column holds many different texts of several words, some of which may be copies."""
    if pd.api.types.is_numeric_dtype(cells):
        return False
    sample = as_text(sample_of(cells))
    distinct = sample.drop_duplicates()
    return len(distinct) * _MOST_OF_A_TEXT > len(sample) and bool(distinct.str.count(_WORD_BREAK).mean() >= 3)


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
