"""What the benchmarks share whose networks are a plain chain of blocks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from search_spaces.chain_drawing import draw_chain
from search_spaces.protocol import NetworkShape, Size
from search_spaces.units import Block, chain_size

if TYPE_CHECKING:
    from torch import nn


class ChainSpace(ABC):
    """A space that builds, measures and draws a network from the list of its blocks."""

    @abstractmethod
    def blocks(self, arch: str, shape: NetworkShape) -> list[Block]:
        """Return the blocks of a network, in the order in which they run."""

    def build(self, arch: str, shape: NetworkShape) -> nn.Module:
        from search_spaces.unit_network import chain_network

        return chain_network(self.blocks(arch, shape), shape.classes)

    def size(self, arch: str, shape: NetworkShape) -> Size:
        return chain_size(self.blocks(arch, shape), shape)

    def is_connected(self, arch: str) -> bool:
        return True

    def drawing(self, arch: str) -> str:
        """Return the network's blocks as an `<svg>` element."""
        return draw_chain(arch, self.blocks(arch, NetworkShape()))
