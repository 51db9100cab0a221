"""The network's layers, each in the form that is fastest on channels-last tensors."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_DEPTHWISE_POOL_FROM_SIDE = 8


class Pointwise(nn.Linear):
    """A 1x1 convolution without bias. On channels-last tensors it is one matrix product with no copy."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, bias=False)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input.permute(0, 2, 3, 1), self.weight).permute(0, 3, 1, 2)


class ConvNorm(nn.Module):
    """A convolution without bias, then BatchNorm. The caller applies the ReLU, which edges can share."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1) -> None:
        super().__init__()
        self.conv = (
            Pointwise(inputs, outputs)
            if kernel == stride == 1
            else nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        )
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(x))


class Reduction(nn.Module):
    """The residual block between stages: half the resolution, another width."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first = ConvNorm(inputs, outputs, 3, stride=2)
        self.second = ConvNorm(outputs, outputs, 3)
        self.shortcut = Pointwise(inputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x.relu()).relu_()).add_(self.shortcut(F.avg_pool2d(x, 2)))


def average_pool(x: Tensor) -> Tensor:
    """3x3 average pooling at stride 1 that does not count the padding.

    On a CPU, oneDNN's depthwise convolution beats the pooling kernel on all but small maps. It has no float64.
    On CUDA, the kernel's gradient is shifted for a padded channels-last tensor (pytorch/pytorch#188344).
    """
    _, channels, height, width = x.shape
    exporting = torch.compiler.is_exporting() or torch.jit.is_tracing()  # ONNX has no `divisor_override`
    if exporting or (x.is_cpu and (x.dtype == torch.float64 or height < _DEPTHWISE_POOL_FROM_SIDE)):
        return F.avg_pool2d(x, 3, stride=1, padding=1, count_include_pad=False)
    counts = F.avg_pool2d(x.new_ones(1, 1, height, width), 3, stride=1, padding=1, divisor_override=1)
    counts = counts.expand(1, channels, height, width).contiguous(memory_format=torch.channels_last)
    return F.conv2d(x, x.new_ones(channels, 1, 3, 3), padding=1, groups=channels).div_(counts)
