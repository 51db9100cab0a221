"""A column of dates or times."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
import pandas as pd

from gene_nas.tasks.tables.columns.column import Column, Continuous, Indicator
from gene_nas.tasks.tables.columns.graph import NUMBERS, Entries, Graph
from gene_nas.tasks.tables.columns.scale import Scale, onnx_entries
from gene_nas.tasks.tables.dates import (
    as_usual_dates,
    find_zone,
    has_dotted_dates,
    holds_dates,
    lacks_clock,
    read_dates,
    require_year_last,
    require_years_at_end,
    shown_day_first,
    usual_offset,
)
from gene_nas.tasks.tables.statistics import Targets

_YEAR = 366  # days
_ROUNDING = 1e-6  # of a step, so that a full hour does not fall just short of itself
_FURTHEST = 1e7  # days from 1970
_MOST_DAYS = 100_000  # from 1970, in an example


class _Cycle(NamedTuple):
    """A part of the calendar, as a table that repeats from 1970 on.

    Attributes:
        table: Its value at each step.
        steps: The steps in a day.
        least_span: The days that the training rows must span. In fewer, it only repeats the trend.
        always: Whether its value is an input in any case. Otherwise it is one only if the target depends on it.
        has_levels: Whether each of its values then has an input of its own.
    """

    table: np.ndarray
    steps: int
    least_span: float
    always: bool
    has_levels: bool

    def of(self, days: np.ndarray) -> np.ndarray:
        known = np.nan_to_num(days).clip(-_FURTHEST, _FURTHEST)
        places = np.floor(known * self.steps + _ROUNDING).astype(np.int64) % len(self.table)
        return np.where(np.isnan(days), np.nan, self.table[places])

    def to_onnx(self, graph: Graph, days: str) -> str:
        is_known = graph.add("Less", graph.add("Abs", days), np.inf)
        known = graph.add("Clip", graph.add("Where", is_known, days, 0.0), -_FURTHEST, _FURTHEST)
        steps = graph.add("Floor", graph.add("Add", graph.add("Mul", known, float(self.steps)), _ROUNDING))
        places = graph.add("Mod", graph.cast(steps, np.int64), np.int64(len(self.table)))
        return graph.add("Where", is_known, graph.add("Gather", self.table, places), np.float32("nan"))


@cache
def _cycles() -> dict[str, _Cycle]:
    days = pd.date_range("1970-01-01", periods=4 * 365 + 1)  # leap years repeat so from 1901 to 2099
    return {
        "hour": _Cycle(np.arange(24, dtype=np.float32), 24, 0.5, always=True, has_levels=True),
        "weekday": _Cycle(days.day_of_week.to_numpy(np.float32)[:7], 1, 7, always=True, has_levels=True),
        "day of month": _Cycle(days.day.to_numpy(np.float32), 1, 60, always=False, has_levels=False),
        "month": _Cycle(days.month.to_numpy(np.float32), 1, _YEAR, always=False, has_levels=True),
        "day of year": _Cycle(days.day_of_year.to_numpy(np.float32), 1, _YEAR, always=True, has_levels=False),
    }


class Date(Column, frozen=True, kw_only=True, tag="date"):
    """Dates or times. They give their trend, and the parts of the calendar that recur in the training rows.

    Attributes:
        scale: How the trend follows from the days since 1970 in UTC.
        day_first: Whether dates like 01/02/2024 began with the day, if the training rows told.
        is_unusual: Whether they were digits alone, periods or long forms, such as 20241231 or 2024Q3.
        zone: The time zone of the training rows, or "" if they had none. With None, a time without one is in UTC.
        offset: The days by which the calendar is ahead of UTC.
        span: The first and the last day of training, if known. Beyond them the trend stays level.
        has_trend: Whether the trend is an input.
        calendar: The parts of the calendar that are inputs, each with the values that have one of their own too.
    """

    source = NUMBERS
    step = (
        "A date becomes its days since 1970 in UTC, and a bare time its share of a day. A time without a zone is in "
        "its column's entry in time_zones. Where that is empty, pass over any zone. 01/02/2024 begins with the day in "
        "the columns of day_first_columns, and else with the month. 01.02.2024 always begins with the day. A year of "
        "two digits lies from 1930 to 2029. A period such as 2024Q3 is its first day. A number of 5 digits is the days "
        "since 1899-12-30, one of 9 or 10 the seconds since 1970, and one of 12 or 13 the milliseconds. A cell "
        "that is in gaps is NaN."
    )

    scale: Scale = Scale()
    day_first: bool | None = None
    is_unusual: bool = False
    zone: str | None = None
    offset: float = 0.0
    span: tuple[float, float] | None = None
    has_trend: bool = True
    calendar: dict[str, tuple[int, ...]] = msgspec.field(default_factory=dict)

    @classmethod
    def spelled_as(cls, cells: pd.Series, is_plain: bool = False) -> Self:
        """Return the column that can read these cells, and is not yet fitted."""
        column = cls(name=str(cells.name), day_first=shown_day_first(cells), is_unusual=not holds_dates(cells))
        if is_plain:
            return column
        dates = column._usual(cells)
        require_years_at_end(dates)
        day_first = True if has_dotted_dates(dates) else shown_day_first(dates)
        zone = find_zone(dates)
        offset = usual_offset(dates) if zone else 0.0
        return msgspec.structs.replace(column, day_first=day_first, zone=zone, offset=offset)

    def _usual(self, cells: pd.Series) -> pd.Series:
        return as_usual_dates(cells) if self.is_unusual else cells

    def plain(self, days: np.ndarray) -> Self:
        """Return the column as the unbounded trend of these days, of which some are no gaps."""
        return msgspec.structs.replace(
            self, scale=Scale.fit(days[~np.isnan(days)]), has_gaps=bool(np.isnan(days).any())
        )

    def fitted(self, days: np.ndarray, targets: Targets) -> Self:
        """Return the column with its calendar. Inputs for single weekdays that say nothing would only add noise."""
        first, last = float(np.nanmin(days)), float(np.nanmax(days))
        calendar = {}
        for name, cycle in _cycles().items():
            values = cycle.of(days + self.offset)
            levels = np.unique(values[~np.isnan(values)]).astype(int).tolist()
            if len(levels) < 2 or last - first < cycle.least_span:
                continue
            if cycle.has_levels and targets.depend_on(values):
                calendar[name] = tuple(levels)
            elif cycle.always or (not cycle.has_levels and targets.depend_on(values)):
                calendar[name] = ()
        return msgspec.structs.replace(self.plain(days), span=(first, last), calendar=calendar)

    def refitted(self, cells: pd.Series, targets: Targets) -> Self:
        if self.span is None or np.isnan(days := self.read(cells)).all():
            return self
        return msgspec.structs.replace(self, span=(float(np.nanmin(days)), float(np.nanmax(days))))

    @property
    def title(self) -> str:
        return "Dates"

    @property
    def remark(self) -> str:
        return ", ".join(["trend", *self.calendar] if self.has_trend else self.calendar)

    @property
    def size(self) -> int:
        return 1 + len(self.calendar)

    def read(self, cells: pd.Series) -> np.ndarray:
        """Return the cells as float64 days since 1970, with NaN for a gap."""
        if self.span and self.day_first is None:
            require_year_last(cells, self.span[0] - _YEAR, self.span[1] + 5 * _YEAR)
        return read_dates(self._usual(cells), self.day_first, self.zone)

    def encode(self, cells: pd.Series) -> np.ndarray:
        days = self.read(cells)
        parts = [_cycles()[name].of(days + self.offset) for name in self.calendar]
        return np.column_stack([self.scale.entries(days), *parts])

    def inputs(self) -> list[Continuous | Indicator]:
        inputs: list[Continuous | Indicator] = [self._trend()] if self.has_trend else []
        for entry, (name, levels) in enumerate(self.calendar.items(), 1):
            table = _cycles()[name].table
            inputs.append(Continuous(entry, float(table.mean()), 4 * float(table.std()), gain=4.0))
            inputs += [Indicator(entry, level, level) for level in levels]
        return inputs + super().inputs()

    def _trend(self) -> Continuous:
        trend = self.scale.input
        if self.span is None:
            return trend
        first, last = self.scale.input_of(np.array(self.span)).clip(trend.lowest, trend.highest).tolist()
        return trend._replace(lowest=first, highest=last)

    def notices(self, cells: pd.Series, first_entries: np.ndarray) -> list[str]:
        sentences = self._on_gaps(np.isnan(first_entries))
        if np.isnan(first_entries).all():
            return sentences
        cells = self._usual(cells)
        if "hour" in self.calendar and lacks_clock(cells):
            sentences.append(f"{self.name!r} has no time of day, unlike the training rows, and is read as midnight")
        if {self.day_first, shown_day_first(cells)} == {True, False}:
            sentences.append(f"{self.name!r} has its days and months in another order than in training, and is read so")
        if self.zone and not find_zone(cells):
            sentences.append(f"{self.name!r} has no time zone, and is read in that of training, {self.zone}")
        if self.zone == "" and find_zone(cells):
            sentences.append(f"{self.name!r} has a time zone, which is passed over, since training had none")
        if self.span:
            first, last = self.span
            days = self.scale.values(first_entries)
            reach = max(last - first, _YEAR)
            if (is_far := (days < first - reach) | (days > last + reach)).any():
                ends = " to ".join(str(np.datetime64(int(day), "D")) for day in np.floor(self.span))
                sentences.append(f"{self._in_rows(is_far)} lies far outside the training dates, {ends}")
        return sentences

    def examples(self, count: int, random: np.random.RandomState) -> tuple[Any, np.ndarray]:
        days = self.scale.examples(count, random).clip(-_MOST_DAYS, _MOST_DAYS)
        return pd.to_datetime(days, unit="D", utc=True), days

    @classmethod
    def to_onnx(cls, graph: Graph, cells: str, columns: Sequence[Self]) -> list[Entries]:
        trends = onnx_entries(graph, cells, [column.scale for column in columns])
        parts = [Entries(trends, [(column.name, 0) for column in columns])]
        for place, column in enumerate(columns):
            for entry, name in enumerate(column.calendar, 1):
                days = graph.add("Add", graph.columns(cells, [place]), column.offset)
                parts.append(Entries(_cycles()[name].to_onnx(graph, days), [(column.name, entry)]))
        return parts

    @classmethod
    def metadata(cls, columns: Sequence[Self]) -> dict[str, Any]:
        return {
            "date_columns": [column.name for column in columns],
            "day_first_columns": [column.name for column in columns if column.day_first],
            "time_zones": {column.name: "UTC" if column.zone is None else column.zone for column in columns},
        }
