"""FreeREA's extract of NAS-Bench-101's accuracies: a pickled pandas table, with a row for each cell by its hash."""

import gzip
import hashlib
import io
import pickle
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from search_spaces.nas_bench_101.cell import OPERATIONS, Cell, Edge
from search_spaces.nas_bench_101.numbering import cell_at

_INPUT, _OUTPUT = -1, -2
_OF_ARRAYS = {
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.numeric", "_frombuffer"),
}


def read_accuracies(content: bytes, cells: int) -> list[float]:
    """Return the percentages of the first `cells` cells of the space, from a file with a fraction for each."""
    table = _ArrayUnpickler(io.BytesIO(gzip.decompress(content))).load()
    columns = [row for array in _arrays(table) if array.dtype.kind == "f" for row in np.atleast_2d(array)]
    columns = [column for column in columns if len(column) == cells and (column != np.arange(cells)).any()]
    if len(columns) != 1:
        raise ValueError(f"it has {len(columns)} columns of {cells:,} accuracies, not one")
    accuracies = np.empty(cells)
    accuracies[np.argsort([cell_hash(cell_at(index)) for index in range(cells)])] = 100 * columns[0]
    return accuracies.tolist()


def cell_hash(cell: Cell) -> str:
    """Return the hash by which the benchmark knows a cell, whatever the order of its nodes.

    >>> cell_hash(Cell.parse("i3m331o:01-04-05-12-23-26-35-45-56"))
    '00005c142e6f48ac74fdcf73e3439874'
    """
    links, labels = _links(cell.edges), (_INPUT, *map(OPERATIONS.index, cell.operations), _OUTPUT)
    nodes = [_md5(str((len(after), len(before), label))) for (before, after), label in zip(links, labels, strict=True)]
    for _ in links:
        nodes = [
            _md5("|".join((_joined(nodes, before), _joined(nodes, after), own)))
            for (before, after), own in zip(links, nodes, strict=True)
        ]
    return _md5(str(sorted(nodes)))


@lru_cache(maxsize=1)  # the cells of one graph follow each other
def _links(edges: tuple[Edge, ...]) -> list[tuple[list[int], list[int]]]:
    """Return the predecessors and the successors of each node."""
    nodes = range(max(target for _, target in edges) + 1)
    return [([a for a, b in edges if b == node], [b for a, b in edges if a == node]) for node in nodes]


def _joined(hashes: list[str], nodes: list[int]) -> str:
    return hashes[nodes[0]] if len(nodes) == 1 else "".join(sorted([hashes[node] for node in nodes]))


@lru_cache(maxsize=2**12)
def _md5(text: str) -> str:
    return hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()


class _Inert:
    """Stands in for any class or function that a pickle names. It keeps what it is given, and does nothing."""

    parts: list[Any]

    def __new__(cls, *arguments: Any, **keywords: Any) -> "_Inert":
        inert = super().__new__(cls)
        inert.parts = [arguments, keywords]
        return inert

    def __call__(self, *arguments: Any) -> "_Inert":
        return _Inert(*arguments)

    def __setstate__(self, state: Any) -> None:
        self.parts.append(state)


class _ArrayUnpickler(pickle.Unpickler):
    """Builds NumPy's arrays and nothing else, so it runs no code of the file's, and needs no old version of pandas."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core")
        return super().find_class(module, name) if (module, name) in _OF_ARRAYS else _Inert


def _arrays(value: Any) -> Iterator[np.ndarray]:
    """Yield each array in a nest once."""
    waiting, seen = [value], set()
    while waiting:
        if id(value := waiting.pop()) not in seen:
            seen.add(id(value))
            if isinstance(value, np.ndarray):
                yield value
            elif isinstance(value, _Inert | dict | tuple | list):
                parts = value.parts if isinstance(value, _Inert) else value
                waiting += parts.values() if isinstance(parts, dict) else parts
