"""The scale on which a number or a date's trend reaches the network."""

from collections.abc import Sequence
from typing import Self

import msgspec
import numpy as np

from gene_nas.tasks.tables.columns.column import Continuous
from gene_nas.tasks.tables.columns.graph import Graph

_LARGEST_ENTRY = 1e30
_LONG_TAIL = 3  # times as far above the upper quartile as the lowest values lie below it


class Scale(msgspec.Struct, frozen=True, kw_only=True):
    """A scale that is linear for ordinary values and logarithmic for outliers.

    Attributes:
        offset: What is subtracted before encoding. It is 0 unless float32 would round the differences away.
        divisor: What the difference is divided by. It is 1 unless the values are beyond the range of float32.
        centre: The entry around which the scale is linear.
        spread: The distance from the centre at which it turns logarithmic.
        gain: The factor that keeps the root mean square of the input at about 1 or below.
        shift: What is added last, so that the median's input is 0.
    """

    offset: float = 0.0
    divisor: float = 1.0
    centre: float = 0.0
    spread: float = 1.0
    gain: float = 1.0
    shift: float = 0.0

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        """Return the scale around the median of values without gaps, which outliers do not move."""
        median = float(np.quantile(values, 0.5, method="lower"))
        distances = np.abs(values - median)
        # Values at the median do not count, so that a column of mostly zeros gets the scale of its other values.
        typical = float(np.median(distances[distances > 0])) if distances.any() else abs(median) or 1.0
        offset = median if abs(median) > 1e3 * typical else 0.0
        divisor = 1.0 if 1e-20 < typical < 1e20 else typical
        spread = 3 * typical / divisor  # two standard deviations, if the values are normal
        scale = cls(offset=offset, divisor=divisor, centre=(median - offset) / divisor, spread=spread)
        size = float(np.sqrt(np.mean(np.minimum(scale.input_of(values) ** 2, 100))))
        return msgspec.structs.replace(scale, gain=1 / max(size, 0.4))

    def for_long_tail(self, values: np.ndarray) -> Self:
        """Return a scale that is logarithmic nearly throughout, if the values have a long upper tail, as incomes do.

        Around the median, all the values below it would get nearly the same input.
        """
        entries = self.entries(values)
        low, median, quartile, high = np.quantile(entries, [0.01, 0.5, 0.75, 0.99], method="lower").tolist()
        if median == low or high - quartile < _LONG_TAIL * (quartile - low):
            return self
        spread = float(np.quantile(entries[entries > low], 0.1, method="lower")) - low
        tamed = np.arcsinh((entries.clip(low, high) - low) / spread)
        gain = 1 / float(tamed.std())
        shift = -gain * float(np.arcsinh((median - low) / spread))
        return msgspec.structs.replace(self, centre=low, spread=spread, gain=gain, shift=shift)

    @property
    def input(self) -> Continuous:
        return Continuous(0, self.centre, self.spread, self.gain, self.shift)

    def entries(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.clip((values - self.offset) / self.divisor, -_LARGEST_ENTRY, _LARGEST_ENTRY)

    def values(self, entries: np.ndarray) -> np.ndarray:
        return self.offset + self.divisor * entries.astype(float)

    def input_of(self, values: np.ndarray) -> np.ndarray:
        return self.gain * np.arcsinh((self.entries(values) - self.centre) / self.spread) + self.shift

    def examples(self, count: int, random: np.random.RandomState) -> np.ndarray:
        """Make up values, of which two are gaps."""
        entries = self.centre + self.spread * random.randn(count) / 2
        entries[random.choice(range(1, count), 2, replace=False)] = np.nan
        return self.values(entries)


def onnx_entries(graph: Graph, values: str, scales: Sequence[Scale]) -> str:
    """Add `Scale.entries` to the graph, for a matrix with a column for each scale. An infinity is a gap."""
    offsets = np.array([scale.offset for scale in scales], np.float64)
    divisors = np.array([scale.divisor for scale in scales], np.float64)
    shifted = graph.add("Div", graph.add("Sub", values, offsets), divisors)
    clipped = graph.add("Clip", shifted, -_LARGEST_ENTRY, _LARGEST_ENTRY)
    is_finite = graph.add("Less", graph.add("Abs", values), np.inf)
    return graph.add("Where", is_finite, graph.cast(clipped, np.float32), np.float32("nan"))
