"""How samples are parted into those to train on and those to judge by."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import scipy  # its `sparse` loads on first use

MOST_VALIDATION_SAMPLES = 10_000

_VALIDATION = 0.2
_VALUE_BINS = 10
_LARGE_GROUP = 0.25  # of the samples: such a group is held out last, since it would be a test by itself
_PERIODS, _FEWEST_PERIODS = 10, 3  # into which an interval cuts samples that are in the order of time


@dataclass(frozen=True, kw_only=True)
class Split:
    """The rule by which validation and test samples are set aside. With no column, it is at random within each class.

    Attributes:
        join_copies: Whether copies of a sample stay on one side.
        group: The column whose values each stay on one side.
        time: The column whose latest rows are set aside.
        time_as_input: Whether the model also reads that column.
        new_groups: A column whose values lie on both sides. Rows with a new value get a figure of their own.
    """

    join_copies: bool = True
    group: str | None = None
    time: str | None = None
    time_as_input: bool = False
    new_groups: str | None = None

    def parts_like(self, other: Self) -> bool:
        """Return whether both rules set the same samples aside."""
        return replace(self, new_groups=other.new_groups) == other

    def holds_for(self, noun: str) -> str:
        """Return what a figure on the samples that were set aside holds for.

        >>> Split(time="day").holds_for("row")
        "later rows, by 'day'"
        """
        if self.time and self.group:
            return f"later {noun}s, by {self.time!r}, with a new value of {self.group!r}"
        if self.time and self.new_groups:
            return f"later {noun}s, by {self.time!r}, but not for a new value of {self.new_groups!r}"
        if self.time:
            return f"later {noun}s, by {self.time!r}"
        if self.group:
            return f"{noun}s with a new value of {self.group!r}"
        if self.new_groups:
            return f"new {noun}s with a known value of {self.new_groups!r}"
        return f"new {noun}s from the same source, as in a random split"


@dataclass(frozen=True, eq=False)
class Relations:
    """How the samples of a set belong together. Each array has an entry for each sample.

    Attributes:
        copies: A number that copies of one sample share.
        groups: A number that the members of a group share.
        times: The sample's time, which is minus infinity if it has none.
    """

    copies: np.ndarray
    groups: np.ndarray | None = None
    times: np.ndarray | None = None

    def part(self, positions: np.ndarray | slice) -> Self:
        arrays = {name: values[positions] for name, values in vars(self).items() if values is not None}
        return replace(self, **arrays)

    def units(self) -> np.ndarray:
        """Number from 0 what no split may part: a sample with its copies, or a group."""
        if self.groups is None:
            return np.unique(self.copies, return_inverse=True)[1]
        return joined(self.copies, self.groups)

    def held_out(self, strata: np.ndarray, share: float) -> np.ndarray:
        """Mark about that share of the samples, in whole units.

        All seeds and models get one split, and the samples of a smaller share are among those of a larger one.

        >>> Relations(copies=np.arange(5), times=np.array([3, 9, 1, 4, 2])).held_out(np.zeros(5), 0.4).tolist()
        [False, True, False, True, False]
        """
        units = self.units()
        if self.times is not None:
            return _first_share(-_starts(units, self.times), share)
        if self.groups is not None:
            return _first_share(_turns(units, strata)[units], share)
        firsts = np.unique(units, return_index=True)[1]
        return _at_random(strata[firsts], share)[units]

    def fold(self, strata: np.ndarray, share: float, number: int) -> tuple[np.ndarray, np.ndarray]:
        """Mark the samples that a fold trains on, and those that it validates on. Fold 0 validates on `held_out`.

        No two folds validate on the same sample. In time, each splits the training samples of the one before it.

        >>> relations = Relations(copies=np.arange(4), times=np.arange(4))
        >>> [marks.astype(int).tolist() for marks in relations.fold(np.zeros(4), 0.5, 1)]
        [[1, 0, 0, 0], [0, 1, 0, 0]]
        """
        earlier = np.zeros(len(strata), bool)
        if number:
            earlier = self.held_out(strata, self._share_of_folds(share, number))
        reached = self.held_out(strata, self._share_of_folds(share, number + 1))
        validates = reached & ~earlier
        trains = ~validates if self.times is None else ~reached
        return trains, validates

    def _share_of_folds(self, share: float, folds: int) -> float:
        if self.times is None:
            return share * folds
        return sum(share * (1 - share) ** number for number in range(folds))

    def clusters(self) -> np.ndarray | None:
        """Number the sets of samples whose errors may be alike, for an interval. None says that all are independent."""
        units = self.units()
        if self.times is not None:
            starts = _starts(units, self.times)
            periods = np.sort(starts).searchsorted(starts) * _PERIODS // len(starts)
            if len(np.unique(periods)) >= _FEWEST_PERIODS:
                return periods
        if units.max(initial=-1) + 1 == len(units):
            return None
        return units


def validation_share(size: int) -> float:
    """Return the share of so many samples that is validated on by default."""
    return min(_VALIDATION, MOST_VALIDATION_SAMPLES / size)


def joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Number the smallest sets of samples that part neither those with one `first` nor those with one `second`.

    >>> joined(np.array([7, 7, 8, 9]), np.array([1, 2, 2, 3])).tolist()
    [0, 0, 0, 1]
    """
    size = len(first)
    left = pd.factorize(first)[0]
    right = pd.factorize(second)[0] + size
    links = scipy.sparse.coo_matrix((np.ones(size, bool), (left, right)), shape=(2 * size, 2 * size))
    components = scipy.sparse.csgraph.connected_components(links, directed=False)[1]
    return pd.factorize(components[left])[0]


def strata(labels: np.ndarray | None, size: int, are_classes: bool) -> np.ndarray:
    """Return a stratum for each sample: its class, or the decile of its number. Other targets form one stratum."""
    if labels is None or (not are_classes and labels.size != size):
        return np.zeros(size, int)
    if labels.size != size:
        return labels.argmax(1) if labels.ndim == 2 and labels.dtype.kind == "f" else np.zeros(size, int)
    if are_classes:
        return labels.ravel()
    return labels.ravel().argsort(kind="stable").argsort() * max(1, min(_VALUE_BINS, size // 10)) // size


def _at_random(strata: np.ndarray, share: float) -> np.ndarray:
    """Mark that share of each stratum, which keeps at least one member."""
    order = np.random.RandomState(0).permutation(len(strata))
    order = order[strata[order].argsort(kind="stable")]
    held = np.zeros(len(strata), bool)
    for members in np.split(order, np.unique(strata[order], return_index=True)[1][1:]):
        held[members[1:][: round(share * len(members))]] = True
    return held


def _starts(units: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return for each sample the time at which its unit begins."""
    known = pd.Series(times).replace(-np.inf, np.nan)
    return known.groupby(units).transform("min").fillna(-np.inf).to_numpy()


def _turns(units: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Return each unit's place in a random order whose every beginning has its share of each stratum.

    A unit counts for the rarest stratum that it holds. One unit of each stratum comes last, and so do large ones.
    """
    random = np.random.RandomState(0)
    _, numbers, sizes = np.unique(strata, return_inverse=True, return_counts=True)
    rarity = sizes.argsort(kind="stable").argsort()[numbers]
    rarest = pd.Series(rarity).groupby(units).min().sample(frac=1, random_state=random)
    place = rarest.groupby(rarest).cumcount().sort_index().to_numpy()
    rarest = rarest.sort_index().to_numpy()
    count = np.bincount(rarest)[rarest]
    progress = (place + random.random_sample(len(sizes))[rarest]) / count
    comes_last = (place == count - 1) | (np.bincount(units) > _LARGE_GROUP * len(units))
    return (progress + comes_last).argsort(kind="stable").argsort()


def _first_share(turns: np.ndarray, share: float) -> np.ndarray:
    """Mark the samples of the first turns that come nearest to the share: at least one turn, and never all."""
    levels, sizes = np.unique(turns, return_counts=True)
    if len(levels) < 2:
        return np.zeros(len(turns), bool)
    misses = np.abs(sizes.cumsum()[:-1] - share * len(turns))
    return turns <= levels[misses.argmin()]
