"""One worker in a child process, without Ray, so that it can be timed out and can die without ending the search."""

import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import cloudpickle

from gene_nas.errors import UserError
from gene_nas.executors.protocol import MakeRunner, Station, died, spoils_worker, timed_out, unpicklable
from gene_nas.trial import Job, Trial

_PROGRAM = Path(__file__).with_name("child_main.py")


class ChildExecutor:
    """`timeout` is in minutes. Call `close` at the end."""

    def __init__(self, make_runner: MakeRunner, timeout: float | None) -> None:
        try:
            self._make_runner = cloudpickle.dumps(make_runner)
        except (TypeError, pickle.PicklingError) as error:
            raise unpicklable(error) from error
        self._timeout = timeout
        self._process: subprocess.Popen | None = None
        self.stations: list[Station] = []

    def start(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", _PROGRAM, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C is for the search to handle
        )
        answer = self._ask(self._make_runner)
        if answer is None or isinstance(answer, str):
            raise UserError(f"a worker could not start: {answer or self.close()}")
        self.stations = [Station(answer)]

    def run(self, jobs: Iterable[Job]) -> Iterator[Trial]:
        return map(self._run, jobs)

    def close(self) -> str | None:
        """End the process, and say how it ended."""
        process, self._process = self._process, None
        if process is None:
            return None
        with suppress(BrokenPipeError), process:
            process.kill()
        code = process.wait()
        return signal.strsignal(-code) if code < 0 else f"exit code {code}"

    def _run(self, job: Job) -> Trial:
        if self._process is None:
            self.start()
        assert self._process
        process, is_late = self._process, threading.Event()

        def end() -> None:
            is_late.set()
            process.kill()

        timer = threading.Timer(60 * (self._timeout or 0), end)
        timer.daemon = True
        if self._timeout:
            timer.start()
        try:
            trial = self._ask(pickle.dumps(job))
        finally:
            timer.cancel()
        if trial is None or is_late.is_set() or spoils_worker(trial):
            ending = self.close()
            trial = trial or (timed_out(job, self._timeout) if is_late.is_set() else died(job, ending))
        return self.stations[0].stamp(trial)

    def _ask(self, message: bytes) -> Any:
        """None if the process ends first."""
        assert self._process and self._process.stdin and self._process.stdout
        try:
            pickle.dump(message, self._process.stdin)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(1)  # for its own exit code
            return None
