"""TE-NAS's two measurements (Chen, Gong and Wang, 2021), each on a tiny network and from one initialisation."""

import math

import torch
from torch import Tensor, nn

from gene_nas.errors import UserError
from gene_nas.gradients.samples import Samples, call
from gene_nas.metrics.baselines.gradient_scores import flat_gradient
from gene_nas.metrics.baselines.naswot import distinct, visit_units
from gene_nas.metrics.metric import Candidate
from gene_nas.metrics.outputs import predictions

_KERNEL_IMAGES, _KERNEL_CHANNELS = 72, 3
_REGION_INPUTS, _REGION_SIDE = 3000, 3


def te_nas(candidate: Candidate) -> dict[str, float]:
    """Measure `ntk_condition` and `linear_regions`. The regions are counted on noise of 3 x 3 pixels."""
    images, _ = candidate.samples(_KERNEL_IMAGES, candidate.shape.resolution)
    if not (isinstance(images, Tensor) and images.ndim == 4):
        raise UserError("TE-NAS counts linear regions on tiny images, so it is not defined for other inputs")
    grey = candidate.noise(_REGION_INPUTS, 1, _REGION_SIDE, _REGION_SIDE).expand(-1, images.size(1), -1, -1)
    condition = ntk_condition(candidate.network(channels=_KERNEL_CHANNELS, cells_per_stage=1), distinct(images))
    try:
        regions = linear_regions(candidate.network(channels=1, cells_per_stage=1, literal=True), grey)
    except RuntimeError as error:
        raise UserError(f"TE-NAS needs a model that takes images of 3 x 3 pixels: {error}") from error
    return {"ntk_condition": condition, "linear_regions": regions}


def ntk_condition(model: nn.Module, inputs: Samples) -> float:
    """Compute the condition number of J J', where J_i is the weight gradient of sample i's summed logits."""
    weights = [each for name, each in model.named_parameters() if each.requires_grad and "bias" not in name]
    logits = predictions(call(model, inputs))
    totals = logits.reshape(len(logits), -1).sum(1)
    jacobian = torch.stack([flat_gradient(total, weights, retain_graph=True) for total in totals]).double()
    lowest, *_, highest = torch.linalg.eigvalsh(jacobian @ jacobian.T).tolist()
    return highest / lowest if lowest > 0 else math.inf


def linear_regions(model: nn.Module, inputs: Samples) -> int:
    """Count the distinct patterns of active units that the inputs give."""
    patterns: list[Tensor] = []
    visit_units(model, inputs, patterns.append)
    return len({row.tobytes() for row in torch.cat(patterns, 1).cpu().numpy()})
