"""The optimiser for weights that have been trained before."""

from collections.abc import Iterable

import torch
from torch import nn

_RELATIVE_RATE = 2e-3
_HEAD_RATE = 3e-3
_NORMS = (nn.modules.batchnorm._BatchNorm, nn.LayerNorm, nn.GroupNorm)


def relative_groups(weights: Iterable[nn.Parameter], relative_rate: float = _RELATIVE_RATE) -> list[dict]:
    """Return a parameter group for each tensor, whose rate is in proportion to the size of its values.

    Checkpoints of one architecture differ tenfold in that size, so no one rate would fit them all.
    """
    return [{"params": [each], "lr": relative_rate * each.detach().square().mean().sqrt().item()} for each in weights]


def adamw(groups: list[dict]) -> torch.optim.Optimizer:
    """Return AdamW without weight decay, which would pull the weights away from what they know."""
    return torch.optim.AdamW(groups, weight_decay=0, fused=True)


def tuning_optimizer(model: nn.Module) -> torch.optim.Optimizer | None:
    """Return the optimiser for a model that has been trained before, or None if it is new.

    Training shows in the normalisation layers, whose scales and shifts start out all alike. The layers after the last
    such one are taken for a new head, which must learn far more quickly than the rest may move.

    >>> tuning_optimizer(nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4))) is None
    True
    """
    layers = list(model.modules())
    trained = [place for place, layer in enumerate(layers) if _is_trained_norm(layer)]
    if not trained:
        return None
    known = {id(each) for layer in layers[: trained[-1] + 1] for each in layer.parameters(recurse=False)}
    weights = [each for each in model.parameters() if each.requires_grad]
    groups = relative_groups(each for each in weights if id(each) in known)
    if head := [each for each in weights if id(each) not in known]:
        groups.append({"params": head, "lr": _HEAD_RATE})
    return adamw(groups) if groups else None


@torch.no_grad()
def _is_trained_norm(layer: nn.Module) -> bool:
    if not isinstance(layer, _NORMS) or layer.weight is None or layer.bias is None:
        return False
    return all(bool(each.min() < each.max()) for each in (layer.weight, layer.bias))
