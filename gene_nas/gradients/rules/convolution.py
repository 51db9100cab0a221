"""Convolutions of one to three dimensions. The layer's shape decides how its per-sample gradients are formed."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gene_nas.gradients.tape import Tape
from gene_nas.gradients.unformed import Correlations, OuterProducts, Use, gram_is_cheaper
from gene_nas.native.convolution import Dense, Method, conv2d, method_for
from gene_nas.native.library import as_images

Sizes = int | Sequence[int]

_CPU_STRIP_BYTES = 2**20  # unfolded input that is still in the cache when it is multiplied


class _Geometry(NamedTuple):
    weight_shape: torch.Size
    stride: tuple[int, ...]
    padding: tuple[int, ...]  # as F.pad takes it: before and after, from the last dimension to the first
    dilation: tuple[int, ...]
    groups: int


def convolution(
    convolve: Callable[..., Tensor],
    tape: Tape,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor | None:
    """The rule of `convolve`, which is torch's convolution of one, two or three dimensions."""
    if input.ndim != weight.ndim or len(input) != tape.size or not (tape.owns(weight) or tape.owns(bias)):
        return None
    if tape.channels_last and input.ndim == 4:
        input = input.contiguous(memory_format=torch.channels_last)
    options = stride, padding, dilation, groups
    method = method_for(input, weight, bias, *options) if convolve is F.conv2d else None
    output = (conv2d if method else convolve)(input, tape.detached(weight), tape.detached(bias), *options)
    geometry = _geometry(weight.shape, *options)
    output = tape.tap(output, input, weight, lambda g, x: _weight_gradients(g, x, weight, geometry, method))
    return tape.tap(output, input, bias, lambda g, _: g.flatten(2).sum(2))


def _geometry(shape: torch.Size, stride: Sizes, padding: Sizes | str, dilation: Sizes, groups: int) -> _Geometry:
    kernel = shape[2:]

    def each(sizes: Sizes) -> tuple[int, ...]:
        sizes = (sizes,) if isinstance(sizes, int) else tuple(sizes)
        return sizes * (len(kernel) // len(sizes))

    if padding == "same":
        totals = [d * (k - 1) for k, d in zip(kernel, each(dilation), strict=True)]
    else:
        totals = [2 * p for p in each(0 if isinstance(padding, str) else padding)]
    sides = tuple(side for total in reversed(totals) for side in (total // 2, total - total // 2))
    return _Geometry(shape, each(stride), sides, each(dilation), groups)


def _weight_gradients(g: Tensor, x: Tensor, weight: Tensor, geometry: _Geometry, method: Method | None) -> Use:
    outputs, inputs, *kernel = geometry.weight_shape
    few_positions = gram_is_cheaper(g.shape[2:].numel(), outputs, geometry.weight_shape[1:].numel())
    if method and (geometry.groups > 1 or not few_positions) and (images := as_images(g)) is not None:
        if isinstance(method, Dense):
            return Correlations(images, x, weight.detach(), method)
        return method.backward(images, x, weight, to_input=False, groups=len(x))[1].unflatten(0, (len(x), outputs))
    if geometry.groups > 1:
        return _by_grouped_convolution(g, x, geometry)
    left = g.movedim(1, -1).flatten(1, -2)
    x = x.movedim(1, -1)
    if geometry.stride[0] == 1 and len(kernel) > 1 and not few_positions:
        return _by_kernel_rows(left, x, geometry)
    patches = _patches(x, geometry, first=0).flatten(1, len(kernel))
    return OuterProducts(left, patches, lambda matrices: matrices.unflatten(2, (*kernel, inputs)).movedim(-1, 2))


def _patches(x: Tensor, geometry: _Geometry, first: int) -> Tensor:
    """Pad, and unfold the spatial dimensions from `first` on: (samples, *positions, kernel offsets x channels)."""
    kernel = geometry.weight_shape[2:]
    if any(geometry.padding):
        x = F.pad(x, (0, 0, *geometry.padding))
    for axis in range(first, len(kernel)):
        step = geometry.dilation[axis]
        x = x.unfold(1 + axis, step * (kernel[axis] - 1) + 1, geometry.stride[axis])[..., ::step]
    return x.movedim(1 + len(kernel), -1).flatten(1 + len(kernel)).contiguous()


def _by_kernel_rows(left: Tensor, x: Tensor, geometry: _Geometry) -> Tensor:
    """One batched product per kernel row. The rows read one unfolded copy at different offsets: 3x memory, not 9x."""
    outputs, inputs, rows, *rest = geometry.weight_shape
    size, positions, _ = left.shape
    gradients = left.new_empty(rows, size, outputs, inputs * math.prod(rest))
    block = max(1, _CPU_STRIP_BYTES // (x[0].nbytes * math.prod(rest))) if x.is_cpu else size
    for some_left, some_x, some_gradients in zip(
        left.mT.split(block), x.split(block), gradients.split(block, 1), strict=True
    ):
        strips = _patches(some_x, geometry, first=1)
        offset = geometry.dilation[0] * strips.shape[2:-1].numel()
        strips = strips.flatten(1, -2)
        for row in range(rows):
            torch.bmm(some_left, strips.narrow(1, row * offset, positions), out=some_gradients[row])
    return gradients.unflatten(3, (*rest, inputs)).movedim(0, 2).movedim(-1, 2)


def _by_grouped_convolution(g: Tensor, x: Tensor, geometry: _Geometry) -> Tensor:
    """The ordinary weight gradient of a convolution in which every sample has groups of its own."""
    size, shape = len(x), geometry.weight_shape
    zeros = [0] * len(geometry.stride)
    _, gradients, _ = torch.ops.aten.convolution_backward(
        g.flatten(0, 1)[None],
        F.pad(x, geometry.padding).flatten(0, 1)[None],
        x.new_empty(size * shape[0], *shape[1:]),
        bias_sizes=None,
        stride=geometry.stride,
        padding=zeros,
        dilation=geometry.dilation,
        transposed=False,
        output_padding=zeros,
        groups=size * geometry.groups,
        output_mask=(False, True, False),
    )
    return gradients.unflatten(0, (size, shape[0]))
