"""The device that a worker computes on."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from gene_nas.errors import UserError
from gene_nas.trial import Hardware

_FIRST_GPU_WITH_BFLOAT16 = 8


def resolve_device(name: str) -> torch.device:
    """`auto` is the first GPU if there is one."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return torch.device(name)
    index, count = int(name.partition(":")[2] or 0), torch.cuda.device_count()
    if index >= count:
        raise UserError(f"device {name} is not available: this build of torch sees {count} CUDA devices")
    return torch.device("cuda", index)


def describe(device: torch.device, threads: int) -> Hardware:
    if device.type == "cuda":
        gpu = torch.cuda.get_device_properties(device)
        return Hardware(str(device), gpu.name, threads, gpu.major >= _FIRST_GPU_WITH_BFLOAT16)
    cpu = torch.cpu.get_capabilities()
    native = any(cpu.get(feature) for feature in ("avx512_bf16", "amx_bf16"))
    name = f"{cpu.get('cpu_name') or platform.machine()} ({torch.backends.cpu.get_cpu_capability()})"
    return Hardware("cpu", name, threads, native)


@contextmanager
def reproducible(device: torch.device, threads: int) -> Iterator[None]:
    """A fixed thread count, deterministic convolutions and no TF32, so that float32 is true float32."""
    before = torch.get_num_threads(), torch.get_float32_matmul_precision()
    torch.set_num_threads(threads)
    torch.set_float32_matmul_precision("highest")
    try:
        with (
            torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True, allow_tf32=False),
            torch.random.fork_rng([device] if device.type == "cuda" else []),
        ):
            yield
    finally:
        torch.set_num_threads(before[0])
        torch.set_float32_matmul_precision(before[1])
