"""Apple's GPUs, through Metal Performance Shaders."""

import platform

import torch

from gene_nas.devices import repairs
from gene_nas.devices.backend import Backend


class Mps(Backend):
    """The MPS backend. It is taken only when it is asked for by name."""

    has_float64 = favours_channels_last = False
    dispatch_key = "MPS"
    # On channels-last tensors these abort, fail or are silently wrong: pytorch/pytorch#175189, #175190 and #140902.
    repairs = repairs.on_contiguous(
        "native_batch_norm_backward", "avg_pool2d_backward", "_adaptive_avg_pool2d_backward", "convolution_backward"
    )

    def count(self) -> int:
        return torch.mps.device_count()

    def name(self, device: torch.device) -> str:
        return f"{torch.cpu.get_capabilities().get('cpu_name') or platform.machine()} (MPS)"

    def has_native_bfloat16(self, device: torch.device) -> bool:
        return False

    def memory(self, device: torch.device) -> int:
        return torch.mps.recommended_max_memory()

    def generator(self, device: torch.device) -> torch.Generator:
        return torch.mps._get_default_mps_generator()

    def synchronize(self, device: torch.device) -> None:
        torch.mps.synchronize()

    def release_memory(self) -> None:
        torch.mps.empty_cache()
