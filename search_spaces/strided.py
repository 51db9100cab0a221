"""Keeping narrow strided 1x1 convolutions, such as a small ResNet's shortcuts, clear of a fault of oneDNN.

On channels-last images with fewer channels than a vector holds, oneDNN's gradient of their weights writes out of
bounds (oneDNN 6035). That gives wrong gradients, a hang or a crash. A search meets such layers even in a wide network,
because it narrows its proxy networks.
"""

import torch.nn.functional as F
from torch import Tensor, nn

_VECTOR_WIDTH = 16  # the floats in an AVX-512 register


class _Subsampling(nn.Conv2d):
    """A strided 1x1 convolution that drops the other pixels first, and so computes the same at stride 1."""

    def forward(self, input: Tensor) -> Tensor:
        return F.conv2d(input[..., :: self.stride[0], :: self.stride[1]], self.weight, self.bias, groups=self.groups)

    def _get_name(self) -> str:
        return "Conv2d"  # a resume knows a model by how it prints


def guard_strided_convolutions(model: nn.Module) -> None:
    """Make the layers that would meet the fault avoid it. The model keeps its function, its weights and their names."""
    for layer in model.modules():
        if type(layer) is nn.Conv2d and _meets_fault(layer):
            layer.__class__ = _Subsampling


def _meets_fault(layer: nn.Conv2d) -> bool:
    is_narrow = layer.in_channels // layer.groups < _VECTOR_WIDTH
    return is_narrow and layer.kernel_size == (1, 1) and layer.stride != (1, 1) and layer.padding in ((0, 0), "valid")
