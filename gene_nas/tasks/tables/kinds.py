"""Choosing each column's kind: the user's word, or else a guess from its name and its training rows."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import msgspec
import numpy as np
import pandas as pd

from gene_nas.errors import UserError
from gene_nas.tasks.tables import screening
from gene_nas.tasks.tables.cells import as_text, find_columns
from gene_nas.tasks.tables.columns import AnyColumn, Category, Date, Ignored, Number, Text
from gene_nas.tasks.tables.columns.category import MOST_ONE_HOT, MOST_PLAIN, filled_categories
from gene_nas.tasks.tables.dates import holds_dates, shortened_dates
from gene_nas.tasks.tables.numbers import find_unit, holds_numbers, require_one_unit
from gene_nas.tasks.tables.statistics import Targets

IDENTIFIERS, GROUPS, TIMES = NAMES_OF_ROWS = "identifiers", "groups", "times"
UNREADABLE = "unreadable"

_COPY = "copies of the target"
_ONE_HOT_BUDGET = 2_048  # inputs that the categories of all columns share
_MOST_WORDS = 256  # of one column
_WORD_BUDGET = 16_000_000  # entries that the words of all rows and columns share


@contextmanager
def advising_kind(name: str) -> Iterator[None]:
    """Add to the refusal of a column's cell how the user can overrule the column's kind."""
    try:
        yield
    except UserError as error:
        flag = f'--column "{name}=KIND", or columns= in Python'
        raise UserError(f"{error}. To train on the column as another kind, or to ignore it, give {flag}") from error


def spelled_kinds(frame: pd.DataFrame, kinds: Mapping[str, str]) -> dict[str, str]:
    """Return the user's kinds under the table's own spelling of its names. Of two for one column, the later holds."""
    return {str(find_columns(frame, [name])[0]): kind for name, kind in kinds.items()}


@dataclass(frozen=True, kw_only=True)
class Kinds:
    """What is settled about a table's columns before they are fitted.

    Attributes:
        given: The user's kind for some columns, by their exact names.
        is_plain: Whether each of the others gives one entry at most: a number, a date's trend or a category's position.
        worded: Columns that hold words or codes such as 136A, if only in rows beside the training rows.
        group: A column that is no input, since its values in use will be new.
        untrended: A column of times that gives at most its calendar, since its trend would mislead.
    """

    given: Mapping[str, str] = field(default_factory=dict)
    is_plain: bool = False
    worded: frozenset[str] = frozenset()
    group: str | None = None
    untrended: str | None = None

    def fit(self, frame: pd.DataFrame, targets: Targets) -> tuple[AnyColumn, ...]:
        """Return a fitted column for each of the frame's."""
        names = [str(label) for label in frame.columns]
        cells = {name: frame[label] for name, label in zip(names, find_columns(frame, names), strict=True)}
        columns = []
        for name in names:
            with advising_kind(name):
                columns.append(self._column(cells[name], targets))
        one_hot = _most_one_hot([len(each.categories) for each in columns if isinstance(each, Category)])
        texts = sum(isinstance(each, Text) for each in columns)
        for place, column in enumerate(columns):
            if isinstance(column, Category) and self._is_plain(column.name):
                columns[place] = column.plain(one_hot)
            elif isinstance(column, Category):
                columns[place] = column.with_inputs(one_hot, cells[column.name], targets)
            elif isinstance(column, Text):
                most = max(1, _WORD_BUDGET // (texts * len(frame)))
                columns[place] = msgspec.structs.replace(column, words=column.words[:most])
        return tuple(columns)

    def _is_plain(self, name: str) -> bool:
        return self.is_plain and name not in self.given

    def _column(self, cells: pd.Series, targets: Targets) -> AnyColumn:
        name = str(cells.name)
        if name == self.group:
            return Ignored(name=name, reason=GROUPS)
        if name in self.given:
            column = _as_given(self.given[name], cells, targets)
        elif self.is_plain:
            column = _plain_guess(cells, targets)
        else:
            column = _guess(cells, targets, name in self.worded)
        if name != self.untrended or self.given.get(name, "date") != "date":
            return column
        if isinstance(column, Date) and column.calendar:
            return msgspec.structs.replace(column, has_trend=False)
        return Ignored(name=name, reason=TIMES)


def kinds_of_copies(frame: pd.DataFrame, targets: Targets) -> dict[str, str]:
    """Return the kinds that keep the columns which would be left out as copies of the target."""
    kinds = {}
    for column in Kinds(is_plain=True).fit(frame, targets):
        if isinstance(column, Ignored) and column.reason == _COPY:
            cells = frame[column.name]
            is_number = holds_numbers(cells, find_unit(cells))
            kinds[column.name] = "number" if is_number else "date" if holds_dates(cells) else "category"
    return kinds


def _most_one_hot(sizes: list[int]) -> int:
    """Return how many categories of each column can have an input within the budget of all, and at least two."""
    return next((most for most in range(MOST_ONE_HOT, 2, -1) if np.minimum(sizes, most).sum() <= _ONE_HOT_BUDGET), 2)


def _ignored(cells: pd.Series, reason: str) -> Ignored:
    return Ignored(name=str(cells.name), reason=reason)


def _as_given(kind: str, cells: pd.Series, targets: Targets) -> AnyColumn:
    if kind == "ignore":
        return _ignored(cells, "you asked")
    if kind == "text":
        return _as_text(cells)
    if kind == "category":
        filled = filled_categories(as_text(cells))
        return Category.fit(filled, len(cells)) if len(filled) else _ignored(cells, "empty")
    if kind == "number":
        require_one_unit(cells)
    column = Date.spelled_as(cells) if kind == "date" else Number.spelled_as(cells, skips_words=True)
    values = column.read(cells)
    if np.isnan(values).all():
        raise UserError(f"the column {column.name!r} holds no {kind}")
    return column.fitted(values, targets)


def _as_text(cells: pd.Series) -> AnyColumn:
    column = Text.fit(cells, _MOST_WORDS)
    return column if column.words else _ignored(cells, "text in which no word recurs")


def _guess(cells: pd.Series, targets: Targets, is_worded: bool) -> AnyColumn:
    if holds_numbers(cells, find_unit(cells)):
        return _guess_of_numbers(cells, targets, is_worded)
    if holds_dates(cells) or shortened_dates(cells) is not None:
        return _guess_of_dates(cells, targets)
    column = _guess_of_words(as_text(cells), targets)
    if isinstance(column, Ignored) and column.reason == IDENTIFIERS:
        require_one_unit(cells)
    return column


def _guess_of_dates(cells: pd.Series, targets: Targets) -> AnyColumn:
    date = Date.spelled_as(cells)
    days = date.read(cells)
    return _useless(cells, days, targets) or date.fitted(days, targets)


def _guess_of_numbers(cells: pd.Series, targets: Targets, is_worded: bool) -> AnyColumn:
    """Codes are categories if they recur. Those that do not may still tell something by their size."""
    if is_worded and isinstance(column := _guess_of_words(as_text(cells), targets), Category):
        return column
    number = Number.spelled_as(cells, skips_words=is_worded)
    values = number.read(cells)
    is_filled = ~np.isnan(values)
    if not (is_worded or number.unit) and screening.is_stamp(number.name, values[is_filled]):
        with suppress(UserError):  # as for 20,241,231, which is an amount
            return _guess_of_dates(cells, targets)
    if screening.is_code(cells, values[is_filled]):
        column = _guess_of_words(as_text(cells).where(is_filled, ""), targets)
        if isinstance(column, Category):
            return column
    if useless := _useless(cells, values, targets):
        return useless
    is_named_so = screening.is_numeric_identifier(number.name, values[is_filled])
    if is_named_so and not screening.is_measured_number(number.name, values[is_filled], targets.part(is_filled)):
        return _ignored(cells, IDENTIFIERS)
    return number.fitted(values, targets)


def _guess_of_words(text: pd.Series, targets: Targets) -> AnyColumn:
    filled = filled_categories(text)
    if screening.is_text(filled):
        return _as_text(text)
    if screening.why_not_categories(filled) and not screening.has_common_values(filled):
        return _ignored(text, IDENTIFIERS)
    return _useful_categories(text, filled, targets)


def _plain_guess(cells: pd.Series, targets: Targets) -> AnyColumn:
    """The split's trees and stored runs rest on this guess, so it must not change."""
    column: Number | Date
    if holds_numbers(cells, find_unit(cells)):
        column = Number.spelled_as(cells)
    elif holds_dates(cells):
        column = Date.spelled_as(cells, is_plain=True)
    else:
        return _plain_categories(as_text(cells), targets)
    try:
        values = column.read(cells)
    except UserError:
        return _ignored(cells, UNREADABLE)
    is_filled = ~np.isnan(values)
    if isinstance(column, Number) and screening.is_numeric_code(column.name, values[is_filled], MOST_PLAIN):
        return _plain_categories(as_text(cells).where(is_filled, ""), targets)
    if useless := _useless(cells, values, targets):
        return useless
    if isinstance(column, Number) and screening.is_numeric_identifier(column.name, values[is_filled]):
        return _ignored(cells, IDENTIFIERS)
    return column.plain(values)


def _plain_categories(text: pd.Series, targets: Targets) -> AnyColumn:
    filled = filled_categories(text, is_plain=True)
    if reason := screening.why_not_categories(filled):
        return _ignored(text, reason)
    return _useful_categories(text, filled, targets, is_plain=True)


def _useless(cells: pd.Series, values: np.ndarray, targets: Targets) -> Ignored | None:
    """Return the column as ignored, if its numbers or days cannot help a model."""
    is_filled = ~np.isnan(values)
    filled = values[is_filled].clip(-1e150, 1e150)
    if len(filled) == 0:
        return _ignored(cells, "empty")
    if is_filled.all() and filled.min() == filled.max():
        return _ignored(cells, "constant")
    is_copy = screening.is_relabelled if targets.are_classes else screening.is_rescaled
    return _ignored(cells, _COPY) if is_copy(filled, targets.values[is_filled]) else None


def _useful_categories(text: pd.Series, filled: pd.Series, targets: Targets, is_plain: bool = False) -> AnyColumn:
    if filled.empty:
        return _ignored(text, "empty")
    column = Category.fit(filled, len(text), is_plain)
    if len(column.categories) == 1 and not column.has_gaps:
        return _ignored(text, "constant")
    positions = column.positions(text).clip(-1)
    # A gap may stand for one of the classes, or be a hole in the copy.
    for rows in (slice(None), positions >= 0):
        if screening.is_relabelled(positions[rows], targets.values[rows]):
            return _ignored(text, _COPY)
    return column
