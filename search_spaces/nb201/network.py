"""The NAS-Bench-201 network of a cell."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn

from search_spaces.nb201.cell import KERNEL_SIZES, NONE, OUTPUT_NODE, POOL, SKIP, Cell
from search_spaces.nb201.counts import IMAGE_CHANNELS, STAGES
from search_spaces.nb201.layers import ConvNorm, Reduction, average_pool
from search_spaces.protocol import NetworkShape


class CellBlock(nn.Module):
    """One cell. Dead edges keep their parameters, as in the benchmark, but are never computed.

    Convolutions from one node share a ReLU. Pooling is linear, so pooled edges into one node share a pooling.
    """

    def __init__(self, cell: Cell, channels: int) -> None:
        super().__init__()
        self.units = nn.ModuleDict(
            {
                edge.name: ConvNorm(channels, channels, KERNEL_SIZES[edge.operation])
                for edge in cell.edges
                if edge.operation in KERNEL_SIZES
            }
        )
        self.incoming = {
            node: [edge for edge in cell.live_edges if edge.target == node] for node in range(1, OUTPUT_NODE + 1)
        }

    def forward(self, x: Tensor) -> Tensor:
        nodes = {0: x}  # a node that is identically zero is absent
        rectified: dict[int, Tensor] = {}
        for node, edges in self.incoming.items():
            fresh, skipped, pooled = [], [], []
            for edge in edges:
                source = nodes.get(edge.source)
                if source is None:
                    if edge.operation in KERNEL_SIZES:
                        fresh.append(self.units[edge.name].get_submodule("norm")(torch.zeros_like(x)))
                elif edge.operation == SKIP:
                    skipped.append(source)
                elif edge.operation == POOL:
                    pooled.append(source)
                else:
                    if edge.source not in rectified:
                        rectified[edge.source] = source.relu()
                    fresh.append(self.units[edge.name](rectified[edge.source]))
            if pooled:
                fresh.append(average_pool(_total([], pooled)))
            if fresh or skipped:
                nodes[node] = _total(fresh, skipped)
        return nodes[OUTPUT_NODE] if OUTPUT_NODE in nodes else torch.zeros_like(x)


class LiteralCellBlock(CellBlock):
    """The same function, with a ReLU for each convolution, and with the dead edges computed."""

    def __init__(self, cell: Cell, channels: int) -> None:
        super().__init__(cell, channels)
        self.edges = cell.edges

    def forward(self, x: Tensor) -> Tensor:
        nodes = [x, *(torch.zeros_like(x) for _ in range(OUTPUT_NODE))]
        for edge in self.edges:
            term = nodes[edge.source]
            if edge.operation in KERNEL_SIZES:
                term = self.units[edge.name](term.relu())
            elif edge.operation == POOL:
                term = average_pool(term)
            if edge.operation != NONE:
                nodes[edge.target] = nodes[edge.target] + term
        return nodes[OUTPUT_NODE]


def _total(fresh: list[Tensor], shared: list[Tensor]) -> Tensor:
    """Return the sum of all terms. Nothing else reads a fresh term, so the first of them can hold the result."""
    total, *others = fresh + shared
    for term in others:
        total = total.add_(term) if fresh else total + term
    return total


class Network(nn.Module):
    """A stem, blocks and a linear head. `blocks` is read after the stem is made, so weights are drawn in order."""

    def __init__(self, first_width: int, blocks: Iterable[nn.Module], last_width: int, classes: int) -> None:
        super().__init__()
        self.stem = ConvNorm(IMAGE_CHANNELS, first_width, 3)
        self.blocks = nn.Sequential(*blocks)
        self.norm = nn.BatchNorm2d(last_width)
        self.classifier = nn.Linear(last_width, classes)
        for module in self.modules():  # as `to(memory_format=...)` does, in a fifth of the time
            if isinstance(module, nn.Conv2d):
                module.weight.data = module.weight.data.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        features = self.blocks(self.stem(images.contiguous(memory_format=torch.channels_last)))
        return self.classifier(nn.functional.adaptive_avg_pool2d(self.norm(features).relu_(), 1).flatten(1))


def cell_network(cell: Cell, shape: NetworkShape) -> Network:
    """Three stages of cells, with reductions between them."""
    widths = [shape.channels * 2**stage for stage in range(STAGES)]
    block = LiteralCellBlock if shape.literal else CellBlock

    def blocks() -> Iterator[nn.Module]:
        for width in widths:
            if width > widths[0]:
                yield Reduction(width // 2, width)
            yield from (block(cell, width) for _ in range(shape.cells_per_stage))

    return Network(widths[0], blocks(), widths[-1], shape.classes)
