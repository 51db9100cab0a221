"""At which steps the probe is measured.

There is no uniform stride: the first few steps can be nearly all of U_sgd, and a stride then overstates it many times.
"""

import math
from dataclasses import dataclass

import numpy as np

from gene_nas.errors import require_choice, require_positive, require_range
from gene_nas.metrics.gene.path import ProbedPath, Schedule, path_length
from gene_nas.spec.recipe import SCHEDULES

_SCATTER_PROBES = 5
_LONGEST_STRIDE = 0.5  # of the steps so far: calm probes say nothing about what comes long after them


@dataclass(frozen=True)
class Geometric:
    """A schedule whose next probe is at `growth` times the step of the last, and at least one step later."""

    growth: float

    def next_step(self, path: ProbedPath) -> int:
        step = len(path.rates) - 1
        return max(step + 1, math.floor(step * self.growth))


@dataclass(frozen=True)
class Adaptive:
    """A schedule whose errors, taken as independent, add up to a standard deviation of `tolerance` times U_sgd.

    A stride that adds d to the sum U is off by about s d, where s is the scatter of log sqrt(a b) between probes.
    Keeping (s d)^2 within the growth of (tolerance U)^2 allows d = 2 U (tolerance / s)^2. Half of that is taken,
    because s is estimated from a few probes. Each probe is read as it comes, so on a GPU it is waited for.
    """

    tolerance: float

    def next_step(self, path: ProbedPath) -> int:
        probes = path.probes()
        step = probes[-1].step
        if len(probes) < _SCATTER_PROBES:
            return step + 1
        with np.errstate(all="ignore"):
            speeds = np.sqrt([probe.a * probe.b for probe in probes[-_SCATTER_PROBES:]])
            variance = np.mean(np.diff(np.log(speeds)) ** 2) / 2
            allowed = path_length(probes, path.rates) * self.tolerance**2 / variance
            stride = allowed / (path.rates[-1] * speeds.mean())
        stride = np.fmin(stride, _LONGEST_STRIDE * step)  # NaN, where nothing moves, takes the longest
        return step + max(1, int(stride))


def make_schedule(name: str, growth: float, tolerance: float) -> Schedule:
    """Build the schedule of this name. Raises `UserError` for an unknown one, or a setting out of range."""
    require_choice("schedule", name, SCHEDULES)
    require_range("growth", growth, 1)
    require_positive("tolerance", tolerance)
    if name == "adaptive":
        return Adaptive(tolerance)
    return Geometric(1 if name == "every" else growth)
