"""Working in this process, until the search proves long enough to repay the start of Ray."""

import logging
import statistics
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from torch.optim.optimizer import register_optimizer_step_post_hook

from gene_nas.errors import UserError
from gene_nas.executors.protocol import Executor, InProcess, MakeRunner
from gene_nas.trial import Job, Trial

RAY_START_SECONDS = 6.0
_FEWEST_TIMES = 3  # for a median that the imports of the first job do not sway

_logger = logging.getLogger(__name__)


class _Abandoned(BaseException):
    """Ends a training that is to start again on Ray. No worker takes it for the candidate's failure."""


class _Resumed:
    """A job that was drawn already, and then the others. Unlike `chain`, it asks again after they have run out."""

    def __init__(self, first: Job, others: Iterator[Job]) -> None:
        self._first, self._others = [first], others

    def __iter__(self) -> "_Resumed":
        return self

    def __next__(self) -> Job:
        return self._first.pop() if self._first else next(self._others)


class Deferred:
    """Runs jobs in this process, and moves to Ray for good once `room` workers would save more than its start costs.

    The work that is left is taken to be as much as has been done, or a typical job for each of the `candidates` that
    has had none, if that is more. A long training is not waited for: it starts again on Ray, with the same result.
    `workers` is changed in place by the move. If `start_ray` raises `UserError`, the search stays here.
    """

    def __init__(self, make_runner: MakeRunner, start_ray: Callable[[], Executor], room: int, candidates: int) -> None:
        self._executor: Executor = InProcess(make_runner)
        self._start_ray, self._candidates, self._is_settled = start_ray, candidates, False
        self._repaying_seconds = RAY_START_SECONDS / (1 - 1 / room)
        self._times: list[float] = []
        self.workers = list(self._executor.workers)

    def run(self, jobs: Iterable[Job]) -> Iterator[Trial]:
        fresh = iter(jobs)
        while not self._is_settled:
            if (job := next(fresh, None)) is None:
                return
            if job.is_baseline:  # the last job of a search
                yield from self._executor.run([job])
            elif not self._would_repay() and (trial := self._try_here(job)):
                yield trial
            else:
                self._move()
                fresh = _Resumed(job, fresh)
        yield from self._executor.run(fresh)

    def _would_repay(self, running: float = 0.0) -> bool:
        """Say whether to move, when the present job has been running for so many seconds."""
        times = self._times
        typical = running or (statistics.median(times) if len(times) >= _FEWEST_TIMES else 0.0)
        return max(sum(times) + running, typical * (self._candidates - len(times))) > self._repaying_seconds

    def _try_here(self, job: Job) -> Trial | None:
        """Return the job's trial, or None if it was abandoned."""
        start, thread = time.monotonic(), threading.get_ident()

        def after_step(*_: Any) -> None:
            running = time.monotonic() - start
            if running > RAY_START_SECONDS / 2 and threading.get_ident() == thread and self._would_repay(running):
                raise _Abandoned

        try:
            with register_optimizer_step_post_hook(after_step):
                (trial,) = self._executor.run([job])
        except _Abandoned:
            return None
        self._times.append(time.monotonic() - start)
        return trial

    def _move(self) -> None:
        self._is_settled = True
        try:
            self._executor = self._start_ray()
        except UserError as error:
            _logger.warning("The search goes on with one worker, since no more could be started: %s", error)
        self.workers[:] = self._executor.workers
