"""Target statistics: what the training rows of a category say of the target."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from gene_nas.tasks.splits import Relations

_MOST_CLASSES = 16  # the commonest, whose shares are statistics
_FOLDS = 5
_PERIODS = 20
_STANDARD_ERRORS = 2.5
_LEAST_SMOOTHING, _MOST_SMOOTHING = 0.1, 1e3  # in rows


@dataclass(frozen=True, eq=False)
class Targets:
    """The class numbers or the numbers of the training rows, and how those rows belong together."""

    values: np.ndarray
    are_classes: bool
    relations: Relations | None = None

    def part(self, positions: np.ndarray) -> "Targets":
        return Targets(self.values[positions], self.are_classes)

    @property
    def count(self) -> int:
        """The number of statistics that a category gets. Of two classes, one tells of both."""
        classes = len(np.unique(self.values)) if self.are_classes else 1
        return 1 if classes <= 2 else min(classes, _MOST_CLASSES)

    def standardised(self, count: int) -> np.ndarray:
        """Return `count` rows with a deviation of 1 or 0: the marks of the commonest classes, or the tamed numbers."""
        if self.are_classes:
            commonest = (-np.bincount(self.values, minlength=count)).argsort(kind="stable")[:count]
            rows = (self.values == commonest[:, None]).astype(np.float32)
        else:
            rows = self.values.clip(*np.quantile(self.values, [0.005, 0.995]))[None]
        deviations = rows.std(1, keepdims=True)
        return (rows - rows.mean(1, keepdims=True)) / np.where(deviations > 0, deviations, 1)

    def out_of_fold(self, levels: np.ndarray, count: int) -> np.ndarray:
        """Return `count` statistics for each row, of its level as the rows of other folds show it."""
        targets = self.standardised(count)
        statistics = np.zeros((len(levels), count), np.float32)
        for gives, gets in self._folds:
            statistics[gets] = target_statistics(levels[gives], levels.max() + 1, targets[:, gives])[levels[gets]]
        return statistics

    def depend_on(self, values: np.ndarray) -> bool:
        """Return whether the targets agree with their values' statistics out of fold, by more than chance."""
        statistics = self.out_of_fold(pd.factorize(values, use_na_sentinel=False)[0], self.count)
        agreements = np.bincount(self._units, (statistics.T * self.standardised(self.count)).sum(0))
        return bool(agreements.sum() > _STANDARD_ERRORS * np.linalg.norm(agreements))

    @cached_property
    def _units(self) -> np.ndarray:
        return self.relations.units() if self.relations else np.arange(len(self.values))

    @cached_property
    def _folds(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Pairs of masks: the rows that give statistics, and the rows that get them.

        As in use, a row learns nothing from its copies or its group, nor from later rows if the split is by time.
        """
        units = self._units
        if self.relations is None or self.relations.times is None:
            folds = np.random.RandomState(0).permutation(units.max() + 1)[units] % _FOLDS
            return [(folds != fold, folds == fold) for fold in range(_FOLDS)]
        starts = pd.Series(self.relations.times).groupby(units).transform("min").to_numpy()
        periods = np.sort(starts).searchsorted(starts) * _PERIODS // len(starts)
        return [(periods < period, periods == period) for period in np.unique(periods)]


def target_statistics(positions: np.ndarray, categories: int, targets: np.ndarray) -> np.ndarray:
    """Return how far each category's mean target lies from that of all rows, less what chance explains.

    The distance is shrunk by ``n / (n + smoothing)`` for a category of n rows. The smoothing is the variance within
    categories over that between them, which makes this the best linear estimate of a random effect.

    Args:
        positions: Each row's category, from 0 to below `categories`.
        categories: Their number.
        targets: One row of numbers for each statistic.

    Returns:
        A matrix of the shape (categories, statistics), with 0 for a category that has no rows.
    """
    sizes = np.bincount(positions, minlength=categories)
    present = np.count_nonzero(sizes)
    statistics = np.zeros((categories, len(targets)))
    if not 1 < present < len(positions):
        return statistics
    for place, values in enumerate(targets):
        centred = values - values.mean(dtype=float)
        sums = np.bincount(positions, centred, categories)
        explained = (sums**2 / sizes.clip(1)).sum()
        within = (centred @ centred - explained) / (len(positions) - present)
        between = (explained - (present - 1) * within) / (len(positions) - sizes @ sizes / len(positions))
        smoothing = np.clip(within / between, _LEAST_SMOOTHING, _MOST_SMOOTHING) if between > 0 else _MOST_SMOOTHING
        statistics[:, place] = sums / (sizes + smoothing)
    return statistics
