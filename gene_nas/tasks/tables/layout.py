"""Finding the table in a text file: its separator, its header, and the rows around it that hold no data."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from gene_nas.errors import UserError
from gene_nas.tasks.tables.cells import name_key
from gene_nas.tasks.tables.numbers import find_unit, read_numbers

_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt):?", re.IGNORECASE)


class Layout(NamedTuple):
    """Where a text file's header is, and how its lines are split."""

    separator: str
    header: list[str]
    header_line: int  # the last line of the header, counted from 1
    width: int  # cells in a row, which exceeds the header's where rows end in a separator
    merit: tuple[int, ...]


def find_layout(head: list[str], columns: Sequence[str], separators: str = ",;\t|") -> Layout:
    """The layout of a file that begins with the lines `head`, and whose header should hold `columns`."""
    return max((_layout_with(head, separator, columns) for separator in separators), key=lambda layout: layout.merit)


def _layout_with(head: list[str], separator: str, columns: Sequence[str]) -> Layout:
    """The likeliest header if `separator` splits the lines, with a merit by which separators compare."""
    reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
    rows = []
    with suppress(csv.Error):  # an overlong cell, which a wide table's whole line is under the wrong separator
        for row in filter(None, reader):
            rows.append((row, reader.line_num))
    if not rows:
        return Layout(separator, [], 0, 1, ())
    wanted = {name_key(name) for name in columns}

    def likeness(row: list[str]) -> tuple[int, int]:
        filled = [position for position, cell in enumerate(row, 1) if cell.strip()]
        matches = len(wanted.intersection(map(name_key, row))) if wanted else 0
        # A title fills few cells. A header reaches the last column, though it may leave an index unnamed.
        return matches, min(max(filled, default=0), 2 * len(filled) - 1, usual_width)

    usual_width = Counter(len(row) for row, _ in reversed(rows)).most_common(1)[0][0]
    header, header_line = max(rows, key=lambda entry: likeness(entry[0]))
    body = [row for row, line in rows if line > header_line]
    fitting = [len(row) for row in body if len(row) >= len(header) and not "".join(row[len(header) :]).strip()]
    width = Counter(fitting).most_common(1)[0][0] if fitting else len(header)
    if not fitting and usual_width < len(header) and not "".join(header[usual_width:]).strip():
        header, width = header[:usual_width], usual_width
    merit = (likeness(header)[0], len(header) > 1, len(fitting), len(header))
    return Layout(separator, header, header_line, width, merit)


def without_decoration(frame: pd.DataFrame, header: list[str], rows_of_gaps: Sequence[int] = ()) -> pd.DataFrame:
    """The rows that are not empty, a rule, the header again, or a row of units below it that names none.

    The empty rows at the positions `rows_of_gaps` are kept, unless no row with a value follows them.
    """
    blank, repeated = np.arange(len(frame)), np.arange(len(frame))
    for (_, cells), name in zip(frame.items(), header, strict=True):
        if len(blank):
            blank = blank[cells.iloc[blank].str.fullmatch("(-{3,}|={3,})?").to_numpy(bool)]
        if len(repeated):
            repeated = repeated[(cells.iloc[repeated] == name).to_numpy(bool)]
    is_data = np.ones(len(frame), dtype=bool)
    is_data[blank] = is_data[repeated] = False
    if len(frame) > 1 and set(frame.iloc[0]) == {"", "-"}:
        is_data[0] = False
    last = np.flatnonzero(is_data).max(initial=-1)
    is_data[[position for position in rows_of_gaps if position < last]] = True
    return frame if is_data.all() else frame[is_data]


def ends_in_totals(frame: pd.DataFrame) -> bool:
    """Whether the last row begins with a word like "Total" and holds the sum of a column."""
    if len(frame) < 2:
        return False
    filled = [(name, cell) for name, cell in frame.iloc[-1].items() if cell]
    if not _TOTAL.fullmatch(filled[0][1]):
        return False
    for name, _ in filled[1:]:
        with suppress(UserError):  # a column of words
            numbers = read_numbers(frame[name], find_unit(frame[name]))
            if numbers[-1] != 0 and np.isclose(np.nansum(numbers[:-1]), numbers[-1], rtol=1e-3, atol=0):
                return True
    return False
