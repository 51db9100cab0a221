"""Workers in child processes, without Ray, which can be timed out and can die without ending the search."""

import logging
import math
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, NamedTuple

import cloudpickle
from joblib.externals import loky

from gene_nas.errors import UserError
from gene_nas.executors.protocol import MakeRunner, Runner, WorkerInfo, died, spoils_worker, timed_out, unpicklable
from gene_nas.executors.ray_cluster import environment
from gene_nas.trial import Hardware, Job, Trial

_runner: Runner  # exists in the child only
_logger = logging.getLogger(__name__)


class Seat(NamedTuple):
    """Where one child works: the environment variables that show it its GPU, and that GPU's number."""

    variables: Mapping[str, str] = {}
    gpu: str | None = None


class _Child:
    """One loky process, which can be started again after it is closed."""

    info: WorkerInfo

    def __init__(self, make_runner: bytes, seat: Seat) -> None:
        self._make_runner, self._seat = make_runner, seat
        self._pool: Any = None
        self._process: Any = None

    def begin(self) -> None:
        """Start the process, and let it build its runner in the background."""
        with environment({"PYTHONSAFEPATH": "1"}):  # a random.py in the current folder must not replace Python's
            arguments = os.getpid(), self._seat.variables
            self._pool = loky.ProcessPoolExecutor(max_workers=1, initializer=_detach, initargs=arguments)
            self._hardware = self._pool.submit(_build_runner, self._make_runner)
        (self._process,) = self._pool._processes.values()
        # While this end is open, loky waits for ever for the rest of a result whose sender was killed.
        self._pool._result_queue._writer.close()

    def await_runner(self) -> None:
        """Raise `UserError` with the cause if the runner could not be built."""
        if error := self._hardware.exception():
            ending = self.close()
            cause = ending if isinstance(error, loky.BrokenProcessPool) else str(error) or repr(error)
            raise UserError(f"a worker could not start: {cause}") from error
        self.info = WorkerInfo(self._hardware.result(), gpu=self._seat.gpu)

    def submit(self, job: Job) -> Future:
        if self._pool is None:
            self.begin()
            self.await_runner()
        try:
            return self._pool.submit(_run_job, job)
        except loky.BrokenProcessPool as broken:  # it died between two jobs
            failed: Future = Future()
            failed.set_exception(broken)
            return failed

    def collect(self, job: Job, future: Future) -> Trial:
        if error := future.exception():
            ending = self.close()
            return died(job, ending if isinstance(error, loky.BrokenProcessPool) else repr(error))
        if spoils_worker(trial := future.result()):
            self.close()
        return trial

    def close(self) -> str | None:
        """End the process and return how it ended, such as "Killed", or None if there was no process."""
        pool, self._pool = self._pool, None
        if pool is None:
            return None
        pool.shutdown(kill_workers=True)
        code = self._process.exitcode if self._process else None
        return signal.strsignal(-code) if code and code < 0 else f"exit code {code}"


class _Task(NamedTuple):
    child: _Child
    job: Job
    deadline: float


class ChildExecutor:
    """Runs jobs in a child process for each seat. A process is replaced when it dies or takes too long.

    `make_runner` is called once in each process, and `timeout` is the most minutes that a job may take. Call `start`
    first and `close` at the end. Raises `UserError` if `make_runner` cannot be pickled.
    """

    def __init__(self, make_runner: MakeRunner, timeout: float | None, seats: Sequence[Seat] = (Seat(),)) -> None:
        try:
            pickled = cloudpickle.dumps(make_runner)
        except (TypeError, pickle.PicklingError) as error:
            raise unpicklable(error) from error
        self._children, self._timeout = [_Child(pickled, seat) for seat in seats], timeout
        self.workers: list[WorkerInfo] = []

    def start(self) -> None:
        """Start the processes and build their runners. Raises `UserError` with the cause if none could be built.

        Those that fail are left out, since a card may be partly taken, or may admit only one process.
        """
        for child in self._children:
            child.begin()
        errors = {}
        for child in self._children:
            try:
                child.await_runner()
            except UserError as error:
                errors[child] = error
        self._children = [child for child in self._children if child not in errors]
        if first_error := next(iter(errors.values()), None):
            if not self._children:
                raise first_error
            _logger.warning("The search goes on without %d of its workers, since %s", len(errors), first_error)
        self.workers = [child.info for child in self._children]

    def run(self, jobs: Iterable[Job]) -> Iterator[Trial]:
        """Yield a trial for each job. It is a failed one if the process died or ran out of time."""
        fresh, idle = iter(jobs), self._children[::-1]
        running: dict[Future, _Task] = {}
        while True:
            while idle and (job := next(fresh, None)):
                future = (child := idle.pop()).submit(job)
                running[future] = _Task(child, job, time.monotonic() + 60 * (self._timeout or math.inf))
            if not running:
                return
            oldest = next(iter(running))
            seconds = max(running[oldest].deadline - time.monotonic(), 0) if self._timeout else None
            done, _ = wait(running, seconds, FIRST_COMPLETED)
            child, job, _ = running.pop(future := next(iter(done), oldest))
            if not done:
                child.close()
            trial = child.collect(job, future) if done else timed_out(job, self._timeout)
            idle.append(child)
            yield child.info.stamp(trial)

    def close(self) -> None:
        """End the processes."""
        for child in self._children:
            child.close()


def _detach(search: int, variables: Mapping[str, str]) -> None:
    """Set up the child of the process `search`: away from its terminal, and unable to outlive it."""
    os.setsid()  # Ctrl-C is for the search to handle
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # the user's code may print
    del sys.argv[1:], os.environ["PYTHONSAFEPATH"]
    os.environ.update(variables)
    multiprocessing.set_start_method(None, force=True)  # a DataLoader's workers cannot start by loky's method
    loky.process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize  # loky would take a larger candidate for a leak
    threading.Thread(target=_exit_after, args=(search,), daemon=True).start()


def _exit_after(search: int) -> None:
    while os.getppid() == search:
        time.sleep(0.1)
    os._exit(0)


def _build_runner(make_runner: bytes) -> Hardware:
    global _runner
    _runner = pickle.loads(make_runner)()
    return _runner.hardware


def _run_job(job: Job) -> Trial:
    return _runner.run(job)
