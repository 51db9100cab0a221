"""Two variants of Gene that count the whole length of a step: the influence loss, and momentum Gene.

To first order, a step of length h lowers the training loss by h a. Of that, h b / n is each sample's pull on its own
loss, from which an unseen sample gains nothing. With these sums over the steps, and L_0 the loss before the first,

    descent = sum of h a        influence = sum of h b / n

    influence loss = L_S + 0.3 influence min(1, sqrt(3 (L_0 - L_S) / descent))

h is the whole length of a step, momentum included. The last factor shrinks the influence where the loss fell far less
than the first order says, as it does under large steps or BatchNorm. The 0.3, the 3 and the root were fitted, on the
tuning tasks of `gene-nas benchmark small-data`.

Momentum Gene is Gene with h / 10 for the learning rate. It equals Gene at the paper's momentum of 0.9, and under the
adaptive optimisers.
"""

import copy
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from torch.optim import SGD, Optimizer

from gene_nas.errors import UserError
from gene_nas.metrics.gene.metric import GeneMetric
from gene_nas.metrics.gene.optimizers import PAPER_MOMENTUM
from gene_nas.metrics.gene.tracker import GeneTracker
from gene_nas.metrics.metric import Candidate
from gene_nas.spec.recipe import INFLUENCE_BATCH_NORM

_WEIGHT, _TOLERATED_DESCENT = 0.3, 3


class PathSums(NamedTuple):
    """The sums of h a and of h b / n over the steps so far."""

    descent: float
    influence: float


def influence_loss(
    train_loss: ArrayLike, first_loss: ArrayLike, descent: ArrayLike, influence: ArrayLike
) -> np.ndarray:
    """Return the influence loss from its parts, entry by entry.

    >>> influence_loss(train_loss=1.0, first_loss=2.0, descent=[1.0, 12.0], influence=2.0).round(2).tolist()
    [1.6, 1.3]
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        share = _TOLERATED_DESCENT * np.subtract(first_loss, train_loss).clip(0) / np.asarray(descent)
        return np.add(train_loss, _WEIGHT * np.multiply(influence, np.sqrt(np.fmin(share, 1))))


class InfluenceTracker(GeneTracker):
    """A `GeneTracker` that also gives the influence loss and momentum Gene, from the same probes. Lower is better.

    It takes the arguments of `GeneTracker`, and needs `optimizer`, whose momentum it reads at each step. Its
    `batch_norm` is by default `"alone"`, under which the influence loss was fitted and does better.

    Raises:
        UserError: Without `optimizer`, or if SGD's parameter groups differ in momentum.

    >>> import torch
    >>> model = torch.nn.Linear(4, 3)
    >>> optimiser = torch.optim.AdamW(model.parameters(), lr=0.01)
    >>> inputs, targets = torch.randn(32, 4), torch.randint(3, (32,))
    >>> tracker = InfluenceTracker(model, inputs, targets, train_size=32, optimizer=optimiser)
    >>> for _ in range(5):
    ...     tracker.step()
    ...     optimiser.zero_grad()
    ...     torch.nn.functional.cross_entropy(model(inputs), targets).backward()
    ...     optimiser.step()
    >>> tracker.influence_loss() > tracker.score().train_loss
    True
    """

    def __init__(
        self,
        *arguments: Any,
        optimizer: Optimizer | None = None,
        batch_norm: str = INFLUENCE_BATCH_NORM,
        **options: Any,
    ) -> None:
        if optimizer is None:
            raise UserError("InfluenceTracker reads the momentum, so give it optimizer=")
        super().__init__(*arguments, optimizer=optimizer, batch_norm=batch_norm, **options)
        self._optimizer, self._first_loss = optimizer, math.nan
        self._stretches: list[float] = []

    def step(self, lr: float | None = None) -> None:
        stretch = _stretch(self._optimizer)
        super().step(lr)
        if not self._stretches:
            self._first_loss = self._train_loss()
        self._stretches.append(stretch)

    def sums(self) -> PathSums:
        """Return the two sums. The moments are interpolated in the logarithm, and held after the last probe."""
        if not self._stretches:
            return PathSums(0.0, 0.0)
        lengths = np.multiply(self._path.rates, self._stretches)
        steps, *moments = np.array(self._path.probes()).T
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            a, b = (np.exp(np.interp(np.arange(len(lengths)), steps, np.log(moment))) for moment in moments)
            return PathSums(float(lengths @ a), float(lengths @ b) / self._train_size)

    def influence_loss(self) -> float:
        """Return the influence loss after the steps so far. If training diverged, it is not finite."""
        return float(influence_loss(self._train_loss(), self._first_loss, *self.sums()))

    def momentum_gene(self) -> float:
        """Return Gene with U_sgd corrected for SGD's momentum. If training diverged, it is not finite."""
        path = copy.copy(self._path)
        path.rates = (np.multiply(path.rates, self._stretches) * (1 - PAPER_MOMENTUM)).tolist()
        return self._train_loss() + 2 * path.length(self._measure) / math.sqrt(self._train_size)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"first_loss": self._first_loss, "stretches": list(self._stretches)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if "stretches" not in state:
            raise UserError("this is not the state of an InfluenceTracker, which must watch from the first step")
        super().load_state_dict(state)
        self._first_loss, self._stretches = state["first_loss"], list(state["stretches"])

    def _train_loss(self) -> float:
        with self._measuring():
            return self._objective.mean_loss()


def _stretch(optimizer: Optimizer) -> float:
    """Return how many times longer the optimiser's steps are than U_sgd counts them."""
    if type(optimizer) is not SGD:
        return 1 / (1 - PAPER_MOMENTUM)
    kinds = {(group["momentum"], group["momentum"] and group["dampening"]) for group in optimizer.param_groups}
    (momentum, dampening), *others = kinds
    if others or momentum >= 1:
        raise UserError("this score needs one momentum, below 1, in all of SGD's parameter groups")
    return float((1 - dampening) / (1 - momentum))


class InfluenceMetric(GeneMetric):
    """Tracks the influence loss and momentum Gene, and Gene with them."""

    name, measurements, tracker_type = "influence_loss", ("influence_loss", "momentum_gene"), InfluenceTracker

    @property
    def tracker(self) -> InfluenceTracker:
        assert isinstance(self._tracker, InfluenceTracker)
        return self._tracker

    def measure(self, candidate: Candidate) -> dict[str, float]:
        return {"influence_loss": self.tracker.influence_loss(), "momentum_gene": self.tracker.momentum_gene()}
