"""NAS-Bench-Macro as a `SearchSpace`, numbered as the rows of the benchmark's table."""

import json
from typing import ClassVar

from search_spaces.chain import ChainSpace
from search_spaces.protocol import ArchitectureError, NetworkShape, PublicTable
from search_spaces.units import IMAGE_CHANNELS, Block, Unit, scaled_width

_DIGITS, _IDENTITY = "012", "0"
_KERNEL_AND_EXPANSION = {"1": (3, 3), "2": (5, 6)}
_STAGES = (slice(0, 2), slice(2, 5), slice(5, 8))  # the layers of each; its first halves the side and doubles the width
_LAYERS = _STAGES[-1].stop
_STEM_WIDTH, _HEAD_WIDTH = 32, 1280


def _read_published(content: bytes) -> list[float]:
    """Read the benchmark's own file, which has the mean of three trainings under each string."""
    records, space = json.loads(content), NasBenchMacro()
    return [records[space.arch(index)]["mean_acc"] for index in range(len(space))]


class NasBenchMacro(ChainSpace):
    """The 6,561 stacks of inverted bottlenecks of NAS-Bench-Macro (Su et al., 2021).

    A string has a digit for each of eight layers: 0 for the identity, 1 for a 3x3 depthwise convolution at three
    times the width, and 2 for a 5x5 one at six times. A shape's `channels` scales the widths, and `cells_per_stage`
    is not used.

    >>> space = NasBenchMacro()
    >>> space.arch(1), space.same_as("00000001")
    ('00000001', '00000010')
    >>> space.size("00000001", NetworkShape()).parameters
    791594
    """

    name = "nas-bench-macro"
    full_epochs = 50  # the benchmark's own training has plain momentum, and reports its best epoch
    best_accuracies: ClassVar = {"cifar10": 93.13}
    public_tables: ClassVar = {
        "cifar10": PublicTable(
            "https://raw.githubusercontent.com/xiusu/NAS-Bench-Macro/61a2bfc2ca0dce04d0997e6cf498047c27d6acf2"
            "/data/nas-bench-macro_cifar10.json",
            "686dee8363cc21cca8c1f321ad5749454f2d9b9ca5972682e137e539bc522297",
            _read_published,
        )
    }

    def __len__(self) -> int:
        return len(_DIGITS) ** _LAYERS

    def arch(self, index: int) -> str:
        if not 0 <= index < len(self):
            raise ArchitectureError(f"index {index} is out of range: networks are numbered 0 to {len(self) - 1}")
        return "".join(_DIGITS[index // len(_DIGITS) ** place % len(_DIGITS)] for place in reversed(range(_LAYERS)))

    def index(self, arch: str) -> int:
        return int(_parse(arch), len(_DIGITS))

    def blocks(self, arch: str, shape: NetworkShape) -> list[Block]:
        digits, width = _parse(arch), scaled_width(_STEM_WIDTH, shape)
        blocks = [Block((Unit(IMAGE_CHANNELS, width, 3),))]
        for first, *others in (list(digits[stage]) for stage in _STAGES):
            if first == _IDENTITY:
                blocks.append(Block((Unit(width, 2 * width, stride=2, rectified=False),)))
            else:
                blocks.append(_bottleneck(first, width, stride=2))
            width *= 2
            blocks += [_bottleneck(digit, width, stride=1) for digit in others if digit != _IDENTITY]
        return [*blocks, Block((Unit(width, scaled_width(_HEAD_WIDTH, shape)),))]

    def neighbours(self, arch: str) -> list[str]:
        """Return the 16 strings with another digit for one layer."""
        own = _parse(arch)
        return [own[:at] + digit + own[at + 1 :] for at in range(_LAYERS) for digit in _DIGITS if digit != own[at]]

    def same_as(self, arch: str) -> str:
        """Return the string that stands for all with this network: each stage's identities come last."""
        stages = (_parse(arch)[stage] for stage in _STAGES)
        return "".join((each[0] + each[1:].replace(_IDENTITY, "")).ljust(len(each), _IDENTITY) for each in stages)


def _parse(arch: str) -> str:
    digits = "".join(arch.split())
    if len(digits) != _LAYERS or not set(digits) <= set(_DIGITS):
        raise ArchitectureError(f"malformed network {arch!r}: expected eight digits from 0 to 2, as in 22212220")
    return digits


def _bottleneck(digit: str, inputs: int, stride: int) -> Block:
    kernel, expansion = _KERNEL_AND_EXPANSION[digit]
    wide = inputs * expansion
    depthwise = Unit(wide, wide, kernel, stride, groups=wide)
    return Block((Unit(inputs, wide), depthwise, Unit(wide, inputs * stride, rectified=False)), residual=stride == 1)
