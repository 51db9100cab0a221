"""NAS-Bench-101 as a `SearchSpace`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING, ClassVar

from search_spaces.nas_bench_101.cell import OPERATIONS, Cell, Edge
from search_spaces.nas_bench_101.drawing import draw_cell
from search_spaces.nas_bench_101.stacks import stacked_size
from search_spaces.protocol import ArchitectureError, NetworkShape, PublicTable, Size

if TYPE_CHECKING:
    from torch import nn


def _read_published(content: bytes) -> list[float]:
    from search_spaces.nas_bench_101.published import read_accuracies

    return read_accuracies(content, len(NasBench101()))


class NasBench101:
    """The 423,624 cells of NAS-Bench-101 (Ying et al., 2019), numbered from the smallest graph to the largest.

    A string has a letter for each node: `i` is the input, `3` and `1` are convolutions of that kernel, `m` is 3x3 max
    pooling, and `o` is the output. The edges follow, each as two digits. Strings that differ only in the order of the
    nodes have one number. A shape's `channels` and `cells_per_stage` scale the benchmark's 128 channels and 3 cells.

    >>> space = NasBench101()
    >>> space.arch(space.index("im3o:01-02-13-23"))
    'i3mo:01-02-13-23'
    >>> space.size("im1m13o:01-04-05-12-23-26-35-45-56", NetworkShape()).parameters
    4166026
    """

    name = "nas-bench-101"
    full_epochs = 108  # the benchmark's own training is RMSProp from 0.2, falling at each step, on 40,000 images
    full_training: ClassVar = {"weight_decay": 1e-4}
    best_accuracies: ClassVar = {"cifar10": 94.32}
    public_tables: ClassVar = {
        "cifar10": PublicTable(
            "https://raw.githubusercontent.com/NiccoloCavagnero/FreeREA/9c2a726cd3adf526c43ae52a515a8fc5ea927fe7"
            "/cached_metrics/nasbench101/cifar10/accuracies.pkl.gz",
            "84bcca117040f6f499e81743baee1ffaa3865f014bc7489fb1833dc06905f55e",
            _read_published,
        )
    }

    def __len__(self) -> int:
        return 423_624

    def arch(self, index: int) -> str:
        from search_spaces.nas_bench_101.numbering import cell_at

        if not 0 <= index < len(self):
            raise ArchitectureError(f"index {index} is out of range: cells are numbered 0 to {len(self) - 1}")
        return str(cell_at(index))

    def index(self, arch: str) -> int:
        from search_spaces.nas_bench_101.numbering import index_of

        return index_of(Cell.parse(arch))

    def build(self, arch: str, shape: NetworkShape) -> nn.Module:
        from search_spaces.nas_bench_101.network import cell_network

        return cell_network(Cell.parse(arch), shape)

    def size(self, arch: str, shape: NetworkShape) -> Size:
        return stacked_size(Cell.parse(arch), shape)

    def neighbours(self, arch: str) -> list[str]:
        """Return the cells with one other operation, an edge more or fewer, or a node more or fewer on an edge."""
        changed = {self.index(str(cell)) for cell in _changes(Cell.parse(arch)) if cell.is_valid}
        return [self.arch(index) for index in sorted(changed - {self.index(arch)})]

    def is_connected(self, arch: str) -> bool:
        return True

    def drawing(self, arch: str) -> str:
        """Return the cell's graph as an `<svg>` element."""
        return draw_cell(Cell.parse(arch))


def _changes(cell: Cell) -> Iterator[Cell]:
    """Yield what one mutation makes of a cell. Not all of these are valid."""
    operations, edges = dict(enumerate(cell.operations, start=1)), set(cell.edges)
    for node, operation in itertools.product(operations, OPERATIONS):
        yield _sorted(operations | {node: operation}, edges)
    for edge in itertools.product(range(cell.output), range(1, cell.output + 1)):
        with suppress(CycleError):
            yield _sorted(operations, edges ^ {edge})
    for (source, target), operation in itertools.product(edges, OPERATIONS):
        new = cell.output + 1
        yield _sorted(operations | {new: operation}, edges - {(source, target)} | {(source, new), (new, target)})
    for node in operations:
        if len(touching := sorted(edge for edge in edges if node in edge)) == 2:
            bypass = touching[0][0], touching[1][1]
            if bypass not in edges:
                yield _sorted({n: each for n, each in operations.items() if n != node}, edges - {*touching} | {bypass})


def _sorted(operations: dict[int, str], edges: set[Edge]) -> Cell:
    """Return the cell of these inner nodes and edges, renumbered so that every edge leads to a later node."""
    sources = {
        node: [source for source, target in edges if target == node and source in operations] for node in operations
    }
    inner = list(TopologicalSorter(sources).static_order())
    places = {node: place for place, node in enumerate([0, *inner])}
    moved = ((places[source], places.get(target, len(places))) for source, target in edges)
    return Cell("".join(operations[node] for node in inner), tuple(sorted(moved)))
