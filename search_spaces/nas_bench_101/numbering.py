"""Numbering the cells, of which those that differ only in the order of their nodes count once.

A cell's key orders it by its number of nodes, then by its edges as the bits of a number, then by its operations. As in
the benchmark, the cell with the least key stands for all its renumberings.
"""

import itertools
from functools import cache

import numpy as np

from search_spaces.nas_bench_101.cell import MOST_EDGES, MOST_NODES, OPERATIONS, Cell, Edge

_EDGES = [(source, target) for target in range(MOST_NODES) for source in range(target)]  # in the order of their bits
_BITS = {edge: 1 << place for place, edge in enumerate(_EDGES)}
_GRAPHS, _LABELLINGS = 2 ** len(_EDGES), len(OPERATIONS) ** (MOST_NODES - 2)


def cell_at(index: int) -> Cell:
    """Return the cell of that number."""
    graph, labelling = divmod(int(_keys()[index]), _LABELLINGS)
    inner, bits = divmod(graph, _GRAPHS)
    operations = "".join(OPERATIONS[label] for label in _labellings(inner)[labelling])
    return Cell(operations, tuple(sorted(edge for edge, bit in _BITS.items() if bits & bit)))


def index_of(cell: Cell) -> int:
    """Return the number of a valid cell, in whichever order its nodes are."""
    inner, labels = len(cell.operations), np.array([[OPERATIONS.index(each) for each in cell.operations]], dtype=int)
    graphs = _renumbered(np.array([sum(_BITS[edge] for edge in cell.edges)]), inner)[0]
    keys = (inner * _GRAPHS + graphs) * _LABELLINGS + _relabelled(labels)[0]
    return int(_keys().searchsorted(keys[graphs < _GRAPHS].min()))


@cache
def _keys() -> np.ndarray:
    """Return the keys of all cells, in ascending order."""
    keys = []
    for inner in range(MOST_NODES - 1):
        graphs, labellings = _valid_graphs(inner), _relabelled(_labellings(inner))
        for graph, renumbered in zip(graphs, _renumbered(graphs, inner), strict=True):
            if graph == renumbered.min():
                is_least = labellings[:, 0] == labellings[:, renumbered == graph].min(1)
                keys.append((inner * _GRAPHS + graph) * _LABELLINGS + np.flatnonzero(is_least))
    return np.concatenate(keys)


def _valid_graphs(inner: int) -> np.ndarray:
    """Return the graphs, as bits, in which each of so many inner nodes lies between the input and the output."""
    output = inner + 1
    edges = [edge for edge in _EDGES if edge[1] <= output]
    graphs = np.arange(2 ** len(edges))
    for node in range(output):
        leaving = sum(_BITS[edge] for edge in edges if edge[0] == node)
        entering_next = sum(_BITS[edge] for edge in edges if edge[1] == node + 1)
        graphs = graphs[(graphs & leaving > 0) & (graphs & entering_next > 0)]
    return graphs[_as_bits(graphs).sum(1) <= MOST_EDGES]


def _as_bits(graphs: np.ndarray) -> np.ndarray:
    return graphs[:, None] >> np.arange(len(_EDGES)) & 1


@cache
def _orders(inner: int) -> np.ndarray:
    """Return every renumbering of the inner nodes, counted from 0. The first changes nothing."""
    return np.array(list(itertools.permutations(range(inner))), dtype=int)


@cache
def _moved_bits(inner: int) -> np.ndarray:
    """Return the bit that each edge has in each renumbering. An edge that then runs backwards has too high a bit."""

    def moved(edge: Edge, order: list[int]) -> int:
        places = [0, *(node + 1 for node in order), *range(inner + 1, MOST_NODES)]
        return _BITS.get((places[edge[0]], places[edge[1]]), _GRAPHS)

    return np.array([[moved(edge, order) for order in _orders(inner).tolist()] for edge in _EDGES])


def _renumbered(graphs: np.ndarray, inner: int) -> np.ndarray:
    """Return a row for each graph, with its bits in each renumbering."""
    return _as_bits(graphs) @ _moved_bits(inner)


@cache
def _labellings(inner: int) -> np.ndarray:
    return np.array(list(itertools.product(range(len(OPERATIONS)), repeat=inner)), dtype=int)


def _relabelled(labels: np.ndarray) -> np.ndarray:
    """Return a row for each labelling of the inner nodes, with its number in each renumbering."""
    inner = labels.shape[1]
    return labels @ (len(OPERATIONS) ** (inner - 1 - _orders(inner))).T
