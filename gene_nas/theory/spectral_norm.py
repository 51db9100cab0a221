"""Making a layer with spectral norm a function of its weight alone.

Torch refines the layer's singular vectors by one power iteration in each pass, and treats them as constants when it
differentiates. That is the gradient of the layer only once they have converged, so the theory sets them exactly.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import _SpectralNorm
from torch.nn.utils.parametrize import ParametrizationList
from torch.nn.utils.spectral_norm import SpectralNorm

from gene_nas.gradients.unformed import widened


@torch.no_grad()
def settle_singular_vectors(model: nn.Module) -> None:
    """Give each spectral norm in training mode the leading singular vectors of its present weight."""
    for module in model.modules():
        if isinstance(module, ParametrizationList):
            norms = [step for step in module if isinstance(step, _SpectralNorm) and step.training]
            hooks = [norm.register_forward_pre_hook(_settle_parametrization) for norm in norms]
            try:
                if norms:
                    module()  # another parametrization may come before the norm
            finally:
                for hook in hooks:
                    hook.remove()
        for older in module._forward_pre_hooks.values():
            if isinstance(older, SpectralNorm) and module.training:
                weight, left, right = (getattr(module, f"{older.name}_{part}") for part in ("orig", "u", "v"))
                _settle(older.reshape_weight_to_matrix(weight), left, right)


def _settle_parametrization(norm: Any, inputs: tuple[Tensor]) -> None:
    if inputs[0].ndim > 1:
        _settle(norm._reshape_weight_to_matrix(inputs[0]), norm._u, norm._v)


def _settle(matrix: Tensor, left: Tensor, right: Tensor) -> None:
    if matrix.isfinite().all():  # a training that diverged is named by its gradient
        lefts, _, rights = torch.linalg.svd(widened(matrix), full_matrices=False)
        left.copy_(lefts[:, 0])
        right.copy_(rights[0])
