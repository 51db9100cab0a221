"""How many workers fit on a set of machines, and what each one holds."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from gene_nas.devices import CHUNK_MEMORY_SHARE, parse_device
from gene_nas.errors import UserError
from gene_nas.executors.protocol import Node
from gene_nas.spec.resources import MOST_WORKERS_PER_GPU, Resources

_WORKER_GPU_MEMORY = 3 * 2**30  # an allowance for a process's context and a training
_ASSUMED_GPU_MEMORY = 16 * 2**30
_RAY_RESOURCE_UNITS = 10_000  # Ray counts in ten-thousandths


class Allocation(NamedTuple):
    """So many workers, each reserving `cpus` and `gpus`."""

    workers: int
    cpus: int
    gpus: float


def allocate(resources: Resources, nodes: Sequence[Node], jobs: int, data_bytes: int = 0) -> Allocation:
    """Return the workers to start, each of which may keep `data_bytes` on its GPU. There are no more than jobs.

    Raises `UserError` for what does not fit, for which Ray would wait for ever.
    """
    kind, _ = parse_device(resources.device)
    if kind != "cpu" and any(node.gpus for node in nodes):
        return _on_gpus(resources, nodes, jobs, data_bytes)
    if kind not in ("auto", "cpu"):
        raise UserError(f"device {resources.device} is not available: no {kind.upper()} GPU was found")
    room = sum(node.cpus // resources.threads for node in nodes)
    cores = sum(node.cpus for node in nodes)
    workers = _wanted(resources, room, f"{cores} cores, at `threads` {resources.threads}")
    return Allocation(min(workers, jobs), resources.threads, 0)


def _on_gpus(resources: Resources, nodes: Sequence[Node], jobs: int, data_bytes: int) -> Allocation:
    if resources.workers_per_gpu:
        per_gpu = resources.workers_per_gpu
    elif resources.workers:
        per_gpu = MOST_WORKERS_PER_GPU
    else:
        per_gpu = min(_fitting_per_gpu(node, resources.threads, data_bytes) for node in nodes if node.gpus)
    gpus = sum(node.gpus for node in nodes)
    workers = min(_wanted(resources, gpus * per_gpu, f"{gpus} GPUs, at `workers_per_gpu` {per_gpu}"), jobs)
    # Ray fills one card before it opens the next, so each worker reserves the largest share that lets all fit.
    units = _RAY_RESOURCE_UNITS // math.ceil(workers / gpus)
    return Allocation(workers, 0, units / _RAY_RESOURCE_UNITS)


def _wanted(resources: Resources, room: int, reason: str) -> int:
    wanted = resources.workers or max(room, 1)
    if wanted > room:
        raise UserError(f"cannot start {wanted} workers: there is room for {room} ({reason})")
    return wanted


def _fitting_per_gpu(node: Node, threads: int, data_bytes: int) -> int:
    """Return how many workers each card of a machine has memory and cores for."""
    memory = node.gpu_memory or _ASSUMED_GPU_MEMORY
    by_memory = int(memory / (_WORKER_GPU_MEMORY + data_bytes + CHUNK_MEMORY_SHARE * memory))
    by_cores = node.cpus // (threads * node.gpus)
    return max(1, min(by_memory, by_cores))
