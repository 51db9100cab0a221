"""Ways to tell the pace of the work that is to come, from the work so far."""

import heapq
from collections.abc import Callable

Pace = Callable[[float, float], tuple[float, float]]
"""Is given the seconds and the work so far at every update, and returns the part of both that is typical."""


class WithoutLongestWaits:
    """Leaves out the `count` longest waits between updates, which it takes for costs that come once."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._seconds = self._work = 0.0
        self._longest: list[tuple[float, float]] = []  # the seconds and the work of each

    def __call__(self, seconds: float, work: float) -> tuple[float, float]:
        wait = seconds - self._seconds, work - self._work
        self._seconds, self._work = seconds, work
        self._longest = heapq.nlargest(self._count, [*self._longest, wait])
        return seconds - sum(each for each, _ in self._longest), work - sum(each for _, each in self._longest)


class ByRounds:
    """Counts whole rounds, since the jobs of several workers end in bursts. Each update is one job.

    The first round is left out, since it includes the workers' start.
    """

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._first_round: list[float] = []  # when each of its jobs ended

    def __call__(self, seconds: float, work: float) -> tuple[float, float]:
        rounds, place = divmod(int(work) - 1, self._workers)
        if rounds == 0:
            self._first_round.append(seconds)
        return seconds - self._first_round[place], rounds * self._workers
