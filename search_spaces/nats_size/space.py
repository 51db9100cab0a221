"""The size space as a `SearchSpace`, numbered as the official benchmark numbers it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from search_spaces.nb201.counts import IMAGE_CHANNELS
from search_spaces.protocol import ArchitectureError, NetworkShape, Size

if TYPE_CHECKING:
    from torch import nn

_WIDTHS = tuple(range(8, 65, 8))
_BLOCKS = 5


class NatsSize:
    """The 32,768 networks of NATS-Bench's size space (Dong et al., 2021).

    A string gives the output widths of a cell, a reduction, a cell, a reduction and a cell. It fixes the whole
    network, so a shape's `channels` and `cells_per_stage` are not used.

    >>> space = NatsSize()
    >>> space.arch(284)
    '8:8:40:32:40'
    >>> space.size(space.arch(284), NetworkShape()).parameters
    144834
    """

    name = "nats-size"
    full_epochs = 90
    nats_bench = "sss"

    def __len__(self) -> int:
        return len(_WIDTHS) ** _BLOCKS

    def arch(self, index: int) -> str:
        if not 0 <= index < len(self):
            raise ArchitectureError(f"index {index} is out of range: networks are numbered 0 to {len(self) - 1}")
        return _format(_WIDTHS[index // len(_WIDTHS) ** place % len(_WIDTHS)] for place in reversed(range(_BLOCKS)))

    def index(self, arch: str) -> int:
        return sum(_WIDTHS.index(width) * len(_WIDTHS) ** place for place, width in enumerate(reversed(_parse(arch))))

    def build(self, arch: str, shape: NetworkShape) -> nn.Module:
        from search_spaces.nats_size.network import size_network

        return size_network(_parse(arch), shape)

    def size(self, arch: str, shape: NetworkShape) -> Size:
        widths, side = _parse(arch), shape.resolution
        weights = 9 * IMAGE_CHANNELS * widths[0]
        parameters, macs = weights + 2 * widths[0], weights * side**2
        for block, (before, width) in enumerate(zip([widths[0], *widths], widths, strict=False)):
            if block % 2:  # the reduction: two 3x3 units and a 1x1 shortcut
                weights, norms, side = (10 * before + 9 * width) * width, 2, side // 2
            else:  # five 3x3 units, two of them from the input, and a 1x1 unit if the skip changes the width
                projects = before != width
                weights, norms = ((18 + projects) * before + 27 * width) * width, 5 + projects
            parameters += weights + 2 * width * norms
            macs += weights * side**2
        classifier = (widths[-1] + 1) * shape.classes
        return Size(parameters + 2 * widths[-1] + classifier, macs + classifier)

    def neighbours(self, arch: str) -> list[str]:
        """Return the 35 networks with another width in one block."""
        own = _parse(arch)
        return [
            _format([*own[:block], width, *own[block + 1 :]])
            for block in range(_BLOCKS)
            for width in _WIDTHS
            if width != own[block]
        ]

    def is_connected(self, arch: str) -> bool:
        return True

    def drawing(self, arch: str) -> str:
        """Return an `<svg>` element with the five blocks in a row, each as tall as it has channels."""
        widths, parts = _parse(arch), ['<path d="M10 92H440" stroke="currentColor" stroke-width="2.2"/>']
        for block, width in enumerate(widths):
            kind, colour = ("reduction", "var(--purple, #9a4fa8)") if block % 2 else ("cell", "var(--blue, #1769aa)")
            x = 45 + 90 * block
            parts += (
                f'<rect x="{x - 24}" y="{92 - width}" width="48" height="{2 * width}" rx="4" style="fill: {colour}"/>',
                f'<text x="{x}" y="{84 - width}">{width} ch.</text><text x="{x}" y="180">{kind}</text>',
            )
        return (
            '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 450 190" font-size="14" text-anchor="middle" '
            f'fill="currentColor" role="img" aria-label="Blocks of the widths {_format(widths)}">{"".join(parts)}</svg>'
        )


def _parse(arch: str) -> list[int]:
    parts = "".join(arch.split()).split(":")
    if len(parts) != _BLOCKS or not set(parts) <= set(map(str, _WIDTHS)):
        raise ArchitectureError(f"malformed network {arch!r}: expected five of 8, 16, ..., 64, as in 8:8:40:32:40")
    return [int(part) for part in parts]


def _format(widths: Iterable[int]) -> str:
    return ":".join(map(str, widths))
