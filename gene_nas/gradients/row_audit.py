"""Proving that a model treats each row of its batch by itself, whatever the data.

A comparison on a few samples cannot: a mean over the positions that are not padding mixes only a padded batch.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gene_nas.gradients.isolation import saved_tensor_hooks
from gene_nas.gradients.passes import Objective, UnderRules, graph_nodes
from gene_nas.gradients.reductions import VALUES
from gene_nas.gradients.row_operations import ROW_TESTS, Call
from gene_nas.gradients.samples import Samples, apply, call, count, tensors
from gene_nas.gradients.tape import Tape

_TRUSTED_PACKAGES = "torch.", "gene_nas.gradients.", "gene_nas.native."  # whose backward passes the rules know
_QUERIES = {"size", "dim", "ndimension", "len", "numel", "stride", "is_contiguous", "is_floating_point"}
_BLANKS = {"zeros", "new_zeros"}
_FACTORIES = {"new_zeros", "new_ones", "new_full"}  # these read only the type and the device of their tensor
_IN_PLACE_OPERATORS = {f"__i{name}__": name for name in ("add", "sub", "mul", "div", "truediv", "pow", "and", "or")}


def row_by_row_calls(
    objective: Objective, inputs: Samples, targets: Samples, channels_last: bool
) -> list[Callable | None] | str:
    """The operations of a pass of the whole batch, or the reason why they may not keep the samples apart."""
    model = objective.model
    with objective.scratch_state():
        inputs = apply(torch.clone, inputs)
        attributes = [value for layer in model.modules() for value in vars(layer).values() if isinstance(value, Tensor)]
        tape = Tape(objective.parameters, count(inputs), channels_last, VALUES)
        audit = _Audit(tape, tensors(inputs), [*model.parameters(), *model.buffers(), *attributes])
        with audit:
            outputs = call(model, inputs)
        if audit.doubtful:
            return f"its use of {audit.doubtful} is not known to keep the samples apart"
        if not all(map(audit.knows, tensors(outputs))):
            return "an output is computed where its operations cannot be followed, as in TorchScript"
        for node in graph_nodes(tensors(outputs)):
            custom = getattr(node, "_forward_cls", None)
            if custom and not custom.__module__.startswith(_TRUSTED_PACKAGES):
                return f"the backward pass of {custom.__name__} is not known to keep the samples apart"
        outputs = apply(torch.clone, outputs)
        with _Watch(audit) as watch:
            objective.loss.compute(outputs, targets)
    if watch.saw_rows:
        return "the loss reads a tensor that the model kept of its batch"
    return [func for func, _ in audit.trace]


class _Audit(UnderRules):
    """Follows which tensors have a row per sample, and which are shared. Any other was made out of sight."""

    def __init__(self, tape: Tape, rows: list[Tensor], shared: list[Tensor]) -> None:
        super().__init__(tape)
        self.doubtful: str | None = None  # the first operation that may mix samples
        self._rows, self._shared, self._hooks = set(rows), set(shared), saved_tensor_hooks()

    def has_rows(self, tensor: Tensor) -> bool:
        return tensor in self._rows

    def knows(self, tensor: Tensor) -> bool:
        return tensor in self._rows or tensor in self._shared

    def apply(self, func: Callable, args: tuple, kwargs: dict) -> Any:
        ruled = len(self.output_bytes)
        output = super().apply(func, args, kwargs)
        if not (self.doubtful or self._follow(func, args, kwargs, tensors(output), len(self.output_bytes) > ruled)):
            self.doubtful = _name(func)
        return output

    def _follow(self, func: Any, args: tuple, kwargs: dict, outputs: list[Tensor], ruled: bool) -> bool:
        name, operands = _name(func), tensors((args, kwargs))
        if not outputs and (name in _QUERIES or func.__name__ == "__get__"):
            return True
        # Activation checkpointing would run the operation again, without the rules.
        if not all(map(self.knows, operands)) or saved_tensor_hooks() != self._hooks:
            return False
        if not any(map(self.has_rows, operands[1:] if name in _FACTORIES else operands)):
            blank = name in _BLANKS and outputs[0].shape[:1] == (self.size,)
            (self._rows if blank else self._shared).update(outputs)
            return not ruled  # a rule took a shared tensor for a batch
        if (
            name not in ROW_TESTS
            or not outputs
            or any(t in self._shared or t.shape[:1] != (self.size,) for t in outputs)
        ):
            return False
        self._rows.update(outputs)
        return ROW_TESTS[name](Call(args, kwargs, outputs[0], self.has_rows))


class _Watch(TorchFunctionMode):
    """Notices a loss that reads a tensor which the model put aside, and so would see the whole batch."""

    def __init__(self, audit: _Audit) -> None:
        super().__init__()
        self.audit, self.saw_rows = audit, False

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        self.saw_rows |= any(map(self.audit.has_rows, tensors((args, kwargs))))
        return func(*args, **kwargs or {})


def _name(func: Any) -> str:
    name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
    return _IN_PLACE_OPERATORS.get(name, name.strip("_"))
