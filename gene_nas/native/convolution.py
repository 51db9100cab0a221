"""The compiled convolutions: 1x1 and 3x3 at stride 1, and depthwise ones."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gene_nas.native.layout import to_channels_last, to_default_layout
from gene_nas.native.library import (
    LANES,
    accepts,
    accepts_once_copied,
    as_images,
    empty_images,
    is_available,
    is_eager,
    run,
)

# Below these sizes a call from Python, or the transform of the weights, costs more than the method saves.
_FEWEST_MACS = 2**22
_FEWEST_DEPTHWISE_INPUTS = 2**14
_FEWEST_TILES = 32
_FEWEST_DEPTHWISE_3X3_CHANNELS = 32  # at stride 1, which torch does well
MOST_CHANNEL_PAIRS = 256 * 256  # beyond which the transformed weights leave the cache

Gradients = tuple[Any, Any]  # of the input and of the weight, each a tensor or None


@dataclass(frozen=True)
class Dense:
    """A convolution at stride 1 that keeps the images' size: 1x1 as a matrix product, or 3x3 by Winograd's method."""

    size: int
    stride = 1

    @property
    def padding(self) -> int:
        return self.size // 2

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        samples, inputs, height, width = x.shape
        outputs = weight.shape[0]
        y = empty_images(x, samples, outputs, height, width)
        sizes = samples, 1, self.size, height, width, inputs, outputs
        run("convolve", (x, weight, bias, y, None, None, None), *sizes, *weight.stride())
        return y

    def backward(self, g: Tensor, x: Tensor, weight: Tensor, to_input: bool, groups: int) -> Gradients:
        """Return the input's gradient if it is wanted, and the weight's if `groups` is not 0.

        Each of that many equal runs of samples gets a gradient of its own, and they lie one below the other.
        """
        samples, inputs, height, width = x.shape
        outputs, (last_tap, strides) = g.shape[1], mirrored(weight)
        dx = empty_images(x, samples, inputs, height, width) if to_input else None
        dw = empty_images(x, groups * outputs, inputs, self.size, self.size) if groups else None
        sizes = samples, groups or 1, self.size, height, width, outputs, inputs
        run("convolve", (g, last_tap, None, dx, x if groups else None, dw, None), *sizes, *strides)
        return dx, dw

    def moments(self, g: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the sum of the samples' gradients of the weight, and the squared length of each."""
        (samples, inputs, height, width), outputs = x.shape, g.shape[1]
        total, squares = empty_images(x, outputs, inputs, self.size, self.size), x.new_empty(samples)
        sizes = samples, samples, self.size, height, width, outputs, inputs
        run("convolve", (g, None, None, None, x, total, squares), *sizes, 0, 0, 0, 0)
        return total, squares


def mirrored(weight: Tensor) -> tuple[int, tuple[int, ...]]:
    """Return the address and the strides of weights as a backward pass reads them: mirrored, from output to input."""
    by_output, by_input, by_row, by_column = weight.stride()
    last_tap = weight.data_ptr() + (weight.shape[-1] - 1) * (by_row + by_column) * weight.itemsize
    return last_tap, (by_input, by_output, -by_row, -by_column)


@dataclass(frozen=True)
class Depthwise:
    """A convolution of each channel with a square kernel of its own. Its two passes are as `Dense`'s."""

    size: int
    stride: int
    padding: int

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        sides = ((side + 2 * self.padding - self.size) // self.stride + 1 for side in x.shape[2:])
        y = empty_images(x, *x.shape[:2], *sides)
        run("convolve_depthwise", (x, _taps(weight), bias, y), *self._geometry(x))
        return y

    def backward(self, g: Tensor, x: Tensor, weight: Tensor, to_input: bool, groups: int) -> Gradients:
        dx = empty_images(x, *x.shape) if to_input else None
        dw = empty_images(x, groups, x.shape[1], self.size, self.size) if groups else None
        run("convolve_depthwise_backward", (x, _taps(weight), g, dx, dw), groups or 1, *self._geometry(x))
        return dx, None if dw is None else dw.reshape(-1, 1, self.size, self.size)

    def _geometry(self, x: Tensor) -> tuple[int, ...]:
        samples, channels, height, width = x.shape
        return samples, height, width, channels, self.size, self.stride, self.padding


def _taps(weight: Tensor) -> Tensor:
    return weight.permute(1, 2, 3, 0).contiguous()


Method = Dense | Depthwise


def method_for(input: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Method | None:
    """Return the compiled method for a call of `conv2d`, if there is one and it is faster than torch's.

    The options are its stride, padding, dilation and groups.
    """
    if not accepts(input, weight, bias) or torch.is_autocast_enabled("cpu"):
        return None
    if bias is not None and not (bias.shape == weight.shape[:1] and bias.is_contiguous()):
        return None
    method = method_for_shapes(input.shape, weight.shape, *options)
    return method if method and is_available() else None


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
    if len(weights) != 4:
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
        is_thin = size <= 3 and stride == 1 and channels < _FEWEST_DEPTHWISE_3X3_CHANNELS
        is_large = images.numel() >= _FEWEST_DEPTHWISE_INPUTS and not is_thin
        return Depthwise(size, stride, padding) if fits and is_large else None
    if size not in (1, 3) or (stride, padding, groups) != (1, size // 2, 1) or inputs * outputs > MOST_CHANNEL_PAIRS:
        return None
    pixels, tiles = samples * height * width, samples * math.ceil(height / 4) * math.ceil(width / 4)
    fills_tiles = tiles >= _FEWEST_TILES and 2 * pixels > 16 * tiles
    return Dense(size) if pixels * weights.numel() >= _FEWEST_MACS and (size == 1 or fills_tiles) else None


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
    if method:
        return _Convolution.apply(input, weight, bias, method)
    options = stride, padding, dilation, groups
    if _repays_two_copies(input, weight, *options):
        return to_default_layout(conv2d(to_channels_last(input), weight, bias, *options))
    return torch.conv2d(input, weight, bias, *options)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return what `F.linear` does, up to rounding. On the pixels of images it is a 1x1 convolution."""
    if method := method_for_linear(input, weight, bias):
        return _Convolution.apply(input.permute(0, 3, 1, 2), as_kernel(weight), bias, method).permute(0, 2, 3, 1)
    return F.linear(input, weight, bias)


def method_for_linear(input: Tensor, weight: Tensor, bias: Tensor | None) -> Method | None:
    """Return the compiled method for a call of `F.linear` on the pixels of images, if there is one."""
    if input.ndim != 4 or weight.ndim != 2 or not is_eager():
        return None
    return method_for(input.permute(0, 3, 1, 2), as_kernel(weight), bias, 1, 0, 1, 1)


def as_kernel(weight: Tensor) -> Tensor:
    """Return a convolution's weights as they are, and a linear layer's as those of a 1x1 convolution."""
    return weight if weight.ndim == 4 else weight[..., None, None]


def _repays_two_copies(input: Tensor, weight: Tensor, *options: Any) -> bool:
    """Whether images in torch's default layout should be made channels-last, and the result turned back for `view`."""
    if not accepts_once_copied(input, weight) or torch.is_autocast_enabled("cpu"):
        return False
    if method_for_shapes(input.shape, weight.shape, *options) is None:
        return False
    size = weight.shape[-1]
    has_default_weights = weight.stride()[1:] == (size * size, size, 1)  # or torch's result would be channels-last
    return has_default_weights and is_available()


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
        return *method.backward(g, x, weight, wanted[0], int(wanted[1])), g.sum((0, 2, 3)) if wanted[2] else None, None
