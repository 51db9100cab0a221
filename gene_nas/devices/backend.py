"""What the rest of the package may ask about a kind of device. The answers here are the CPU's."""

import platform
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from gene_nas.devices.repairs import Repair

Result = TypeVar("Result")

CHUNK_MEMORY_SHARE = 1 / 16  # of a GPU's memory, for one worker's chunk of per-sample gradients


class Backend:
    """A kind of device. A subclass overrides whatever differs from a CPU.

    Attributes:
        has_float64: Whether its tensors can be float64.
        has_graphs: Whether `capture` works.
        is_automatic: Whether the device name `auto` prefers it to the CPU.
        favours_channels_last: Whether its convolutions should be given channels-last tensors.
        copies_in_background: Whether a copy from the host is safe without waiting for its end.
        dispatch_key: Torch's name for its kernels.
        repairs: What replaces those of its kernels that are known to be faulty.
    """

    has_float64 = True
    has_graphs = False
    is_automatic = False
    favours_channels_last = True
    copies_in_background = False
    dispatch_key = "CPU"
    repairs: Sequence[Repair] = ()

    def count(self) -> int:
        """Return how many such devices torch sees, whether or not it can use them."""
        return 1

    def why_unusable(self, index: int) -> str | None:
        """Say why torch cannot compute on a device that it sees, or return None if it can."""
        return None

    def name(self, device: torch.device) -> str:
        name = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
        return f"{name} ({torch.backends.cpu.get_cpu_capability()})"

    def details(self, device: torch.device) -> str:
        """Describe the device for a bug report."""
        memory, native = self.memory(device), "native" if self.has_native_bfloat16(device) else "no native"
        return ", ".join([self.name(device), *([f"{memory / 2**30:.0f} GiB"] if memory else []), f"{native} bfloat16"])

    def has_native_bfloat16(self, device: torch.device) -> bool:
        return any(torch.cpu.get_capabilities().get(feature) for feature in ("avx512_bf16", "amx_bf16"))

    def memory(self, device: torch.device) -> int | None:
        """Return the bytes of the device's own memory, or None if it has only the host's."""
        return None

    def generator(self, device: torch.device) -> torch.Generator:
        """Return the generator that random operations on the device draw from."""
        return torch.default_generator

    def synchronize(self, device: torch.device) -> None:
        """Wait until the device has done all that it was given."""

    def release_memory(self) -> None:
        """Hand the memory that torch keeps in reserve back to the other processes on the device."""

    def staged(self, tensor: Tensor) -> Tensor:
        """Return a CPU tensor in the memory from which the device copies best."""
        return tensor

    def showing(self, devices: Sequence[torch.device]) -> dict[str, str]:
        """Return the environment variables under which a new process sees these devices of this kind alone."""
        return {}

    def capture(self, device: torch.device, work: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
        """Record the kernels that `work` launches, and return what replays them, and the tensors that they fill.

        `work` may be called more than once, so the caller undoes its effects.
        """
        raise NotImplementedError
