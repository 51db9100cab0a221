"""A copy of someone's model that can be trained without touching the original."""

import copy
from contextlib import suppress
from types import CellType, FunctionType
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves


@torch.no_grad()  # TorchScript copies its weights by `clone`, which would tie them to the originals
def copied(model: nn.Module) -> nn.Module:
    """Return an independent copy of a model.

    `deepcopy` alone refuses kept activations, and leaves `lambda x: self.layer(x)` pointing at the original.
    """
    held = [leaf for module in model.modules() for leaf in tree_leaves(vars(module))]
    memo: dict[int, Any] = {id(t): t.detach().clone() for t in held if isinstance(t, Tensor) and t.grad_fn}
    functions = {each for each in held if isinstance(each, FunctionType) and "<locals>" in each.__qualname__}
    memo |= {id(function): _with_empty_cells(function) for function in functions}
    twin = copy.deepcopy(model, memo)
    for function in functions:
        own = memo[id(function)]
        own.__defaults__ = tuple(memo.get(id(value), value) for value in function.__defaults__ or ())
        for new_cell, cell in zip(own.__closure__ or (), function.__closure__ or (), strict=True):
            with suppress(ValueError):  # a variable that was never set
                new_cell.cell_contents = memo.get(id(cell.cell_contents), cell.cell_contents)
    for new, old in zip(twin.parameters(), model.parameters(), strict=True):
        new.requires_grad = old.requires_grad
    return twin


def copied_with(
    model: nn.Module, optimizer: torch.optim.Optimizer | None
) -> tuple[nn.Module, torch.optim.Optimizer | None]:
    """Return a copy of the model, and its new optimiser turned to the copy's parameters."""
    twin = copied(model)
    if optimizer is not None:
        twins: dict[torch.Tensor, torch.Tensor] = dict(zip(model.parameters(), twin.parameters(), strict=True))
        for group in optimizer.param_groups:
            if any(parameter not in twins for parameter in group["params"]):
                raise ValueError("its optimiser holds parameters that are not the model's")
            group["params"] = [twins[parameter] for parameter in group["params"]]
        for parameter in list(optimizer.state):
            optimizer.state[twins[parameter]] = optimizer.state.pop(parameter)
    return twin, optimizer


def _with_empty_cells(function: FunctionType) -> FunctionType:
    cells = tuple(CellType() for _ in function.__closure__ or ())
    twin = FunctionType(function.__code__, function.__globals__, function.__name__, None, cells)
    twin.__kwdefaults__, twin.__module__, twin.__dict__ = function.__kwdefaults__, function.__module__, vars(function)
    return twin
