"""Looking up rows of a table. A sample's gradient is the few rows that it read."""

import torch.nn.functional as F
from torch import Tensor

from gene_nas.gradients.rules.linear import positions
from gene_nas.gradients.tape import Tape
from gene_nas.gradients.unformed import Rows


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
