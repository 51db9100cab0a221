"""Reading a CSV, TSV, Excel or Parquet file into a DataFrame, with every cell of a text file as it was typed."""

import gzip
import io
import re
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from gene_nas.errors import UserError, needs_extra
from gene_nas.tasks.tables.cells import as_text, find_columns, name_key, text_type
from gene_nas.tasks.tables.layout import Layout, ends_in_totals, find_layout, without_decoration
from gene_nas.tasks.tables.numbers import shown_decimal_mark

TABLE_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".xlsx", ".parquet")
MAX_BYTES = 2**30
MAX_ROWS = 10_000_000
MAX_COLUMNS = 5_000
MAX_CELLS = 200_000_000

_HEAD_LINES = 100  # the header is among these
_COMMENT = re.compile(r"#(\s|[^,;\t|]*$)")


def is_table(path: Path) -> bool:
    """Whether a file's name says that it is a table that can be read."""
    return path.name.lower().endswith(TABLE_SUFFIXES)


def read_table(path: Path, columns: Sequence[str] = (), *, keeps_empty_rows: bool = False) -> pd.DataFrame:
    """Read a CSV or TSV file, which gzip may have packed, the first sheet of an Excel workbook, or a Parquet file.

    All but Parquet's cells stay text, since only a column's role tells whether "007" is a number or a label.
    ``read_target`` and ``Preparation`` convert them. For their messages and their reading of "1.234", the index holds
    the line numbers and ``attrs`` the file's name and dialect, so select rows with ``frame.iloc[...]``.

    Args:
        path: The file.
        columns: Names that the header must hold, whatever their letter case and spacing. They help to find the header
            below title rows, and the result spells them as they are given here.
        keeps_empty_rows: Whether a row of empty cells above the last row is a sample of gaps, as it must be when each
            row is to get a prediction. A blank line is such a row only in a table of one column.

    Returns:
        The table without its title, empty rows, repeated headers and closing row of totals.

    Raises:
        UserError: The file is unreadable, malformed, empty or too large, or lacks one of the columns.

    Example:
        >>> frame = read_table(Path("customers.csv"), ["churned"])  # doctest: +SKIP
    """
    with needs_extra("tables", "a table"):
        import pyarrow as pa

    path = Path(path)
    if not is_table(path):
        raise UserError(f"{path} is not a table that can be read: save it as {', '.join(TABLE_SUFFIXES)}")
    try:
        _require_at_most(path, path.stat().st_size, MAX_BYTES, "bytes")
        if path.suffix.lower() == ".parquet":
            frame = _read_parquet(path)
        elif path.suffix.lower() == ".xlsx":
            frame = _read_sheet(path, columns, keeps_empty_rows)
        else:
            frame = _read_text(path, columns, keeps_empty_rows)
    except (OSError, EOFError, zlib.error, pa.ArrowException) as error:
        raise UserError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
    frame.attrs.setdefault("file", path.name)
    frame = frame.rename(columns=dict(zip(find_columns(frame, columns), columns, strict=True)))
    if frame.empty:
        raise UserError(f"{path} has a header but no rows")
    return frame


def has_columns(path: Path, columns: Sequence[str]) -> bool:
    """Whether a text file has a header with all these names, in any letter case and spacing."""
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        header = find_layout(list(islice(file, _HEAD_LINES)), columns).header
    return set(map(name_key, columns)) <= set(map(name_key, header))


def _require_at_most(path: Path, count: int, limit: int, what: str) -> None:
    if count > limit:
        raise UserError(f"{path} has {count:,} {what}, and the limit is {limit:,}: use a part of the table")


def _require_size(path: Path, rows: int, columns: int) -> None:
    _require_at_most(path, rows, MAX_ROWS, "rows")
    _require_at_most(path, columns, MAX_COLUMNS, "columns")
    _require_at_most(path, rows * columns, MAX_CELLS, "cells")


def _read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow as pa
    import pyarrow.parquet as parquet

    with parquet.ParquetFile(path) as file:
        _require_size(path, file.metadata.num_rows, file.metadata.num_columns)
        unpacked = sum(file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups))
        _require_at_most(path, unpacked, 2 * MAX_BYTES, "bytes when unpacked")
        table = file.read()
    # Whole numbers with gaps would otherwise turn into floats, and the label 1 into "1.0".
    frame = table.to_pandas(
        ignore_metadata=True,
        date_as_object=False,
        types_mapper=lambda kind: pd.ArrowDtype(kind) if pa.types.is_integer(kind) else None,
    )
    frame.index = pd.RangeIndex(1, len(frame) + 1, name="row")
    return frame.drop(columns=[name for name in frame if name.startswith("__index_level_")])


def _read_sheet(path: Path, columns: Sequence[str], keeps_empty_rows: bool) -> pd.DataFrame:
    """The first sheet as the text of a CSV file, indexed by the sheet's own numbers of its rows."""
    sheet = _sheet_values(path)
    _require_size(path, *sheet.shape)
    cells = pd.DataFrame({position: as_text(values) for position, values in sheet.items()})
    cells.index = pd.RangeIndex(1, len(cells) + 1, name="line")
    if cells.empty:
        raise UserError(f"the first sheet of {path} is empty: move the sheet with the table to the front")
    head = cells.iloc[:_HEAD_LINES].map(lambda cell: " ".join(cell.split()))
    layout = find_layout(head.to_csv(header=False, index=False).splitlines(), columns, separators=",")
    body = cells.iloc[layout.header_line :]
    empty_rows = np.flatnonzero((body == "").all(axis=1)).tolist() if keeps_empty_rows else []
    frame = _tidied(path, body, head.iloc[layout.header_line - 1].tolist(), empty_rows, separator=",", decimal_mark=".")
    frame.attrs["file"] = f"the first sheet of {path.name}"
    return frame


def _sheet_values(path: Path) -> pd.DataFrame:
    with needs_extra("tables", "an Excel workbook"):
        import openpyxl  # noqa: F401

    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(part.file_size for part in archive.infolist())
        _require_at_most(path, unpacked, MAX_BYTES, "bytes when unpacked")
        with warnings.catch_warnings(action="ignore"):  # about styles and other things that hold no values
            return pd.read_excel(path, header=None, dtype=object, na_filter=False, engine="openpyxl")
    except (UserError, PermissionError):
        raise
    except Exception as error:  # a damaged archive can raise nearly anything
        raise UserError(
            f"{path} cannot be read as an Excel workbook ({error}): save it again without a password, as .xlsx or CSV"
        ) from error


def _unpacked(path: Path) -> bytes:
    with gzip.open(path) as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise UserError(f"{path} has more than {MAX_BYTES:,} bytes when unpacked: use a part of the table")
    return content


def _read_text(path: Path, columns: Sequence[str], keeps_empty_rows: bool) -> pd.DataFrame:
    content = _unpacked(path) if path.suffix.lower() == ".gz" else path.read_bytes()
    _require_utf8(path, content)
    head = list(islice(io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", newline=""), _HEAD_LINES))
    if not any(line.strip() for line in head):
        raise UserError(f"{path} is empty")
    layout = find_layout(head, columns)
    _require_size(path, max(content.count(b"\n"), content.count(b"\r")) - layout.header_line, layout.width)

    start = len("".join(head[: layout.header_line]).encode()) + (3 if content.startswith(b"\xef\xbb\xbf") else 0)
    if start == len(content):
        raise UserError(f"{path} has a header but no rows")
    frame = _split_cells(path, content, start, layout)
    header = [" ".join(name.split()) for name in layout.header] + [""] * (layout.width - len(layout.header))
    rows_of_gaps = _rows_of_gaps(frame, content) if keeps_empty_rows else []
    return _tidied(path, frame, header, rows_of_gaps, layout.separator)


def _tidied(
    path: Path,
    cells: pd.DataFrame,
    header: list[str],
    rows_of_gaps: list[int],
    separator: str,
    decimal_mark: str | None = None,
) -> pd.DataFrame:
    """The cells under their header and with their dialect, less the rows that hold no data."""
    frame = _name_columns(path, without_decoration(cells, header, rows_of_gaps), header)
    frame.attrs.update(separator=separator, decimal_mark=decimal_mark or shown_decimal_mark(frame))
    if not ends_in_totals(frame):
        return frame
    end = len(frame) - 1
    while (frame.iloc[end - 1] == "").all():  # rows of gaps, which only set the totals apart
        end -= 1
    return frame.iloc[:end]


def _rows_of_gaps(frame: pd.DataFrame, content: bytes) -> list[int]:
    """The positions of the rows whose cells are all there and all empty, which a blank line's are not."""
    empty = np.arange(len(frame))
    for _, cells in frame.items():
        empty = empty[(cells.iloc[empty] == "").to_numpy(bool)]
    if len(empty) == 0 or frame.shape[1] == 1:
        return empty.tolist()
    lines = content.splitlines()
    return [position for position in empty.tolist() if lines[frame.index[position] - 1].strip(b" ")]


def _require_utf8(path: Path, content: bytes) -> None:
    try:
        content.decode()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UserError(f'{path}, line {line}: this is not UTF-8 text. Save the file as "CSV UTF-8"') from error


def _split_cells(path: Path, content: bytes, start: int, layout: Layout) -> pd.DataFrame:
    """The cells from byte `start` on as trimmed text, indexed by the line on which each row starts."""
    import pyarrow as pa
    import pyarrow.csv as arrow_csv

    skipped: list[int] = []
    misfits: list[arrow_csv.InvalidRow] = []

    def judge_misfit(row: arrow_csv.InvalidRow) -> str:
        if row.text.strip(f' \t"-=`{layout.separator}') and not _COMMENT.match(row.text):
            if misfits:
                return "skip"
            misfits.append(row)
        skipped.append(row.number)
        return "skip"

    body = pa.py_buffer(content)[start:]
    has_quotes = content.find(b'"', start) >= 0
    if has_quotes and content.find(f'{layout.separator} "'.encode(), start) >= 0:
        # Arrow takes a quote after a space for text. Spaces are skipped outside quoted cells only.
        spaces = rb'(?<![^%b\r\n]) *("[^"]*(?:""[^"]*)*")' % re.escape(layout.separator).encode()
        body = pa.py_buffer(re.sub(spaces, rb"\1", content[start:]))
    names = [str(position) for position in range(layout.width)]
    table = arrow_csv.read_csv(
        body,
        arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=2**24),
        arrow_csv.ParseOptions(
            delimiter=layout.separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=judge_misfit,
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False),
    )
    records = np.delete(np.arange(len(table) + len(skipped)), np.array(skipped, dtype=int) - 1)
    breaks = np.zeros(len(table), dtype=int)
    cells = {}
    for name in names:
        text = pd.Series(table[name], dtype=text_type())
        table = table.drop_columns(name)
        if has_quotes:
            breaks += text.str.count("\n").to_numpy(int)
        cells[name] = text.str.strip()
    frame = pd.DataFrame(cells, copy=False)
    frame.index = pd.Index(layout.header_line + 1 + records + breaks.cumsum() - breaks, name="line")
    if misfits:
        row = misfits[0]
        line = layout.header_line + row.number + breaks[records < row.number].sum()
        raise UserError(
            f"{path}, line {line}: {row.text[:60]!r} has {row.actual_columns} cells, not {layout.width}. "
            f"Complete or delete the line, and put a pair of quotes around any cell that holds {layout.separator!r}"
        )
    if breaks.any() and content.count(b'"', start) % 2:
        line = frame.index[breaks.argmax()]
        raise UserError(f"{path}, line {line}: a quote opens and takes in the lines below. Close or delete it")
    return frame


def _name_columns(path: Path, frame: pd.DataFrame, header: list[str]) -> pd.DataFrame:
    """The frame under its header's names, less the columns that have neither a name nor a value."""
    kept = [position for position, name in enumerate(header) if name or (frame.iloc[:, position] != "").any()]
    names = [header[position] or f"Unnamed: {position - kept[0]}" for position in kept]
    for name, count in Counter(names).items():
        if count > 1:
            raise UserError(f"{path} has {count} columns called {name!r}: give each its own name in the header")
    return frame.iloc[:, kept].set_axis(names, axis="columns")
