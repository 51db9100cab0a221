"""The cells that the benchmarks use."""

import numpy as np

from search_spaces import NasBench201, NumberedSpace
from search_spaces.nb201.cell import OUTPUT_NODE, SKIP, Cell

SPACE = NasBench201()
NUMBERED = NumberedSpace(SPACE)  # as the engine takes it
TIMED_CELLS = {
    "light": SPACE.arch(0),  # two 1x1 convolutions and a pooling
    "middling": "|nor_conv_3x3~0|+|nor_conv_1x1~0|avg_pool_3x3~1|+|skip_connect~0|none~1|nor_conv_3x3~2|",
    "heavy": SPACE.arch(9930),  # five 3x3 convolutions: the best cell on CIFAR-100
}


def is_residual(index: int) -> bool:
    """Return whether skips alone lead from the cell's input to its output."""
    reached = {0}
    for source, target, operation in Cell.parse(SPACE.arch(index)).edges:
        if operation == SKIP and source in reached:
            reached.add(target)
    return OUTPUT_NODE in reached


def varied_cells(count: int, *, odd: bool) -> list[int]:
    """Return random connected cells, every other one residual. Even indices tune, and odd ones report."""
    indices = np.random.default_rng(0).permutation(np.arange(odd, len(SPACE), 2)).tolist()
    connected = (index for index in indices if SPACE.is_connected(SPACE.arch(index)))
    return [next(index for index in connected if is_residual(index) == bool(i % 2)) for i in range(count)]
