"""Telling a candidate's own failure from that of its device."""

import torch

from gene_nas.devices.choosing import backend_of
from gene_nas.errors import UserError

_CPU_MESSAGES = "can't allocate memory", "not enough memory", "std::bad_alloc", "could not create a primitive"
_GPU_MESSAGES = "MPS backend out of memory", "CUDA error: out of memory", "_STATUS_ALLOC_FAILED"


def is_gpu_full(error: Exception) -> bool:
    """Say whether an allocation on a GPU failed, in torch's allocator or in a library's."""
    return isinstance(error, torch.OutOfMemoryError) or _says(error, _GPU_MESSAGES)


def is_out_of_memory(error: Exception) -> bool:
    """Say whether an allocation failed. On a CPU, torch and oneDNN raise a plain RuntimeError for that."""
    return isinstance(error, MemoryError) or is_gpu_full(error) or _says(error, _CPU_MESSAGES)


def _says(error: Exception, messages: tuple[str, ...]) -> bool:
    return isinstance(error, RuntimeError) and any(message in str(error) for message in messages)


def is_broken(device: torch.device) -> bool:
    """Say whether this process can no longer use the device, as after an error in a CUDA kernel.

    The error's type does not tell: cuBLAS and cuDNN report the same fault as a plain RuntimeError.
    """
    try:
        _try_out(device)
    except RuntimeError as error:
        return not is_gpu_full(error)
    return False


def require_working(device: torch.device) -> None:
    """Raise a `UserError` if this process cannot compute on the device, as when other processes hold all of it."""
    try:
        _try_out(device)
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        advice = "If the card is nearly full or admits one process at a time, lower `workers_per_gpu`"
        raise UserError(f"{device} cannot be used: {cause}. {advice}") from error


def _try_out(device: torch.device) -> None:
    backend_of(device).synchronize(device)
    torch.ones(1, device=device).item()
