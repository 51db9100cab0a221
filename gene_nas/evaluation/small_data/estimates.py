"""The scores that are compared with the test loss, each computed from the stored curves."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from gene_nas.evaluation.small_data.curves import OF_RULE
from gene_nas.evaluation.small_data.folder import MEASUREMENTS
from gene_nas.metrics.gene.influence import influence_loss
from gene_nas.metrics.gene.optimizers import PAPER_MOMENTUM
from gene_nas.spec.recipe import DEFAULT_BATCH_NORM, INFLUENCE_BATCH_NORM

Curves = dict[str, np.ndarray]  # each measurement, by candidate and reading


class Trainings(NamedTuple):
    """The candidates of one search, trained on the `whole` of the samples, and on the `part` that a fifth leaves."""

    optimizer: str
    candidates: list[int]
    whole: Curves
    part: Curves


def trainings_of(optimizer: str, readings: pd.DataFrame) -> Trainings:
    """Arrange the readings of one search. A candidate that diverged in either training is left out."""
    diverged = readings["candidate"][~np.isfinite(readings["test_loss"])]
    readings = readings[~readings["candidate"].isin(diverged)].sort_values(["candidate", "step"])
    candidates = readings["candidate"].unique().tolist()
    whole, part = (
        {name: rows[name].to_numpy().reshape(len(candidates), -1) for name in MEASUREMENTS}
        for rows in (readings[readings["held"] == 0], readings[readings["held"] > 0])
    )
    return Trainings(optimizer, candidates, whole, part)


def under(curves: Curves, rule: str = DEFAULT_BATCH_NORM) -> Curves:
    """Return the curves as a rule for BatchNorm measured them. Without BatchNorm, only the paper's rule is stored."""
    names = zip(OF_RULE["alone"], OF_RULE[rule], strict=True)
    return curves | {name: np.where(np.isnan(curves[own]), curves[name], curves[own]) for name, own in names}


def gene(curves: Curves, factor: float = 1) -> np.ndarray:
    """Return Gene, with its U_sgd multiplied by `factor`."""
    return curves["train_loss"] + 2 * factor * curves["u_sgd"]


def _influence_loss(curves: Curves) -> np.ndarray:
    return influence_loss(curves["train_loss"], curves["train_loss"][:, :1], curves["descent"], curves["influence"])


def _with_momentum(trainings: Trainings) -> np.ndarray:
    """Return Gene with U_sgd in proportion to the length of a step, which the paper's momentum makes tenfold."""
    return gene(under(trainings.whole), 1 - PAPER_MOMENTUM if trainings.optimizer == "plain-sgd" else 1)


def _with_fitted_slope(trainings: Trainings) -> np.ndarray:
    """Return L_S + m U_sgd, where m is the slope over the candidates of the gap on a few held-out samples."""
    part = trainings.part
    slope, _ = np.polyfit(part["u_sgd"][:, -1], (part["few_loss"] - part["train_loss"])[:, -1], 1)
    return gene(trainings.whole, max(slope, 0) / 2)


def _with_fitted_ratio(trainings: Trainings) -> np.ndarray:
    """Return L_S + m U_sgd, where m is the mean gap on a few held-out samples over the mean U_sgd."""
    part = trainings.part
    ratio = (part["few_loss"] - part["train_loss"])[:, -1].sum() / part["u_sgd"][:, -1].sum()
    return gene(trainings.whole, max(ratio, 0) / 2)


class Estimate(NamedTuple):
    """A way to choose. With `retrains`, the model that a user gets is the one that was trained on all the samples."""

    values: Callable[[Trainings], np.ndarray]
    retrains: bool = True


TRAIN_LOSS, HELD_OUT = "L_S", "held-out fifth"
GENES = ("Gene, alone", "Gene, share")
GENE, INFLUENCE = f"Gene, {DEFAULT_BATCH_NORM}", f"influence loss, {INFLUENCE_BATCH_NORM}"
MAIN = (TRAIN_LOSS, *GENES, INFLUENCE, HELD_OUT)
CEILING = "ceiling"  # a held-out fifth that is as good as the test samples themselves
ESTIMATES = {
    TRAIN_LOSS: Estimate(lambda trainings: trainings.whole["train_loss"]),
    "Gene, alone": Estimate(lambda trainings: gene(trainings.whole)),
    "Gene, share": Estimate(lambda trainings: gene(under(trainings.whole, "share"))),
    "influence loss, alone": Estimate(lambda trainings: _influence_loss(trainings.whole)),
    "influence loss, share": Estimate(lambda trainings: _influence_loss(under(trainings.whole, "share"))),
    HELD_OUT: Estimate(lambda trainings: trainings.part["held_out_loss"]),
    "fifth, not retrained": Estimate(lambda trainings: trainings.part["held_out_loss"], retrains=False),
    "Gene + fifth": Estimate(lambda trainings: gene(trainings.part) + trainings.part["held_out_loss"]),
    "influence + fifth": Estimate(lambda trainings: _influence_loss(trainings.part) + trainings.part["held_out_loss"]),
    "momentum Gene": Estimate(_with_momentum),
    "Gene, fitted slope": Estimate(_with_fitted_slope),
    "Gene, fitted ratio": Estimate(_with_fitted_ratio),
    CEILING: Estimate(lambda trainings: trainings.part["test_loss"]),
}
