"""TE-NAS's two measurements (Chen, Gong and Wang, 2021), each on a tiny network and from one initialisation.

They rank a pool here, where the authors prune a supernet and average over several initialisations.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gene_nas.devices import in_float64
from gene_nas.errors import UserError
from gene_nas.gradients.samples import Samples, call
from gene_nas.metrics.baselines.gradient_scores import flat_gradient
from gene_nas.metrics.baselines.naswot import distinct, visit_units
from gene_nas.metrics.metric import Candidate
from gene_nas.metrics.outputs import predictions

_KERNEL_IMAGES, _KERNEL_CHANNELS = 72, 3
_REGION_INPUTS, _REGION_SIDE = 3000, 3


def te_nas(candidate: Candidate) -> dict[str, float]:
    """Measure `ntk_condition` with fan-out weights, and `linear_regions` on grey crops of 3 x 3 pixels."""
    images, _ = candidate.samples(_REGION_INPUTS, candidate.shape.resolution)
    if not (isinstance(images, Tensor) and images.ndim == 4):
        raise UserError("TE-NAS counts linear regions on tiny images, so it is not defined for other inputs")
    narrow = to_fan_out(candidate.network(channels=_KERNEL_CHANNELS, cells_per_stage=1))
    condition = ntk_condition(narrow, distinct(images[:_KERNEL_IMAGES]))
    try:
        model, channels = thin_network(candidate, images[:2])
        regions = linear_regions(model, crops(images, candidate.seed).expand(-1, channels, -1, -1))
    except RuntimeError as error:
        raise UserError(f"TE-NAS needs a model that takes images of 3 x 3 pixels: {error}") from error
    return {"ntk_condition": condition, "linear_regions": regions}


@torch.no_grad()
def to_fan_out(model: nn.Module) -> nn.Module:
    """Scale Kaiming fan-in weights to fan-out ones."""
    for module in model.modules():
        if isinstance(module, nn.Conv2d | nn.Linear):
            module.weight.mul_(math.sqrt(module.weight.size(1) / module.weight.size(0)))
    return model


def thin_network(candidate: Candidate, images: Tensor) -> tuple[nn.Module, int]:
    """Return what the regions are counted in, and the number of channels that it takes.

    That is one cell at the least width with no stem, and then a BatchNorm and a ReLU. The first of a network's `blocks`
    is its cell if their number follows `cells_per_stage`. Otherwise they differ, and all are kept. A network with no
    `blocks` is kept whole.
    """
    model, deeper = (candidate.network(channels=1, cells_per_stage=cells, literal=True) for cells in (1, 2))
    if "blocks" not in dict(model.named_children()):
        return model, images.size(1)
    blocks, more = (list(each.get_submodule("blocks").children()) for each in (model, deeper))
    widths = []
    with blocks[0].register_forward_pre_hook(lambda _, inputs: widths.append(inputs[0].size(1))), torch.no_grad():
        model(images)
    return nn.Sequential(*blocks[: 1 if len(more) > len(blocks) else None], _Head()), widths[0]


class _Head(nn.Module):
    """A new BatchNorm of any width, and a ReLU."""

    def forward(self, x: Tensor) -> Tensor:
        return F.batch_norm(x, None, None, training=True).relu()


def crops(images: Tensor, seed: int) -> Tensor:
    """Cut 3,000 squares of 3 x 3 pixels from the images in turn, each at a random place and from a random channel."""
    count, channels, height, width = images.shape
    bounds = [channels, height - _REGION_SIDE + 1, width - _REGION_SIDE + 1]
    draws = np.random.default_rng(seed).integers(bounds, size=(_REGION_INPUTS, 3))
    channel, top, left = torch.from_numpy(draws).to(images.device).T
    squares = images.unfold(2, _REGION_SIDE, 1).unfold(3, _REGION_SIDE, 1)
    return squares[torch.arange(_REGION_INPUTS, device=images.device) % count, channel, top, left][:, None]


def ntk_condition(model: nn.Module, inputs: Samples) -> float:
    """Compute the condition number of J J', where J_i is the weight gradient of sample i's summed logits."""
    weights = [each for name, each in model.named_parameters() if each.requires_grad and "bias" not in name]
    logits = predictions(call(model, inputs))
    totals = logits.reshape(len(logits), -1).sum(1)
    jacobian = in_float64(torch.stack([flat_gradient(total, weights, retain_graph=True) for total in totals]))
    lowest, *_, highest = torch.linalg.eigvalsh(jacobian @ jacobian.T).tolist()
    return highest / lowest if lowest > 0 else math.inf


def linear_regions(model: nn.Module, inputs: Samples) -> int:
    """Count the distinct patterns of active units that the inputs give."""
    patterns: list[Tensor] = []
    visit_units(model, inputs, patterns.append)
    return len({row.tobytes() for row in torch.cat(patterns, 1).cpu().numpy()})
