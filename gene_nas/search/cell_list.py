"""The user's own list of cells."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from gene_nas.errors import UserError
from gene_nas.search.cell_table import RowCells, cell_index, find_table, located, named_index, numbered_index, read_text
from search_spaces import SearchSpace, Space

Cells = str | os.PathLike[str] | Iterable[str | int | Mapping[str, Any]]


class _Numbering:
    """Numbers the candidates of a space of choices as a list names them. A list cannot name them by number."""

    def __init__(self, space: Space) -> None:
        self._space, self.archs = space, list[str]()

    def __len__(self) -> int:
        return 0

    def index(self, arch: Any) -> int:
        self.archs.append(self._space.canonical(arch))
        return len(self.archs) - 1


def listed_candidates(cells: Cells, space: Space) -> tuple[int | str, ...]:
    """Return the listed candidates of any space, each once: their numbers, or their strings if it has no numbers."""
    if space.count is not None:
        return listed_cells(cells, space)  # type: ignore[arg-type]
    if not isinstance(cells, str | os.PathLike):
        cells = [space.canonical(cell) if isinstance(cell, Mapping) else cell for cell in cells]
    numbering: Any = _Numbering(space)
    return tuple(dict.fromkeys(numbering.archs[index] for index in listed_cells(cells, numbering)))


def listed_cells(cells: Cells, space: SearchSpace) -> tuple[int, ...]:
    """Return the indices of the listed cells, each once and in the order given.

    `cells` is the path of a list or a table, or strings and indices. Raises `UserError`, naming the line or the place,
    if an entry is no cell of `space`.
    """
    if isinstance(cells, str | os.PathLike):
        source, indices = str(cells), _from_file(Path(cells).expanduser(), space)
    else:
        source, indices = "cells", _from_values(cells, space)
    if not (distinct := tuple(dict.fromkeys(indices))):
        raise UserError(f"{source} lists no cell")
    return distinct


def _from_values(cells: Iterable[Any], space: SearchSpace) -> Iterator[int]:
    for place, cell in enumerate(cells):
        with located(f"cells[{place}]"):
            yield (cell_index if isinstance(cell, str) else numbered_index)(str(cell).strip(), space)


def _from_file(path: Path, space: SearchSpace) -> Iterator[int]:
    if not path.exists() or path.is_dir():
        raise UserError(f"the list of cells {path} is not a file")
    text = read_text(path)
    if table := find_table(path, text):
        cells = RowCells(space)
        for line, values in table.rows:
            if any(values) and not (_is_comment(values[0]) and not any(values[1:])):
                with located(f"{path}, line {line}"):
                    yield cells.index(table.named(values))
    else:
        yield from _from_lines(path, text, space)


def _from_lines(path: Path, text: str, space: SearchSpace) -> Iterator[int]:
    """Read a cell from each line, without the quotes and empty columns that a spreadsheet may have added."""
    for line, content in enumerate(text.split("\n"), start=1):
        cell = re.sub(r"""^(["'])(.*)\1$""", r"\2", content.strip().strip(",;\t ")).strip()
        if cell and not _is_comment(cell):
            with located(f"{path}, line {line}"):
                yield _named(cell, space) if re.search("[,;\t]", cell) else cell_index(cell, space)


def _is_comment(text: str) -> bool:
    """Say whether `text` is a comment, and not a spreadsheet's error value where a cell was meant."""
    return text.startswith("#") and not re.fullmatch(r"#(N/[AVD]|NV|[A-Z/0]+[!?])", text)


def _named(text: str, space: SearchSpace) -> int:
    try:
        return named_index(text, space)
    except (ValueError, LookupError):
        raise ValueError(f"{text!r} is not one cell: give one a line, or a table with a column arch or index") from None
