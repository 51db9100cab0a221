"""A convolution with its BatchNorm, described without torch, so that a network's size is known before it is built."""

from collections.abc import Iterable
from typing import NamedTuple

from search_spaces.protocol import NetworkShape, Size

IMAGE_CHANNELS = 3


class Unit(NamedTuple):
    """A convolution with no bias and a padding of half its kernel, then BatchNorm, then a ReLU if it is `rectified`."""

    inputs: int
    outputs: int
    kernel: int = 1
    stride: int = 1
    groups: int = 1
    rectified: bool = True

    @property
    def weights(self) -> int:
        return self.inputs // self.groups * self.outputs * self.kernel**2


class Block(NamedTuple):
    """Units that run one after another. A `residual` block adds its input to their result."""

    units: tuple[Unit, ...]
    residual: bool = False


def scaled_width(width: int, shape: NetworkShape) -> int:
    """Return a benchmark's width in proportion to the shape's `channels`, whose default leaves it as it is.

    >>> scaled_width(128, NetworkShape(channels=4))
    32
    """
    return max(round(width * shape.channels / NetworkShape.channels), 1)


def network_size(units: Iterable[tuple[Unit, int]], features: int, classes: int) -> Size:
    """Return the size of units, each given with the side of its output, and of a classifier of so many features."""
    parameters = macs = (features + 1) * classes
    for unit, side in units:
        parameters += unit.weights + 2 * unit.outputs
        macs += unit.weights * side**2
    return Size(parameters, macs)


def chain_size(blocks: Iterable[Block], shape: NetworkShape) -> Size:
    """Return the size of the network whose blocks run one after another."""
    side, placed = shape.resolution, []
    for block in blocks:
        for unit in block.units:
            side = -(-side // unit.stride)
            placed.append((unit, side))
    return network_size(placed, placed[-1][0].outputs, shape.classes)
