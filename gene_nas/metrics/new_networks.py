"""What a new network goes through before its first pass: it gets Kaiming weights, and moves to its device.

A screen builds thousands of networks and runs each once or twice, so these steps cost as much as the passes do.
"""

import gc
import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch
from torch import Tensor, nn

from gene_nas.devices import send

_DRAWN_TOGETHER_FROM = 2048  # entries; below that, the extra operations cost more than they save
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


@torch.no_grad()
def kaiming(model: nn.Module, mode: Literal["fan_in", "fan_out"]) -> None:
    """Give a model zero biases, and the weights that `nn.init.kaiming_normal_` draws with the ReLU gain."""
    draws_in_pairs = _draws_by_box_muller()
    for module in model.modules():
        if isinstance(module, nn.Conv2d | nn.Linear):
            weight = module.weight
            if draws_in_pairs and _is_drawn_singly(weight):
                fan = weight.numel() // weight.size(0 if mode == "fan_in" else 1)
                in_memory_order = weight.permute(0, 2, 3, 1).view(-1, 2)
                _box_muller(in_memory_order, math.sqrt(2) / math.sqrt(fan))
            else:
                nn.init.kaiming_normal_(weight, mode=mode, nonlinearity="relu")
                if weight.numel() % 2:
                    draws_in_pairs = _draws_by_box_muller()
            if module.bias is not None:
                nn.init.zeros_(module.bias)


def _is_drawn_singly(weight: Tensor) -> bool:
    """Say whether this is a large channels-last weight, which `normal_` fills one entry at a time."""
    return (
        weight.numel() >= _DRAWN_TOGETHER_FROM
        and weight.numel() % 2 == 0
        and weight.is_cpu
        and weight.dtype == torch.float32
        and weight.is_contiguous(memory_format=torch.channels_last)
        and not weight.is_contiguous()
    )


def _box_muller(pairs: Tensor, deviation: float) -> None:
    """Fill rows of two with the normal values that torch would draw singly, from the same stretch of the generator."""
    uniform = torch.rand(len(pairs), 2, dtype=torch.float64)
    angle = uniform[:, 0] * (2 * math.pi)
    radius = uniform[:, 1].neg().log1p_().mul_(-2).sqrt_()
    pairs[:, 0] = angle.cos().mul_(radius).mul_(deviation)
    pairs[:, 1] = angle.sin_().mul_(radius).mul_(deviation)


def _draws_by_box_muller() -> bool:
    """Try both ways on one pair. They differ while the generator holds the second half of an earlier pair."""
    state, ours = torch.get_rng_state(), torch.empty(1, 2)
    torchs = torch.empty(1, 2).normal_()
    torch.set_rng_state(state)
    _box_muller(ours, 1.0)
    torch.set_rng_state(state)
    return torch.equal(ours, torchs)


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
