"""Attention's fused kernel. It has no parameters, but `vmap` would call it once per sample."""

import torch.nn.functional as F
from torch import Tensor

from gene_nas.gradients.tape import Tape


def attention(
    tape: Tape,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor | None:
    """Run attention once, with the samples merged into the batch dimension that they stand in front of."""
    batch = query.shape[:2]
    if query.ndim < 4 or any(each.ndim != query.ndim or each.shape[:2] != batch for each in (key, value)):
        return None
    if attn_mask is not None:
        attn_mask = attn_mask[(slice(None), *[None] * (query.ndim - attn_mask.ndim))]
        attn_mask = attn_mask.expand(*batch, *attn_mask.shape[2:]).flatten(0, 1)
    query, key, value = (each.flatten(0, 1) for each in (query, key, value))
    output = F.scaled_dot_product_attention(
        query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
    )
    return output.unflatten(0, batch)
