"""The compiled normalisation of channels: over a batch, or over each sample alone."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gene_nas.native.library import LANES, accepts, as_images, is_available, run

# Below these sizes a call from Python costs more than it saves. Torch has a fast BatchNorm, but no instance norm.
_FEWEST_IN_A_BATCH, _FEWEST_OF_SAMPLES_ALONE = 2**18, 2**14


def can_normalise(x: Tensor, *per_channel: Tensor | None, alone: bool = False) -> bool:
    """Whether the compiled normalisation takes this batch, or its samples `alone`, with these vectors of channels."""
    if not accepts(x, *per_channel) or x.numel() < (_FEWEST_OF_SAMPLES_ALONE if alone else _FEWEST_IN_A_BATCH):
        return False
    channels = x.shape[1]
    fit = all(each is None or (each.shape == (channels,) and each.is_contiguous()) for each in per_channel)
    return fit and channels % LANES == 0 and x.numel() > channels and is_available()


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Return what `F.batch_norm` does, up to rounding, by the compiled normalisation where that is faster."""
    is_usual = (
        training
        and eps > 0
        and not (weight is None or bias is None)
        and (running_mean is None) == (running_var is None)
    )
    if is_usual and can_normalise(input, weight, bias, running_mean, running_var):
        return Normalisation.apply(input, weight, bias, eps, (running_mean, running_var), momentum)
    return F.batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)


class Normalisation(torch.autograd.Function):
    """BatchNorm, or an instance norm if the scale and the shift are each one vector repeated for every sample."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, scale: Tensor, shift: Tensor, eps: float, running: tuple, momentum: float
    ) -> Tensor:
        channels = x.shape[1]
        groups = scale.numel() // channels
        y, statistics = torch.empty_like(x), x.new_empty(2 * groups, channels)
        ctx.sizes, ctx.eps = (groups, x.numel() // (groups * channels), channels), eps
        run("normalise", (x, scale, shift, y, statistics, *running), *ctx.sizes, eps, momentum)
        ctx.save_for_backward(x, scale, statistics)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, scale, statistics = ctx.saved_tensors
        if (g := as_images(gradient)) is None:
            return *_torch_gradients(gradient, x, scale, statistics, ctx.eps), None, None, None
        gradients = torch.empty_like(x), x.new_empty(*scale.shape), x.new_empty(*scale.shape)
        run("normalise_backward", (x, g, scale, statistics, *gradients), *ctx.sizes)
        return *gradients, None, None, None


def _torch_gradients(g: Tensor, x: Tensor, scale: Tensor, statistics: Tensor, eps: float) -> tuple[Tensor, ...]:
    shape = -1, scale.numel(), *x.shape[2:]  # an instance norm is BatchNorm of one image with all samples' channels
    mean, inverse_deviation = statistics[::2].flatten(), statistics[1::2].flatten()
    to_input, to_scale, to_shift = torch.ops.aten.native_batch_norm_backward(
        g.reshape(shape), x.reshape(shape), scale.flatten(), None, None, mean, inverse_deviation, True, eps, [True] * 3
    )
    return to_input.reshape(x.shape), to_scale.view(scale.shape), to_shift.view(scale.shape)
