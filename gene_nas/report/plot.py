"""Points and lines, placed on the canvas that `templates/chart.html` draws."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

WIDTH, HEIGHT = 440, 300
LEFT, RIGHT, TOP, BOTTOM = 72, 424, 10, 254

_MARGIN = 0.06  # of the range, on each side
_MOST_TICKS = 6
_LOGARITHMIC_RATIO = 100
_MOST_NAMED = 300  # dots of a series; the others share one path, which a browser draws quickly


class Point(NamedTuple):
    x: float
    y: float
    name: str = ""


class Series(NamedTuple):
    label: str
    style: str  # a class of the style sheet
    points: Sequence[Point]
    dots: bool = True
    line: bool = False


class Axis:
    """Logarithmic if the values are positive and span two powers of ten, unless it must start at 0."""

    def __init__(self, title: str, values: Sequence[float], start: float, end: float, from_zero: bool = False) -> None:
        low, high = 0 if from_zero else min(values), max(values)
        self.logarithmic = low > 0 and high > _LOGARITHMIC_RATIO * low
        self.title = title + ", log scale" * self.logarithmic
        self._start, self._end = start, end
        self._least_step = 1 if self.logarithmic or all(isinstance(value, int) for value in values) else 0
        low, high = self._scaled([low, high]).tolist()
        margin = _MARGIN * ((abs(high) or 1) if math.isclose(low, high) else high - low)
        self._low, self._high = low if from_zero else low - margin, high + margin
        self._floor = 0 if low >= 0 and not self.logarithmic else -math.inf

    def places(self, values: Sequence[float], digits: int = 1) -> list[float]:
        shares = (self._scaled(values) - self._low) / (self._high - self._low)
        return (self._start + shares * (self._end - self._start)).round(digits).tolist()

    def value(self, share: float) -> float:
        """So far along the axis."""
        scaled = self._low + share * (self._high - self._low)
        return 10**scaled if self.logarithmic else scaled

    def holds(self, value: float) -> bool:
        return self.value(0) <= value <= self.value(1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """Places and labels, at round numbers."""
        least = (self._high - self._low) / _MOST_TICKS
        power = 10.0 ** math.floor(math.log10(least))
        step = max(self._least_step, next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= least))
        counts = range(math.ceil(max(self._low, self._floor) / step), math.floor(self._high / step) + 1)
        values = [10.0 ** (count * step) if self.logarithmic else count * step for count in counts]
        return list(zip(self.places(values), map(_short, values), strict=True))

    def _scaled(self, values: Sequence[float]) -> np.ndarray:
        array = np.array(values, dtype=float)
        return np.log10(array) if self.logarithmic else array


def _short(value: float) -> str:
    """
    >>> [_short(value) for value in (0.1 + 0.2, 1500, 250_000, 3e6, 2e66)]
    ['0.3', '1500', '250k', '3M', '2e66']
    """
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if max(size, 1e4) <= abs(value) < 1e12:
            return f"{value / size:.11g}{suffix}"
    return f"{value:.11g}".replace("e+", "e")


@dataclass
class Chart:
    """Earlier series are drawn on top."""

    title: str
    caption: str
    x: Axis
    y: Axis
    series: list[Series]

    def placed(self, points: Sequence[Point], digits: int = 1) -> list[tuple[float, float]]:
        xs, ys = self.x.places([p.x for p in points], digits), self.y.places([p.y for p in points], digits)
        return list(zip(xs, ys, strict=True))

    def named(self, series: Series) -> list[Point]:
        points = series.points[:_MOST_NAMED]
        return [Point(*place, point.name) for place, point in zip(self.placed(points), points, strict=True)]

    def crowd(self, series: Series) -> str:
        """A path of the other dots, one for each spot."""
        return "".join(f"M{x:g} {y:g}h0" for x, y in dict.fromkeys(self.placed(series.points[_MOST_NAMED:], digits=0)))


def chart(title: str, caption: str, x: str, y: str, series: Sequence[Series], from_zero: bool = False) -> Chart:
    """With axes that hold every point. There must be one."""
    points = [point for each in series for point in each.points]
    horizontal = Axis(x, [point.x for point in points], LEFT, RIGHT, from_zero)
    vertical = Axis(y, [point.y for point in points], BOTTOM, TOP)
    return Chart(title, caption, horizontal, vertical, [each for each in series if each.points])
