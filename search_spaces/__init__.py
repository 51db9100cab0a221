"""What can be searched. Importing this package does not load torch."""

from collections.abc import Callable
from typing import Any

from search_spaces.choices import Choices, ChoiceSpace
from search_spaces.convnet import convnet
from search_spaces.mlp import mlp
from search_spaces.nats_size import NatsSize
from search_spaces.nb201 import NasBench201
from search_spaces.protocol import ArchitectureError, NetworkShape, SearchSpace, Size, TaskShape
from search_spaces.space import NamedModels, NumberedSpace, Space

__all__ = [
    "ArchitectureError",
    "ChoiceSpace",
    "Choices",
    "NamedModels",
    "NasBench201",
    "NatsSize",
    "NetworkShape",
    "NumberedSpace",
    "SearchSpace",
    "Size",
    "Space",
    "TaskShape",
    "convnet",
    "mlp",
]

BENCHMARKS: dict[str, type[SearchSpace]] = {space.name: space for space in (NasBench201, NatsSize)}
BUILT_IN: dict[str, Callable[..., Any]] = {**BENCHMARKS, "mlp": mlp, "convnet": convnet}
