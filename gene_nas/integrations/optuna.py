"""Gene as an Optuna objective."""

import math
from dataclasses import asdict
from typing import Any

from torch import nn

from gene_nas.api.score import gene_score
from gene_nas.errors import DivergedError, needs_extra
from gene_nas.trial import GeneScore

with needs_extra("optuna", "the adapter for Optuna"):
    import optuna

__all__ = ["report_gene"]


def report_gene(trial: optuna.Trial, model: nn.Module, data: Any, **options: Any) -> float:
    """The value for the objective to return: Gene, or minus Gene if the study maximises its first objective.

    Intermediate values go to the study's pruner, which may raise `optuna.TrialPruned`. A model that diverges gives
    NaN, which fails its trial and lets the study go on.
    """
    directions = trial.study.directions
    sign = -1 if directions[0] == optuna.study.StudyDirection.MAXIMIZE else 1

    def report(step: int, score: GeneScore) -> None:
        for name, value in asdict(score).items():
            trial.set_user_attr(name, value)
        if len(directions) == 1:  # Optuna prunes only studies of one objective
            trial.report(sign * score.gene, step)
            if trial.should_prune():
                raise optuna.TrialPruned(f"Gene is {score.gene:.4g} at step {step}")

    try:
        return sign * gene_score(model, data, callback=report, **options).gene
    except DivergedError as error:
        trial.set_user_attr("diverged", str(error))
        return math.nan
