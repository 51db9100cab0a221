"""The output of each layer of a forward pass, as a matrix with a column for each channel or unit."""

from collections.abc import Callable, Collection
from typing import Any, Literal

import torch
from torch import Tensor, nn

from gene_nas.gradients.isolation import SamplesAlone, measuring, scratch_buffers
from gene_nas.gradients.samples import Samples, apply, call, count, tensors
from gene_nas.metrics.baselines import operations

Kind = Literal["weighted", "activation", "weightless"]

_CHANNELS_FIRST_NORMS = {"batch_norm": 3, "instance_norm": 3, "group_norm": 2}  # with the position of the weight
_CHANNELS_LAST_NORMS = {"layer_norm": 2, "rms_norm": 2}


def visit_outputs(
    model: nn.Module, inputs: Samples, kinds: Collection[Kind], visit: Callable[[Tensor], object]
) -> None:
    """Give `visit` the output of each layer of these kinds, in a training pass without dropout.

    A row is one position of one sample. The `weightless` layers are poolings, and normalisations without a weight.
    The model may go on to overwrite the matrix, so `visit` must copy what it keeps.
    """
    device, mode = tensors(inputs)[0].device, _Outputs(count(inputs), kinds, visit)
    with measuring(model, device), scratch_buffers(model), torch.no_grad(), mode:
        call(model, apply(torch.clone, inputs))


def spectra(matrices: list[Tensor]) -> list[Tensor]:
    """Return the ascending eigenvalues of symmetric matrices, in one float64 tensor for all those of one size.

    A matrix that is not finite gives NaN.
    """
    stacks = []
    for size in {len(matrix) for matrix in matrices}:
        stack = torch.stack([matrix for matrix in matrices if len(matrix) == size]).cpu().double()
        is_finite = stack.isfinite().flatten(1).all(1, keepdim=True)
        stacks.append(torch.linalg.eigvalsh(stack.nan_to_num(0, 0, 0)).clamp_min(0).where(is_finite, torch.nan))
    return stacks


class _Outputs(SamplesAlone):
    """Finds the layers among the operations, and the dimension that holds each one's channels."""

    def __init__(self, size: int, kinds: Collection[Kind], visit: Callable[[Tensor], object]) -> None:
        super().__init__(size if size == 1 else 0)  # only a lone sample has no statistics for a BatchNorm
        self.kinds, self.visit = kinds, visit
        self.latest = (-1, 0, 0)  # the dimension, the number and the stride of the latest layer's channels

    def apply(self, func: Callable, args: tuple, kwargs: dict) -> Any:
        args, kwargs = operations.input_first(args, kwargs)
        result = func(*args, **kwargs)
        if layer := _layer(operations.name_of(func)[0], args, kwargs):
            output = tensors(result)[0]
            if output.ndim > 1 and output.numel() and output.is_floating_point():
                kind, dim = layer[0], layer[1] or self._channels_of(output)
                self.latest = dim, output.size(dim), output.stride(dim)
                if kind in self.kinds:
                    self.visit(output.movedim(dim, -1).flatten(0, -2))
        return result

    def _channels_of(self, output: Tensor) -> int:
        """Find the latest layer's channels again in an activation, whose dimensions may have been permuted since."""
        usual, size, stride = self.latest
        dims = [dim for dim in (usual, 1, -1) if output.size(dim) == size]
        if not dims:
            return 1 if output.ndim > 3 else usual
        return next((dim for dim in dims if output.stride(dim) == stride), dims[0])


def _layer(name: str, args: tuple, kwargs: dict) -> tuple[Kind, int | None] | None:
    """Return an operation's kind and, if it fixes that, the dimension of its channels. None is no layer."""
    if name in operations.ACTIVATIONS or operations.is_cut_at_zero(name, args, kwargs):
        return "activation", None
    if position := _CHANNELS_FIRST_NORMS.get(name) or _CHANNELS_LAST_NORMS.get(name):
        weight = args[position] if len(args) > position else kwargs.get("weight")
        return "weightless" if weight is None else "weighted", 1 if name in _CHANNELS_FIRST_NORMS else -1
    if "_pool" in name:
        return "weightless", 1
    if "embedding" in name and name in operations.LAYERS:
        return "weighted", -1
    if operations.weights_of(name, args, kwargs):
        return "weighted", 1 if name.startswith("conv") and name != "conv_tbc" else -1
    return None
