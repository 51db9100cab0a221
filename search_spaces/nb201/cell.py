"""A cell as a graph, and its string `|a~0|+|b~0|c~1|+|d~0|e~1|f~2|`."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping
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

    @property
    def formula(self) -> str:
        """What the cell computes, as a sum. It is the same however the graph is written, and omits dead edges.

        >>> Cell.parse("|skip_connect~0|+|none~0|none~1|+|skip_connect~0|nor_conv_3x3~1|avg_pool_3x3~2|").formula
        'nor_conv_3x3#0(x)+x'
        """
        fed = {0}
        edges = []
        for edge in self.live_edges:
            if edge.source in fed:
                fed.add(edge.target)
                edges.append(edge)
        convolutions = [edge for edge in edges if edge.operation in KERNEL_SIZES]
        orders = itertools.permutations(convolutions)
        return min(_formula(edges, {edge: number for number, edge in enumerate(order)}) for order in orders)


def _formula(edges: list[Edge], numbers: Mapping[Edge, int]) -> str:
    """Write out the sum at the output. The numbers tell one convolution that is used twice from two."""
    terms: list[list[str]] = [["x"], *([] for _ in range(OUTPUT_NODE))]
    for edge in edges:
        if edge.operation == SKIP:
            terms[edge.target] += terms[edge.source]
            continue
        name = f"{edge.operation}#{numbers[edge]}" if edge in numbers else edge.operation
        terms[edge.target].append(f"{name}({'+'.join(sorted(terms[edge.source]))})")
    return "+".join(sorted(terms[OUTPUT_NODE]))
