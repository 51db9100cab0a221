"""Workers in child processes, without Ray, which can be timed out and can die without ending the search."""

import logging
import math
import pickle
import queue
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from gene_nas.errors import UserError
from gene_nas.executors.child_process import ChildProcess, Event
from gene_nas.executors.idle import IdleWorkers
from gene_nas.executors.pickling import SharedPickle
from gene_nas.executors.protocol import MakeRunner, WorkerInfo, died, spoils_worker, timed_out
from gene_nas.trial import Job, Trial

_LONGEST_WAIT = 1.0  # seconds; on Windows, Ctrl-C does not interrupt a wait

_logger = logging.getLogger(__name__)


class WorkerSlot(NamedTuple):
    """The place of one worker: the environment variables that show it its GPU, and that GPU's number."""

    variables: Mapping[str, str] = {}
    gpu: str | None = None


class _Running(NamedTuple):
    job: Job
    deadline: float


class ChildExecutor:
    """Runs jobs in a child process for each slot. A process is replaced when it dies or takes too long.

    `make_runner` is called once in each process, and `timeout` is the most minutes that a job may take. Call `start`
    first and `close` at the end.
    """

    def __init__(self, make_runner: MakeRunner, timeout: float | None, slots: Sequence[WorkerSlot]) -> None:
        self._make_runner = make_runner
        self._timeout = timeout
        self._slots = slots
        self._scratch = TemporaryDirectory(prefix="gene-nas-", ignore_cleanup_errors=True)
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self._children: dict[ChildProcess, WorkerSlot] = {}
        self._started: dict[ChildProcess, WorkerInfo] = {}
        self._idle = IdleWorkers[ChildProcess]()
        self._running: dict[ChildProcess, _Running] = {}
        self._shown_warnings: dict[Any, Any] = {}
        self._start_errors: list[str] = []
        self.workers: list[WorkerInfo] = []

    def start(self) -> None:
        """Start the processes and build their runners. Raises `UserError` with the cause if none could be built."""
        try:
            self._pickled = SharedPickle.dump(self._make_runner, Path(self._scratch.name))
        except OSError as error:
            raise UserError(f"the workers' data cannot be written to {self._scratch.name}: {error}") from error
        for slot in self._slots:
            self._spawn(slot)
        while len(self._started) < len(self._children):
            self._wait()
        self.workers = [self._started[child] for child in self._children]

    def run(self, jobs: Iterable[Job]) -> Iterator[Trial]:
        """Yield a trial for each job. It is a failed one if the process died or ran out of time."""
        fresh = iter(jobs)
        while True:
            self._warn_of_start_errors()
            if not self._running:
                job = next(fresh, None)
                if job is None:
                    return
                self._idle.wake()
                while not self._idle:
                    self._wait()
                self._submit(job)
            while self._idle and (job := next(fresh, None)):
                self._submit(job)
            if trial := self._wait():
                yield trial

    def close(self) -> None:
        """End the processes."""
        for child in self._children:
            child.kill()
        self._scratch.cleanup()

    def _spawn(self, slot: WorkerSlot) -> None:
        child = ChildProcess(slot.variables, self._pickled.folder, self._events)
        self._children[child] = slot
        child.send(self._pickled)

    def _replace(self, child: ChildProcess) -> None:
        child.kill()
        self._idle.discard(child)
        del self._started[child]
        self._spawn(self._children.pop(child))

    def _submit(self, job: Job) -> None:
        child = self._idle.take()
        self._running[child] = _Running(job, time.monotonic() + 60 * (self._timeout or math.inf))
        child.send(job)

    def _wait(self) -> Trial | None:
        """Deal with the next thing that happens, and return the trial that it ends, if any."""
        deadline = min((each.deadline for each in self._running.values()), default=math.inf)
        seconds = min(deadline - time.monotonic(), _LONGEST_WAIT)
        try:
            child, answer = self._events.get(timeout=max(seconds, 0))
        except queue.Empty:
            return self._stop_late_job()
        if child not in self._children:  # it has been replaced
            return None
        value, error = self._read(child, answer)
        if child in self._running:
            return self._collect(child, value, error)
        if child in self._started:  # it died between two jobs
            self._replace(child)
        elif error:
            self._leave_out(child, error)
        else:
            self._started[child] = WorkerInfo(value, gpu=self._children[child].gpu)
            self._idle.add(child)
        return None

    def _read(self, child: ChildProcess, answer: bytes | None) -> tuple[Any, str | None]:
        """Return a child's value and its error, and give its warnings here, under the user's filters."""
        if answer is None:
            return None, child.kill()
        value, error, warned = pickle.loads(answer)
        for message, category, filename, line in warned:
            warnings.warn_explicit(message, category, filename, line, registry=self._shown_warnings)
        return value, error

    def _collect(self, child: ChildProcess, trial: Trial, error: str | None) -> Trial:
        job = self._running.pop(child).job
        worker = self._started[child]
        if error:
            trial = died(job, error)
        if error or spoils_worker(trial):
            self._replace(child)
        else:
            self._idle.add(child, trial)
        return worker.stamp(trial)

    def _stop_late_job(self) -> Trial | None:
        for child, (job, deadline) in self._running.items():
            if deadline <= time.monotonic():
                trial = self._started[child].stamp(timed_out(job, self._timeout))
                del self._running[child]
                self._replace(child)
                return trial
        return None

    def _leave_out(self, child: ChildProcess, cause: str) -> None:
        """Go on without a child that could not start, since a card may be partly taken or admit only one process."""
        child.kill()
        del self._children[child]
        if not self._children:
            raise UserError(f"a worker could not start: {cause}")
        self._start_errors.append(cause)

    def _warn_of_start_errors(self) -> None:
        if errors := self._start_errors:
            _logger.warning(
                "The search goes on without %d of its workers, which could not start: %s", len(errors), errors[0]
            )
            errors.clear()
