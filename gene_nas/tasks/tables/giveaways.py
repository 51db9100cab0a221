"""Recognising a column that alone gives the target away, as one does that is filled in after the outcome."""

import numpy as np

_FEWEST_PAIRS = 30
_FEWEST_ON_A_SIDE = 10  # rows with a gap, and rows without
_UNEXPLAINED_OF_CLASSES, _UNEXPLAINED_OF_NUMBERS = 0.1, 0.02  # of the target's variation
_EXCEPTIONS = 0.05  # of the rows on the smaller side


def gives_away_by_gaps(values: np.ndarray, targets: np.ndarray) -> bool:
    """Return whether a column has its gaps, or its values, in nearly just the rows that have one certain target.

    >>> gives_away_by_gaps(np.array([np.nan, 5.0, 7.0] * 20), np.array([0, 1, 2] * 20))
    True
    """
    is_gap = np.isnan(values)
    smaller = min(is_gap.sum(), (~is_gap).sum())
    if smaller < _FEWEST_ON_A_SIDE:
        return False
    for side in (is_gap, ~is_gap):
        levels, counts = np.unique(targets[side], return_counts=True)
        if np.count_nonzero(side != (targets == levels[counts.argmax()])) <= _EXCEPTIONS * smaller:
            return True
    return False


def gives_away_by_values(values: np.ndarray, targets: np.ndarray, are_classes: bool, units: np.ndarray) -> bool:
    """Return whether rows that are neighbours by a column nearly always have the same target.

    The rows must be in a random order. Neighbours of one unit, such as copies or a group, are alike in any case, and
    do not count.
    """
    order = values.argsort(kind="stable")
    is_counted = np.diff(units[order]) != 0
    pairs = np.count_nonzero(is_counted)
    if pairs < _FEWEST_PAIRS:
        return False
    if are_classes:
        changes = np.count_nonzero(np.diff(targets[order])[is_counted])
        shares = np.unique(targets, return_counts=True)[1] / len(targets)
        by_chance = pairs * (1 - (shares**2).sum())
        unavoidable = len(shares) - 1
        is_telling = by_chance >= _FEWEST_ON_A_SIDE + 2 * unavoidable
        return bool(is_telling and changes - unavoidable < _UNEXPLAINED_OF_CLASSES * by_chance)
    ranks = np.sort(targets).searchsorted(targets)
    return bool(np.mean(np.diff(ranks[order])[is_counted] ** 2) < _UNEXPLAINED_OF_NUMBERS * 2 * ranks.var())
