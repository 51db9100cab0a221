"""NASWOT (Mellor et al., 2021): log |det K|, where K_ij counts the ReLU units that agree on images i and j."""

import torch
from torch import Tensor, nn

from gene_nas.metrics.baselines.activations import visit_relus
from gene_nas.metrics.baselines.specimen import Specimen

_IMAGES = 128


def naswot(specimen: Specimen) -> dict[str, float]:
    images, _ = specimen.images(_IMAGES, specimen.shape.resolution)
    return {"naswot": torch.linalg.slogdet(agreements(specimen.network(literal=True), images)).logabsdet.item()}


def agreements(model: nn.Module, inputs: Tensor) -> Tensor:
    kernel = inputs.new_zeros(len(inputs), len(inputs), dtype=torch.float64)

    def count(active: Tensor) -> None:
        signs = active.float().mul_(2).sub_(1)
        kernel.add_((signs @ signs.T + signs.shape[1]) / 2)

    visit_relus(model, inputs, count)
    return kernel
