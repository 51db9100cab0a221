"""Finding the samples that are copies of each other."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

_BYTES_AT_ONCE = 2**21
_FEWEST_DISTINCT = 20  # inputs: fewer are all the cases that there are, and each recurs in use
_BEYOND_CHANCE = 30  # times as often as independent columns would bring a row about
_MOSTLY_ALIKE = 0.75  # of the inputs that recur have one target: the others are then copies too, with a slip
_OVERSAMPLED = 2  # times as often as those of the class with the most inputs, the inputs of such a class recur
_FEWEST_OVERSAMPLED = 10  # different inputs in it
_VARIED = 0.25  # of the samples of the class with the most inputs differ, or else recurring is the rule


def sample_keys(values: np.ndarray, seed: int = 0) -> np.ndarray:
    """Return a 64-bit hash of each sample's bytes. Zeros that pad a sample at its end do not change it.

    >>> keys = sample_keys(np.array([[1.0, 2.0], [2.0, 1.0], [1.0, 2.0]]))
    >>> bool(keys[0] == keys[2]), bool(keys[0] == keys[1])
    (True, False)
    """
    width = values[:1].nbytes
    weights = np.random.RandomState(seed).randint(0, 2**64, width, np.uint64)
    step = max(1, _BYTES_AT_ONCE // max(width, 1))
    keys = np.zeros(len(values), np.uint64)
    for start in range(0, len(values), step):
        chunk = np.ascontiguousarray(values[start : start + step])
        keys[start : start + step] = chunk.reshape(len(chunk), -1).view(np.uint8) @ weights
    return keys


def first_equal(keys: np.ndarray) -> np.ndarray:
    """Return for each sample the position of the first with its key.

    >>> first_equal(np.array([5, 3, 5])).tolist()
    [0, 1, 0]
    """
    _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
    return firsts[numbers]


def find_copies(
    keys: np.ndarray,
    targets: np.ndarray | None,
    columns: Iterable[np.ndarray | pd.Series],
    has_text: np.ndarray | bool = False,
) -> np.ndarray:
    """Return for each sample the position of its first copy, which may be its own.

    Equal inputs are not always copies. Two passengers may share their class and sex, and so will new ones, so a test
    without any such row would be too hard. Copies have equal targets too, and recur more than chance explains.

    Args:
        keys: A number that samples with equal inputs share.
        targets: Each sample's target, if they form an array.
        columns: The columns of the inputs, if each input is a row. They are read only if some inputs are equal.
        has_text: Which samples hold free text, which chance does not repeat.
    """
    firsts = first_equal(keys)
    own = np.arange(len(keys))
    distinct = np.count_nonzero(firsts == own)
    if distinct == len(keys) or distinct < _FEWEST_DISTINCT:
        return own
    counts = np.bincount(firsts)[firsts]
    expected = _expected_counts(columns, len(keys))
    are_copies = has_text | (counts > _BEYOND_CHANCE * expected)
    if targets is None:
        return np.where(are_copies, firsts, own)
    classes = first_equal(sample_keys(targets))
    twins = first_equal(firsts * len(keys) + classes)
    is_mixed = np.isin(firsts, firsts[twins != firsts])
    if is_mixed[np.unique(firsts[counts > 1])].mean() > 1 - _MOSTLY_ALIKE:
        are_copies &= ~is_mixed
    return np.where(are_copies | _is_oversampled(classes, twins, counts - 1, expected), twins, own)


def _is_oversampled(
    classes: np.ndarray, twins: np.ndarray, others: np.ndarray, expected: np.ndarray | float
) -> np.ndarray:
    """Mark the samples of each class that recurs as a whole, which shows where no single row's count would.

    Args:
        classes: A number that samples with equal targets share.
        twins: The position of the first sample with equal inputs and target.
        others: How many other samples have equal inputs.
        expected: How many would by chance.
    """
    is_first = twins == np.arange(len(twins))
    recurs = np.bincount(twins)[twins] > 1
    samples = pd.DataFrame({"is_first": is_first, "recurs": recurs, "others": others, "expected": expected})
    sums = samples.groupby(classes).sum()
    means = samples.groupby(classes).mean()
    richest = sums.is_first.idxmax()
    if means.is_first[richest] < _VARIED:
        return np.zeros(len(twins), bool)
    excess = sums.others / sums.expected.clip(lower=1)
    stands_out = excess > _OVERSAMPLED * max(excess[richest], 1)
    return (stands_out & (sums.is_first >= _FEWEST_OVERSAMPLED) & (means.recurs > 0.5)).loc[classes].to_numpy()


def _expected_counts(columns: Iterable[np.ndarray | pd.Series], size: int) -> np.ndarray | float:
    """Return how often each row would occur if its columns were independent, or 0 if there are no columns."""
    expected = None
    for column in columns:
        codes = pd.factorize(column, use_na_sentinel=False)[0]
        counts = np.bincount(codes)[codes]
        expected = counts if expected is None else expected * counts / size
        if _BEYOND_CHANCE * expected.max() < 1:  # further columns change no verdict
            break
    return 0.0 if expected is None else expected
