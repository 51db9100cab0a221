"""What each column of a table is taken as, learned from the training rows and applied to any rows."""

import textwrap
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import pandas as pd

from gene_nas.errors import UserError
from gene_nas.tasks.tables.cells import (
    GAPS,
    as_text,
    category_positions,
    count_categories,
    find_columns,
    is_among,
    listing,
    name_key,
)
from gene_nas.tasks.tables.dates import holds_dates, read_dates, shown_day_first
from gene_nas.tasks.tables.numbers import find_unit, holds_numbers, read_numbers
from gene_nas.tasks.tables.screening import (
    is_numeric_code,
    is_numeric_identifier,
    is_relabelled,
    is_rescaled,
    why_not_categories,
)
from gene_nas.tasks.tables.target import Target, read_target

__all__ = ["Column", "Preparation", "Target", "read_target"]

MAX_CATEGORIES = 255  # of one column; rarer ones are encoded as gaps
MAX_ONE_HOT = 64  # categories of one column with an input of their own; rarer ones share an input
ONE_HOT_BUDGET = 2_048  # inputs that the categories of all columns share
LARGEST_VALUE = 1e30  # of the encoded matrix

GROUPS, TIMES = "groups", "times"  # the reasons for which a split leaves its own columns out

_COPY = "copies of the target"


@dataclass(frozen=True)
class Column:
    """How one column becomes a number in the encoded matrix, and that number the network's inputs.

    Attributes:
        name: The name in the training table.
        kind: What the column holds.
        has_gaps: Whether training rows were encoded as gaps, in which case one input marks them.
        categories: The categories as typed, the commonest first.
        one_hot: How many of the first categories have an input of their own.
        unit: The currency sign or unit that the numbers carried.
        day_first: Whether dates like 01/02/2024 began with the day, if the training rows told.
        offset: What is subtracted before encoding. It is 0 unless float32 would round the differences away.
        divisor: What the difference is divided by. It is 1 unless the values are beyond the range of float32.
        centre: The median of the encoded values.
        spread: The distance from the centre at which the network's input turns from linear to logarithmic.
        gain: The factor that keeps the root mean square of that input at 1 or below.
    """

    name: str
    kind: Literal["number", "date", "category"]
    has_gaps: bool = False
    categories: tuple[str, ...] = ()
    one_hot: int = 0
    unit: str = ""
    day_first: bool | None = None
    offset: float = 0.0
    divisor: float = 1.0
    centre: float = 0.0
    spread: float = 1.0
    gain: float = 1.0

    @property
    def width(self) -> int:
        """The number of the network's inputs that come from this column."""
        inputs = min(len(self.categories), self.one_hot + 1) if self.kind == "category" else 1
        return inputs + 1 if self.has_gaps else inputs


@dataclass(frozen=True)
class Preparation:
    """The conversion of a table's rows to numbers, in plain values that can be stored as JSON.

    Attributes:
        used: The columns that the model reads, in the order of the encoded matrix.
        left_out: The name of each other column, with the reason.
        separator: The training file's separator, if it was a text file.
        decimal_mark: Its decimal mark, which a later file with that separator shares unless it shows another.

    Example:
        >>> frame = pd.DataFrame({"age": ["31", "", "58"], "plan": ["pro", "free", "pro"], "churned": [0, 1, 1]})
        >>> preparation = Preparation.fit(frame, "churned", np.array([0, 1, 1]), is_regression=False)
        >>> preparation.describe()
        ['Numbers (1): age', 'Categories (1): plan']
        >>> preparation.encode(pd.DataFrame({"Plan": ["Free", "new"], "age": [40, 25]})).tolist()
        [[40.0, 1.0], [25.0, nan]]
    """

    used: tuple[Column, ...]
    left_out: tuple[tuple[str, str], ...] = ()
    separator: str | None = None
    decimal_mark: str | None = None

    @classmethod
    def fit(cls, frame: pd.DataFrame, target_name: str, target_values: np.ndarray, is_regression: bool) -> Self:
        """Decide what each column holds, and learn its categories or its scale.

        Args:
            frame: The training rows alone, with or without the target's column.
            target_name: The target's column, which is never used.
            target_values: The class number or the number of each row, by which copies of the target are found.
            is_regression: Whether those are numbers.

        Raises:
            UserError: A cell does not fit its column, or no column is of use.
        """
        targets = np.asarray(target_values).reshape(len(frame))
        names = [str(label) for label in frame.columns]
        has_target = name_key(target_name) in map(name_key, names)
        target_label = find_columns(frame, [target_name])[0] if has_target else None
        used, left_out = [], []
        for label in find_columns(frame, names):
            if label == target_label:
                continue
            column = _fit_column(frame[label], targets, is_regression)
            if isinstance(column, Column):
                used.append(column)
            else:
                left_out.append((str(label), column))
        preparation = cls(
            _share_one_hot(used), tuple(left_out), frame.attrs.get("separator"), frame.attrs.get("decimal_mark")
        )
        if not used:
            reasons = ". ".join(preparation.describe()) or "The table has no other column"
            raise UserError(f"no column is left to predict {target_name!r} from. {reasons}")
        return preparation

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the used columns, in the order of the encoded matrix."""
        return tuple(column.name for column in self.used)

    @property
    def identifiers(self) -> tuple[str, ...]:
        """The names of the columns that were left out because they only name their rows, groups or times."""
        return tuple(name for name, reason in self.left_out if reason in ("identifiers", GROUPS, TIMES))

    @property
    def categorical(self) -> tuple[bool, ...]:
        """Whether each used column holds categories."""
        return tuple(column.kind == "category" for column in self.used)

    @property
    def width(self) -> int:
        """The number of inputs that ``TableFeatures`` makes of a row."""
        return sum(column.width for column in self.used)

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        """Convert rows to a float32 matrix of shape (rows, used columns).

        An entry is a number as typed, a category's position or a date's days, and NaN for a gap or an unseen category.
        The frame may have its columns in any order and letter case, and others beside them.

        Raises:
            UserError: A used column is missing, or a cell does not fit its column.
        """
        usual_mark = self.decimal_mark if frame.attrs.get("separator") == self.separator else None
        matrix = np.empty((len(frame), len(self.used)), np.float32)
        for position, label in enumerate(find_columns(frame, self.columns)):
            column, cells = self.used[position], frame[label]
            if column.kind == "category":
                positions = category_positions(as_text(cells), column.categories)
                values = np.where(positions < 0, np.nan, positions)
            elif column.kind == "date":
                values = read_dates(cells, column.day_first)
            else:
                values = read_numbers(cells, column.unit, usual_mark)
            matrix[:, position] = _shifted(values, column.offset, column.divisor)
        return matrix

    def describe_gaps(self, frame: pd.DataFrame, matrix: np.ndarray) -> list[str]:
        """Sentences on the gaps in the frame's encoded `matrix` that training did not prepare the model for.

        They name unknown categories, columns that are wholly empty, and gaps in columns that had none.
        """
        sentences = []
        for column, label, values in zip(self.used, find_columns(frame, self.columns), matrix.T, strict=True):
            gaps = as_text(frame[label][np.isnan(values)])
            unknown = gaps[~is_among(gaps, GAPS | {"na"})] if column.kind == "category" else gaps[:0]
            if len(unknown):
                sentences.append(
                    f"In {len(unknown):,} of {len(frame):,} rows, {column.name!r} holds a category that the model "
                    f"does not know, which counts as a gap: {listing(unknown.value_counts().index.tolist())}"
                )
            empty = len(gaps) - len(unknown)
            if empty and (empty == len(frame) > 1 or not column.has_gaps):
                remark = "" if column.has_gaps else ", which it always had in training"
                sentences.append(f"In {empty:,} of {len(frame):,} rows, {column.name!r} has no value{remark}")
        return sentences

    def describe(self) -> list[str]:
        """A few lines of under 100 characters that say which columns were taken as what, and which left out."""
        titles = {"number": "Numbers", "category": "Categories", "date": "Dates"}
        groups = {title: [column.name for column in self.used if column.kind == kind] for kind, title in titles.items()}
        for name, reason in self.left_out:
            groups.setdefault(f"Left out as {reason}", []).append(name)
        lines = []
        for title, names in groups.items():
            if names:
                line = f"{title} ({len(names):,}): {', '.join(' '.join(name.split())[:60] for name in names)}"
                lines += textwrap.wrap(
                    line, 99, subsequent_indent="  ", max_lines=2, placeholder=" ...", break_on_hyphens=False
                )
        return lines


def _fit_column(cells: pd.Series, targets: np.ndarray, is_regression: bool) -> Column | str:
    """How to encode a column, or the reason to leave it out."""
    name = str(cells.name)
    if holds_numbers(cells, unit := find_unit(cells)):
        column, values = Column(name, "number", unit=unit), read_numbers(cells, unit)
    elif holds_dates(cells):
        column, values = Column(name, "date", day_first=shown_day_first(cells)), read_dates(cells)
    else:
        return _fit_categories(as_text(cells), targets)
    values = values.clip(-1e150, 1e150)  # some programs write the largest float for no data, and it cannot be summed
    is_filled = ~np.isnan(values)
    if column.kind == "number" and is_numeric_code(name, values[is_filled], MAX_CATEGORIES):
        return _fit_categories(as_text(cells).where(is_filled, ""), targets)
    values, targets = values[is_filled], targets[is_filled]
    if len(values) == 0:
        return "empty"
    if is_filled.all() and values.min() == values.max():
        return "constant"
    if is_rescaled(values, targets) if is_regression else is_relabelled(values, targets):
        return _COPY
    if column.kind == "number" and is_numeric_identifier(name, values):
        return "identifiers"
    return _with_scale(replace(column, has_gaps=not is_filled.all()), values)


def _fit_categories(text: pd.Series, targets: np.ndarray) -> Column | str:
    filled = text[~is_among(text, GAPS | {"na"})]
    if filled.empty:
        return "empty"
    if reason := why_not_categories(filled):
        return reason
    categories = tuple(count_categories(filled))
    if len(categories) == 1 and len(filled) == len(text):
        return "constant"
    positions = category_positions(text, categories)
    # A gap may stand for one of the classes, or be a hole in the copy.
    if is_relabelled(positions, targets) or is_relabelled(positions[positions >= 0], targets[positions >= 0]):
        return _COPY
    has_gaps = len(filled) < len(text) or len(categories) > MAX_CATEGORIES
    return Column(str(text.name), "category", has_gaps, categories[:MAX_CATEGORIES])


def _shifted(values: np.ndarray, offset: float, divisor: float) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.clip((values - offset) / divisor, -LARGEST_VALUE, LARGEST_VALUE)


def _with_scale(column: Column, values: np.ndarray) -> Column:
    """The column with a centre and a spread that outliers do not move."""
    median = float(np.quantile(values, 0.5, method="lower"))
    distances = np.abs(values - median)
    # Values at the median do not count, so that a column of mostly zeros gets the scale of its other values.
    typical = float(np.median(distances[distances > 0])) if distances.any() else abs(median) or 1.0
    offset = median if abs(median) > 1e3 * typical else 0.0
    divisor = 1.0 if 1e-20 < typical < 1e20 else typical
    centre, spread = (median - offset) / divisor, 3 * typical / divisor  # two standard deviations, if normal
    tamed = np.arcsinh((_shifted(values, offset, divisor) - centre) / spread)
    gain = 1 / max(float(np.sqrt(np.mean(np.minimum(tamed**2, 100)))), 0.4)
    return replace(column, offset=offset, divisor=divisor, centre=centre, spread=spread, gain=gain)


def _share_one_hot(columns: list[Column]) -> tuple[Column, ...]:
    """The columns with as many one-hot inputs each as the budget of all allows, and at least two."""
    sizes = np.array([len(column.categories) for column in columns])
    limit = next((size for size in range(MAX_ONE_HOT, 2, -1) if np.minimum(sizes, size).sum() <= ONE_HOT_BUDGET), 2)
    return tuple(replace(column, one_hot=min(len(column.categories), limit)) for column in columns)
