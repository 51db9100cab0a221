"""NAAP-440 as a `SearchSpace`, numbered as the rows of the benchmark's table."""

import csv
import itertools
from functools import cache
from typing import ClassVar, NamedTuple

from search_spaces.chain import ChainSpace
from search_spaces.protocol import ArchitectureError, NetworkShape, PublicTable
from search_spaces.units import IMAGE_CHANNELS, Block, Unit, scaled_width

_MOST_STRIDED_LAYERS = 3


class _Layer(NamedTuple):
    kernel: int
    width: int
    stride: int
    residual: bool = False

    def __str__(self) -> str:
        return f"k{self.kernel}w{self.width}s{self.stride}{'r' if self.residual else ''}"


def _late_layers(widths: tuple[int, ...], before: _Layer) -> list[_Layer]:
    """Return the choices for the third or fourth layer. One is residual only if it keeps its input's shape."""
    layers = itertools.starmap(_Layer, itertools.product((1, 3), widths, (1, 2), (False, True)))
    return [layer for layer in layers if not layer.residual or (layer.stride == 1 and layer.width == before.width)]


@cache
def _networks() -> dict[str, tuple[_Layer, ...]]:
    """Return the layers of each network by its string, in the benchmark's order."""
    networks: list[tuple[_Layer, ...]] = []
    for first, second in itertools.product((12, 16), (16, 24)):
        start = _Layer(3, first, 2), _Layer(3, second, 2)
        for third in _late_layers((16, 24, 32), start[-1]):
            networks.append((*start, third))
            networks += [(*start, third, fourth) for fourth in _late_layers((32, 40), third)]
    return {
        "-".join(map(str, layers)): layers
        for layers in networks
        if sum(layer.stride > 1 for layer in layers) <= _MOST_STRIDED_LAYERS
    }


def _read_published(content: bytes) -> list[float]:
    """Read the benchmark's own table, which numbers the networks from 1 and gives fractions."""
    rows = csv.DictReader(content.decode("utf-8-sig").splitlines())
    fractions = {int(row["ModelId"]) - 1: float(row["MaxAccuracy"]) for row in rows}
    return [round(100 * fractions[index], 2) for index in range(len(_networks()))]


class Naap440(ChainSpace):
    """The 440 small, plain convolutional networks of NAAP-440 (Hakim, 2022).

    A string gives each of three or four layers its kernel, width and stride, and an `r` if its input is added to its
    output. A shape's `channels` scales the widths, and `cells_per_stage` is not used.

    >>> space = Naap440()
    >>> space.arch(1)
    'k3w12s2-k3w16s2-k1w16s1-k1w32s1'
    >>> space.size(space.arch(1), NetworkShape()).parameters
    3302
    """

    name = "naap-440"
    # The benchmark's own training differs: plain momentum, rates of 0.1, 0.01 and 0.001 in turn every three epochs, a
    # classifier that starts small, pixels from -1 to 1, and the best epoch's accuracy.
    full_epochs = 90
    full_training: ClassVar = {"init": "kaiming", "augment": False, "weight_decay": 1e-4}
    best_accuracies: ClassVar = {"cifar10": 75.04}
    public_tables: ClassVar = {
        "cifar10": PublicTable(
            "https://raw.githubusercontent.com/talcs/NAAP-440/c3b22b94de0f37bef5cc1debb2e592319b2d484e/naap440.csv",
            "ef0b0eb46ca13e813298fb18f3e77122810108e36c7a1524dd3fb6b13efbe7d7",
            _read_published,
        )
    }

    def __len__(self) -> int:
        return len(_networks())

    def arch(self, index: int) -> str:
        if not 0 <= index < len(self):
            raise ArchitectureError(f"index {index} is out of range: networks are numbered 0 to {len(self) - 1}")
        return list(_networks())[index]

    def index(self, arch: str) -> int:
        return list(_networks().values()).index(_parse(arch))

    def blocks(self, arch: str, shape: NetworkShape) -> list[Block]:
        blocks, inputs = [], IMAGE_CHANNELS
        for layer in _parse(arch):
            width = scaled_width(layer.width, shape)
            blocks.append(Block((Unit(inputs, width, layer.kernel, layer.stride),), layer.residual))
            inputs = width
        return blocks

    def neighbours(self, arch: str) -> list[str]:
        """Return the networks in which one layer is another, or is added or taken away."""
        own = _parse(arch)
        return [
            name
            for name, layers in _networks().items()
            if sum(mine != theirs for mine, theirs in itertools.zip_longest(own, layers)) == 1
        ]


def _parse(arch: str) -> tuple[_Layer, ...]:
    if (layers := _networks().get("".join(arch.lower().split()))) is None:
        raise ArchitectureError(f"{arch!r} is not a network of NAAP-440, such as k3w16s2-k3w24s2-k3w24s1r")
    return layers
