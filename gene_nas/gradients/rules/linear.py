"""y = x W' + b, at any number of positions per sample."""

import torch.nn.functional as F
from torch import Tensor

from gene_nas.gradients.tape import Tape
from gene_nas.gradients.unformed import OuterProducts


def linear(tape: Tape, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
    if input.ndim < 2 or len(input) != tape.size or weight.ndim != 2:
        return None
    if bias is not None and bias.shape != weight.shape[:1]:
        return None
    output = F.linear(input, tape.detached(weight), tape.detached(bias))
    output = tape.tap(output, input, weight, lambda g, x: OuterProducts(positions(g), positions(x)))
    return tape.tap(output, input, bias, lambda g, _: positions(g).sum(1))


def addmm(tape: Tape, input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor | None:
    """A linear map whose weight is stored transposed, as GPT-2's are. `mat1` has the samples in front of its rows."""
    if (beta, alpha) != (1, 1) or input.shape != mat2.shape[1:]:
        return None
    output = F.linear(mat1, tape.detached(mat2).T, tape.detached(input))
    output = tape.tap(output, mat1, mat2, lambda g, x: OuterProducts(positions(x), positions(g)))
    return tape.tap(output, mat1, input, lambda g, _: positions(g).sum(1))


def positions(x: Tensor) -> Tensor:
    """The tensor with shape (samples, positions, features)."""
    return x.reshape(len(x), -1, x.shape[-1])
