"""Which ReLU units a pass switches on."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_RELUS = {F.relu, torch.relu, torch.relu_, Tensor.relu, Tensor.relu_}


class _Watching(TorchFunctionMode):
    def __init__(self, visit: Callable[[Tensor], object]) -> None:
        super().__init__()
        self.visit = visit

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        output = func(*args, **(kwargs or {}))
        if func in _RELUS:
            self.visit((output > 0).movedim(1, -1).flatten(1))
        return output


def visit_relus(model: nn.Module, inputs: Tensor, visit: Callable[[Tensor], object]) -> None:
    """Give `visit` a boolean matrix of samples by units for each ReLU of one forward pass."""
    with torch.no_grad(), _Watching(visit):
        model(inputs)
