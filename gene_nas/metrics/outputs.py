"""Reading and comparing what models return."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from gene_nas.devices import in_float64
from gene_nas.errors import UserError
from gene_nas.gradients.samples import tensors

_TOLERANCE = 1e-3
_ROUNDING_ERRORS = 8  # that a precision below float32 may gather


def predictions(outputs: Any) -> Tensor:
    """Pick a model's predictions from its outputs: the `logits` if there are any, and else the first tensor.

    >>> predictions({"loss": torch.zeros(()), "logits": torch.ones(2)})
    tensor([1., 1.])
    """
    logits = outputs.get("logits") if isinstance(outputs, Mapping) else getattr(outputs, "logits", None)
    candidates = tensors(outputs if logits is None else logits)
    if not candidates:
        raise UserError(f"the model returned a {type(outputs).__name__} that holds no tensor")
    return candidates[0]


def agree(actual: Tensor, expected: Tensor, tolerance: float = 0) -> bool:
    """Say whether two results differ by no more than rounding, for their scale. A NaN agrees with a NaN."""
    if actual.shape != expected.shape:
        return False
    if not (expected.is_floating_point() and expected.numel()):
        return torch.equal(actual, expected)
    tolerance = max(tolerance, _TOLERANCE, _ROUNDING_ERRORS * torch.finfo(expected.dtype).eps)
    scale = max(expected.nan_to_num(0, 0, 0).abs().max().item(), 1e-2)
    return torch.allclose(in_float64(actual), in_float64(expected), rtol=0, atol=tolerance * scale, equal_nan=True)
