"""NVIDIA's cards, and AMD's under ROCm, which torch also calls `cuda`."""

import gc
import os
import re
import subprocess
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache

import torch
from torch import Tensor

from gene_nas.devices import repairs
from gene_nas.devices.backend import Backend, Result
from gene_nas.devices.recurrent import RECURRENT_LAYERS

_FIRST_WITH_BFLOAT16 = 8
_INSTALLING = "install a build of torch for it, from https://pytorch.org/get-started/locally/"


class Cuda(Backend):
    """The CUDA backend. Asking what a card is creates no context on it, so the search's own process takes no memory."""

    has_graphs = is_automatic = copies_in_background = True
    dispatch_key = "CUDA"
    repairs = (
        *repairs.on_contiguous("avg_pool2d_backward"),  # shifted if padded and channels-last: pytorch/pytorch#188344
        *repairs.ORDERED_SUMS,
        *RECURRENT_LAYERS,
    )

    def count(self) -> int:
        return torch.cuda.device_count()

    def why_unusable(self, index: int) -> str | None:
        with warnings.catch_warnings(action="ignore"):  # torch would say the same at length
            if not torch.cuda.is_available():
                return f"its driver does not start under CUDA {torch.version.cuda}: update the driver, or {_INSTALLING}"
            major, minor = torch.cuda.get_device_capability(index)
        if torch.version.hip or has_kernels_for((major, minor), torch.cuda.get_arch_list()):
            return None
        return f"torch {torch.__version__} has no kernels for compute capability {major}.{minor}: {_INSTALLING}"

    def name(self, device: torch.device) -> str:
        return torch.cuda.get_device_properties(device).name

    def details(self, device: torch.device) -> str:
        major, minor = torch.cuda.get_device_capability(device)
        libraries = f"CUDA {torch.version.cuda or torch.version.hip}, cuDNN {torch.backends.cudnn.version()}"
        return f"{super().details(device)}, compute capability {major}.{minor}, {libraries}, driver {_driver()}"

    def has_native_bfloat16(self, device: torch.device) -> bool:
        return torch.cuda.get_device_properties(device).major >= _FIRST_WITH_BFLOAT16

    def memory(self, device: torch.device) -> int:
        return torch.cuda.get_device_properties(device).total_memory

    def generator(self, device: torch.device) -> torch.Generator:
        torch.cuda.init()
        return torch.cuda.default_generators[torch.cuda.current_device() if device.index is None else device.index]

    def synchronize(self, device: torch.device) -> None:
        torch.cuda.synchronize(device)

    def release_memory(self) -> None:
        torch.cuda.empty_cache()

    def staged(self, tensor: Tensor) -> Tensor:
        return tensor.pin_memory() if tensor.layout == torch.strided and tensor.is_contiguous() else tensor

    def showing(self, devices: Sequence[torch.device]) -> dict[str, str]:
        listed = os.environ.get("CUDA_VISIBLE_DEVICES")
        names = (listed.split(",")[device.index].strip() if listed else str(device.index) for device in devices)
        return {"CUDA_VISIBLE_DEVICES": ",".join(names)}

    def capture(self, device: torch.device, work: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
        graph, own, side = torch.cuda.CUDAGraph(), torch.cuda.current_stream(device), _capturing_stream(device)
        side.wait_stream(own)
        try:
            with torch.cuda.device(device), torch.cuda.stream(side):
                work()  # cuBLAS and cuDNN set up each stream on first use, which a capture cannot hold
                self.synchronize(device)
                torch.cuda.empty_cache()  # the graph gets a pool of its own
                with _capturing(graph, device, self.generator(device)):
                    result = work()
        finally:
            own.wait_stream(side)
        return graph.replay, result


def has_kernels_for(capability: tuple[int, int], built_for: Sequence[str]) -> bool:
    """Say whether a build of torch runs on a card. Machine code serves one major version, and PTX all later ones.

    >>> has_kernels_for((7, 0), ["sm_75", "sm_80", "compute_120"]), has_kernels_for((8, 9), ["sm_75", "sm_80"])
    (False, True)
    """
    targets = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(built_for))
    return not targets or any(
        (int(major), int(minor)) <= capability and (kind == "compute" or int(major) == capability[0])
        for kind, major, minor in targets
    )


def _driver() -> str:
    with suppress(OSError, subprocess.SubprocessError):
        command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
        return subprocess.run(command, capture_output=True, text=True, timeout=10, check=True).stdout.partition("\n")[0]
    return "unknown"


@cache
def _capturing_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@contextmanager
def _capturing(graph: torch.cuda.CUDAGraph, device: torch.device, generator: torch.Generator) -> Iterator[None]:
    """Capture a block. `torch.cuda.graph` would leave the process unusable after a capture that fails.

    On torch 2.11 to 2.13, a capture that CUDA refuses still keeps its memory until the process ends.
    """
    pool, spare_state, was_collecting = torch.cuda.graph_pool_handle(), generator.clone_state(), gc.isenabled()
    gc.disable()  # freeing an older graph would spoil this one
    try:
        graph.capture_begin(pool, capture_error_mode="thread_local")  # a DataLoader's thread may pin memory
        try:
            yield
        finally:
            graph.capture_end()
    except BaseException:
        generator.graphsafe_set_state(spare_state)  # its own may be stuck in the capture: pytorch/pytorch#171263
        with suppress(RuntimeError):  # if the capture ended well, this is done already
            torch._C._cuda_endAllocateToPool(device.index, pool)
        raise
    finally:
        if was_collecting:
            gc.enable()
