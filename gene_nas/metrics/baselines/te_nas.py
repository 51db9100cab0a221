"""TE-NAS's two measurements (Chen, Gong and Wang, 2021), each on a tiny network and from one initialisation."""

import math

import torch
from torch import Tensor, nn

from gene_nas.metrics.baselines.activations import visit_relus
from gene_nas.metrics.baselines.specimen import Specimen

_KERNEL_IMAGES, _KERNEL_CHANNELS = 72, 3
_REGION_INPUTS, _REGION_SIDE = 3000, 3


def te_nas(specimen: Specimen) -> dict[str, float]:
    images, _ = specimen.images(_KERNEL_IMAGES, specimen.shape.resolution)
    grey = specimen.noise(_REGION_INPUTS, 1, _REGION_SIDE, _REGION_SIDE).expand(-1, 3, -1, -1)
    return {
        "ntk_condition": ntk_condition(specimen.network(channels=_KERNEL_CHANNELS, cells_per_stage=1), images),
        "linear_regions": linear_regions(specimen.network(channels=1, cells_per_stage=1, literal=True), grey),
    }


def ntk_condition(model: nn.Module, inputs: Tensor) -> float:
    """The condition number of J J', where J_i is the weight gradient of sample i's summed logits within the batch."""
    weights = [parameter for name, parameter in model.named_parameters() if name.endswith("weight")]
    rows = [
        torch.cat([g.flatten() for g in torch.autograd.grad(total, weights, retain_graph=True, materialize_grads=True)])
        for total in model(inputs).sum(1)
    ]
    jacobian = torch.stack(rows).double()
    lowest, *_, highest = torch.linalg.eigvalsh(jacobian @ jacobian.T).tolist()
    return highest / lowest if lowest > 0 else math.inf


def linear_regions(model: nn.Module, inputs: Tensor) -> int:
    """How many distinct patterns of active ReLU units the inputs give."""
    patterns: list[Tensor] = []
    visit_relus(model, inputs, patterns.append)
    return len({row.tobytes() for row in torch.cat(patterns, 1).cpu().numpy()})
