"""Finding the samples that are copies of each other."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

_BYTES_AT_ONCE = 2**21
_FEWEST_DISTINCT = 20  # inputs: fewer are all the cases that there are, and each recurs in use
_BEYOND_CHANCE = 30  # times as often as independent columns would bring a row about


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


def find_copies(keys: np.ndarray, targets: np.ndarray | None, columns: Iterable[np.ndarray | pd.Series]) -> np.ndarray:
    """Return for each sample the position of its first copy, which may be its own.

    Equal inputs are not always copies. Two passengers may share their class and sex, and so will new ones, so a test
    without any such row would be too hard. Copies have equal targets too, and recur more than chance explains.

    Args:
        keys: A number that samples with equal inputs share.
        targets: Each sample's target, if they form an array.
        columns: The columns of the inputs, if each input is a row. They are read only if some inputs are equal.
    """
    firsts = first_equal(keys)
    own = np.arange(len(keys))
    distinct = np.count_nonzero(firsts == own)
    if distinct == len(keys) or distinct < _FEWEST_DISTINCT:
        return own
    are_copies = np.bincount(firsts)[firsts] > _BEYOND_CHANCE * _expected_counts(columns, len(keys))
    if targets is not None:
        target_keys = sample_keys(targets)
        are_copies &= ~np.isin(firsts, firsts[target_keys != target_keys[firsts]])
    return np.where(are_copies, firsts, own)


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
