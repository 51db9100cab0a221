"""The columns by which a table's rows may belong together. They are found in a sample, with no model."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gene_nas.errors import UserError
from gene_nas.tasks.tables.dates import holds_dates, read_other_dates
from gene_nas.tasks.tables.numbers import sample_of
from gene_nas.tasks.tables.relations import comparable, group_numbers, has_group, quantities, read_times
from gene_nas.tasks.tables.screening import is_named_as_code, is_named_as_time, is_named_for_birth

_FEWEST_VALUES = 5
_FEWEST_FIXING = 10  # recurring values of a column that fixes the target, and rows with an unusual target among them
_MOST_OF_ONE_VALUE = 0.25  # of the rows, or else twice an even share
_MOST_UNKNOWN = 0.5  # of the rows, in a column that fixes the target: a split by it leaves them out
_GLANCED_CELLS = 20
_PLAIN_NUMBER = re.compile(r"-?[0-9]*[.,]?[0-9]*")
_STAMP = re.compile(  # a month, a day or a moment as 202412..., or the seconds or their fractions from 2001 to 2033
    r"(?:(?:19|20)[0-9]{2}(?:0[1-9]|1[0-2])(?:[0-3][0-9](?:[0-9]{2}){0,3})?|1[0-9]{9}(?:[0-9]{3}){0,3})(?:[.][0-9]+)?"
)
_MOST_GAPS = 0.1  # of the rows, in a column of times
_IN_ORDER = 0.95  # of the steps from one row to the next
_EARLIEST_STAMP = 19_000_101  # a date as one number is at least this, and so are the seconds since 1970

_FEWEST_REPEATS = 20  # rows that repeat an earlier row's value
_REPEATED = 0.2  # of the rows of a whole table, at least
_CONSTANT = 0.05  # of the target's variance is left within the values, at most
_ROUGH = 0.1  # of the target's variance lies between neighbouring numbers, at least


@dataclass(frozen=True)
class Recurrence:
    """A column whose values recur, with how much they say of the target.

    Attributes:
        name: The column.
        values: How many different values it has.
        is_label: Whether it holds words or codes, as against quantities.
        is_smooth: Whether it holds quantities, and neighbouring ones have nearly the same target.
        within: The share of the target's variance that is left among rows with one value.
        fixes_target: Whether that is next to none, on more rows than chance explains.
    """

    name: str
    values: int
    is_label: bool
    is_smooth: bool
    within: float
    fixes_target: bool


def may_be_time(cells: pd.Series) -> bool:
    """Return whether a column may tell when each row arose. Its cells are in the order of the table.

    Numbers must look like dates, or be called a time and have the table in their order.
    """
    name = str(cells.name)
    are_dates = looks_like_dates(cells)
    if is_named_for_birth(name) or not (are_dates or is_named_as_time(name)):
        return False
    try:
        times = read_times(cells)
    except UserError:
        return False
    known = times[np.isfinite(times)]
    if len(known) < (1 - _MOST_GAPS) * len(times) or not _is_spread(pd.factorize(known)[0]):
        return False
    if are_dates:
        return bool(known.min() < 0 or known.max() >= 1)  # or else times of day
    steps = np.diff(known)
    is_ordered = max(np.mean(steps >= 0), np.mean(steps <= 0)) >= _IN_ORDER
    return bool(is_ordered or known.min() >= _EARLIEST_STAMP)


def recurrence(cells: pd.Series, targets: np.ndarray, sampled: float) -> Recurrence | None:
    """Describe a column whose values recur often enough to name groups, or return None for any other.

    Args:
        cells: The column, in rows of which no two are copies.
        targets: A row of numbers for each.
        sampled: The share of the table that these rows are.
    """
    fewest_repeats = max(_FEWEST_REPEATS, _REPEATED * sampled * len(cells))
    typed = pd.factorize(comparable(cells), use_na_sentinel=False)[0]
    if typed.max() + 1 < _FEWEST_VALUES or len(cells) - typed.max() < fewest_repeats:  # which rules most columns out
        return None
    is_known = has_group(cells.iloc[np.unique(typed, return_index=True)[1]])[typed]
    cells = cells[is_known]
    targets = targets[is_known]
    groups = pd.factorize(group_numbers(cells))[0]
    sizes = np.bincount(groups)
    repeats = len(groups) - len(sizes)
    if repeats < fewest_repeats or not _is_spread(groups) or not targets.var(0).any():
        return None
    total = targets.var(0).sum()
    means = np.stack([np.bincount(groups, column) / sizes for column in targets.T], axis=1)
    within = ((targets - means[groups]) ** 2).sum() / repeats
    amounts = None if is_named_as_code(str(cells.name)) else quantities(cells)
    is_smooth = False
    if amounts is not None:
        order = amounts[np.unique(groups, return_index=True)[1]].argsort(kind="stable")
        is_smooth = _roughness(means[order], sizes[order], within) < _ROUGH * total
    recurring = targets[sizes[groups] > 1]
    unusual = min(int(np.count_nonzero(column != np.median(column))) for column in recurring.T)
    fixes_target = within < _CONSTANT * min(total, recurring.var(0).sum())
    fixes_target &= min(unusual, int(np.count_nonzero(sizes > 1))) >= _FEWEST_FIXING
    fixes_target &= is_known.mean() >= 1 - _MOST_UNKNOWN
    return Recurrence(str(cells.name), len(sizes), amounts is None, is_smooth, within / total, bool(fixes_target))


def looks_like_dates(cells: pd.Series) -> bool:
    """Return whether a column holds dates, as words or numbers. A glance at a few cells settles most."""
    few = cells.iloc[:: max(1, len(cells) // _GLANCED_CELLS)].dropna()
    words = [word for word in map(str, few.array) if word]
    if words and all(map(_STAMP.fullmatch, words)):
        return True
    if all(map(_PLAIN_NUMBER.fullmatch, words)):
        return False
    return holds_dates(sample_of(cells)) or read_other_dates(few) is not None


def _is_spread(codes: np.ndarray) -> bool:
    """Return whether there are enough values to set some aside, and none has a great part of the rows."""
    sizes = np.bincount(codes)
    return len(sizes) >= _FEWEST_VALUES and bool(sizes.max() <= max(_MOST_OF_ONE_VALUE, 2 / len(sizes)) * len(codes))


def _roughness(means: np.ndarray, sizes: np.ndarray, within: float) -> float:
    """Return the variance between the mean targets of neighbouring values, less what chance explains.

    The target follows a quantity such as an age smoothly, and jumps from one patient's number to the next.
    """
    chance = (1 / sizes[1:] + 1 / sizes[:-1]) / 2
    jumps = (np.diff(means, axis=0) ** 2).sum(1) / 2 - within * chance
    return float(np.average(jumps, weights=1 / chance))
