"""What a network is and does, in a few values by which it can be known again."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from gene_nas.devices import reproducible
from gene_nas.trial import Trial

Behaviour = dict[str, Any]

_IMAGES, _OUTPUTS = 4, 8


@dataclass(frozen=True, kw_only=True)
class Inspected(Trial):
    """The answer to a job that inspects."""

    behaviour: Behaviour | None


def behaviour(build: Callable[[], nn.Module], image_size: tuple[int, int]) -> Behaviour | None:
    """A hash of its layers, and its first outputs on fixed noise. None if it fails: its trial will say why."""
    with reproducible(torch.device("cpu"), 1):
        torch.manual_seed(0)
        noise = torch.randn(_IMAGES, 3, *image_size)
        try:
            with torch.enable_grad():
                model = build().cpu()
            with torch.no_grad():
                outputs = model(noise).float().nan_to_num().T.flatten()[:_OUTPUTS].tolist()
        except Exception:
            return None
    weights = [(name, tuple(each.shape), each.requires_grad) for name, each in model.named_parameters()]
    layers = re.sub(r"0x[0-9a-fA-F]{6,}", "", f"{model} {weights}")
    return {"layers": hashlib.sha256(layers.encode()).hexdigest(), "outputs": outputs}
