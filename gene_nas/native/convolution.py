"""The compiled convolutions: 3x3 at stride 1 by Winograd's method, and depthwise ones."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from gene_nas.native.library import LANES, accepts, as_images, empty_images, is_eager, is_plain, run

# Below these sizes a call from Python, or the transform of the weights, costs more than the method saves.
_FEWEST_MACS = 2**22
_FEWEST_DEPTHWISE_INPUTS = 2**14
_FEWEST_TILES = 16
_MOST_CHANNEL_PAIRS = 256 * 256  # beyond which the transformed weights leave the cache


class Winograd:
    """A 3x3 convolution with stride 1 and padding 1."""

    stride = padding = 1

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        samples, inputs, height, width = x.shape
        outputs = weight.shape[0]
        y = empty_images(samples, outputs, height, width)
        run("convolve_3x3", (x, weight, bias, y), samples, height, width, inputs, outputs, *weight.stride())
        return y

    def input_gradient(self, g: Tensor, x: Tensor, weight: Tensor) -> Tensor:
        """The convolution of `g` with the weights mirrored, and with their inputs and outputs exchanged."""
        samples, inputs, height, width = x.shape
        by_output, by_input, by_row, by_column = weight.stride()
        last_tap, dx = weight.data_ptr() + 2 * (by_row + by_column) * weight.itemsize, empty_images(*x.shape)
        strides = by_input, by_output, -by_row, -by_column
        run("convolve_3x3", (g, last_tap, None, dx), samples, height, width, g.shape[1], inputs, *strides)
        return dx

    def weight_gradients(self, g: Tensor, x: Tensor, groups: int) -> Tensor:
        """The weight's gradient for each of `groups` equal runs of samples, one below the other."""
        samples, inputs, height, width = x.shape
        outputs = g.shape[1]
        dw = empty_images(groups * outputs, inputs, 3, 3)
        run("weight_gradient_3x3", (x, g, dw), samples, groups, height, width, inputs, outputs)
        return dw


@dataclass(frozen=True)
class Depthwise:
    """A convolution of each channel with a square kernel of its own. Its methods are those of `Winograd`."""

    size: int
    stride: int
    padding: int

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        sides = ((side + 2 * self.padding - self.size) // self.stride + 1 for side in x.shape[2:])
        y = empty_images(*x.shape[:2], *sides)
        run("convolve_depthwise", (x, _taps(weight), bias, y), x.shape[0], *self._geometry(x))
        return y

    def input_gradient(self, g: Tensor, x: Tensor, weight: Tensor) -> Tensor:
        dx = empty_images(*x.shape)
        run("input_gradient_depthwise", (g, _taps(weight), dx), x.shape[0], *self._geometry(x))
        return dx

    def weight_gradients(self, g: Tensor, x: Tensor, groups: int) -> Tensor:
        dw = empty_images(groups, x.shape[1], self.size, self.size)
        run("weight_gradient_depthwise", (x, g, dw), x.shape[0], groups, *self._geometry(x))
        return dw.reshape(-1, 1, self.size, self.size)

    def _geometry(self, x: Tensor) -> tuple[int, ...]:
        _, channels, height, width = x.shape
        return height, width, channels, self.size, self.stride, self.padding


def _taps(weight: Tensor) -> Tensor:
    return weight.permute(1, 2, 3, 0).contiguous()


Method = Winograd | Depthwise


def method_for(input: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Method | None:
    """Return the compiled method for a call of `conv2d`, if there is one and it is faster than torch's.

    The options are its stride, padding, dilation and groups.
    """
    if not is_eager() or not is_plain(input):
        return None
    if bias is not None and not (bias.shape == weight.shape[:1] and bias.is_contiguous()):
        return None
    method = method_for_shapes(input.shape, weight.shape, *options)
    return method if method and accepts(input, weight, bias) else None


def method_for_shapes(
    images: torch.Size, weights: torch.Size, stride: Any, padding: Any, dilation: Any, groups: int
) -> Method | None:
    """Return the method that tensors of these shapes would get, if the compiled operations accepted them."""
    return _method(images, weights, _side(stride), _side(padding), _side(dilation), groups)


def _side(sizes: Any) -> int | str | None:
    """The one value that an option has for both dimensions, or else None."""
    if isinstance(sizes, tuple | list) and len(sizes) in (1, 2) and sizes[0] == sizes[-1]:
        sizes = sizes[0]
    return sizes if type(sizes) in (int, str) else None


@lru_cache(maxsize=1024)
def _method(
    images: torch.Size, weights: torch.Size, stride: Any, padding: Any, dilation: Any, groups: int
) -> Method | None:
    if len(images) != 4 or len(weights) != 4:
        return None
    (samples, channels, height, width), (outputs, inputs, size, other_size) = images, weights
    if padding == "same" and stride == 1 and size % 2:
        padding = size // 2
    if not (isinstance(stride, int) and isinstance(padding, int) and stride > 0 and dilation == 1):
        return None
    if size != other_size or channels != inputs * groups or channels % LANES or outputs % LANES:
        return None
    if groups == channels == outputs:
        fits = 0 <= padding < size <= min(height, width) + 2 * padding
        return Depthwise(size, stride, padding) if fits and images.numel() >= _FEWEST_DEPTHWISE_INPUTS else None
    if (size, stride, padding, groups) != (3, 1, 1, 1):
        return None
    pixels, tiles = samples * height * width, samples * math.ceil(height / 4) * math.ceil(width / 4)
    is_large = tiles >= _FEWEST_TILES and pixels * weights.numel() >= _FEWEST_MACS
    fills_tiles = 2 * pixels > 16 * tiles
    return Winograd() if is_large and fills_tiles and inputs * outputs <= _MOST_CHANNEL_PAIRS else None


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    """Return what `torch.conv2d` does, up to rounding, by a compiled method where there is one."""
    method = method_for(input, weight, bias, stride, padding, dilation, groups)
    if method is None:
        return torch.conv2d(input, weight, bias, stride, padding, dilation, groups)
    return _Convolution.apply(input, weight, bias, method)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, method: Method) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.method = method
        return method.forward(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), method, wanted = ctx.saved_tensors, ctx.method, ctx.needs_input_grad[:3]
        if (g := as_images(gradient)) is None:
            options = [method.stride] * 2, [method.padding] * 2, [1, 1], False, [0, 0], x.shape[1] // weight.shape[1]
            return *torch.ops.aten.convolution_backward(gradient, x, weight, weight.shape[:1], *options, wanted), None
        return (
            method.input_gradient(g, x, weight) if wanted[0] else None,
            method.weight_gradients(g, x, 1) if wanted[1] else None,
            g.sum((0, 2, 3)) if wanted[2] else None,
            None,
        )
