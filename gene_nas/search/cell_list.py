"""The user's own list of cells."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from gene_nas.errors import UserError
from gene_nas.search.cell_table import (
    Numbering,
    RowCells,
    Table,
    cell_index,
    find_table,
    located,
    named_index,
    numbered_index,
    read_lines,
)
from search_spaces import Space

Cells = str | os.PathLike[str] | Iterable[str | int | Mapping[str, Any]]


class _NumberedOnSight:
    """A numbering of a space of choices, in the order in which a list names its candidates. It has no length."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._archs: list[str] = []

    def __len__(self) -> int:
        return 0

    def arch(self, index: int) -> str:
        return self._archs[index]

    def index(self, arch: str) -> int:
        self._archs.append(self._space.canonical(arch))
        return len(self._archs) - 1


def numbering_of(space: Space) -> Numbering:
    """Return a space's own numbering, or one that numbers its candidates as they are named."""
    return _NumberedOnSight(space) if space.count is None else space  # type: ignore[return-value]


def listed_candidates(cells: Cells, space: Space) -> tuple[int | str, ...]:
    """Return the listed candidates of any space, each once: their numbers, or their strings if it has no numbers."""
    if space.count is not None:
        return listed_cells(cells, space)  # type: ignore[arg-type]
    if not isinstance(cells, str | os.PathLike):
        cells = [space.canonical(cell) if isinstance(cell, Mapping) else cell for cell in cells]
    numbering = _NumberedOnSight(space)
    return tuple(dict.fromkeys(map(numbering.arch, listed_cells(cells, numbering))))


def listed_cells(cells: Cells, space: Numbering) -> tuple[int, ...]:
    """Return the indices of the listed cells, each once and in the order given.

    `cells` is the path of a list or a table, or strings and indices. Raises `UserError`, naming the line or the place,
    if an entry is no cell of `space`.
    """
    if isinstance(cells, str | os.PathLike):
        source = str(cells)
        indices = _from_file(Path(cells).expanduser(), space)
    else:
        source = "cells"
        indices = _from_values(cells, space)
    distinct = tuple(dict.fromkeys(indices))
    if not distinct:
        raise UserError(f"{source} lists no cell")
    return distinct


def _from_values(cells: Iterable[Any], space: Numbering) -> Iterator[int]:
    for place, cell in enumerate(cells):
        with located(f"cells[{place}]"):
            if isinstance(cell, str):
                yield cell_index(cell.strip(), space)
            elif isinstance(cell, Mapping):
                yield cell_index(json.dumps(dict(cell), default=str), space)
            else:
                yield numbered_index(str(cell), space)


def _from_file(path: Path, space: Numbering) -> Iterator[int]:
    if not path.exists() or path.is_dir():
        raise UserError(f"the list of cells {path} is not a file")
    lines = read_lines(path)
    if table := find_table(path, lines):
        return _from_table(path, table, space)
    return _from_lines(path, lines, space)


def _from_table(path: Path, table: Table, space: Numbering) -> Iterator[int]:
    cells = RowCells(space)
    for line, values in table.rows.items():
        if not any(values) or (_is_comment(values[0]) and not any(values[1:])):
            continue
        with located(f"{path}, line {line}"):
            yield cells.index(table.named(values))


def _from_lines(path: Path, lines: list[str], space: Numbering) -> Iterator[int]:
    """Read a cell from each line, without the quotes and empty columns that a spreadsheet may have added."""
    for line, content in enumerate(lines, start=1):
        cell = re.sub(r"""^(["'])(.*)\1$""", r"\2", content.strip().strip(",;\t ")).strip()
        if not cell or _is_comment(cell):
            continue
        with located(f"{path}, line {line}"):
            if re.search("[,;\t]", cell):
                yield _named(cell, space)
            else:
                yield cell_index(cell, space)


def _is_comment(text: str) -> bool:
    """Say whether `text` is a comment, and not a spreadsheet's error value where a cell was meant."""
    return text.startswith("#") and not re.fullmatch(r"#(N/[AVD]|NV|[A-Z/0]+[!?])", text)


def _named(text: str, space: Numbering) -> int:
    try:
        return named_index(text, space)
    except (ValueError, LookupError):
        raise ValueError(f"{text!r} is not one cell: give one a line, or a table with a column arch or index") from None
