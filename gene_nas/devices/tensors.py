"""Moving tensors to a device without waiting for it, and to wherever float64 exists."""

from typing import TypeVar

import torch
from torch import Tensor, nn

from gene_nas.devices.choosing import backend_of
from gene_nas.errors import UserError

Movable = TypeVar("Movable", Tensor, nn.Module)

_LARGEST_STAGED_BYTES = 2**26  # torch never frees pinned memory, so a whole data set is not put there


def send(value: Movable, device: torch.device) -> Movable:
    """Move a tensor or a model to a device. The host does not wait for the copy where that is safe."""
    backend = backend_of(device)
    if isinstance(value, Tensor) and value.is_cpu and value.numel() * value.element_size() <= _LARGEST_STAGED_BYTES:
        value = backend.staged(value)
    return value.to(device, non_blocking=backend.copies_in_background)


def float64_device(device: torch.device) -> torch.device:
    """Return where work that needs float64 is done: on the device, or on the CPU if the device has none."""
    return device if backend_of(device).has_float64 else torch.device("cpu")


def require_float64(device: torch.device, work: str) -> None:
    """Raise a `UserError` if the device has no float64, which all of this work needs."""
    if not backend_of(device).has_float64:
        raise UserError(f"{work} needs float64, which {device.type} does not have: use the CPU")


def in_float64(value: Movable) -> Movable:
    """Return a tensor in float64, on the CPU if its device has none. A model is changed in place."""
    first = value if isinstance(value, Tensor) else next(value.parameters(), torch.empty(0))
    return value.double() if backend_of(first.device).has_float64 else value.cpu().double()


def widest_float(device: torch.device) -> torch.dtype:
    """Return the type for a sum that should stay on the device, and that float32 holds well enough."""
    return torch.float64 if backend_of(device).has_float64 else torch.float32
