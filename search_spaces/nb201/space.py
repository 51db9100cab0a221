"""NAS-Bench-201 as a `SearchSpace`, numbered as the official benchmark numbers it."""

from __future__ import annotations

import itertools
import random
from functools import cache
from typing import TYPE_CHECKING, ClassVar

from search_spaces.nb201.cell import LINKS, OPERATIONS, Cell
from search_spaces.nb201.counts import network_size
from search_spaces.nb201.drawing import draw_cell
from search_spaces.protocol import ArchitectureError, NetworkShape, PublicTable, Size

if TYPE_CHECKING:
    from torch import nn

_OFFICIAL_SHUFFLE_SEED = 88
_PUBLIC_URL = (
    "https://raw.githubusercontent.com/NiccoloCavagnero/FreeREA/9c2a726cd3adf526c43ae52a515a8fc5ea927fe7"
    "/cached_metrics/nats/{}/accuracies.csv"
)
_PUBLIC_SHA256 = {
    "cifar10": "a41e06dbbd097df080ee6eb3eb8c6a92d589a0f53d51d66147155fcddbcacd2d",
    "cifar100": "f6487d29eb75cfa40dd1741d7d77f36e935828613576f8ea2d838482f1e10169",
}


@cache
def _cells() -> list[Cell]:
    cells = [Cell(operations) for operations in itertools.product(OPERATIONS, repeat=len(LINKS))]
    random.Random(_OFFICIAL_SHUFFLE_SEED).shuffle(cells)
    return cells


@cache
def _indices() -> dict[Cell, int]:
    return {cell: index for index, cell in enumerate(_cells())}


@cache
def _formula(arch: str) -> str:
    return Cell.parse(arch).formula


class NasBench201:
    """The 15,625 cells of NAS-Bench-201 (Dong and Yang, 2020).

    >>> space = NasBench201()
    >>> space.arch(0)
    '|avg_pool_3x3~0|+|nor_conv_1x1~0|skip_connect~1|+|nor_conv_1x1~0|skip_connect~1|skip_connect~2|'
    >>> space.size(space.arch(0), NetworkShape())
    Size(parameters=129306, macs=15647370)
    """

    name = "nb201"
    full_epochs = 200
    screen = "meco-flow"
    nats_bench = "tss"
    paper_seeds = (1, 2, 3, 4)
    file_prefix = ""  # of a benchmark's stored scores and tables, where other spaces have their names
    best_accuracies: ClassVar = {"cifar10": 94.37, "cifar100": 73.51, "imagenet16-120": 47.31}
    public_tables: ClassVar = {
        dataset: PublicTable(_PUBLIC_URL.format(dataset), sha256) for dataset, sha256 in _PUBLIC_SHA256.items()
    }

    def __len__(self) -> int:
        return len(OPERATIONS) ** len(LINKS)

    def arch(self, index: int) -> str:
        if not 0 <= index < len(self):
            raise ArchitectureError(f"index {index} is out of range: cells are numbered 0 to {len(self) - 1}")
        return str(_cells()[index])

    def index(self, arch: str) -> int:
        return _indices()[Cell.parse(arch)]

    def build(self, arch: str, shape: NetworkShape) -> nn.Module:
        from search_spaces.nb201.network import cell_network

        return cell_network(Cell.parse(arch), shape)

    def size(self, arch: str, shape: NetworkShape) -> Size:
        return network_size(Cell.parse(arch), shape)

    def operation_counts(self, arch: str, shape: NetworkShape) -> dict[str, float]:
        """Count the edges of each operation."""
        operations = Cell.parse(arch).operations
        return {operation: operations.count(operation) for operation in OPERATIONS if operation != "none"}

    def neighbours(self, arch: str) -> list[str]:
        """Return the 24 cells with another operation on one edge."""
        own = Cell.parse(arch).operations
        return [
            str(Cell((*own[:link], operation, *own[link + 1 :])))
            for link in range(len(LINKS))
            for operation in OPERATIONS
            if operation != own[link]
        ]

    def is_connected(self, arch: str) -> bool:
        return Cell.parse(arch).is_connected

    def formula(self, arch: str) -> str:
        """Return what the cell computes, which is the same for cells that differ only in how their graph is written."""
        return _formula(arch)

    def is_reachable(self, arch: str) -> bool:
        """Return whether the cell is one of the 9,445 with no branch that is cut off from the input or the output."""
        return Cell.parse(arch).is_reachable

    def drawing(self, arch: str) -> str:
        """Return the cell's graph as an `<svg>` element."""
        return draw_cell(Cell.parse(arch))
