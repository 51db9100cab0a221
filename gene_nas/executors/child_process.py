"""One child worker, as the search's process sees it."""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

import cloudpickle

from gene_nas.executors import child_main

# Ctrl-C is for the search to handle. Elsewhere than on Windows, a session of its own keeps it from a child.
_CREATION_FLAGS = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)


class Event(NamedTuple):
    """A child's pickled answer, or None once it has ended."""

    child: "ChildProcess"
    answer: bytes | None


class ChildProcess:
    """A new Python that runs `child_main`, with the search's import path. Its answers and its end go to `events`.

    It is neither forked, which can hang once torch has used threads, nor started by `multiprocessing`, which would run
    the user's script again. `scratch` is a folder that it deletes if the search is killed.
    """

    def __init__(self, variables: Mapping[str, str], scratch: Path, events: queue.SimpleQueue[Event]) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", child_main.__file__, str(scratch)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **variables},
            start_new_session=True,
            creationflags=_CREATION_FLAGS,
        )
        self._requests = cast(IO[bytes], self._process.stdin)
        self._reaper = threading.Thread(target=self._reap, daemon=True)
        self._reaper.start()
        threading.Thread(target=self._read, args=(self._process.stdout, events), daemon=True).start()
        child_main.send(self._requests, pickle.dumps(sys.path))

    def send(self, request: Any) -> None:
        child_main.send(self._requests, cloudpickle.dumps(request))

    def kill(self) -> str:
        """End the process, unless it has ended, and return how it ended, such as "Segmentation fault"."""
        self._process.kill()
        self._reaper.join()
        with suppress(OSError):  # a request may be left unsent
            self._requests.close()
        code = self._process.returncode
        if code < 0:
            return signal.strsignal(-code) or f"signal {-code}"
        return f"exit code {code}"

    def _read(self, answers: IO[bytes], events: queue.SimpleQueue[Event]) -> None:
        with answers:
            for line in answers:
                if line.endswith(child_main.GREETING):
                    break
            for answer in child_main.messages(answers):
                events.put(Event(self, answer))
        events.put(Event(self, None))

    def _reap(self) -> None:
        """Wait for the process to end, and then end those that it started, which would hold its pipes open."""
        self._process.wait()
        if sys.platform != "win32":
            with suppress(OSError):  # there were none
                os.killpg(self._process.pid, signal.SIGKILL)
