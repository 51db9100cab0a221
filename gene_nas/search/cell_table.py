"""Files with an architecture in each row, as people and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from gene_nas.errors import UserError
from search_spaces import SearchSpace

_SEPARATORS = ",;\t|"
_CELL_COLUMNS = ("arch", "index")

_LARGEST_FILE = 200 * 2**20
_END = "\0"  # a last row that no text holds: an open quote swallows it

Rows = Iterator[tuple[int, list[str]]]


class Table(NamedTuple):
    """`header` is in lower case, with underscores. `rows` are those below it, each with its first line's number."""

    header: list[str]
    rows: Rows

    def named(self, values: list[str]) -> dict[str, str]:
        if any(values[len(self.header) :]):
            raise ValueError("it has more values than the header has columns")
        return dict(zip(self.header, values, strict=False))


def read_text(path: Path) -> str:
    """Bytes that are not UTF-8 matter only in a value that is read, which is then refused by its line."""
    if path.stat().st_size > _LARGEST_FILE:
        raise UserError(f"{path} is larger than the limit of {_LARGEST_FILE // 2**20} MiB for a table")
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if _END in text:
        raise UserError(f"{path} is not UTF-8 text: save it as CSV UTF-8")
    return text


def find_table(path: Path, text: str) -> Table | None:
    """The header is the first row that names a cell column: beside another under any separator, or else alone."""
    found: dict[tuple[bool, int], Table] = {}
    for separator in _SEPARATORS:
        rows = _rows(path, text, separator)
        with suppress(UserError):  # under the wrong separator, quotes need not pair up
            for line, values in rows:
                if found and min(found) < (False, line):  # no row from here on can come first
                    break
                header = [re.sub(r"[\s-]+", "_", value.lower()) for value in values]
                if any(name in header for name in _CELL_COLUMNS):
                    found.setdefault((len(header) == 1, line), Table(header, rows))
                    break
    if not found:
        return None
    table = found[min(found)]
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
    for column in columns:
        if header.count(column) > 1:
            raise UserError(f"{path} has more than one column {column}")


@contextmanager
def located(place: str) -> Iterator[None]:
    """Say where a bad value stands."""
    try:
        yield
    except (ValueError, LookupError) as error:
        raise UserError(f"{place}: {error}") from error


def row_index(row: dict[str, str], space: SearchSpace) -> int:
    """A string says which cell it is whatever the file's numbering, so it comes first."""
    if row.get("arch"):
        return cell_index(row["arch"], space)
    if not row.get("index"):
        raise ValueError("it has neither an arch nor an index")
    return _numbered(row["index"], space)


def cell_index(text: str, space: SearchSpace) -> int:
    """Of an architecture's string, or else of a number."""
    try:
        return space.index(text)
    except (ValueError, LookupError):
        if not re.fullmatch(r"[+-]?\d[\d.,\s]*", text):
            raise
    return _numbered(text, space)


def _numbered(text: str, space: SearchSpace) -> int:
    if not (whole := re.fullmatch(r"([+-]?\d{1,100})([.,]0{1,2})?", text)):
        raise UserError(f"the index {text!r} is not a plain whole number")
    if not 0 <= (index := int(whole[1])) < len(space):
        raise UserError(f"index {index} is out of range: the space is numbered 0 to {len(space) - 1}")
    return index
