"""NASLib's predictor contract and its encoding of cells, with no dependence on NASLib."""

import math
from collections.abc import Sequence
from typing import Any

from torch import nn

from gene_nas.api.score import gene_score
from gene_nas.errors import DivergedError
from search_spaces import ArchitectureError
from search_spaces.nb201.cell import CONV_1X1, CONV_3X3, LINKS, NONE, POOL, SKIP, Cell

__all__ = ["GenePredictor", "arch_from_tuple", "tuple_from_arch"]

_OPERATIONS = (SKIP, NONE, CONV_3X3, CONV_1X1, POOL)
_LINKS = sorted(LINKS)


class GenePredictor:
    """In the place of NASLib's `ZeroCost`. Higher is better: it gives minus Gene, and minus infinity on divergence."""

    method_type = "gene"

    def __init__(self, **options: Any) -> None:
        self._options = options

    def query(self, graph: nn.Module, dataloader: Any, info: Any = None) -> float:
        """Return minus the graph's Gene, from `gene_score` with this predictor's options."""
        loss = {"loss_fn": graph.get_loss_fn()} if hasattr(graph, "get_loss_fn") else {}  # type: ignore[operator]
        try:
            return -gene_score(graph, dataloader, **loss | self._options).gene
        except DivergedError:
            return -math.inf

    def set_ss_type(self, ss_type: str) -> None:
        self.ss_type = ss_type

    def pre_process(self) -> None:
        """Gene needs no preparation."""

    def fit(self, xtrain: Any, ytrain: Any, info: Any = None) -> None:
        """Gene learns nothing from other architectures."""


def arch_from_tuple(operations: Sequence[int]) -> str:
    """The NAS-Bench-201 string of NASLib's six operation numbers.

    >>> arch_from_tuple((2, 3, 0, 1, 4, 2))
    '|nor_conv_3x3~0|+|nor_conv_1x1~0|none~1|+|skip_connect~0|avg_pool_3x3~1|nor_conv_3x3~2|'
    """
    if len(operations) != len(LINKS) or any(number not in range(len(_OPERATIONS)) for number in operations):
        raise ArchitectureError(f"expected {len(LINKS)} numbers from 0 to {len(_OPERATIONS) - 1}, not {operations!r}")
    numbers = dict(zip(_LINKS, operations, strict=True))
    return str(Cell(tuple(_OPERATIONS[int(numbers[link])] for link in LINKS)))


def tuple_from_arch(arch: str) -> tuple[int, ...]:
    """Return NASLib's six operation numbers for a NAS-Bench-201 string."""
    names = dict(zip(LINKS, Cell.parse(arch).operations, strict=True))
    return tuple(_OPERATIONS.index(names[link]) for link in _LINKS)
