"""The modules of the benchmarks that are described by `units`."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from search_spaces.strided import guard_strided_convolutions
from search_spaces.units import Block, Unit


def build_unit(unit: Unit) -> nn.Sequential:
    """Build a unit's convolution, BatchNorm and ReLU."""
    convolution = nn.Conv2d(
        unit.inputs, unit.outputs, unit.kernel, unit.stride, unit.kernel // 2, groups=unit.groups, bias=False
    )
    guard_strided_convolutions(convolution)
    layers = nn.Sequential(convolution, nn.BatchNorm2d(unit.outputs))
    return layers.append(nn.ReLU(inplace=True)) if unit.rectified else layers


class Residual(nn.Sequential):
    """Layers whose input is added to their result."""

    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


def build_block(block: Block) -> nn.Module:
    """Build a block's units, with its residual connection if it has one."""
    return (Residual if block.residual else nn.Sequential)(*map(build_unit, block.units))


class UnitNetwork(nn.Module):
    """A stem, `blocks`, a global average and a linear classifier, on channels-last tensors."""

    def __init__(self, stem: nn.Module, blocks: Iterable[nn.Module], features: int, classes: int) -> None:
        super().__init__()
        self.stem = stem
        self.blocks = nn.Sequential(*blocks)
        self.classifier = nn.Linear(features, classes)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> Tensor:
        features = self.blocks(self.stem(images.contiguous(memory_format=torch.channels_last)))
        return self.classifier(nn.functional.adaptive_avg_pool2d(features, 1).flatten(1))


def chain_network(blocks: Sequence[Block], classes: int) -> UnitNetwork:
    """Build the network whose blocks run one after another. The first is its stem."""
    stem, *others = map(build_block, blocks)
    return UnitNetwork(stem, others, blocks[-1].units[-1].outputs, classes)
