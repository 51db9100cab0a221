"""What runs the jobs: this process, child processes, or Ray."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple, Protocol

from gene_nas.errors import UserError
from gene_nas.trial import Hardware, Job, Trial


class Runner(Protocol):
    """A worker, as an executor sees it."""

    hardware: Hardware

    def run(self, job: Job) -> Trial: ...


MakeRunner = Callable[[], Runner]


class Node(NamedTuple):
    """A machine. `gpu_memory` is the bytes of its smallest card, which a cluster does not tell."""

    cpus: int
    gpus: int
    gpu_memory: int | None = None


class WorkerInfo(NamedTuple):
    """Where a worker runs. `gpu` is the one that it was given, where there was a choice."""

    hardware: Hardware
    node: str = "local"
    address: str | None = None
    gpu: str | None = None

    def stamp(self, trial: Trial) -> Trial:
        return replace(trial, node=self.node, device=self.hardware.device, gpu=self.gpu)


class Executor(Protocol):
    """Hands jobs to workers, and turns a death or a timeout into a failed trial."""

    workers: list[WorkerInfo]

    def run(self, jobs: Iterable[Job]) -> Iterator[Trial]:
        """Yield one trial for each job, in the order in which they end. A job is drawn only when it can start.

        After each trial the jobs are asked again, even if they had run out.
        """


class InProcess:
    """Runs jobs one after another in the search's own process."""

    def __init__(self, make_runner: MakeRunner) -> None:
        self._runner = make_runner()
        self._spoiling: Trial | None = None
        self.workers = [WorkerInfo(self._runner.hardware)]

    def run(self, jobs: Iterable[Job]) -> Iterator[Trial]:
        """Yield a trial for each job. Raises `UserError` once the GPU is unusable, since every job would then fail."""
        for job in jobs:
            if self._spoiling:
                raise UserError(
                    f"{self._spoiling.arch} left the GPU unusable in this process ({self._spoiling.reason}). "
                    "Resume in child processes, which are replaced after such an error: leave out `workers`"
                )
            trial = self.workers[0].stamp(self._runner.run(job))
            if spoils_worker(trial):
                self._spoiling = trial
            yield trial


def died(job: Job, cause: str | None) -> Trial:
    return job.failed("worker_died", f"its worker died: {cause}")


def timed_out(job: Job, minutes: float | None) -> Trial:
    return job.failed("timeout", f"it ran past the timeout of {minutes:g} minutes")


def spoils_worker(trial: Trial) -> bool:
    """Return whether the worker must be replaced: after an error in a CUDA kernel, every later call fails too."""
    return trial.failure == "device_error"
