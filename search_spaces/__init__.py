"""What can be searched. Importing this package does not load torch."""

from collections.abc import Callable
from typing import Any

from search_spaces.choices import Choices, ChoiceSpace
from search_spaces.convnet import convnet
from search_spaces.mlp import mlp
from search_spaces.naap_440 import Naap440
from search_spaces.nas_bench_101 import NasBench101
from search_spaces.nas_bench_macro import NasBenchMacro
from search_spaces.nats_size import NatsSize
from search_spaces.nb201 import NasBench201
from search_spaces.pretrained import Pretrained
from search_spaces.protocol import (
    ArchitectureError,
    InputNeeds,
    InputPreparation,
    NetworkShape,
    PublicTable,
    Rung,
    SearchSpace,
    Size,
    TaskShape,
    Transfer,
    UnavailableError,
)
from search_spaces.space import NamedModels, NumberedSpace, Space

__all__ = [
    "ArchitectureError",
    "ChoiceSpace",
    "Choices",
    "InputNeeds",
    "InputPreparation",
    "Naap440",
    "NamedModels",
    "NasBench101",
    "NasBench201",
    "NasBenchMacro",
    "NatsSize",
    "NetworkShape",
    "NumberedSpace",
    "Pretrained",
    "PublicTable",
    "Rung",
    "SearchSpace",
    "Size",
    "Space",
    "TaskShape",
    "Transfer",
    "UnavailableError",
    "convnet",
    "mlp",
]

BENCHMARKS: dict[str, type[SearchSpace]] = {
    space.name: space for space in (NasBench201, NatsSize, Naap440, NasBenchMacro, NasBench101)
}
BUILT_IN: dict[str, Callable[..., Any]] = {**BENCHMARKS, "mlp": mlp, "convnet": convnet, "pretrained": Pretrained}
