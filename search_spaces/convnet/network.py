"""The networks of the space `convnet`. Saved models hold these tensors' names, so they must not change."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from search_spaces.protocol import InputNeeds, TaskShape

_WORKING_SIDE = 32  # the first layer's stride brings larger images to about this size


def _unit(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False), nn.BatchNorm2d(outputs)]


class Block(nn.Module):
    """A layer that keeps its input's shape: a 3x3 convolution, that with a shortcut, or a separable one with it."""

    def __init__(self, width: int, kind: str) -> None:
        super().__init__()
        separable = [*_unit(width, width, groups=width)[:1], *_unit(width, width, 1)] if kind == "separable" else None
        self.body, self.has_shortcut = nn.Sequential(*separable or _unit(width, width)), kind != "plain"

    def forward(self, x: Tensor) -> Tensor:
        return (self.body(x) + x if self.has_shortcut else self.body(x)).relu()


class ConvNet(nn.Module):
    """Stages that each change the width and halve the resolution, then each channel's maximum, and a linear head.

    `depth` counts the stages and the blocks. These go to the last two stages in turn, where they cost least.
    """

    input_needs = InputNeeds("images", longest_side=64)

    def __init__(
        self, task: TaskShape, widths: Sequence[int], depth: int, kernel: int, block: str, downsampling: str
    ) -> None:
        super().__init__()
        if len(task.input_shape) != 3:
            raise ValueError(f"convnet takes samples of (channels, height, width), not of {task.input_shape}")
        inputs, side = task.input_shape[0], min(task.input_shape[1:])
        middle_blocks, odd = divmod(depth - len(widths), 2)
        self.layers = nn.Sequential()
        for stage, (width, blocks) in enumerate(zip(widths, (0, middle_blocks, middle_blocks + odd), strict=True)):
            stride = 1 if stage else max(1, side // _WORKING_SIDE)
            halves = side // stride > 4
            if halves and downsampling == "stride":
                stride *= 2
            convolution, normalisation = _unit(inputs, width, 3 if stage else max(kernel, stride | 1), stride)
            self.layers.append(convolution)
            inputs, side = width, side // stride
            if halves and downsampling == "max":
                self.layers.append(nn.MaxPool2d(2))
                side //= 2
            self.layers.extend([normalisation, nn.ReLU(), *(Block(width, block) for _ in range(blocks))])
        self.head = nn.Linear(inputs, task.outputs)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.layers(images.contiguous(memory_format=torch.channels_last)).amax((2, 3)))


def plain_cnn(task: TaskShape) -> tuple[nn.Module, torch.optim.Optimizer]:
    """Build the baseline for images: three convolutions of 32, 64 and 64 channels, each with BatchNorm and pooling."""
    model, inputs, side = nn.Sequential(), task.input_shape[0], min(task.input_shape[1:])
    for width in (32, 64, 64):
        stride = max(1, side // _WORKING_SIDE)
        model.extend(_unit(inputs, width, max(3, stride | 1), stride))
        inputs, side = width, side // stride
        if side > 4:
            model.append(nn.MaxPool2d(2))
            side //= 2
        model.append(nn.ReLU())
    model.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, task.outputs)])
    model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return model, torch.optim.AdamW(model.parameters(), 5e-3, weight_decay=0.1, fused=True)
