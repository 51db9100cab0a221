"""Where a search runs: how many workers fit, and what each one holds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gene_nas.devices import parse_device
from gene_nas.errors import UserError, require_positive, require_range

_MOST_WORKERS_PER_GPU = 64
_MOST_THREADS = 1024
_LONGEST_TIMEOUT = 1_000_000
_RAY_RESOURCE_UNITS = 10_000  # Ray counts in ten-thousandths


class Node(NamedTuple):
    cpus: int
    gpus: int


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
    workers_per_gpu: int = 1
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
        require_range("workers_per_gpu", self.workers_per_gpu, 1, _MOST_WORKERS_PER_GPU)
        if self.names_one_gpu and (self.ray_address or max(self.workers or 1, self.workers_per_gpu) > 1):
            raise UserError(f"device {self.device} is for one local worker: choose among GPUs by CUDA_VISIBLE_DEVICES")

    @property
    def names_one_gpu(self) -> bool:
        return parse_device(self.device)[1] is not None

    def slots(self, nodes: Sequence[Node], jobs: int) -> Slots:
        """Return the workers to start. Refuses what does not fit, for which Ray would wait for ever."""
        gpus = 0 if self.device == "cpu" else sum(node.gpus for node in nodes)
        if gpus:
            share = math.floor(_RAY_RESOURCE_UNITS / self.workers_per_gpu) / _RAY_RESOURCE_UNITS
            room = Slots(gpus * self.workers_per_gpu, 0, share)
            reason = f"{gpus} GPUs, at `workers_per_gpu` {self.workers_per_gpu}"
        elif self.device.startswith("cuda"):
            raise UserError(f"device {self.device} is not available: no CUDA GPU was found")
        else:
            room = Slots(sum(node.cpus // self.threads for node in nodes), self.threads, 0)
            reason = f"{sum(node.cpus for node in nodes)} cores, at `threads` {self.threads}"
        wanted = self.workers or max(room.workers, 1)
        if wanted > room.workers:
            raise UserError(f"cannot start {wanted} workers: there is room for {room.workers} ({reason})")
        return room._replace(workers=min(wanted, jobs))
