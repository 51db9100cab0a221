"""How a training step's forward pass is computed: which operations are compiled ones, and which take bfloat16."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from gene_nas.devices import backend_of
from gene_nas.native.cells import cells_of, compiling
from gene_nas.native.convolution import conv2d, linear, method_for_shapes
from gene_nas.native.library import is_available, is_eager, is_enabled
from gene_nas.native.normalisation import batch_norm
from gene_nas.native.sums import avg_pool2d

_COMPILED: dict[Callable, Callable] = {
    F.conv2d: conv2d,
    F.linear: linear,
    F.batch_norm: batch_norm,
    F.avg_pool2d: avg_pool2d,
}
_CONVOLUTIONS = F.conv1d, F.conv2d, F.conv3d

# A matrix product repays the conversion of its operands if each of its three sides is this long, and it is this large.
_SHORTEST_SIDE, _FEWEST_MACS = 128, 2**24
_FEWEST_WEIGHTS = 2**16  # in the largest matrix of a model without convolutions


class ForwardPass:
    """The context of a model's forward passes. Its choices follow from shapes and never from timings, so they repeat.

    An accelerator gets torch's autocast and nothing else. On a CPU, a model that can gain from neither the compiled
    operations nor bfloat16 runs untouched.
    """

    def __init__(self, model: nn.Module, device: torch.device, precision: str) -> None:
        self._device, self._mixed, self._compiled = device, precision == "bfloat16", False
        self._cells = cells_of(model) if device.type == "cpu" else []
        if device.type == "cpu":
            layers = [module for module in model.modules() if isinstance(module, nn.modules.conv._ConvNd)]
            matrices = (p for p in model.parameters() if not nn.parameter.is_lazy(p) and p.ndim > 1)
            self._compiled = any(map(_may_be_compiled, layers))
            self._mixed &= bool(layers) or any(matrix.numel() >= _FEWEST_WEIGHTS for matrix in matrices)

    @contextmanager
    def __call__(self) -> Iterator[None]:
        mode: Any = nullcontext()
        if self._mixed and self._device.type == "cpu":
            mode = _MixedOperations()
        elif self._compiled and is_enabled():
            mode = _CompiledOperations()
        caches = not backend_of(self._device).has_graphs  # a replay must convert the weights anew
        autocast = torch.autocast(self._device.type, torch.bfloat16, enabled=self._mixed, cache_enabled=caches)
        with autocast, mode, compiling(self._cells):
            yield


def _may_be_compiled(layer: nn.modules.conv._ConvNd) -> bool:
    """Whether a layer has a compiled method for images that are large enough. Watching for it slows every operation."""
    images = torch.Size([64, layer.in_channels, 32, 32])
    weights = torch.Size([layer.out_channels, layer.in_channels // layer.groups, *layer.kernel_size])
    return method_for_shapes(images, weights, layer.stride, layer.padding, layer.dilation, layer.groups) is not None


class _CompiledOperations(TorchFunctionMode):
    """Offers each convolution, pooling and BatchNorm to the compiled operations."""

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        return _COMPILED.get(func, func)(*args, **kwargs or {})


class _MixedOperations(_CompiledOperations):
    """Also takes out of autocast the products that are faster in float32."""

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        rule = _linear_prefers_float32 if func is F.linear else _prefers_float32 if func in _CONVOLUTIONS else None
        if rule is None or not (args and is_eager() and torch.is_autocast_enabled("cpu")):
            return super().__torch_function__(func, types, args, kwargs)
        if not rule(*args, **kwargs):
            return func(*args, **kwargs)
        torch.set_autocast_enabled("cpu", False)
        try:
            return _COMPILED.get(func, func)(args[0].float(), *args[1:], **kwargs)
        finally:
            torch.set_autocast_enabled("cpu", True)


def _are_float32(*tensors: Tensor | None) -> bool:
    return all(tensor is None or tensor.dtype is torch.float32 for tensor in tensors)


def _is_large(rows: int, inputs: int, outputs: int) -> bool:
    return min(rows, inputs, outputs) >= _SHORTEST_SIDE and rows * inputs * outputs >= _FEWEST_MACS


def _linear_prefers_float32(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> bool:
    """A small product stays in the precision that its input has."""
    return _are_float32(input, weight, bias) and not _is_large(
        input.shape[:-1].numel(), weight.shape[-1], weight.shape[:-1].numel()
    )


def _prefers_float32(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> bool:
    """Whether a convolution is faster in float32.

    One with groups is, and so is one that has a compiled method. Where there are compiled methods, a small one keeps
    float32 too, or the layers around it would have to convert.
    """
    if not _are_float32(weight, bias) or input.dtype not in (torch.float32, torch.bfloat16):
        return False
    if groups > 1:
        return True
    if not (input.is_contiguous(memory_format=torch.channels_last) and is_available()):
        return False
    if method_for_shapes(input.shape, weight.shape, stride, padding, dilation, groups):
        return True
    rows = input.numel() // weight.shape[1]
    return _are_float32(input) and not _is_large(rows, weight.shape[1:].numel(), weight.shape[0])
