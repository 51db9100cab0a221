"""Timing contestants in turns, each in a process of its own, so that drift hits all alike and memory is their own."""

import resource
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import torch

from gene_nas.devices import reproducible, resolve_device

Work = Callable[[], object]

_prepared: list[Work] = []


class Timing(NamedTuple):
    """The median of the rounds, and the peak of the whole process, or on a GPU of its tensors."""

    seconds: float
    rounds: int
    peak_gb: float

    def __str__(self) -> str:
        return f"{self.seconds:.3g} s ({self.rounds}), {self.peak_gb:.2f} GB"


def timed(work: Work) -> float:
    _wait()
    start = time.perf_counter()
    work()
    _wait()
    return time.perf_counter() - start


def race(contestants: Mapping[str, Callable[[], Work]], device: str, rounds: int, seconds: float) -> dict[str, Timing]:
    """A contestant prepares its work once, untimed. It leaves after `rounds` turns or `seconds` of work."""
    times: dict[str, list[float]] = {name: [] for name in contestants}
    results = {}
    with ExitStack() as stack:
        processes = {name: stack.enter_context(own_process()) for name in contestants}
        for started in [process.submit(prepare, contestants[name], device) for name, process in processes.items()]:
            started.result()
        while processes:
            for name, process in list(processes.items()):
                times[name].append(process.submit(take_turn, device).result())
                if len(times[name]) == rounds or sum(times[name]) > seconds:
                    peak = process.submit(_peak_gb, device).result()
                    results[name] = Timing(statistics.median(times[name]), len(times[name]), peak)
                    processes.pop(name).shutdown()
    return results


def own_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, get_context("spawn"))


def prepare(contestant: Callable[[], Work], device: str) -> None:
    with reproducible(resolve_device(device), 1):
        torch.manual_seed(0)
        _prepared.append(contestant())


def take_turn(device: str) -> float:
    with reproducible(resolve_device(device), 1):
        return timed(_prepared[-1])


def _wait() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def _peak_gb(device: str) -> float:
    if device != "cpu":
        return torch.cuda.max_memory_allocated() / 1e9
    if sys.platform == "linux":  # where ru_maxrss starts from the parent's peak
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9
