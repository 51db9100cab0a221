"""A column of quantities."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
import pandas as pd

from gene_nas.tasks.tables.cells import GAPS_AMONG_NUMBERS, as_text, listing
from gene_nas.tasks.tables.columns.column import Column, Continuous, Indicator
from gene_nas.tasks.tables.columns.graph import NUMBERS, Entries, Graph
from gene_nas.tasks.tables.columns.scale import Scale, onnx_entries
from gene_nas.tasks.tables.numbers import find_unit, read_numbers, sample_of, shown_decimal_mark, stray_words
from gene_nas.tasks.tables.statistics import Targets

_BOUND = r"^(?:[<>]=?|[≤≥~≈]) ?([^<>]*[0-9].*)$|^(.*[0-9])\+$"
_LARGEST = 1e150  # some programs write the largest float for no data, and it cannot be summed
_FEWEST_COMPARED = 20  # new rows, whose values are then judged as a whole
_OTHER_SCALE = 20  # times the usual size, or that part of it
_FAR_BELOW = 5  # times smaller than the lowest value


class Extent(NamedTuple):
    """The lowest and the highest training value, and the median size of those that are not 0."""

    lowest: float
    highest: float
    usual: float


class Number(Column, frozen=True, kw_only=True, tag="number"):
    """Numbers as people type them. They give one continuous input.

    Attributes:
        scale: How the input follows from the number.
        unit: The currency sign or unit that the numbers carried.
        decimal_mark: That of the training rows, if they showed one.
        separator: That of their file.
        is_percent: Whether they were percentages, of which 45% is the number 0.45.
        skips_words: Whether a cell that is no number is a gap. Otherwise it is refused.
        extent: What new values are held against, if it is known.
    """

    source = NUMBERS
    step = (
        "A number loses its column's entry in units, its thousands separators, and the sign of a bound as in <5 or 5+. "
        "Its decimal mark is the one that the column shows, or else its entry in decimal_marks. (2) and 2- are -2. "
        "A percentage is a fraction, so 45% is 0.45, except in whole_percent_columns. In percent_columns, the numbers "
        "without % are divided by 100 too, if any exceeds the column's entry in size. A cell that is in gaps, once "
        "trimmed and in lower case, is NaN, and so is any other word in lenient_columns."
    )

    scale: Scale = Scale()
    unit: str = ""
    decimal_mark: str | None = None
    separator: str | None = None
    is_percent: bool = False
    skips_words: bool = False
    extent: Extent | None = None

    @classmethod
    def spelled_as(cls, cells: pd.Series, skips_words: bool = False) -> Self:
        """Return the column that can read these cells, and is not yet fitted."""
        column = cls(name=str(cells.name), separator=cells.attrs.get("separator"), skips_words=skips_words)
        if not _is_typed(cells):
            return column
        sample = as_text(sample_of(cells))
        mark = shown_decimal_mark(sample.str.replace(r"^[^0-9]*?([0-9].*[0-9])[^0-9]*$", r"\1", regex=True).to_frame())
        is_percent = 2 * sample.str.endswith("%").sum() > sample.str.contains("[0-9]").sum()
        mark = mark or cells.attrs.get("decimal_mark") or ("." if column.separator == "," else None)
        return msgspec.structs.replace(column, unit=find_unit(cells), decimal_mark=mark, is_percent=bool(is_percent))

    def plain(self, values: np.ndarray) -> Self:
        """Return the column on the scale around the median of these values, of which some are no gaps."""
        filled = _filled(values)
        extent = Extent(float(filled.min()), float(filled.max()), _usual_size(filled))
        return msgspec.structs.replace(self, scale=Scale.fit(filled), extent=extent, has_gaps=len(filled) < len(values))

    def fitted(self, values: np.ndarray, targets: Targets) -> Self:
        """Return the column on a scale that also suits a long tail."""
        column = self.plain(values)
        return msgspec.structs.replace(column, scale=column.scale.for_long_tail(_filled(values)))

    @property
    def title(self) -> str:
        return "Numbers"

    @property
    def remark(self) -> str:
        return "%" if self.is_percent else self.unit

    def read(self, cells: pd.Series) -> np.ndarray:
        """Return the cells as float64, with NaN for a gap."""
        values = self._as_typed(cells)
        return values * self._percent_factors(cells, values)

    def _as_typed(self, cells: pd.Series) -> np.ndarray:
        if not _is_typed(cells):
            return read_numbers(cells)
        text = as_text(cells)
        if text.str.contains("[<>≤≥~≈+]").any():
            text = text.str.replace(_BOUND, r"\1\2", regex=True)
        if self.skips_words:
            text = text.mask(stray_words(text, self.unit), "")
        return read_numbers(text, self.unit, self._usual_mark(text))

    def _usual_mark(self, text: pd.Series) -> str | None:
        """The training rows' decimal mark holds, unless a file with another separator suggests the other one."""
        separator = text.attrs.get("separator")
        if separator == self.separator:
            return self.decimal_mark
        if separator == "," and not text.str.contains(",", regex=False).any():
            return "."
        return None if (separator, self.decimal_mark) == (";", ".") else self.decimal_mark

    @property
    def _largest_fraction(self) -> float:
        """In a column of percentages, numbers without their sign are fractions up to this size."""
        return 2 * max(-self.extent.lowest, self.extent.highest) if self.extent else np.inf

    @property
    def _has_whole_percent(self) -> bool:
        """Whether the training rows are too large for fractions, so that 45% can only mean their 45."""
        return not self.is_percent and self.extent is not None and self.extent.usual > 1

    def _percent_factors(self, cells: pd.Series, values: np.ndarray) -> np.ndarray | float:
        """Return what puts numbers that have lost their per cent sign, or gained one, on the training rows' scale."""
        if not (self.is_percent or (self._has_whole_percent and _is_typed(cells))):
            return 1.0
        has_sign = as_text(cells).str.endswith("%").to_numpy(bool)
        if not self.is_percent:
            return np.where(has_sign, 100.0, 1.0)
        are_fractions = not (np.abs(values[~has_sign]) > self._largest_fraction).any()
        return np.where(has_sign | are_fractions, 1.0, 0.01)

    def encode(self, cells: pd.Series) -> np.ndarray:
        return self.scale.entries(self.read(cells))[:, None]

    def inputs(self) -> list[Continuous | Indicator]:
        return [self.scale.input, *super().inputs()]

    def notices(self, cells: pd.Series, first_entries: np.ndarray) -> list[str]:
        values = self.scale.values(first_entries)
        return [*self.on_spelling(cells), *self._on_range(values[~np.isnan(values)]), *self._on_gaps(np.isnan(values))]

    def on_spelling(self, cells: pd.Series) -> list[str]:
        """Return sentences on the cells that are not read just as they were typed."""
        sentences = []
        if self.is_percent or self._has_whole_percent:
            values = self._as_typed(cells)
            has_sign = as_text(cells).str.endswith("%").to_numpy(bool)
            is_unlike = (has_sign != self.is_percent) & (np.nan_to_num(values) != 0)
            if is_unlike.any():
                change = "lacks the % of" if self.is_percent else "has a % unlike"
                bare = "45" if np.any(self._percent_factors(cells, values) != 1) else "0.45"
                sentences.append(
                    f"{self._in_rows(is_unlike)} {change} the training rows, so {bare} and 45% are read alike"
                )
        if not _is_typed(cells):
            return sentences
        text = as_text(cells)
        is_bound = text.str.fullmatch(_BOUND).to_numpy(bool)
        is_word = stray_words(text, self.unit) & ~is_bound if self.skips_words else np.zeros(len(text), bool)
        for marks, what in ((is_bound, "a bound, which is read as its number"), (is_word, "a word, which is a gap")):
            if marks.any():
                sentences.append(f"{self._in_rows(marks)} holds {what}: {listing(text[marks].unique().tolist())}")
        return sentences

    def _on_range(self, values: np.ndarray) -> list[str]:
        if self.extent is None or len(values) == 0:
            return []
        lowest, highest, usual = self.extent
        reach = highest - lowest or abs(highest)
        is_far = (values > highest + reach) | (values < lowest - reach)
        if lowest > 0:
            is_far |= (values > 0) & (values < lowest / _FAR_BELOW)
        has_moved = False
        if len(values) >= _FEWEST_COMPARED and usual and (size := _usual_size(values)):
            is_outside = (values < lowest - reach / 10) | (values > highest + reach / 10)
            has_moved = max(size / usual, usual / size) >= _OTHER_SCALE or is_outside.mean() > 0.5
        if not (is_far.any() or has_moved):
            return []
        return [
            f"{self.name!r} has values from {values.min():.4g} to {values.max():.4g}, far from the {lowest:.4g} to "
            f"{highest:.4g} of training, whose usual size was {usual:.4g}. Check that it is in the same unit"
        ]

    def examples(self, count: int, random: np.random.RandomState) -> tuple[Any, np.ndarray]:
        values = self.scale.examples(count, random)
        if self.is_percent:
            values = values.clip(-self._largest_fraction, self._largest_fraction)
        return values, values

    @classmethod
    def to_onnx(cls, graph: Graph, cells: str, columns: Sequence[Self]) -> list[Entries]:
        matrix = onnx_entries(graph, cells, [column.scale for column in columns])
        return [Entries(matrix, [(column.name, 0) for column in columns])]

    @classmethod
    def metadata(cls, columns: Sequence[Self]) -> dict[str, Any]:
        return {
            "units": {column.name: column.unit for column in columns if column.unit},
            "decimal_marks": {column.name: column.decimal_mark or "." for column in columns},
            "percent_columns": {column.name: column._largest_fraction for column in columns if column.is_percent},
            "whole_percent_columns": [column.name for column in columns if column._has_whole_percent],
            "lenient_columns": [column.name for column in columns if column.skips_words],
            "gaps": sorted(GAPS_AMONG_NUMBERS),
        }


def _filled(values: np.ndarray) -> np.ndarray:
    return values[~np.isnan(values)].clip(-_LARGEST, _LARGEST)


def _is_typed(cells: pd.Series) -> bool:
    return not (pd.api.types.is_numeric_dtype(cells) or pd.api.types.is_timedelta64_dtype(cells))


def _usual_size(values: np.ndarray) -> float:
    return float(np.median(np.abs(values[values != 0]))) if values.any() else 0.0
