"""The length of the first gradient at full depth.

It is the spike that opens U_sgd, at the price of one small batch. Cells whose signal explodes or collapses with depth
have a long one, which a shallow network does not show.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gene_nas.metrics.baselines.specimen import Specimen

_IMAGES, _SIDE = 16, 16


def gradient_norm(specimen: Specimen) -> dict[str, float]:
    return {"gradient_norm": loss_gradient_norm(specimen.network(), *specimen.images(_IMAGES, _SIDE))}


def loss_gradient_norm(model: nn.Module, inputs: Tensor, labels: Tensor) -> float:
    loss = F.cross_entropy(model(inputs), labels)
    gradients = torch.autograd.grad(loss, [p for p in model.parameters() if p.requires_grad], materialize_grads=True)
    return torch.cat([each.flatten() for each in gradients]).double().norm().item()
