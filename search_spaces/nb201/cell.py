"""A cell as a graph, and its string `|a~0|+|b~0|c~1|+|d~0|e~1|f~2|`."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NamedTuple

from search_spaces.protocol import ArchitectureError

NONE, SKIP, CONV_1X1, CONV_3X3, POOL = OPERATIONS = (
    "none",
    "skip_connect",
    "nor_conv_1x1",
    "nor_conv_3x3",
    "avg_pool_3x3",
)
KERNEL_SIZES = {CONV_1X1: 1, CONV_3X3: 3}
LINKS = ((0, 1), (0, 2), (1, 2), (0, 3), (1, 3), (2, 3))
OUTPUT_NODE = 3

_TEMPLATE = "|{}~0|+|{}~0|{}~1|+|{}~0|{}~1|{}~2|"
_PATTERN = re.compile("([^|~+]+)".join(map(re.escape, _TEMPLATE.split("{}"))))


class Edge(NamedTuple):
    source: int
    target: int
    operation: str

    @property
    def name(self) -> str:
        return f"{self.source}_{self.target}"


@dataclass(frozen=True)
class Cell:
    """The operation of each link, in the order of `LINKS`. A node sums its incoming edges."""

    operations: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> Cell:
        """Read a cell's string. White space and letter case do not matter."""
        match = _PATTERN.fullmatch("".join(text.lower().split()))
        if match is None:
            form = _TEMPLATE.format(*["OP"] * len(LINKS))
            raise ArchitectureError(f"malformed cell {text!r}: expected the form {form}")
        for operation in match.groups():
            if operation not in OPERATIONS:
                raise ArchitectureError(f"unknown operation {operation!r}: the valid ones are {', '.join(OPERATIONS)}")
        return cls(match.groups())

    def __str__(self) -> str:
        return _TEMPLATE.format(*self.operations)

    @property
    def edges(self) -> list[Edge]:
        return [Edge(*link, operation) for link, operation in zip(LINKS, self.operations, strict=True)]

    @property
    def live_edges(self) -> list[Edge]:
        """The edges from which the output can be reached.

        An edge that the input never reaches still counts: a convolution fed zeros emits its BatchNorm bias.
        """
        needed, live = {OUTPUT_NODE}, []
        for edge in reversed(self.edges):
            if edge.operation != NONE and edge.target in needed:
                needed.add(edge.source)
                live.append(edge)
        return live[::-1]

    @property
    def is_connected(self) -> bool:
        return any(edge.source == 0 for edge in self.live_edges)

    @property
    def is_reachable(self) -> bool:
        """Whether every edge but `none` lies on a path from the input to the output."""
        used = [edge for edge in self.edges if edge.operation != NONE]
        fed = {0, *(edge.target for edge in used)}
        return used == self.live_edges and all(edge.source in fed for edge in used)
