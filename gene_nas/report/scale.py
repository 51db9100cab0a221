"""A score as readers meet it: its name, its direction and its values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gene_nas.scores import SCORES, Score
from gene_nas.search.ranking import merits
from gene_nas.trial import Trial

LABELS = {"gene": "Gene", "train_loss": "L_S", "u_sgd": "U_sgd", "parameters": "Parameters", "macs": "Multiply-adds"}


@dataclass(frozen=True)
class Scale:
    """A score of one measurement is shown as it was measured, and any other as the sum that the ranker forms."""

    name: str

    @property
    def criterion(self) -> Score:
        return SCORES[self.name]

    @property
    def measurement(self) -> str | None:
        weights = self.criterion.weights
        return next(iter(weights)) if len(weights) == 1 and self.criterion.over == "values" else None

    @property
    def label(self) -> str:
        return LABELS.get(self.measurement or "", self.name)

    @property
    def lower_is_better(self) -> bool:
        return self.measurement is not None and self.criterion.weights[self.measurement] < 0

    @property
    def direction(self) -> str:
        return "lower is better" if self.lower_is_better else "higher is better"

    @property
    def is_relative(self) -> bool:
        """Whether a value means anything only among the candidates that it was computed with."""
        return self.criterion.over in ("ranks", "log ranks")

    def values(self, trials: Sequence[Trial]) -> dict[int, float]:
        """By index, of those whose score is finite."""
        name = self.measurement
        found = [trial.value(name) for trial in trials] if name else merits(trials, self.criterion).tolist()
        pairs = zip(trials, found, strict=True)
        return {trial.index: value for trial, value in pairs if value is not None and math.isfinite(value)}
