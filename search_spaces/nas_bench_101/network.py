"""The NAS-Bench-101 network of a cell."""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from search_spaces.nas_bench_101.cell import Cell
from search_spaces.nas_bench_101.stacks import stacks, stem
from search_spaces.protocol import NetworkShape
from search_spaces.unit_network import UnitNetwork, build_unit


class CellBlock(nn.Module):
    """One cell. An inner node sums its inputs, cut to its width, and the output joins its inputs' channels."""

    def __init__(self, cell: Cell, inputs: int, outputs: int) -> None:
        super().__init__()
        projections, convolutions = cell.units(inputs, outputs)
        self.projections = nn.ModuleDict({str(node): build_unit(unit) for node, unit in projections.items()})
        self.convolutions = nn.ModuleDict({str(node): build_unit(unit) for node, unit in convolutions.items()})
        self.output, self.widths = cell.output, cell.widths(outputs)
        self.sources = {node: cell.sources(node) for node in self.widths}

    def forward(self, x: Tensor) -> Tensor:
        nodes: dict[int, Tensor] = {}
        for node in range(1, self.output):
            total = self._total(
                node, x, [_first_channels(nodes[each], self.widths[node]) for each in self.sources[node]]
            )
            is_pooled = str(node) not in self.convolutions
            nodes[node] = F.max_pool2d(total, 3, 1, 1) if is_pooled else self.convolutions[str(node)](total)
        ends = [nodes[each] for each in self.sources[self.output]]
        return self._total(self.output, x, [torch.cat(ends, 1)] if len(ends) > 1 else ends)

    def _total(self, node: int, x: Tensor, terms: list[Tensor]) -> Tensor:
        """Return the sum of the terms, and of the projected input if that feeds the node."""
        projected = [self.projections[str(node)](x)] if str(node) in self.projections else []
        return functools.reduce(torch.add, projected + terms)


def _first_channels(x: Tensor, width: int) -> Tensor:
    return x if x.shape[1] == width else x[:, :width].contiguous(memory_format=torch.channels_last)


def cell_network(cell: Cell, shape: NetworkShape) -> UnitNetwork:
    """Build three stacks of the cell, with pooling between them."""
    first, widths = build_unit(stem(shape)), stacks(shape)
    blocks: list[nn.Module] = []
    for stack in widths:
        if blocks:
            blocks.append(nn.MaxPool2d(2))
        blocks += [CellBlock(cell, inputs, outputs) for inputs, outputs in stack]
    return UnitNetwork(first, blocks, widths[-1][-1][1], shape.classes)
