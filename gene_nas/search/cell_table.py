"""CSV files with a candidate in each row: lists of candidates, and tables of true accuracies.

The separator and the header are found as for any table. The rows are split without pyarrow, which is an extra.
"""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Protocol

from gene_nas.errors import UserError
from gene_nas.storage.spreadsheet import from_text
from gene_nas.tasks.tables.layout import find_layout

STRING_COLUMNS = ("arch", "architecture", "arch_str", "arch_string")
_ARCH_COLUMNS = (*STRING_COLUMNS, "arch_index", "arch_id", "cell_index")
_CELL_COLUMNS = (*_ARCH_COLUMNS, "index")  # one of these marks the header
_NAME_COLUMNS = ("model", "network", "genotype", "name")  # which say the cell if they hold one
_NUMBERING_COLUMN = re.compile(r"(arch|architecture|cell|model|net|network)_?(id|idx|index|no|num|number)?")
_NUMBER = re.compile(r"[+-]?\d[\d.,\s]*")

_LARGEST_FILE = 200 * 2**20
_HEAD_LINES = 100  # the header is among these
_END = "\0"  # a last row that no text holds: an open quote swallows it

Row = dict[str, str]


class Numbering(Protocol):
    """The part of a space that turns a candidate's string into its index, and back."""

    def __len__(self) -> int: ...

    def arch(self, index: int) -> str: ...

    def index(self, arch: str) -> int: ...


class Table(NamedTuple):
    """A table's header, in lower case with underscores, and the values of its rows by the line on which each starts."""

    header: list[str]
    rows: dict[int, list[str]]

    def named(self, values: list[str]) -> Row:
        """Return a row's values by column."""
        if any(values[len(self.header) :]):
            raise ValueError("it has more values than the header has columns")
        return dict(zip(self.header, values, strict=False))


def read_lines(path: Path) -> list[str]:
    """Read a file's lines. Bytes that are not UTF-8 matter only in a value that is used, which is then refused."""
    if path.stat().st_size > _LARGEST_FILE:
        raise UserError(f"{path} is larger than the limit of {_LARGEST_FILE // 2**20} MiB for a table")
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if _END in text:
        raise UserError(f"{path} is not UTF-8 text: save it as CSV UTF-8")
    return list(io.StringIO(text + "\n"))


def find_table(path: Path, lines: list[str]) -> Table | None:
    """Return the table in a file's lines, or None if no header names a column of candidates."""
    layout = find_layout(lines[:_HEAD_LINES], _CELL_COLUMNS)
    header = [re.sub(r"[\s-]+", "_", name.strip().lower()) for name in layout.header]
    if set(header).isdisjoint(_CELL_COLUMNS):
        return None
    require_single(path, header, *_CELL_COLUMNS)
    reader = csv.reader([*lines[layout.header_line :], _END], delimiter=layout.separator, skipinitialspace=True)
    rows = {}
    line = layout.header_line + 1
    try:
        for values in reader:
            if values and values != [_END] and values[-1].endswith(_END):
                raise csv.Error("a quote is never closed")
            if values not in ([_END], layout.header):  # joined files repeat the header
                rows[line] = [value.strip() for value in values]
            line = layout.header_line + reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, line {line}: {error}") from error
    return Table(header, rows)


def require_single(path: Path, header: list[str], *columns: str) -> None:
    """Raise `UserError` if the header has one of `columns` twice."""
    for column in columns:
        if header.count(column) > 1:
            raise UserError(f"{path} has more than one column {column}")


@contextmanager
def located(place: str) -> Iterator[None]:
    """Turn the error of a bad value into a `UserError` that says where it stands."""
    try:
        yield
    except (ValueError, LookupError) as error:
        raise UserError(f"{place}: {error}") from error


class RowCells:
    """Finds the cell of each row of one table. The column `index` comes last, since it may only number the rows."""

    def __init__(self, space: Numbering) -> None:
        self._space = space
        self._has_digit_strings = len(space) > 0 and space.arch(0).isdecimal()
        self._index_was_used = False
        self._index_was_wrong = False

    def index(self, row: Row) -> int:
        """Return the index of a row's cell. Raises `ValueError` if it has none, or the table leaves it in doubt."""
        index = self._by_name(row)
        if index is None:
            index = self._by_index_column(row)
            self._index_was_used = True
        elif re.split("[.,]", row.get("index", ""))[0] not in ("", str(index)):
            self._index_was_wrong = True
        if self._index_was_used and self._index_was_wrong:
            raise ValueError("a row has only an index, and another's index is not its cell's: give every row an arch")
        return index

    def _by_name(self, row: Row) -> int | None:
        for column in (*_ARCH_COLUMNS, "cell"):
            if row.get(column):
                return self._stated(row[column], column)
        mentioned = self._mentioned(row)
        return next((mentioned[column] for column in _NAME_COLUMNS if column in mentioned), None)

    def _stated(self, text: str, column: str) -> int:
        """Read a row's cell. Where strings are digits, a short one may have lost its zeros, so it is no index."""
        if not (self._has_digit_strings and column in STRING_COLUMNS and text.isdecimal()):
            return cell_index(text, self._space)
        try:
            return named_index(text, self._space)
        except (ValueError, LookupError) as error:
            raise ValueError(f"{error}. If a spreadsheet dropped leading zeros, format the column as text") from None

    def _by_index_column(self, row: Row) -> int:
        if not row.get("index"):
            raise ValueError("it has neither an arch nor an index")
        index = numbered_index(row["index"], self._space)
        mentioned = self._mentioned(row)
        if mentioned and index not in mentioned.values():
            raise ValueError(
                f"its column {next(iter(mentioned))} holds another cell than its index {index}: "
                "call that column arch if it says which cell is meant, and remove it otherwise"
            )
        return index

    def _mentioned(self, row: Row) -> dict[str, int]:
        """Return the cells that stand in the row's other columns: as strings, or as numbers under a telling name."""
        mentioned = {}
        for column, text in row.items():
            if text and not _NUMBER.fullmatch(text):
                with suppress(ValueError, LookupError):
                    mentioned[column] = named_index(text, self._space)
            elif text.isdecimal() and column not in _NAME_COLUMNS and _NUMBERING_COLUMN.fullmatch(column):
                mentioned[column] = int(text)
        return mentioned


def named_index(text: str, space: Numbering) -> int:
    """Return the index of an architecture's string, with or without the apostrophe that marks it as no formula."""
    with suppress(ValueError, LookupError):
        return space.index(text)
    return space.index(from_text(text))


def cell_index(text: str, space: Numbering) -> int:
    """Return the index that `text` stands for: as an architecture's string, or else as a number."""
    try:
        return named_index(text, space)
    except (ValueError, LookupError):
        if not _NUMBER.fullmatch(text):
            raise
    return numbered_index(text, space)


def numbered_index(text: str, space: Numbering) -> int:
    """Return the index that `text` spells out, which must be one of the space's."""
    whole = re.fullmatch(r"([+-]?\d{1,100})([.,]0{1,2})?", text)
    if not whole:
        raise UserError(f"the index {text!r} is not a plain whole number")
    if not len(space):
        raise UserError(f"{text} is an index, and the candidates of this space are not numbered: give its string")
    index = int(whole[1])
    if not 0 <= index < len(space):
        raise UserError(f"index {index} is out of range: the space is numbered 0 to {len(space) - 1}")
    return index
