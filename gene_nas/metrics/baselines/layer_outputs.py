"""The output of each layer of a forward pass, as a matrix with a column for each channel or unit."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from gene_nas.gradients.isolation import SamplesAlone, measuring, scratch_buffers
from gene_nas.gradients.samples import Samples, apply, call, count, tensors
from gene_nas.metrics.baselines import operations

_WEIGHT_POSITIONS = {
    **dict.fromkeys(("embedding", "embedding_bag"), 1),
    **dict.fromkeys(("group_norm", "layer_norm", "rms_norm"), 2),
    **dict.fromkeys(("batch_norm", "instance_norm"), 3),
}
_CHANNELS_FIRST = {
    *("batch_norm", "instance_norm", "group_norm"),
    *(f"conv{form}{dims}d" for form in ("", "_transpose") for dims in (1, 2, 3)),
}


def visit_outputs(model: nn.Module, inputs: Samples, visit: Callable[[Tensor, bool], object]) -> None:
    """Give `visit` the output of each layer with a weight and each activation, in a training pass without dropout.

    A row is one position of one sample. The model may go on to overwrite the matrix, so `visit` copies what it keeps.
    Its second argument says whether the layer is an activation.
    """
    # Gradients stay on outside the layers: that is how a weight that is computed from parameters shows.
    with measuring(model, tensors(inputs)[0].device), scratch_buffers(model), _Outputs(count(inputs), visit):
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

    def __init__(self, size: int, visit: Callable[[Tensor, bool], object]) -> None:
        super().__init__(size if size == 1 else 0)  # only a lone sample has no statistics for a BatchNorm
        self.visit = visit
        self.latest = (-1, 0, 0)  # the dimension, the number and the stride of the latest layer's channels

    def apply(self, func: Callable, args: tuple, kwargs: dict) -> Any:
        name, (args, kwargs) = operations.name_of(func)[0], operations.input_first(args, kwargs)
        is_activation = name in operations.ACTIVATIONS or operations.is_cut_at_zero(name, args, kwargs)
        if not (is_activation or _has_weight(name, args, kwargs)):
            return func(*args, **kwargs)
        with torch.no_grad():
            result = func(*args, **kwargs)
            output = tensors(result)[0]
            if output.ndim > 1 and output.numel() and output.is_floating_point():
                dim = self._channels_of(output) if is_activation else 1 if name in _CHANNELS_FIRST else -1
                self.latest = dim, output.size(dim), output.stride(dim)
                self.visit(output.movedim(dim, -1).flatten(0, -2), is_activation)
        return result

    def _channels_of(self, output: Tensor) -> int:
        """Find the latest layer's channels again in an activation, whose dimensions may have been permuted since."""
        usual, size, stride = self.latest
        dims = [dim for dim in (usual, 1, -1) if output.size(dim) == size]
        if not dims:
            return 1 if output.ndim > 3 else usual
        return next((dim for dim in dims if output.stride(dim) == stride), dims[0])


def _has_weight(name: str, args: tuple, kwargs: dict) -> bool:
    """Say whether an operation applies a learned weight. A pooling may be written as a convolution with a fixed one."""
    if position := _WEIGHT_POSITIONS.get(name):
        weights = tensors(args[position] if len(args) > position else kwargs.get("weight"))
    else:
        weights = operations.weights_of(name, args, kwargs)
    return any(each.requires_grad or operations.parameter_of(each) is not None for each in weights)
