"""Copying images between torch's default layout and channels-last, a square of vectors at a time."""

from typing import Any

import torch
from torch import Tensor

from gene_nas.native.library import LANES, accepts, accepts_once_copied, empty_images, is_available, run


def to_channels_last(images: Tensor) -> Tensor:
    """Return the same images, stored with their channels last."""
    if accepts_once_copied(images) and _fills_vectors(images):
        return _Transposition.apply(images, True)
    return images.contiguous(memory_format=torch.channels_last)


def to_default_layout(images: Tensor) -> Tensor:
    """Return the same images, stored channel by channel."""
    if accepts(images) and _fills_vectors(images):
        return _Transposition.apply(images, False)
    return images.contiguous()


def _fills_vectors(images: Tensor) -> bool:
    return min(images.shape[1], images.shape[2:].numel()) >= LANES and is_available()


class _Transposition(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, channels_last: bool) -> Tensor:
        samples, channels, pixels = len(x), x.shape[1], x.shape[2:].numel()
        ctx.undo = to_default_layout if channels_last else to_channels_last
        y = empty_images(x, *x.shape) if channels_last else x.new_empty(x.shape)
        run("transpose", (x, y), samples, *((channels, pixels) if channels_last else (pixels, channels)))
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.undo(gradient), None
