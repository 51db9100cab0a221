"""Bounds on the generalisation gap from the loss path kernel, estimated from sampled training sets."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from gene_nas.errors import UserError, require_positive
from gene_nas.gradients.kernels import TangentKernel
from gene_nas.gradients.losses import LossFn
from gene_nas.gradients.per_sample import Pair, checked_samples
from gene_nas.theory.flow import FlowTraining, GradientFlow, Segment, record_times, segments
from gene_nas.theory.learner import Progress, borrowed, draw_batches, require_count
from gene_nas.theory.machine import require_flow

_SAMPLED = "These are estimates: a maximum over {count} sampled training sets is below the supremum over all of them."
_SINGLE = "This is an estimate from a single run: it leaves out how the kernel varies with the training set."
_UNBOUNDED = "The loss is unbounded, or no bound on it was given. The confidence term assumes a loss in [0, 1]."
_DESCENT = "Gradient descent only approximates the flow that the bound is derived for."
_NOT_FINITE = "a sample's loss or gradient is not finite: look for NaN or infinity in the data, or take smaller steps"


@dataclass(frozen=True, eq=False)
class Bound:
    """A bound on the generalisation gap along a training.

    At each of `times`, gap <= `bound` + `confidence` with probability 1 - `delta`, subject to the `notes`.

    Attributes:
        times: When the bound was read.
        u1: U_1 at each of `times`.
        u2: U_2 likewise, or None for a single run.
        b: B, the root of the fall in training loss. Under a stochastic flow it is the sum of the intervals' own.
        confidence: The confidence term, which `bound` does not include.
        delta: The probability with which the bound may fail.
        notes: Sentences on the assumptions that do not hold.
    """

    times: Tensor
    u1: Tensor
    u2: Tensor | None
    b: Tensor
    confidence: float
    delta: float
    notes: tuple[str, ...]

    @property
    def bound(self) -> Tensor:
        """The bound itself, 2 min(U_1, U_2)."""
        return 2 * (self.u1 if self.u2 is None else torch.minimum(self.u1, self.u2))

    def __str__(self) -> str:
        terms = f"U_1 {self.u1[-1]:.4g}" + ("" if self.u2 is None else f", U_2 {self.u2[-1]:.4g}")
        figures = f"gap <= {self.bound[-1]:.4g} ({terms}), plus {self.confidence:.4g} for confidence {1 - self.delta:g}"
        return "\n".join([f"At time {self.times[-1]:g}: {figures}", *self.notes])


def generalisation_bound(
    model: nn.Module,
    samples: Pair,
    training_sets: Iterable[Pair],
    flow: GradientFlow,
    *,
    loss_fn: LossFn | None = None,
    max_loss: float | None = None,
    delta: float = 0.05,
    progress: Progress = lambda share: None,
) -> Bound:
    """Estimate the bounds U_1 and U_2 on the generalisation gap, from runs of the model on several training sets.

        U_1 = (B / n) sqrt(largest trace of K_T + sum over i != j of half the range of K_T(z_i, z_j))
        U_2 = the largest L1 distance between two runs' losses, over n

    B^2 is the largest mean of K_T on a run's own set, which is its fall in training loss. Under a stochastic flow U_1
    is a sum over the intervals, each with its own kernel and its batch's B. That form is inferred from U_sgd.

    Args:
        model: The start of every run. It is left as it was.
        samples: The pair (inputs, targets) of the n samples on which the runs are compared.
        training_sets: Two or more pairs of n samples each.
        flow: The training of each run.
        loss_fn: `loss_fn(outputs, targets)`, the mean or the sum of each sample's own loss. The default is
            cross-entropy.
        max_loss: Give it if each sample's loss lies in [0, max_loss]. It is checked, and scales the confidence term.
        delta: The probability with which the bound may fail.
        progress: It is called with the share of the work that is done.

    Returns:
        The bound at time 0 and at each of the flow's records.

    Raises:
        UserError: If the sets differ in size, or a loss is not finite or is outside [0, max_loss].

    >>> samples, *sets = ((torch.randn(20, 4), torch.randint(3, (20,))) for _ in range(3))
    >>> generalisation_bound(nn.Linear(4, 3), samples, sets, GradientFlow(1, records=2)).times.tolist()
    [0.0, 0.5, 1.0]
    """
    require_flow(flow)
    fixed = checked_samples(model, samples, "samples")
    sets = [checked_samples(model, pair, "each of training_sets") for pair in training_sets]
    if len(sets) < 2:
        raise UserError("U_1 and U_2 compare runs, and need two training sets or more: for one, use single_run_bound")
    if any(len(each) != len(fixed) for each in sets):
        raise UserError(f"each training set must have as many samples as the set that is bounded, {len(fixed):,}")
    series, path = _BoundSeries(flow, len(fixed), max_loss, delta), segments(flow, len(fixed))
    with borrowed(model, loss_fn, fixed, is_capped=max_loss is not None) as learner:
        runs = [FlowTraining(learner, each, flow) for each in sets]
        _require_within(learner.losses(fixed), max_loss)
        tangent_kernel = partial(TangentKernel(learner.gradients, remember=True), fixed)
        kernels, u2 = learner.zero.new_zeros(len(runs), len(fixed), len(fixed), dtype=torch.float64), [0.0]
        for done, segment in enumerate(path):
            if segment.batch is not None:
                kernels.zero_()
            falls = []
            for run, kernel in zip(runs, kernels, strict=True):
                part, fall = run.advance_and_fall(segment, tangent_kernel)
                kernel.add_(part)
                falls.append(fall)
                progress((done + len(falls) / len(runs)) / len(path))
            ranges = kernels.amax(0).sub_(kernels.amin(0)).fill_diagonal_(0)
            series.add(segment, falls, kernels.diagonal(0, 1, 2).sum(1).max().item() + ranges.sum().item() / 2)
            if segment.recorded or max_loss is not None:
                losses = torch.stack([run.losses(fixed) for run in runs])
                _require_within(losses, max_loss)
            if segment.recorded:
                u2.append(torch.cdist(losses, losses, p=1).max().item() / len(fixed))
    return series.bound(record_times(path), u2, _SAMPLED.format(count=len(sets)))


def single_run_bound(
    model: nn.Module,
    train: Pair,
    flow: GradientFlow,
    *,
    loss_fn: LossFn | None = None,
    probe_size: int | None = None,
    max_loss: float | None = None,
    delta: float = 0.05,
    progress: Progress = lambda share: None,
) -> Bound:
    """Estimate the bound 2 U_1 from one run, as (2 / n) sqrt(fall in training loss * trace of K_T). It forms no kernel.

    On a large network, take SGD as the solver: `GradientFlow(steps * lr, solver="Euler", step=lr, batch_size=m,
    interval=lr)`.

    Args:
        model: The start of the run. It is left as it was.
        train: The pair (inputs, targets) of the n training samples.
        flow: The training.
        probe_size: The number of random samples from which the trace is estimated. The default is all.
        loss_fn: `loss_fn(outputs, targets)`, the mean or the sum of each sample's own loss. The default is
            cross-entropy.
        max_loss: Give it if each sample's loss lies in [0, max_loss]. It is checked, and scales the confidence term.
        delta: The probability with which the bound may fail.
        progress: It is called with the share of the work that is done.

    Returns:
        The bound at time 0 and at each of the flow's records.

    Raises:
        UserError: If a loss is not finite or is outside [0, max_loss].

    >>> train = torch.randn(200, 4), torch.randint(3, (200,))
    >>> single_run_bound(nn.Linear(4, 3), train, GradientFlow(5, records=4)).bound.shape
    torch.Size([5])
    """
    require_flow(flow)
    samples = probe = checked_samples(model, train, "train")
    if probe_size is not None:
        require_count("probe_size", probe_size, 1, len(samples))
        probe = samples[draw_batches(len(samples), probe_size, 1, flow.seed + 1)[0]]
    series, path = _BoundSeries(flow, len(samples), max_loss, delta), segments(flow, len(samples))
    with borrowed(model, loss_fn, probe, is_capped=max_loss is not None) as learner:
        run, trace = FlowTraining(learner, samples, flow), 0.0
        _require_within(learner.losses(probe), max_loss)
        for segment in path:
            mean_square, fall = run.advance_and_fall(segment, partial(learner.mean_square, probe))
            trace = len(samples) * mean_square.item() + (trace if segment.batch is None else 0)
            series.add(segment, [fall], trace)
            if max_loss is not None:
                _require_within(run.losses(probe), max_loss)
            progress(segment.end / flow.time)
    return series.bound(record_times(path), None, _SINGLE)


def _require_within(losses: Tensor, max_loss: float | None) -> None:
    if not losses.isfinite().all():
        raise UserError(_NOT_FINITE)
    if max_loss is not None and not (losses.min() >= 0 and losses.max() <= max_loss):
        raise UserError(f"max_loss is {max_loss}, but losses ran from {losses.min():g} to {losses.max():g}")


class _BoundSeries:
    """Collects U_1 and B at each record of a flow, and makes a `Bound` of them."""

    def __init__(self, flow: GradientFlow, size: int, max_loss: float | None, delta: float) -> None:
        if not 0 < delta < 1:
            raise UserError(f"delta must lie between 0 and 1, not {delta}")
        if max_loss is not None:
            require_positive("max_loss", max_loss)
        self._flow, self._size, self._max_loss, self._delta = flow, size, max_loss, delta
        self._falls: np.ndarray | float = 0.0
        self._u1_and_b = np.zeros(2)
        self._records = [self._u1_and_b]

    def add(self, segment: Segment, falls: list[float], spread: float) -> None:
        """Add a segment, given each run's fall in loss over it and the `spread` that U_1 has under its root."""
        if not math.isfinite(spread):
            raise UserError(_NOT_FINITE)
        self._falls = np.array(falls) + (self._falls if segment.batch is None else 0)
        terms = np.sqrt(np.max(self._falls)) * np.array([math.sqrt(spread) / self._size, 1])
        self._u1_and_b = terms if segment.batch is None else self._u1_and_b + terms
        if segment.recorded:
            self._records.append(self._u1_and_b)

    def bound(self, times: list[float], u2: list[float] | None, note: str) -> Bound:
        (u1, b), tensor = torch.tensor(np.array(self._records)).T, partial(torch.tensor, dtype=torch.float64)
        confidence = 3 * (self._max_loss or 1) * math.sqrt(math.log(2 / self._delta) / (2 * self._size))
        notes = [note]
        if self._max_loss is None:
            notes.append(_UNBOUNDED)
        if self._flow.solver == "Euler":
            notes.append(_DESCENT)
        return Bound(tensor(times), u1, None if u2 is None else tensor(u2), b, confidence, self._delta, tuple(notes))
