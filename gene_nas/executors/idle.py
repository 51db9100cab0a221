"""Choosing the worker for the next job."""

from collections import Counter, deque
from collections.abc import Hashable
from typing import Generic, TypeVar

from gene_nas.trial import Trial

Worker = TypeVar("Worker", bound=Hashable)

_MISSES_BEFORE_REST = 2  # one may be the fault of a large candidate


class IdleWorkers(Generic[Worker]):
    """The workers that wait for a job. One that found its GPU full comes last, and after a second time it rests.

    Where the others hold all of a card, such a worker fails at once, and would otherwise draw every job.
    """

    def __init__(self) -> None:
        self._ready: deque[Worker] = deque()
        self._resting: list[Worker] = []
        self._misses = Counter[Worker]()  # jobs in a row that found the GPU full

    def __bool__(self) -> bool:
        return bool(self._ready)

    def take(self) -> Worker:
        return self._ready.popleft()

    def add(self, worker: Worker, last: Trial | None = None) -> None:
        """Take in a worker, with the trial that it has just ended, if any."""
        if last is None or last.failure != "gpu_full":
            del self._misses[worker]
            self._ready.appendleft(worker)
            return
        self._misses[worker] += 1
        if self._misses[worker] < _MISSES_BEFORE_REST:
            self._ready.append(worker)
        else:
            self._resting.append(worker)

    def wake(self) -> None:
        """Let the resting workers take jobs again, after all others."""
        self._ready.extend(self._resting)
        self._resting.clear()

    def discard(self, worker: Worker) -> None:
        self._ready = deque(each for each in self._ready if each is not worker)
        self._resting = [each for each in self._resting if each is not worker]
