"""Average pooling, which has no parameters. Its rule only lets a pass use the compiled pooling."""

from typing import Any

from torch import Tensor

from gene_nas.gradients.tape import Tape
from gene_nas.native import sums


def avg_pool2d(tape: Tape, input: Tensor, *options: Any, **named_options: Any) -> Tensor | None:
    """The rule of average pooling over a batch of images."""
    if input.ndim != 4 or len(input) != tape.size:
        return None
    return sums.avg_pool2d(input, *options, **named_options)
