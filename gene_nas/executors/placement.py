"""Where a search runs: how many workers fit, and what each one holds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gene_nas.devices import CHUNK_MEMORY_SHARE, parse_device
from gene_nas.errors import UserError, require_positive, require_range
from gene_nas.executors.protocol import Node

_MOST_WORKERS_PER_GPU = 64
_WORKER_GPU_MEMORY = 3 * 2**30  # an allowance for a process's context, its data and a training
_ASSUMED_GPU_MEMORY = 16 * 2**30
_MOST_THREADS = 1024
_LONGEST_TIMEOUT = 1_000_000
_RAY_RESOURCE_UNITS = 10_000  # Ray counts in ten-thousandths


class Slots(NamedTuple):
    """So many workers, each reserving `cpus` and `gpus`."""

    workers: int
    cpus: int
    gpus: float


@dataclass(frozen=True, kw_only=True)
class Placement:
    """The workers that a search asks for."""

    workers: int | None = None
    device: str = "auto"
    threads: int = 1
    workers_per_gpu: int | None = None
    ray_address: str | None = None
    timeout: float | None = None  # minutes, for one candidate in one stage
    own_modules: bool = False  # whether workers need the user's modules, as they do for the user's space

    def __post_init__(self) -> None:
        if self.workers is not None:
            require_range("workers", self.workers, 1)
        if self.timeout is not None:
            require_positive("timeout", self.timeout)
            require_range("timeout", self.timeout, 0, _LONGEST_TIMEOUT)
        require_range("threads", self.threads, 1, _MOST_THREADS)
        if self.workers_per_gpu is not None:
            require_range("workers_per_gpu", self.workers_per_gpu, 1, _MOST_WORKERS_PER_GPU)
        kind, index = parse_device(self.device)
        if self.ray_address and (index is not None or kind not in ("auto", "cpu", "cuda")):
            raise UserError(f"device {self.device} is for this machine alone: on a cluster, give auto, cpu or cuda")

    def slots(self, nodes: Sequence[Node], jobs: int) -> Slots:
        """Return the workers to start. Refuses what does not fit, for which Ray would wait for ever."""
        kind, _ = parse_device(self.device)
        gpus = 0 if kind == "cpu" else sum(node.gpus for node in nodes)
        if gpus:
            fitting = min(_workers_per_gpu(node, self.threads) for node in nodes if node.gpus)
            per_gpu = self.workers_per_gpu or (_MOST_WORKERS_PER_GPU if self.workers else fitting)
            room, reason = gpus * per_gpu, f"{gpus} GPUs, at `workers_per_gpu` {per_gpu}"
        elif kind not in ("auto", "cpu"):
            raise UserError(f"device {self.device} is not available: no {kind.upper()} GPU was found")
        else:
            room = sum(node.cpus // self.threads for node in nodes)
            reason = f"{sum(node.cpus for node in nodes)} cores, at `threads` {self.threads}"
        wanted = self.workers or max(room, 1)
        if wanted > room:
            raise UserError(f"cannot start {wanted} workers: there is room for {room} ({reason})")
        workers = min(wanted, jobs)
        if not gpus:
            return Slots(workers, self.threads, 0)
        # Ray fills one card before it opens the next, so each worker reserves the largest share that lets all fit.
        return Slots(workers, 0, _RAY_RESOURCE_UNITS // math.ceil(workers / gpus) / _RAY_RESOURCE_UNITS)


def _workers_per_gpu(node: Node, threads: int) -> int:
    """Return how many workers each card of a machine has memory and cores for."""
    memory = node.gpu_memory or _ASSUMED_GPU_MEMORY
    by_memory = int(memory / (_WORKER_GPU_MEMORY + CHUNK_MEMORY_SHARE * memory))
    return max(1, min(by_memory, node.cpus // (threads * node.gpus)))
