"""U_sgd from the moments at some of the steps."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from torch import Tensor


class Probe(NamedTuple):
    """a = |mean_i g_i|^2 and b = mean_i |g_i|^2, just before optimiser step `step`."""

    step: int
    a: float
    b: float


def path_length(probes: Sequence[Probe], rates: Sequence[float]) -> float:
    """sqrt(n) U_sgd: the sum over t of rates[t-1] sqrt((a[t-1] + a[t])/2 (b[t-1] + b[t])/2).

    `rates` has the learning rate of every step from the first probe's on. Between two probes the moments are
    interpolated in the logarithm, since they fall by orders of magnitude early in training.

    >>> path_length([Probe(0, 1.0, 4.0), Probe(2, 1.0, 4.0)], [0.5, 0.25, 0.1])
    1.5
    """
    if len(rates) < 2:
        return 0.0
    steps, *moments = np.array(probes).T
    every = steps[0] + np.arange(len(rates))
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):  # a zero stays zero, and a NaN a NaN
        a, b = (np.exp(np.interp(every, steps, np.log(moment))) for moment in moments)
        return float(np.dot(rates[:-1], np.sqrt((a[:-1] + a[1:]) * (b[:-1] + b[1:]))) / 2)


class Schedule(Protocol):
    def next_step(self, path: "ProbedPath") -> int:
        """Called after each probe: the step of the next one."""


class ProbedPath:
    """A training run's learning rates, and its moments at the steps that a schedule picks.

    `measure()` gives the tensor (a, b) at the present weights.
    """

    def __init__(self, schedule: Schedule) -> None:
        self.rates: list[float] = []
        self._schedule, self._due = schedule, 0
        self._probes: list[Probe] = []
        self._unread: list[tuple[int, Tensor]] = []

    def step(self, lr: float, measure: Callable[[], Tensor]) -> None:
        step = len(self.rates)
        if step == self._due:
            self._unread.append((step, measure()))
        self.rates.append(lr)
        if step == self._due:
            self._due = self._schedule.next_step(self)

    def probes(self) -> list[Probe]:
        """Only this waits for the device."""
        self._probes += [Probe(step, *moments.tolist()) for step, moments in self._unread]
        self._unread.clear()
        return self._probes

    def state_dict(self) -> dict[str, Any]:
        return {"rates": list(self.rates), "due": self._due, "probes": [tuple(probe) for probe in self.probes()]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.rates, self._due = list(state["rates"]), state["due"]
        self._probes, self._unread = [Probe(*probe) for probe in state["probes"]], []

    def length(self, measure: Callable[[], Tensor]) -> float:
        """If the last step was not probed, the present weights close the interval. That probe is not kept."""
        probes, steps = self.probes(), len(self.rates)
        if probes and probes[-1].step < steps - 1:
            probes = [*probes, Probe(steps, *measure().tolist())]
        return path_length(probes, self.rates)
