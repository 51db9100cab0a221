"""Learning, without dying of it, after which choices a space's function ends its process."""

import json
import os
import signal
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any

_MOST_SECONDS = 60  # a fork can hang on a lock that another thread held, and is then taken to have survived


class Scout:
    """Lets a forked copy of this process go first, wherever a draw reaches choices that none has reached before.

    The copy has the same random state, so it makes the choices that this process is about to make.
    """

    is_possible = sys.platform == "linux"  # elsewhere there is no fork, or the system's libraries crash in one

    def __init__(self) -> None:
        self._endings: dict[str, str | None] = {}  # by the choices so far: how the process ends before the next one
        self._trail: IO[str] | None = None  # only in the copy, which writes the choices that it reaches

    def ending(self, params: Mapping[str, Any]) -> str | None:
        """Return how a process is known to end after these choices, such as "Segmentation fault"."""
        return self._endings.get(json.dumps(params))

    @contextmanager
    def draw(self) -> Iterator[None]:
        """Enclose one run of the function. A copy ends with it."""
        try:
            yield
        finally:
            if self._trail:
                print("survived", file=self._trail, flush=True)
                os._exit(0)

    def go_on(self, params: Mapping[str, Any]) -> None:
        """Raise `SystemExit` if the function would end this process after these choices."""
        place = json.dumps(params)
        if not self._trail and place not in self._endings:
            self._send_copy()
        if self._trail:
            print(place, file=self._trail, flush=True)
        elif ending := self.ending(params):
            raise SystemExit(ending)

    def _send_copy(self) -> None:
        import torch

        trail = tempfile.TemporaryFile("w+")  # noqa: SIM115
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of forking with threads
            copy = os.fork()
        if not copy:
            self._trail = trail
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(_MOST_SECONDS)
            torch.set_num_threads(1)  # the copy has none of the pool's threads
            for stream in (0, 1, 2):
                os.dup2(os.open(os.devnull, os.O_RDWR), stream)
            return
        with trail:
            code = os.waitstatus_to_exitcode(os.waitpid(copy, 0)[1])
            trail.seek(0)
            places = trail.read().splitlines()
        self._endings |= dict.fromkeys(places)
        if places and places[-1] != "survived" and code != -signal.SIGALRM:
            self._endings[places[-1]] = signal.strsignal(-code) if code < 0 else f"exit code {code}"
