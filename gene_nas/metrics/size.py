"""The size of any model: its parameters, and the multiply-adds of its products.

The count follows the operations that reach torch's dispatcher, so it does not matter which module, function or
TorchScript graph asked for them.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import ScriptObject, Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from gene_nas.gradients.isolation import restoring_generators
from gene_nas.gradients.samples import Samples, apply, call, count, tensors
from gene_nas.metrics.operation_costs import is_free, multiply_adds, unpacked
from search_spaces.copying import copied

_REPEATS = {"expand", "repeat"}
_SUMS = {"sum", "mean", "nansum", "linalg_vector_norm", "logsumexp"}
_FACTORS = {"mm": slice(2), "bmm": slice(2), "addmm": slice(1, 3), "convolution": slice(2)}  # among the operands


class ModelSize(NamedTuple):
    """A model's parameters, and its multiply-adds for one sample.

    `uncounted` names the operations that use weights and whose cost is unknown. If there are any, `macs` is too low.
    """

    parameters: int
    macs: int
    uncounted: tuple[str, ...]


def count_size(model: nn.Module, inputs: Samples) -> ModelSize:
    """Count a model's parameters, and the multiply-adds of one sample in evaluation mode.

    Convolutions, linear maps, matrix products, recurrent layers and attention are counted. Biases, normalisations,
    look-ups, element-wise work and the computation of weights from other weights cost nothing. Frozen and quantised
    weights are parameters too, and shared ones count once.

    Args:
        model: Any module. The pass runs on a copy, and the random generators are put back.
        inputs: A small batch on the model's device. Two samples are enough.

    >>> count_size(nn.LSTM(16, 32, batch_first=True), torch.zeros(2, 48, 16))
    ModelSize(parameters=6400, macs=294912, uncounted=())
    """
    samples, model, inputs = count(inputs), copied(model).eval(), apply(Tensor.clone, inputs)
    counter = _Counter(model)
    with restoring_generators(tensors(inputs)[0].device), torch.inference_mode(False), torch.no_grad(), counter:
        call(model, inputs)
    weights = {id(weight): weight for weight in _stored_weights(model)} | counter.applied_weights
    parameters = sum(weight.numel() for weight in weights.values()) + sum(counter.packed_sizes.values())
    return ModelSize(parameters, counter.macs // samples, tuple(sorted(counter.uncounted)))


def _stored_weights(model: nn.Module) -> Iterator[Tensor]:
    """Yield the parameters, the buffers that hold weights quantised by hand, and a frozen script's constants."""
    yield from model.parameters()
    yield from (buffer for buffer in model.buffers() if buffer.dtype == torch.int8 or buffer.is_quantized)
    if isinstance(model, torch.jit.ScriptModule) and not model._c.hasattr("training"):  # `freeze` removes the flag
        constants = model.code_with_constants[1].const_mapping.values()
        yield from (constant for constant in constants if isinstance(constant, Tensor) and constant.ndim)


class _Counter(TorchDispatchMode):
    """Adds up the operations of one pass. It keeps the tensors that it knows by `id`, so that none is reused."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.macs = 0
        self.uncounted: set[str] = set()
        self.packed_sizes: dict[int, int] = {}
        attributes = (value for module in model.modules() for value in vars(module).values())
        held = (*_stored_weights(model), *model.buffers(), *attributes)
        self._weights = {id(tensor): tensor for tensor in held if isinstance(tensor, Tensor)}
        self._repeated: dict[int, Tensor] = {}  # weights that were copied for each sample
        self.applied_weights: dict[int, Tensor] = {}  # with those that the model does not list as parameters
        self._buffers = {_address(buffer): buffer for buffer in model.buffers() if _address(buffer)}
        self._terms: dict[int, tuple[Tensor, set[int]]] = {}  # with the dimensions whose sum makes them a product

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operation would import the compiler, which takes seconds

    def __torch_dispatch__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        output = func(*args, **(kwargs or {}))
        leaves = tree_leaves((args, kwargs))
        operands = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        packed = [leaf for leaf in leaves if isinstance(leaf, ScriptObject)]
        parameters = {id(operand): operand for operand in operands if isinstance(operand, nn.Parameter)}
        self.applied_weights |= parameters
        self._weights |= parameters
        for each in packed:
            with suppress(AttributeError):  # an object that does not show its contents
                self.packed_sizes[hash(each)] = sum(tensor.numel() for tensor in unpacked(each))
        if operands and not packed and all(id(operand) in self._weights for operand in operands):
            self._follow_weights(func, operands, output)
        else:
            self._count(func, args, operands, output, bool(packed))
        return output

    def _follow_weights(self, func: Any, operands: list[Tensor], output: Any) -> None:
        for tensor in tensors(output):
            grew = func.overloadpacket.__name__ in _REPEATS and tensor.numel() > operands[0].numel()
            (self._repeated if grew else self._weights)[id(tensor)] = tensor

    def _count(self, func: Any, args: tuple, operands: list[Tensor], output: Any, has_packed_weights: bool) -> None:
        name = func.overloadpacket.__name__
        weighted = [id(operand) in self._weights or id(operand) in self._repeated for operand in operands]
        macs = multiply_adds(func, args, output)
        if macs is not None:
            self.macs += macs
            factors = (self._buffers.get(_address(each)) for each in operands[_FACTORS.get(name, slice(0))])
            self.applied_weights |= {id(buffer): buffer for buffer in factors if buffer is not None}
        elif (has_packed_weights or any(weighted)) and not is_free(func):
            self.uncounted.add(f"{func.namespace}::{name}")
        elif name == "mul" and any(weighted) and output.is_complex():  # its cost lies in the transforms around it
            self.uncounted.add("a convolution by Fourier transform")
        elif operands and all(weighted):
            self._repeated |= {id(tensor): tensor for tensor in tensors(output)}
        elif name in _SUMS and id(operands[0]) in self._terms:
            terms, dims = self._terms[id(operands[0])]
            given = args[2:3] if name == "linalg_vector_norm" else args[1:2]
            summed = {dim % max(terms.ndim, 1) for dim in (given and given[0]) or range(terms.ndim)}
            self.macs += terms.numel() if summed & dims else 0
        elif operands and isinstance(output, Tensor) and output.is_floating_point() and not output.is_nested:
            self._follow_terms(func, operands, weighted, output)
        if func._schema.is_mutable and operands and not all(weighted):
            self._weights.pop(id(operands[0]), None)  # `copy_of_weight += input` is no longer a weight

    def _follow_terms(self, func: Any, operands: list[Tensor], weighted: list[bool], output: Tensor) -> None:
        """Note the terms of a product or a distance that is written element-wise, as in `(x[:, None] * w).sum(-1)`."""
        name, every_dim = func.overloadpacket.__name__, set(range(output.ndim))
        pairs_all = name in ("mul", "sub", "div") or (name == "add" and any(weighted))
        earlier = [self._terms[id(each)] for each in operands if id(each) in self._terms]
        goes_on = any(terms.numel() == output.numel() and len(dims) == terms.ndim for terms, dims in earlier)
        if goes_on or (pairs_all and output.numel() > max(operand.numel() for operand in operands)):
            self._terms[id(output)] = output, every_dim
        elif name == "mul" and any(weighted):  # summed where the weight does not vary, it is only a scale
            weight = operands[weighted.index(True)]
            varying = {output.ndim - weight.ndim + dim for dim, size in enumerate(weight.shape) if size > 1}
            self._terms[id(output)] = output, varying - {0}


def _address(tensor: Tensor) -> int:
    """Return where a dense tensor's values lie, which its views share. The result is 0 for any other tensor."""
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else 0
