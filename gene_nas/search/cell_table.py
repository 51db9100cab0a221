"""Files with an architecture in each row, as people and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from gene_nas.errors import UserError
from search_spaces import SearchSpace

_SEPARATORS = ",;\t|"
STRING_COLUMNS = ("arch", "architecture", "arch_str", "arch_string")
_ARCH_COLUMNS = (*STRING_COLUMNS, "arch_index", "arch_id", "cell_index")
_CELL_COLUMNS = (*_ARCH_COLUMNS, "index")
_NAME_COLUMNS = ("model", "network", "genotype", "name")  # which say the cell if they hold one
_NUMBERING_COLUMN = re.compile(r"(arch|architecture|cell|model|net|network)_?(id|idx|index|no|num|number)?")
FORMULA_GUARD = re.compile(r"""(?:^|(?<=[;\t\r\n]))'(?=[ \t\r\n"]*[=+\-@])""")  # as the report's CSV has it
_NUMBER = re.compile(r"[+-]?\d[\d.,\s]*")

_LARGEST_FILE = 200 * 2**20
_END = "\0"  # a last row that no text holds: an open quote swallows it

Rows = Iterator[tuple[int, list[str]]]


class Table(NamedTuple):
    """A table's header, in lower case with underscores, and the rows below it, each with its first line's number."""

    header: list[str]
    rows: Rows

    def named(self, values: list[str]) -> dict[str, str]:
        """Return a row's values by column."""
        if any(values[len(self.header) :]):
            raise ValueError("it has more values than the header has columns")
        return dict(zip(self.header, values, strict=False))


def read_text(path: Path) -> str:
    """Read a table's text. Bytes that are not UTF-8 matter only in a value that is used, which is then refused."""
    if path.stat().st_size > _LARGEST_FILE:
        raise UserError(f"{path} is larger than the limit of {_LARGEST_FILE // 2**20} MiB for a table")
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if _END in text:
        raise UserError(f"{path} is not UTF-8 text: save it as CSV UTF-8")
    return text


def find_table(path: Path, text: str) -> Table | None:
    """Return the table in `text`, or None if it has no header.

    The header is the first row that names a cell column: beside another under any separator, or else alone.
    """
    tables: dict[tuple[bool, int], Table] = {}
    for separator in _SEPARATORS:
        rows = _rows(path, text, separator)
        with suppress(UserError):  # under the wrong separator, quotes need not pair up
            for line, values in rows:
                if tables and min(tables) < (False, line):  # no row from here on can come first
                    break
                header = [re.sub(r"[\s-]+", "_", value.lower()) for value in values]
                if any(name in header for name in _CELL_COLUMNS):
                    tables.setdefault((len(header) == 1, line), Table(header, rows))
                    break
    if not tables:
        return None
    table = tables[min(tables)]
    require_single(path, table.header, *_CELL_COLUMNS)
    return table


def _rows(path: Path, text: str, separator: str) -> Rows:
    reader, line = csv.reader(io.StringIO(f"{text}\n{_END}"), delimiter=separator, skipinitialspace=True), 1
    try:
        for values in reader:
            if values == [_END]:
                return
            if values and values[-1].endswith(_END):
                raise csv.Error("a quote is never closed")
            yield line, [value.strip() for value in values]
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, line {line}: {error}") from error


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

    def __init__(self, space: SearchSpace) -> None:
        self._space = space
        self._index_was_used = self._index_was_wrong = False

    def index(self, row: dict[str, str]) -> int:
        """Return the index of a row's cell. Raises `ValueError` if it has none, or the table leaves it in doubt."""
        mentioned = self._mentioned(row)
        stated = next(filter(None, map(row.get, (*_ARCH_COLUMNS, "cell"))), None)  # cell alone marks no header
        named = [mentioned[column] for column in _NAME_COLUMNS if column in mentioned]
        if stated or named:
            index = self._stated(stated, row) if stated else named[0]
            self._index_was_wrong |= re.split("[.,]", row.get("index", ""))[0] not in ("", str(index))
        elif row.get("index"):
            index, self._index_was_used = numbered_index(row["index"], self._space), True
            if mentioned and index not in mentioned.values():
                raise ValueError(
                    f"its column {next(iter(mentioned))} holds another cell than its index {index}: "
                    "call that column arch if it says which cell is meant, and remove it otherwise"
                )
        else:
            raise ValueError("it has neither an arch nor an index")
        if self._index_was_used and self._index_was_wrong:
            raise ValueError("a row has only an index, and another's index is not its cell's: give every row an arch")
        return index

    def _stated(self, text: str, row: dict[str, str]) -> int:
        """Read a row's cell. Where strings are digits, a short one may have lost its zeros, so it is no index."""
        if text.isdecimal() and text in map(row.get, STRING_COLUMNS) and self._has_digit_strings:
            try:
                return named_index(text, self._space)
            except (ValueError, LookupError) as error:
                raise ValueError(
                    f"{error}. If a spreadsheet dropped leading zeros, format the column as text"
                ) from None
        return cell_index(text, self._space)

    @cached_property
    def _has_digit_strings(self) -> bool:
        return len(self._space) > 0 and self._space.arch(0).isdecimal()

    def _mentioned(self, row: dict[str, str]) -> dict[str, int]:
        """Return the cells that stand in the row's other columns: as strings, or as numbers under a telling name."""
        mentioned = {}
        for column, text in row.items():
            if text and column not in _ARCH_COLUMNS and not _NUMBER.fullmatch(text):
                with suppress(ValueError, LookupError):
                    mentioned[column] = named_index(text, self._space)
            elif text.isdecimal() and column not in _NAME_COLUMNS and _NUMBERING_COLUMN.fullmatch(column):
                mentioned[column] = int(text)
        return mentioned


def named_index(text: str, space: SearchSpace) -> int:
    """Return the index of an architecture's string, with or without the apostrophe that marks it as no formula."""
    with suppress(ValueError, LookupError):
        return space.index(text)
    return space.index(FORMULA_GUARD.sub("", text))


def cell_index(text: str, space: SearchSpace) -> int:
    """Return the index that `text` stands for: as an architecture's string, or else as a number."""
    try:
        return named_index(text, space)
    except (ValueError, LookupError):
        if not _NUMBER.fullmatch(text):
            raise
    return numbered_index(text, space)


def numbered_index(text: str, space: SearchSpace) -> int:
    """Return the index that `text` spells out, which must be one of the space's."""
    if not (whole := re.fullmatch(r"([+-]?\d{1,100})([.,]0{1,2})?", text)):
        raise UserError(f"the index {text!r} is not a plain whole number")
    if not 0 <= (index := int(whole[1])) < len(space):
        raise UserError(f"index {index} is out of range: the space is numbered 0 to {len(space) - 1}")
    return index
