"""Gene as a metric that watches a training."""

import math
from dataclasses import asdict, astuple
from itertools import pairwise
from statistics import fmean
from typing import Any

import numpy as np

from gene_nas.errors import DivergedError
from gene_nas.gradients.samples import require_finite
from gene_nas.metrics.gene.tracker import GeneTracker
from gene_nas.metrics.metric import Candidate, Metric, Training
from gene_nas.trial import GeneScore

_CURVE_POINTS = 20
_MOST_SHORT_EPOCHS, _LONG_EPOCH_STEPS = 12, 50  # reading Gene costs a probe, which a short epoch does not repay


class GeneMetric(Metric):
    """Tracks Gene as the recipe says, or by another rule for `batch_norm`.

    With `by_epoch`, it is read after each epoch, unless they are many and short.
    """

    name, higher_is_better = "gene", False
    tracker_type: type[GeneTracker] = GeneTracker

    def __init__(self, by_epoch: bool = True, batch_norm: str | None = None) -> None:
        self._by_epoch, self._batch_norm = by_epoch, batch_norm
        self.epochs: list[GeneScore] = []
        self._latest: GeneScore | None = None

    def start(self, training: Training) -> None:
        recipe, size = training.recipe, len(training.batches)
        self._steps_per_epoch = recipe.steps_per_epoch(size)
        is_short = training.total_steps // self._steps_per_epoch <= _MOST_SHORT_EPOCHS
        self._by_epoch &= is_short or self._steps_per_epoch >= _LONG_EPOCH_STEPS
        self.probe = training.batches.probe(recipe.probe_size)
        self._tracker = self.tracker_type(
            training.model,
            *self.probe,
            size,
            training.loss_fn,
            optimizer=training.optimizer,
            batch_size=recipe.batch_size,
            schedule=recipe.probe_schedule,
            growth=recipe.probe_growth,
            tolerance=recipe.probe_tolerance,
            gradient_samples=recipe.probe_gradients,
            batch_norm=self._batch_norm or recipe.probe_batch_norm,
            is_shuffled=True,
        )

    def before_step(self, training: Training) -> None:
        self._latest = None
        self._tracker.step()

    def after_step(self, training: Training) -> None:
        if self._by_epoch and training.step % self._steps_per_epoch == 0:
            self.epochs.append(self.score())

    def measure(self, candidate: Candidate) -> dict[str, float]:
        return asdict(self.score())

    def score(self) -> GeneScore:
        """Return Gene at the present step. Raises `DivergedError` if it is not finite."""
        score = self._latest = self._latest or self._tracker.score()
        if not math.isfinite(score.gene):
            require_finite(*self.probe)
            raise DivergedError(f"L_S is {score.train_loss} and U_sgd is {score.u_sgd}")
        return score

    def curve(self, losses: list[float]) -> tuple[dict[str, float], ...]:
        """Return U_sgd and the mean batch loss at the probed steps nearest to an even grid, and at the end."""
        end, u_sgd = len(losses), dict(self._tracker.curve())
        probed = np.array(list(u_sgd))
        goals = np.linspace(1, end, _CURVE_POINTS)[:-1]
        steps = sorted({int(probed[abs(probed - goal).argmin()]) for goal in goals} - {0})
        u_sgd[end] = self.score().u_sgd
        return tuple(
            {"step": step, "batch_loss": _rounded(fmean(losses[before:step])), "u_sgd": _rounded(u_sgd[step])}
            for before, step in pairwise([0, *steps, end])
        )

    def state_dict(self) -> dict[str, Any]:
        return {"tracker": self._tracker.state_dict(), "epochs": [astuple(score) for score in self.epochs]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._tracker.load_state_dict(state["tracker"])
        self.epochs = [GeneScore(*score) for score in state["epochs"]]


def _rounded(value: float) -> float:
    return float(f"{value:.5g}")
