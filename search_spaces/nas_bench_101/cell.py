"""A NAS-Bench-101 cell: its graph, its string, and the widths of its nodes."""

import re
from typing import NamedTuple

from search_spaces.protocol import ArchitectureError
from search_spaces.units import Unit

OPERATIONS, MAX_POOL = "31m", "m"  # a 3x3 convolution, a 1x1 convolution and pooling, in the benchmark's order
MOST_NODES, MOST_EDGES = 7, 9

Edge = tuple[int, int]


class Cell(NamedTuple):
    """The operation of each inner node, and the edges in ascending order. Node 0 is the input, and the last the output.

    >>> Cell.parse("i3mo:01-02-13-23")
    Cell(operations='3m', edges=((0, 1), (0, 2), (1, 3), (2, 3)))
    """

    operations: str
    edges: tuple[Edge, ...]

    @classmethod
    def parse(cls, arch: str) -> "Cell":
        """Read a cell's string. Raises `ArchitectureError` if it is malformed, or breaks a rule of the benchmark."""
        match = re.fullmatch(r"i([31m]*)o:([0-9]{2}(?:-[0-9]{2})*)", "".join(arch.lower().split()))
        if not match:
            raise ArchitectureError(
                f"malformed cell {arch!r}: expected its nodes and its edges, as in i3mo:01-02-13-23"
            )
        cell = cls(match[1], tuple(sorted({(int(edge[0]), int(edge[1])) for edge in match[2].split("-")})))
        if not cell.is_valid:
            raise ArchitectureError(
                f"{arch!r} is not a cell of NAS-Bench-101: it may have {MOST_NODES} nodes and {MOST_EDGES} edges, each "
                "to a later node, and every node must lie between the input and the output"
            )
        return cell

    def __str__(self) -> str:
        return f"i{self.operations}o:" + "-".join(f"{source}{target}" for source, target in self.edges)

    @property
    def output(self) -> int:
        """The number of the output node."""
        return len(self.operations) + 1

    @property
    def is_valid(self) -> bool:
        return (
            self.output < MOST_NODES
            and len(self.edges) <= MOST_EDGES
            and all(source < target for source, target in self.edges)
            and {source for source, _ in self.edges} == set(range(self.output))
            and {target for _, target in self.edges} == set(range(1, self.output + 1))
        )

    def sources(self, node: int) -> list[int]:
        """Return the inner nodes that feed a node."""
        return [source for source, target in self.edges if source and target == node]

    def widths(self, outputs: int) -> dict[int, int]:
        """Return the width of each node but the input.

        The nodes that feed the output share its width. Any other is as wide as the widest node that it feeds.
        """
        ends, widths = self.sources(self.output), {self.output: outputs}
        for place, node in enumerate(ends):
            share, remainder = divmod(outputs, len(ends))
            widths[node] = share + (place < remainder)
        for node in reversed(range(1, self.output)):
            if node not in widths:
                widths[node] = max(widths[target] for source, target in self.edges if source == node)
        return widths

    def units(self, inputs: int, outputs: int) -> tuple[dict[int, Unit], dict[int, Unit]]:
        """Return, by node, the projections of the cell's input, and the nodes' own convolutions."""
        widths = self.widths(outputs)
        projections = {target: Unit(inputs, widths[target]) for source, target in self.edges if source == 0}
        convolutions = {
            node: Unit(widths[node], widths[node], int(operation))
            for node, operation in enumerate(self.operations, start=1)
            if operation != MAX_POOL
        }
        return projections, convolutions
