"""How the cells of a NAS-Bench-101 network are stacked, and what size that gives."""

import math

from search_spaces.nas_bench_101.cell import Cell
from search_spaces.protocol import NetworkShape, Size
from search_spaces.units import IMAGE_CHANNELS, Unit, network_size, scaled_width

_STACKS, _CELLS_PER_STACK, _STEM_WIDTH = 3, 3, 128


def stem(shape: NetworkShape) -> Unit:
    """Return the first convolution."""
    return Unit(IMAGE_CHANNELS, scaled_width(_STEM_WIDTH, shape), 3)


def stacks(shape: NetworkShape) -> list[list[tuple[int, int]]]:
    """Return the input and output widths of each cell, by stack. Pooling halves the side between two stacks."""
    depth, first = (
        math.ceil(_CELLS_PER_STACK * shape.cells_per_stage / NetworkShape.cells_per_stage),
        stem(shape).outputs,
    )
    widths = [first * 2**stack for stack in range(_STACKS)]
    return [[(max(width // 2, first), width), *[(width, width)] * (depth - 1)] for width in widths]


def stacked_size(cell: Cell, shape: NetworkShape) -> Size:
    """Return the size of a cell's network."""
    units, widths = [(stem(shape), shape.resolution)], stacks(shape)
    for number, stack in enumerate(widths):
        for inputs, outputs in stack:
            for by_node in cell.units(inputs, outputs):
                units += [(unit, shape.resolution // 2**number) for unit in by_node.values()]
    return network_size(units, widths[-1][-1][1], shape.classes)
