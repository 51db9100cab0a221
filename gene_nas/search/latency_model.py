"""Estimating a device's latency from a few timings, as a sum of costs for what is counted in a network."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import scipy

Counts = Mapping[str, float]

_PRIOR_WEIGHT = 0.05  # in timings
_LEAST_ERROR = 0.02
_UNKNOWN_ERROR = 1.0
_FEWEST_FOR_ERROR = 3


class LatencyModel:
    """A non-negative least-squares fit of the relative error. A weak prior gives every count an equal share.

    Attributes:
        error: The typical logarithm of its error, on timings that were left out of the fit one by one.

    >>> timed = [{"conv": 1, "pool": 0}, {"conv": 0, "pool": 2}, {"conv": 3, "pool": 1}, {"conv": 2, "pool": 2}]
    >>> round(LatencyModel(timed, [5.0, 3.0, 14.0, 11.0]).estimate({"conv": 2, "pool": 0}))
    9
    """

    def __init__(self, counts: Sequence[Counts], milliseconds: Sequence[float]) -> None:
        self._scales = _scales(counts)
        rows = np.array([self._row(each) for each in counts])
        shares = rows / np.array(milliseconds)[:, None]
        self._costs = _fit(shares)
        self.error = _UNKNOWN_ERROR
        if len(counts) >= _FEWEST_FOR_ERROR:
            ratios = [share @ _fit(np.delete(shares, place, axis=0)) for place, share in enumerate(shares)]
            errors = np.log(np.maximum(ratios, math.exp(-_UNKNOWN_ERROR)))
            self.error = max(math.sqrt(np.mean(errors**2)), _LEAST_ERROR)

    def estimate(self, counts: Counts) -> float:
        return float(self._row(counts) @ self._costs)

    def _row(self, counts: Counts) -> np.ndarray:
        return np.array([1.0, *(counts.get(name, 0) / scale for name, scale in self._scales.items())])


def _fit(shares: np.ndarray) -> np.ndarray:
    """Return the costs for which each row's sum, an estimate over its timing, is nearest to 1."""
    size = shares.shape[1]
    equal_cost = 1 / shares.sum(1).mean()
    prior = np.eye(size) * _PRIOR_WEIGHT / (equal_cost * size)
    targets = np.concatenate([np.ones(len(shares)), np.full(size, _PRIOR_WEIGHT / size)])
    return scipy.optimize.nnls(np.vstack([shares, prior]), targets)[0]


def _scales(counts: Sequence[Counts]) -> dict[str, float]:
    """Return the largest value of each count that occurs."""
    names = sorted({name for each in counts for name, value in each.items() if value})
    return {name: max(each.get(name, 0) for each in counts) for name in names}


def most_novel(candidates: Sequence[Counts], timed: Sequence[Counts]) -> int:
    """Return the place of the candidate whose timing would say most: the smallest, and then the least like any timed.

    >>> sizes = [{"conv": 2}, {"conv": 1}, {"conv": 9}, {"conv": 5}]
    >>> most_novel(sizes, []), most_novel(sizes, sizes[1:2]), most_novel(sizes, sizes[1:3])
    (1, 2, 3)
    """
    everyone = [*candidates, *timed]
    scales = _scales(everyone)
    points = np.array([[each.get(name, 0) / scale for name, scale in scales.items()] for each in everyone])
    if not timed:
        return int(points.sum(1).argmin())
    distances = scipy.spatial.distance.cdist(points[: len(candidates)], points[len(candidates) :])
    return int(distances.min(1).argmax())
