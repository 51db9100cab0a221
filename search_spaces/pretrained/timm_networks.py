"""MobileNetV3 and ResNet under timm's names for their tensors, so that its checkpoints load without it.

timm needs torchvision, which must match the build of torch. Each network here ends before its classifier.
"""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn


class _Inverted(NamedTuple):
    """The sizes of an inverted residual block. `squeezed` is 0 for a block without squeeze-and-excitation."""

    kernel: int
    hidden: int
    outputs: int
    squeezed: int
    activation: type[nn.Module]
    stride: int = 1


_SMALL = (
    [_Inverted(3, 16, 16, 8, nn.ReLU, 2)],
    [_Inverted(3, 72, 24, 0, nn.ReLU, 2), _Inverted(3, 88, 24, 0, nn.ReLU)],
    [_Inverted(5, 96, 40, 24, nn.Hardswish, 2), *2 * [_Inverted(5, 240, 40, 64, nn.Hardswish)]],
    [_Inverted(5, 120, 48, 32, nn.Hardswish), _Inverted(5, 144, 48, 40, nn.Hardswish)],
    [_Inverted(5, 288, 96, 72, nn.Hardswish, 2), *2 * [_Inverted(5, 576, 96, 144, nn.Hardswish)]],
)
_LARGE = (
    [_Inverted(3, 16, 16, 0, nn.ReLU)],
    [_Inverted(3, 64, 24, 0, nn.ReLU, 2), _Inverted(3, 72, 24, 0, nn.ReLU)],
    [_Inverted(5, 72, 40, 24, nn.ReLU, 2), *2 * [_Inverted(5, 120, 40, 32, nn.ReLU)]],
    [
        _Inverted(3, 240, 80, 0, nn.Hardswish, 2),
        _Inverted(3, 200, 80, 0, nn.Hardswish),
        *2 * [_Inverted(3, 184, 80, 0, nn.Hardswish)],
    ],
    [_Inverted(3, 480, 112, 120, nn.Hardswish), _Inverted(3, 672, 112, 168, nn.Hardswish)],
    [_Inverted(5, 672, 160, 168, nn.Hardswish, 2), *2 * [_Inverted(5, 960, 160, 240, nn.Hardswish)]],
)


def _convolution(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)


def _named(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


class _Excitation(nn.Module):
    """Squeeze-and-excitation: each channel is scaled by a gate that reads all channels' means."""

    def __init__(self, channels: int, squeezed: int) -> None:
        super().__init__()
        self.conv_reduce = nn.Conv2d(channels, squeezed, 1)
        self.conv_expand = nn.Conv2d(squeezed, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        return x * F.hardsigmoid(self.conv_expand(self.conv_reduce(F.adaptive_avg_pool2d(x, 1)).relu()))


class _InvertedResidual(nn.Module):
    """MobileNet's block. One that does not widen its input has no first convolution."""

    def __init__(self, inputs: int, sizes: _Inverted) -> None:
        super().__init__()
        hidden = sizes.hidden
        depthwise = _convolution(hidden, hidden, sizes.kernel, sizes.stride, groups=hidden)
        self.has_shortcut = sizes.stride == 1 and inputs == sizes.outputs
        if hidden > inputs:
            self._add(conv_pw=_convolution(inputs, hidden, 1), bn1=nn.BatchNorm2d(hidden), act1=sizes.activation())
            self._add(conv_dw=depthwise, bn2=nn.BatchNorm2d(hidden), act2=sizes.activation())
        else:
            self._add(conv_dw=depthwise, bn1=nn.BatchNorm2d(hidden), act1=sizes.activation())
        if sizes.squeezed:
            self._add(se=_Excitation(hidden, sizes.squeezed))
        projection = _convolution(hidden, sizes.outputs, 1)
        if hidden > inputs:
            self._add(conv_pwl=projection, bn3=nn.BatchNorm2d(sizes.outputs))
        else:
            self._add(conv_pw=projection, bn2=nn.BatchNorm2d(sizes.outputs))

    def _add(self, **layers: nn.Module) -> None:
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for layer in self.children():
            y = layer(y)
        return x + y if self.has_shortcut else y


def _mobilenet(stages: tuple[list[_Inverted], ...]) -> nn.Sequential:
    inputs = 16
    stem = {"conv_stem": _convolution(3, inputs, 3, 2), "bn1": nn.BatchNorm2d(inputs), "act1": nn.Hardswish()}
    blocks = nn.Sequential()
    for stage in stages:
        layers = nn.Sequential()
        for sizes in stage:
            layers.append(_InvertedResidual(inputs, sizes))
            inputs = sizes.outputs
        blocks.append(layers)
    last = _named(conv=_convolution(inputs, 6 * inputs, 1), bn1=nn.BatchNorm2d(6 * inputs), act1=nn.Hardswish())
    return _named(**stem, blocks=blocks.append(nn.Sequential(last)))


class _Residual(nn.Module):
    """ResNet's block: two convolutions, or a bottleneck of three that gives four times the width."""

    def __init__(self, inputs: int, width: int, stride: int, is_bottleneck: bool) -> None:
        super().__init__()
        convolutions = [(inputs, width, 3, stride), (width, width, 3, 1)]
        if is_bottleneck:
            convolutions = [(inputs, width, 1, 1), (width, width, 3, stride), (width, 4 * width, 1, 1)]
        self.length = len(convolutions)
        self.outputs = convolutions[-1][1]
        for number, sizes in enumerate(convolutions, start=1):
            self.add_module(f"conv{number}", _convolution(*sizes))
            self.add_module(f"bn{number}", nn.BatchNorm2d(sizes[1]))
        self.downsample = nn.Sequential()
        if stride > 1 or inputs != self.outputs:
            self.downsample.extend([_convolution(inputs, self.outputs, 1, stride), nn.BatchNorm2d(self.outputs)])

    def forward(self, x: Tensor) -> Tensor:
        y = self.get_submodule("bn1")(self.get_submodule("conv1")(x))
        for number in range(2, self.length + 1):
            y = self.get_submodule(f"bn{number}")(self.get_submodule(f"conv{number}")(y.relu()))
        return (y + self.downsample(x)).relu()


def _resnet(depths: tuple[int, ...], is_bottleneck: bool) -> nn.Sequential:
    inputs = 64
    network = _named(
        conv1=_convolution(3, inputs, 7, 2), bn1=nn.BatchNorm2d(inputs), act1=nn.ReLU(), maxpool=nn.MaxPool2d(3, 2, 1)
    )
    for stage, depth in enumerate(depths):
        blocks = nn.Sequential()
        for place in range(depth):
            block = _Residual(inputs, 64 * 2**stage, 2 if stage and not place else 1, is_bottleneck)
            blocks.append(block)
            inputs = block.outputs
        network.add_module(f"layer{stage + 1}", blocks)
    return network


NETWORKS: dict[str, Callable[[], nn.Sequential]] = {
    "mobilenetv3_small_100": partial(_mobilenet, _SMALL),
    "mobilenetv3_large_100": partial(_mobilenet, _LARGE),
    "resnet18": partial(_resnet, (2, 2, 2, 2), is_bottleneck=False),
    "resnet34": partial(_resnet, (3, 4, 6, 3), is_bottleneck=False),
    "resnet50": partial(_resnet, (3, 4, 6, 3), is_bottleneck=True),
    "resnet101": partial(_resnet, (3, 4, 23, 3), is_bottleneck=True),
}


def stem_and_blocks(network: nn.Sequential) -> tuple[nn.Sequential, list[nn.Module]]:
    """Return the layers before a network's first block, and its blocks in order."""
    stem = nn.Sequential(*(layer for layer in network if not isinstance(layer, nn.Sequential)))
    stages = getattr(network, "blocks", None) or [layer for layer in network if isinstance(layer, nn.Sequential)]
    return stem, [block for stage in stages for block in stage]
