"""The user's own list of cells."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from gene_nas.errors import UserError
from gene_nas.search.cell_table import cell_index, find_table, located, read_text, row_index
from search_spaces import SearchSpace

Cells = str | os.PathLike[str] | Iterable[str | int]


def listed_cells(cells: Cells, space: SearchSpace) -> tuple[int, ...]:
    """The indices of a file's cells, or of strings and indices, each once and in the order given."""
    if isinstance(cells, str | os.PathLike):
        source, indices = str(cells), _from_file(Path(cells).expanduser(), space)
    else:
        source, indices = "cells", _from_values(cells, space)
    if not (distinct := tuple(dict.fromkeys(indices))):
        raise UserError(f"{source} lists no cell")
    return distinct


def _from_values(cells: Iterable[str | int], space: SearchSpace) -> Iterator[int]:
    for place, cell in enumerate(cells):
        with located(f"cells[{place}]"):
            yield row_index({"arch" if isinstance(cell, str) else "index": str(cell).strip()}, space)


def _from_file(path: Path, space: SearchSpace) -> Iterator[int]:
    if not path.exists() or path.is_dir():
        raise UserError(f"the list of cells {path} is not a file")
    text = read_text(path)
    if table := find_table(path, text):
        for line, values in table.rows:
            if any(values) and not (_is_comment(values[0]) and not any(values[1:])):
                with located(f"{path}, line {line}"):
                    yield row_index(table.named(values), space)
    else:
        yield from _from_lines(path, text, space)


def _from_lines(path: Path, text: str, space: SearchSpace) -> Iterator[int]:
    """A spreadsheet may have added quotes and empty columns."""
    for line, content in enumerate(text.split("\n"), start=1):
        cell = re.sub(r"""^(["'])(.*)\1$""", r"\2", content.strip().strip(",;\t ")).strip()
        if cell and not _is_comment(cell):
            with located(f"{path}, line {line}"):
                yield _named(cell, space) if re.search("[,;\t]", cell) else cell_index(cell, space)


def _is_comment(text: str) -> bool:
    """A spreadsheet's error values begin alike, and stand where a cell was meant."""
    return text.startswith("#") and not re.fullmatch(r"#(N/[AVD]|NV|[A-Z/0]+[!?])", text)


def _named(text: str, space: SearchSpace) -> int:
    try:
        return space.index(text)
    except (ValueError, LookupError):
        raise ValueError(f"{text!r} is not one cell: give one a line, or a table with a column arch or index") from None
