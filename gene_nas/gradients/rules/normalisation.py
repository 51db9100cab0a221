"""Normalisation layers: normalise each sample by itself, then scale and shift it by its own copy of the parameters."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gene_nas.gradients.tape import Tape
from gene_nas.gradients.unformed import widened
from gene_nas.native.normalisation import Normalisation, can_normalise
from gene_nas.native.normalisation import batch_norm as native_batch_norm


def batch_norm(
    tape: Tape,
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor | None:
    """BatchNorm of each sample alone, which in training mode is an instance norm, or of the samples together."""
    if len(input) != tape.size:
        return None
    if not training:
        return _per_channel(tape, F.batch_norm(input, running_mean, running_var, eps=eps), weight, bias)
    if tape.together:
        ones, zeros = input.new_ones(input.shape[1]), input.new_zeros(input.shape[1])
        return _per_channel(tape, native_batch_norm(input, None, None, ones, zeros, True, eps=eps), weight, bias)
    weight = input.new_ones(input.shape[1]) if weight is None else weight
    bias = input.new_zeros(input.shape[1]) if bias is None else bias
    scale, shift = tape.copies(weight), tape.copies(bias)
    if can_normalise(input, weight, bias, alone=True):
        return Normalisation.apply(input, scale, shift, eps, (None, None), 0.0)
    return _InstanceNorm.apply(widened(input), scale, shift, eps).to(input.dtype)


def group_norm(
    tape: Tape,
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor | None:
    """The rule of GroupNorm, which treats each sample by itself already."""
    if len(input) != tape.size:
        return None
    return _per_channel(tape, F.group_norm(input, num_groups, eps=eps), weight, bias)


def layer_norm(
    tape: Tape,
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor | None:
    """The rule of LayerNorm, unless it normalises over the samples too."""
    if input.ndim <= len(normalized_shape) or len(input) != tape.size:
        return None
    return _per_feature(tape, F.layer_norm(input, normalized_shape, eps=eps), weight, bias, normalized_shape)


def rms_norm(
    tape: Tape, input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor | None:
    """The rule of RMSNorm, unless it normalises over the samples too."""
    if input.ndim <= len(normalized_shape) or len(input) != tape.size:
        return None
    return _per_feature(tape, F.rms_norm(input, list(normalized_shape), eps=eps), weight, None, normalized_shape)


def _per_feature(tape: Tape, x: Tensor, weight: Tensor | None, bias: Tensor | None, features: Sequence[int]) -> Tensor:
    return _affine(tape, x, weight, bias, (len(x), *[1] * (x.ndim - 1 - len(features)), *features))


def _per_channel(tape: Tape, x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    return _affine(tape, x, weight, bias, (*x.shape[:2], *[1] * (x.ndim - 2)))


def _affine(tape: Tape, x: Tensor, weight: Tensor | None, bias: Tensor | None, shape: tuple[int, ...]) -> Tensor:
    if weight is not None:
        x = x * tape.copies(weight).view(shape)
    return x if bias is None else x + tape.copies(bias).view(shape)


class _InstanceNorm(torch.autograd.Function):
    """An instance norm with a scale and a shift of shape (samples, channels).

    Their gradients are the two sums that the input's gradient needs anyway. torch's own instance norm copies
    a channels-last tensor, and its group norm is several times slower on one.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, scale: Tensor, shift: Tensor, eps: float) -> Tensor:
        space, count = tuple(range(2, x.ndim)), x.shape[2:].numel()
        centred = torch.sub(x, x.sum(space, keepdim=True), alpha=1 / count)
        output = centred * centred
        inverse_deviation = output.sum(space, keepdim=True).div_(count).add_(eps).rsqrt_()
        gain = inverse_deviation * scale.view_as(inverse_deviation)
        ctx.save_for_backward(centred, inverse_deviation, gain)
        return torch.addcmul(shift.view_as(gain), centred, gain, out=output)

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor | None, ...]:
        centred, inverse_deviation, gain = ctx.saved_tensors
        space, count = tuple(range(2, g.ndim)), g.shape[2:].numel()
        to_input = centred * g
        to_scale = to_input.sum(space, keepdim=True).mul_(inverse_deviation)
        to_shift = g.sum(space, keepdim=True)
        mean_gain = gain / -count
        torch.addcmul(to_shift * mean_gain, g, gain, out=to_input)
        to_input.addcmul_(centred, mean_gain.mul_(to_scale).mul_(inverse_deviation))
        return to_input, to_scale.flatten(1), to_shift.flatten(1), None
