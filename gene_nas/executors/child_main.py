"""The program of a child worker. It answers the search's requests, which come through its standard input.

It is run by its path and imports only the standard library, until the search has told it where its own imports are.
"""

import gc
import os
import pickle
import queue
import shutil
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, Any

GREETING = b"gene-nas worker\n"  # whatever precedes it was printed by Python's start, as a sitecustomize may
YOUNG_OBJECTS = 20_000  # at Python's 700, collections take a sixth of the time of importing torch


def send(pipe: IO[bytes], message: bytes) -> None:
    """Write a message. One for a process that has ended is dropped, since the reading side reports that end."""
    with suppress(OSError):
        pickle.dump(message, pipe)
        pipe.flush()


def messages(pipe: IO[bytes]) -> Iterator[bytes]:
    """Yield the messages of a pipe until its writer ends, which may be in the middle of one."""
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            yield pickle.load(pipe)


def _take_pipes() -> tuple[IO[bytes], IO[bytes]]:
    """Return the pipes from and to the search. The user's code then reads nothing, and prints to standard error."""
    requests = os.fdopen(os.dup(0), "rb")
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    answers.write(GREETING)
    return requests, answers


def _listen(requests: IO[bytes], inbox: queue.SimpleQueue, scratch: str) -> None:
    """Pass the requests on. They end only if the search was killed, which leaves this process to clear up."""
    for message in messages(requests):
        inbox.put(message)
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)


class _Server:
    """Builds a runner from the first request, and runs a job for each later one."""

    def __init__(self, answers: IO[bytes]) -> None:
        self._answers = answers
        self._warned: list[tuple] = []

    def note_warning(self, message: Warning | str, category: type, filename: str, line: int, *_: Any) -> None:
        self._warned.append((str(message), category, filename, line))

    def start(self, request: bytes) -> Any:
        make_runner = pickle.loads(request).load()
        self._runner = make_runner()
        return self._runner.hardware

    def run(self, request: bytes) -> Any:
        return self._runner.run(pickle.loads(request))

    def answer(self, work: Callable[[bytes], Any], request: bytes) -> None:
        """Send what `work` returns or else what it raises, and the warnings that it gives."""
        import cloudpickle

        value = None
        error = None
        try:
            value = work(request)
        except Exception as raised:
            error = str(raised) or repr(raised)
        except BaseException as raised:  # as by sys.exit
            error = repr(raised)
        send(self._answers, cloudpickle.dumps((value, error, self._warned)))
        self._warned.clear()


def main() -> None:
    gc.set_threshold(YOUNG_OBJECTS)
    scratch = sys.argv.pop()
    requests, answers = _take_pipes()
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, inbox, scratch), daemon=True).start()
    sys.path[:] = pickle.loads(inbox.get())
    server = _Server(answers)
    warnings.showwarning = server.note_warning  # type: ignore[assignment]
    server.answer(server.start, inbox.get())
    while True:
        server.answer(server.run, inbox.get())


if __name__ == "__main__":
    main()
