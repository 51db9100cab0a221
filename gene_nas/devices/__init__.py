"""The one place that knows what differs between a CPU, a CUDA card and Apple's MPS."""

from gene_nas.devices.backend import CHUNK_MEMORY_SHARE, Backend
from gene_nas.devices.choosing import (
    backend_of,
    describe,
    hide_gpus,
    parse_device,
    resolve_device,
    usable_gpus,
    visible_devices,
)
from gene_nas.devices.failures import is_broken, is_gpu_full, is_out_of_memory, require_working
from gene_nas.devices.numerics import reproducible, sound_numerics
from gene_nas.devices.tensors import float64_device, in_float64, require_float64, send, widest_float

__all__ = [
    "CHUNK_MEMORY_SHARE",
    "Backend",
    "backend_of",
    "describe",
    "float64_device",
    "hide_gpus",
    "in_float64",
    "is_broken",
    "is_gpu_full",
    "is_out_of_memory",
    "parse_device",
    "reproducible",
    "require_float64",
    "require_working",
    "resolve_device",
    "send",
    "sound_numerics",
    "usable_gpus",
    "visible_devices",
    "widest_float",
]
