"""U_sgd from the moments at some of the steps."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from torch import Tensor


class Probe(NamedTuple):
    """The moments a = |mean_i g_i|^2 and b = mean_i |g_i|^2, just before optimiser step `step`."""

    step: int
    a: float
    b: float


def path_length(probes: Sequence[Probe], rates: Sequence[float]) -> float:
    """The path's length sqrt(n) U_sgd: the sum over t of rates[t-1] sqrt((a[t-1] + a[t])/2 (b[t-1] + b[t])/2).

    `rates` has the learning rate of every step from the first probe's on. Between two probes the moments are
    interpolated in the logarithm, since they fall by orders of magnitude early in training.

    >>> path_length([Probe(0, 1.0, 4.0), Probe(2, 1.0, 4.0)], [0.5, 0.25, 0.1])
    1.5
    """
    with np.errstate(invalid="ignore", over="ignore"):
        return float(np.dot(rates[:-1], _speeds(probes, len(rates))))


def _speeds(probes: Sequence[Probe], count: int) -> np.ndarray:
    """The speed sqrt(a b), halfway between each of `count` steps and the next."""
    if count < 2:
        return np.zeros(0)
    steps, *moments = np.array(probes).T
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):  # a zero stays zero, and a NaN a NaN
        a, b = (np.exp(np.interp(steps[0] + np.arange(count), steps, np.log(moment))) for moment in moments)
        return np.sqrt((a[:-1] + a[1:]) * (b[:-1] + b[1:])) / 2


class Schedule(Protocol):
    """Decides at which steps the probe is measured."""

    def next_step(self, path: "ProbedPath") -> int:
        """The step of the next probe. It is asked for after each probe."""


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
        """Count a step at the rate `lr`, and measure first if a probe is due."""
        step = len(self.rates)
        if step == self._due:
            self._unread.append((step, measure()))
        self.rates.append(lr)
        if step == self._due:
            self._due = self._schedule.next_step(self)

    def probes(self) -> list[Probe]:
        """The probes so far. Only this waits for the device."""
        self._probes += [Probe(step, *moments.tolist()) for step, moments in self._unread]
        self._unread.clear()
        return self._probes

    def curve(self) -> list[tuple[int, float]]:
        """Each probed step, with the length of the path of the steps before it."""
        probes = self.probes()
        with np.errstate(invalid="ignore", over="ignore"):
            lengths = [0.0, 0.0, *np.cumsum(np.multiply(self.rates[:-1], _speeds(probes, len(self.rates)))).tolist()]
        return [(probe.step, lengths[probe.step]) for probe in probes]

    def state_dict(self) -> dict[str, Any]:
        return {"rates": list(self.rates), "due": self._due, "probes": [tuple(probe) for probe in self.probes()]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.rates, self._due = list(state["rates"]), state["due"]
        self._probes, self._unread = [Probe(*probe) for probe in state["probes"]], []

    def length(self, measure: Callable[[], Tensor]) -> float:
        """The length so far, sqrt(n) U_sgd. If the last step was not probed, a probe that is not kept closes it."""
        probes, steps = self.probes(), len(self.rates)
        if probes and probes[-1].step < steps - 1:
            probes = [*probes, Probe(steps, *measure().tolist())]
        return path_length(probes, self.rates)

    def closed_length(self, measure: Callable[[], Tensor]) -> float:
        """The length up to the present weights, the last step included, for a path that another one continues."""
        end = Probe(len(self.rates), *measure().tolist())
        return path_length([*self.probes(), end], [*self.rates, 0.0])
