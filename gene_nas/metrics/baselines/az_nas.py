"""AZ-NAS's three measurements (Lee and Ham, 2024), from the feature maps around the network's `blocks`."""

import math
import statistics
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from gene_nas.devices import in_float64
from gene_nas.errors import UserError
from gene_nas.metrics.metric import Candidate

_IMAGES = 64


def az_nas(candidate: Candidate) -> dict[str, float]:
    """Measure `expressivity`, `progressivity` and `trainability` of a new full-size network, on images of noise."""
    model, side, maps = candidate.network(), candidate.shape.resolution, []
    if "blocks" not in dict(model.named_children()):
        raise UserError("AZ-NAS reads the feature maps between a network's `blocks`, and this model has no such module")
    blocks = list(model.get_submodule("blocks").children())
    blocks[0].register_forward_pre_hook(lambda _, inputs: maps.append(inputs[0]))
    for block in blocks:
        block.register_forward_hook(lambda _, inputs, output: maps.append(output))
    model(candidate.noise(_IMAGES, 3, side, side))
    entropies = [entropy(each.detach()) for each in maps]
    signs = {shape: candidate.noise(*shape).sign() for shape in {each.shape for each in maps}}
    return {
        "expressivity": sum(entropies),
        "progressivity": min(after - before for before, after in pairwise(entropies)),
        "trainability": statistics.fmean(isometry(x, y, signs[y.shape]) for x, y in pairwise(maps)),
    }


def entropy(features: Tensor) -> float:
    """Compute the entropy of the channels' covariance eigenvalues, scaled to sum to 1. A constant map has none."""
    variances = torch.linalg.eigvalsh(in_float64(_by_channel(features).T.cov())).clamp_min(0)
    return torch.special.entr(variances / variances.sum()).sum().item() if variances.any() else 0.0


def isometry(x: Tensor, y: Tensor, v: Tensor) -> float:
    """Compute 2 - s - 1/s, for the top singular value s of the mean of u v', where u is v sent back from y to x.

    It is minus infinity for a block that is the identity or passes nothing back.
    """
    u = torch.autograd.grad(y, x, v, retain_graph=True, allow_unused=True)[0] if x.requires_grad and y.grad_fn else None
    if u is None or not u.any() or torch.equal(u, v):
        return -math.inf
    u, v = _by_channel(F.pixel_unshuffle(u, x.shape[-1] // y.shape[-1])), _by_channel(v)
    s = torch.linalg.matrix_norm(in_float64(u.T @ v / len(v)), 2).item()
    return 2 - s - 1 / s


def _by_channel(features: Tensor) -> Tensor:
    return features.movedim(1, -1).flatten(0, -2)
