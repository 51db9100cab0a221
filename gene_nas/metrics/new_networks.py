"""What a new network goes through before its first pass: it gets Kaiming weights, and moves to its device.

A screen builds thousands of networks and runs each once or twice, so these steps cost as much as the passes do.
"""

import gc
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch
from torch import Tensor, nn

from gene_nas.devices import send

_MOVED_TOGETHER_UP_TO = 2**20  # entries; a larger tensor is worth a copy of its own


@contextmanager
def collector_paused() -> Iterator[None]:
    """Hold off the garbage collector, which a network's thousands of new dictionaries would set off again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def kaiming(model: nn.Module, mode: Literal["fan_in", "fan_out"]) -> None:
    """Give a model's convolutions and linear layers Kaiming-normal weights and zero biases."""
    for module in model.modules():
        if isinstance(module, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(module.weight, mode=mode, nonlinearity="relu")
            if module.bias is not None:
                nn.init.zeros_(module.bias)


def moved(model: nn.Module, device: torch.device) -> nn.Module:
    """Move a model as `model.to(device)` does, but with one copy for all small tensors of a type, and not one each."""
    with torch.no_grad():
        everywhere = (own for module in model.modules() for own in (module._parameters, module._buffers))
        tensors = {id(each): each for own in everywhere for each in own.values() if each is not None}
        if device.type == "cpu" and all(tensor.is_cpu for tensor in tensors.values()):
            return model
        by_type = defaultdict(list)
        for tensor in tensors.values():
            is_plain = type(tensor) in (Tensor, nn.Parameter) and tensor.layout == torch.strided
            is_plain &= tensor.device != device and not tensor.is_quantized
            if is_plain and 0 < tensor.numel() <= _MOVED_TOGETHER_UP_TO:
                by_type[tensor.dtype, tensor.device].append(tensor)
        copies = {}
        for group in by_type.values():
            parts = send(torch.cat([each.flatten() for each in group]), device).split([each.numel() for each in group])
            for tensor, part in zip(group, parts, strict=True):
                copies[id(tensor)] = torch.empty_like(tensor, device=device).copy_(part.view(tensor.shape))
    return send(model._apply(lambda tensor: copies.get(id(tensor), tensor)), device)
