"""The compiled sum of images, each as it is, normalised or pooled. Average pooling is such a sum of one term."""

import ctypes
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gene_nas.native.library import LANES, accepts, as_images, empty_images, is_available, run


class Kind(IntEnum):
    """What is done to a term. Pooling is the 3x3 mean at stride 1 that does not count the padding."""

    PLAIN = 0
    NORMALISED = 1
    POOLED = 2
    POOLED_BACK = 3  # from the gradient of pooled images to that of the images


class Term(NamedTuple):
    """Channels-last images, and for normalised ones what BatchNorm needs."""

    kind: Kind
    images: Tensor
    statistics: Tensor | None = None
    scale: Tensor | None = None
    shift: Tensor | None = None


def total(terms: Sequence[Term]) -> Tensor:
    """Return the sum of terms of one shape, outside autograd. A lone plain term is not copied."""
    first = terms[0].images
    if len(terms) == 1 and terms[0].kind is Kind.PLAIN:
        return first
    samples, channels, height, width = first.shape
    y = empty_images(first, *first.shape)
    fields = [field.data_ptr() if isinstance(field, Tensor) else field or 0 for term in terms for field in term]
    structs = (ctypes.c_long * len(fields))(*fields)
    run("sum_terms", (ctypes.addressof(structs), y), len(terms), samples, height, width, channels)
    return y


def avg_pool2d(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """Return what `F.avg_pool2d` does, up to rounding, by the compiled pooling where it is of that kind."""
    is_that_kind = (kernel_size, stride, padding, count_include_pad, divisor_override) == (3, 1, 1, False, None)
    if is_that_kind and accepts(input) and input.numel() and input.shape[1] % LANES == 0 and is_available():
        return _Pooling.apply(input)
    return F.avg_pool2d(input, kernel_size, stride or (), padding, ceil_mode, count_include_pad, divisor_override)


class _Pooling(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return total([Term(Kind.POOLED, x)])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        if (g := as_images(gradient)) is None:
            return torch.ops.aten.avg_pool2d_backward(gradient, gradient, [3, 3], [1, 1], [1, 1], False, False, None)
        return total([Term(Kind.POOLED_BACK, g)])
