"""What runs the jobs: this process, a child of it, or Ray."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple, Protocol

from gene_nas.errors import UserError
from gene_nas.trial import WORKER_DIED, Hardware, Job, Trial


class Runner(Protocol):
    """A worker, as an executor sees it."""

    hardware: Hardware

    def run(self, job: Job) -> Trial: ...


MakeRunner = Callable[[], Runner]


class Station(NamedTuple):
    """Where a worker stands. `gpu` is the one that Ray gave it."""

    hardware: Hardware
    node: str = "local"
    address: str | None = None
    gpu: str | None = None

    def stamp(self, trial: Trial) -> Trial:
        return replace(trial, node=self.node, device=self.hardware.device, gpu=self.gpu)


class Executor(Protocol):
    stations: list[Station]

    def run(self, jobs: Iterable[Job]) -> Iterator[Trial]:
        """One trial for each job, in the order in which they end. A job is drawn only when it can start.

        After each trial the jobs are asked again, even if they had run out.
        """


class InProcess:
    def __init__(self, make_runner: MakeRunner) -> None:
        self._runner = make_runner()
        self.stations = [Station(self._runner.hardware)]

    def run(self, jobs: Iterable[Job]) -> Iterator[Trial]:
        return (self.stations[0].stamp(self._runner.run(job)) for job in jobs)


def died(job: Job, cause: str | None) -> Trial:
    return Trial(index=job.index, arch=job.arch, status="failed", reason=f"{WORKER_DIED}: {cause}")


def timed_out(job: Job, minutes: float | None) -> Trial:
    return Trial(index=job.index, arch=job.arch, status="failed", reason=f"it ran past --timeout {minutes:g} minutes")


def spoils_worker(trial: Trial) -> bool:
    """After an error in a CUDA kernel, every later call of that process fails too."""
    return (trial.reason or "").startswith("AcceleratorError")


def unpicklable(cause: BaseException) -> UserError:
    return UserError(f"the space cannot be pickled for the workers ({cause}): give --workers 1, and no --timeout")
