"""Linear maps and look-ups in a table, whose gradients stay unformed: as outer products, or as the rows read."""

import torch.nn.functional as F
from torch import Tensor

from gene_nas.gradients.tape import Tape
from gene_nas.gradients.unformed import Correlations, OuterProducts, Rows, Use
from gene_nas.native import convolution as compiled
from gene_nas.native.library import as_images


def linear(tape: Tape, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
    """The rule of y = x W' + b, at any number of positions per sample."""
    if input.ndim < 2 or len(input) != tape.size or weight.ndim != 2:
        return None
    if bias is not None and bias.shape != weight.shape[:1]:
        return None
    method = compiled.method_for_linear(input, weight, bias)
    output = (compiled.linear if method else F.linear)(input, tape.detached(weight), tape.detached(bias))

    def gradients(g: Tensor, x: Tensor) -> Use:
        products = OuterProducts(positions(g), positions(x))
        if not isinstance(method, compiled.Dense) or products.favours_gram:
            return products
        images = as_images(g.permute(0, 3, 1, 2))
        return products if images is None else Correlations(images, x.permute(0, 3, 1, 2), weight.detach(), method)

    output = tape.tap(output, input, weight, gradients)
    return tape.tap(output, input, bias, lambda g, _: positions(g).sum(1))


def addmm(tape: Tape, input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor | None:
    """A linear map whose weight is stored transposed, as GPT-2's are. `mat1` has the samples in front of its rows."""
    if (beta, alpha) != (1, 1) or input.shape != mat2.shape[1:]:
        return None
    output = F.linear(mat1, tape.detached(mat2).T, tape.detached(input))
    output = tape.tap(output, mat1, mat2, lambda g, x: OuterProducts(positions(x), positions(g)))
    return tape.tap(output, mat1, input, lambda g, _: positions(g).sum(1))


def embedding(
    tape: Tape,
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor | None:
    """The rule of a look-up in a table. A sample's gradient is the few rows that it read."""
    if input.shape[:1] != (tape.size,) or scale_grad_by_freq or (weight.requires_grad and not tape.owns(weight)):
        return None
    height = len(weight)

    def gradients(g: Tensor, indices: Tensor) -> Rows:
        indices, values = indices.reshape(len(g), -1).long(), positions(g)
        if padding_idx is not None:
            values = values.masked_fill((indices == padding_idx % height)[..., None], 0)
        return Rows(indices, values, height)

    output = F.embedding(input, weight.detach(), padding_idx, max_norm, norm_type)
    return tape.tap(output, input, weight, gradients)


def positions(x: Tensor) -> Tensor:
    """The tensor with shape (samples, positions, features)."""
    return x.reshape(len(x), -1, x.shape[-1])
