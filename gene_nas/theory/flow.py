"""Gradient flow, dw/dt = -grad L(w), and integrals along it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.integrate import RK23, RK45
from threadpoolctl import ThreadpoolController
from torch import Tensor

from gene_nas.errors import UserError, require_choice, require_positive, require_range
from gene_nas.gradients.per_sample import SampleSet
from gene_nas.theory.learner import Learner, draw_batches, gauss_legendre, require_count

# After each of the solver's sums, the threads of NumPy's BLAS would spin on the cores that torch needs next.
_NUMPY_BLAS = ThreadpoolController().select(prefix="libscipy_openblas")
_NODES = {"RK45": 3, "RK23": 2, "Euler": 1}  # per step, so that the quadrature's order is above the solver's
_SOLVERS = {"RK45": RK45, "RK23": RK23}
_ABSOLUTE_TOLERANCE = 1e-3  # of the relative one, as in SciPy's defaults
_ROUNDING = 1e-9

Velocity = Callable[[float, np.ndarray], np.ndarray]


class Segment(NamedTuple):
    """A stretch of time with one batch, which is None for the whole set."""

    start: float
    end: float
    batch: Tensor | None
    recorded: bool


@dataclass(frozen=True)
class GradientFlow:
    """A training by gradient flow, which is gradient descent with infinitely small steps.

    Args:
        time: Its length, which is the learning rate times the steps of gradient descent.
        batch_size: With it the flow is stochastic, and follows a new batch of this size in each `interval`.
        interval: The time for which a batch lasts.
        seed: It sets the batches.
        solver: "RK45", "RK23", or "Euler", which is plain gradient descent at the learning rate `step`.
        tolerance: The relative tolerance to which the solver adapts its steps.
        step: A fixed step, in place of adaptive ones.
        records: At how many times results are read, besides time 0.

    Raises:
        UserError: If a value is out of range, or lacks another that it needs.

    >>> sgd = GradientFlow(100 * 0.1, solver="Euler", step=0.1, batch_size=32, interval=0.1)
    >>> len(segments(sgd, size=500))
    100
    """

    time: float
    _: KW_ONLY
    batch_size: int | None = None
    interval: float | None = None
    seed: int = 0
    solver: str = "RK45"
    tolerance: float = 1e-6
    step: float | None = None
    records: int = 1

    def __post_init__(self) -> None:
        require_positive("time", self.time)
        require_count("seed", self.seed, 0)
        require_count("records", self.records, 1)
        require_range("tolerance", self.tolerance, 1e-13, 1)
        require_choice("solver", self.solver, tuple(_NODES))
        if (self.batch_size is None) != (self.interval is None):
            raise UserError("a stochastic flow needs both `batch_size` and `interval`, the time that a batch lasts")
        if self.batch_size is not None and self.interval is not None:
            require_count("batch_size", self.batch_size, 1)
            require_positive("interval", self.interval)
        if self.step is not None:
            require_positive("step", self.step)
            require_range("step", self.step, 0, self.interval or math.inf)
        elif self.solver == "Euler":
            raise UserError("the Euler solver is gradient descent, and needs its learning rate as `step`")


def segments(flow: GradientFlow, size: int) -> list[Segment]:
    """The segments of a flow on a training set of `size`. Records wait for the end of a batch or of a fixed step."""
    cells = _cut(0, flow.time, flow.interval or flow.step or flow.time / flow.records)
    recorded = {math.ceil(len(cells) * k / flow.records) - 1 for k in range(1, flow.records + 1)}
    if flow.batch_size is None:
        return [Segment(*ends, None, True) for ends in pairwise([0.0, *(cells[k][1] for k in sorted(recorded))])]
    batches = draw_batches(size, flow.batch_size, len(cells), flow.seed)
    return [Segment(*cells[k], batch, k in recorded) for k, batch in enumerate(batches)]


def record_times(path: list[Segment]) -> list[float]:
    """The times at which results are read, the first of which is 0."""
    return [0.0, *(segment.end for segment in path if segment.recorded)]


def _cut(start: float, end: float, length: float) -> list[tuple[float, float]]:
    """Cut a stretch of time into pieces of one length. The last may be shorter."""
    count = math.ceil((end - start) / length * (1 - _ROUNDING))
    return list(pairwise([*(start + k * length for k in range(count)), end]))


class _Step(NamedTuple):
    """One step of the solver. Its clock may start anywhere, since the velocity does not depend on the time."""

    start: float
    end: float
    weights_at: Callable[[float], np.ndarray]


class FlowTraining:
    """One training from the learner's present weights. Several runs may take turns with one learner."""

    def __init__(self, learner: Learner, train: SampleSet, flow: GradientFlow) -> None:
        self._learner, self._train, self._flow = learner, train, flow
        self._weights = learner.weights().cpu().double().numpy()
        self._next_step: float | None = None

    def batch(self, segment: Segment) -> SampleSet:
        return self._train if segment.batch is None else self._train[segment.batch]

    def losses(self, samples: SampleSet) -> Tensor:
        self._learner.move_to(self._weights)
        return self._learner.losses(samples)

    @_NUMPY_BLAS.wrap(limits=1)
    def advance(self, segment: Segment, *integrands: Callable[[], Tensor]) -> list[Tensor]:
        """Train through the segment, and return the integral over it of what each integrand reads from the learner."""
        totals = [self._learner.zero] * len(integrands)
        for step in self._steps(segment):
            length = step.end - step.start
            for node, weight in gauss_legendre(_NODES[self._flow.solver]):
                self._learner.move_to(step.weights_at(step.start + node * length))
                totals = [f().mul_(weight * length).add_(total) for f, total in zip(integrands, totals, strict=True)]
        self._learner.move_to(self._weights)
        return [total.double() for total in totals]

    def advance_and_fall(self, segment: Segment, integrand: Callable[[], Tensor]) -> tuple[Tensor, float]:
        """The integral, and the mean of the segment's path kernel on its batch, which is a flow's fall in that loss.

        Fixed steps need not keep to that identity, or even lower the loss, so for them the mean is integrated.
        """
        batch = self.batch(segment)
        if self._flow.step is not None:
            integral, fall = self.advance(segment, integrand, lambda: self._learner.mean_gradient(batch).square().sum())
            return integral, fall.item()
        before, (integral,) = self.losses(batch), self.advance(segment, integrand)
        return integral, max((before - self.losses(batch)).mean().item(), 0.0)

    def _steps(self, segment: Segment) -> Iterator[_Step]:
        flow, velocity = self._flow, partial(self._velocity, self.batch(segment))
        if flow.step is None:
            first = self._next_step and min(self._next_step, segment.end - segment.start)
            yield from self._solve(velocity, segment.start, segment.end, first, flow.tolerance * _ABSOLUTE_TOLERANCE)
            return
        for start, end in _cut(segment.start, segment.end, flow.step):
            if flow.solver == "Euler":
                yield self._descend(velocity, start, end)
            else:
                yield from self._solve(velocity, start, end, end - start, math.inf)

    def _velocity(self, batch: SampleSet, time: float, weights: np.ndarray) -> np.ndarray:
        self._learner.move_to(weights)
        return self._learner.finite_gradient(batch).neg_().cpu().double().numpy()

    def _descend(self, velocity: Velocity, start: float, end: float) -> _Step:
        origin, direction = self._weights, velocity(start, self._weights)
        self._weights = origin + (end - start) * direction
        return _Step(start, end, lambda time: origin + (time - start) * direction)

    def _solve(self, velocity: Velocity, start: float, end: float, first: float | None, atol: float) -> Iterator[_Step]:
        method = _SOLVERS[self._flow.solver]
        solver = method(
            velocity, 0.0, self._weights, end - start, rtol=self._flow.tolerance, atol=atol, first_step=first
        )
        while solver.status == "running":
            if message := solver.step():
                raise UserError(f"the flow cannot be followed beyond time {start + solver.t:g}: {message}")
            self._weights, self._next_step = solver.y, solver.h_abs
            yield _Step(solver.t_old, solver.t, solver.dense_output())
        vars(solver).clear()  # it refers to itself, and would hold ten copies of the weights until a rare collection
