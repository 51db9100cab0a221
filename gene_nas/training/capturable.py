"""Finding out whether a graph of kernels can stand for a training step. A replay runs none of the step's Python."""

import operator
import random
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from gene_nas.gradients.samples import tensors

_READING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_INDEXING = "index", "index_put_", "index_put", "_index_put_impl_"  # which read the host only for a mask
_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
_TORCH_S_PARTS = vars(nn.Module()).keys() - {"_parameters", "_buffers", "_modules", *_HOOKS}


class PythonState:
    """What Python code may steer by in a model and its loss, as it is now.

    That is the attributes of their modules, the entries of those that are lists or dictionaries, and the variables
    that a loss function has closed over. Global variables are out of its sight.
    """

    def __init__(self, model: nn.Module, loss_fn: Callable | None) -> None:
        owners = [*model.modules(), *(loss_fn.modules() if isinstance(loss_fn, nn.Module) else [loss_fn])]
        self._cells = getattr(loss_fn, "__closure__", None) or ()
        attributes = [vars(owner) for owner in owners if hasattr(owner, "__dict__")]
        parts = [value for each in attributes for name, value in each.items() if name not in _TORCH_S_PARTS]
        containers = [each for each in (*attributes, *parts, *self._closed_over()) if isinstance(each, dict | list)]
        self._views = [each.values() if isinstance(each, dict) else each for each in containers]
        self._values = self._read()
        self.tensors = list({id(each): each for each in self._values if _is_dense(each)}.values())
        self._memory = self._read_memory()

    def has_changed(self) -> bool:
        """Say whether any value has been replaced, or any tensor frozen or given other memory. It runs at each step."""
        values = self._read()
        is_same = len(values) == len(self._values) and all(map(operator.is_, values, self._values))
        return not is_same or self._read_memory() != self._memory

    def _read(self) -> list[Any]:
        return [*chain.from_iterable(self._views), *self._closed_over()]

    def _closed_over(self) -> Iterator[Any]:
        for cell in self._cells:
            with suppress(ValueError):  # a variable that was never set
                yield cell.cell_contents

    def _read_memory(self) -> list[tuple[int, bool, int]]:
        """A graph holds the address of a tensor on the device, and the value of one on the CPU."""
        return [(each.data_ptr(), each.requires_grad, each._version if each.is_cpu else 0) for each in self.tensors]


def _is_dense(value: Any) -> bool:
    return type(value) in (Tensor, nn.Parameter) and value.layout == torch.strided and not value.is_inference()


def has_hooks(model: nn.Module) -> bool:
    """Say whether a pass calls any hook. One that only watches would miss the replays, and no check would notice."""
    return (
        any(getattr(module, name, None) for module in model.modules() for name in _HOOKS)
        or any(getattr(nn.modules.module, f"_global{name}") for name in _HOOKS)
        or any(each._backward_hooks or each._post_accumulate_grad_hooks for each in model.parameters())
    )


def host_generators() -> tuple:
    """Return the states of the host's generators, to be compared with later ones."""
    numpy_state: tuple = np.random.get_state()  # type: ignore[assignment]
    return random.getstate(), numpy_state[1].tobytes(), numpy_state[2:], torch.get_rng_state().numpy().tobytes()


class CaptureCheck(TorchDispatchMode):
    """Runs a step as usual, and notes in `obstacle` the first operation that a capture could not hold.

    CUDA would refuse such an operation too, but a capture that it has refused is hard to clear up after.
    """

    obstacle: str | None = None

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        result = func(*args, **kwargs or {})
        self.obstacle = self.obstacle or _obstacle(func, tensors(args), tensors(result))
        return result


def _obstacle(func: Any, given: list[Tensor], results: list[Tensor]) -> str | None:
    name = func.overloadpacket.__name__
    if all(each.is_cpu for each in given + results):
        return None
    if any(each.layout != torch.strided for each in results):
        return f"it makes a sparse tensor, in {name}"
    has_mask = any(each.dtype in (torch.bool, torch.uint8) for each in given[1:])
    if has_mask if name in _INDEXING else _READING_TAGS.intersection(func.tags):
        return f"it depends on values that it reads from the device, in {name}"
    uses_host = any(each.is_cpu for each in given + results)
    if name == "lift_fresh" or (uses_host and name in ("_to_copy", "copy_", *_INDEXING)):
        return f"it copies a tensor between the host and the device, in {name}"
    return None
