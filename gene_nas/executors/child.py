"""One worker in a child process, without Ray, so that it can be timed out and can die without ending the search."""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Any

import cloudpickle
from joblib.externals import loky

from gene_nas.errors import UserError
from gene_nas.executors.protocol import MakeRunner, Runner, WorkerInfo, died, spoils_worker, timed_out, unpicklable
from gene_nas.executors.ray_cluster import environment
from gene_nas.trial import Hardware, Job, Trial

_runner: Runner  # exists in the child only


class ChildExecutor:
    """Runs jobs one at a time in a loky process, which is replaced when it dies or takes too long.

    `make_runner` is called once in each process, and `timeout` is the most minutes that a job may take. Call `start`
    first and `close` at the end. Raises `UserError` if `make_runner` cannot be pickled.
    """

    def __init__(self, make_runner: MakeRunner, timeout: float | None) -> None:
        try:
            self._make_runner = cloudpickle.dumps(make_runner)
        except (TypeError, pickle.PicklingError) as error:
            raise unpicklable(error) from error
        self._timeout = timeout
        self._pool: Any = None
        self._process: Any = None
        self.workers: list[WorkerInfo] = []

    def start(self) -> None:
        """Start the process and build its runner. Raises `UserError` with the cause if that fails."""
        with environment({"PYTHONSAFEPATH": "1"}):  # a random.py in the current folder must not replace Python's
            self._pool = loky.ProcessPoolExecutor(max_workers=1, initializer=_detach, initargs=(os.getpid(),))
            hardware = self._pool.submit(_build_runner, self._make_runner)
        (self._process,) = self._pool._processes.values()
        # While this end is open, loky waits for ever for the rest of a result whose sender was killed.
        self._pool._result_queue._writer.close()
        if error := hardware.exception():
            ending = self.close()
            cause = ending if isinstance(error, loky.BrokenProcessPool) else str(error) or repr(error)
            raise UserError(f"a worker could not start: {cause}") from error
        self.workers = [WorkerInfo(hardware.result())]

    def run(self, jobs: Iterable[Job]) -> Iterator[Trial]:
        """Yield a trial for each job. It is a failed one if the process died or ran out of time."""
        return map(self._run, jobs)

    def close(self) -> str | None:
        """End the process and return how it ended, such as "Killed", or None if there was no process."""
        pool, self._pool = self._pool, None
        if pool is None:
            return None
        pool.shutdown(kill_workers=True)
        code = self._process.exitcode if self._process else None
        return signal.strsignal(-code) if code and code < 0 else f"exit code {code}"

    def _run(self, job: Job) -> Trial:
        if self._pool is None:
            self.start()
        try:
            future = self._pool.submit(_run_job, job)
            error = future.exception(60 * self._timeout if self._timeout else None)
        except loky.BrokenProcessPool as broken:  # it died between two jobs
            error = broken
        except TimeoutError:
            self.close()
            return self.workers[0].stamp(timed_out(job, self._timeout))
        if error is None:
            trial = future.result()
            if spoils_worker(trial):
                self.close()
        else:
            ending = self.close()
            trial = died(job, ending if isinstance(error, loky.BrokenProcessPool) else repr(error))
        return self.workers[0].stamp(trial)


def _detach(search: int) -> None:
    """Set up the child of the process `search`: away from its terminal, and unable to outlive it."""
    os.setsid()  # Ctrl-C is for the search to handle
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # the user's code may print
    del sys.argv[1:], os.environ["PYTHONSAFEPATH"]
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
