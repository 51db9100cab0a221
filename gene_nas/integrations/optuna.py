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


def report_gene(trial: optuna.trial.BaseTrial, model: nn.Module, data: Any, **options: Any) -> float:
    """The value for the objective to return: Gene, or minus Gene if the study maximises its first objective.

    Intermediate values go to the study's pruner, which may raise `optuna.TrialPruned`. A model that diverges gives
    NaN, which fails its trial and lets the study go on. A finished trial, such as `study.best_trial`, is scored again
    with the sign that it had. A `FixedTrial` has no study, and gives Gene.
    """
    sign = _sign(trial)

    def report(step: int, score: GeneScore) -> None:
        for name, value in asdict(score).items():
            _note(trial, name, value)
        if isinstance(trial, optuna.Trial) and len(trial.study.directions) == 1:  # Optuna prunes no other
            trial.report(sign * score.gene, step)
            if trial.should_prune():
                raise optuna.TrialPruned(f"Gene is {score.gene:.4g} at step {step}")

    try:
        return sign * gene_score(model, data, callback=report, **options).gene
    except DivergedError as error:
        _note(trial, "diverged", str(error))
        return math.nan


def _sign(trial: optuna.trial.BaseTrial) -> int:
    """Return -1 if the trial's study maximises. A finished trial has no study, but its first value shows that."""
    if isinstance(trial, optuna.Trial):
        is_maximised = trial.study.directions[0] == optuna.study.StudyDirection.MAXIMIZE
    elif isinstance(trial, optuna.trial.FrozenTrial) and trial.values:
        is_maximised = trial.values[0] * trial.user_attrs.get("gene", 0) < 0
    else:
        is_maximised = False
    return -1 if is_maximised else 1


def _note(trial: optuna.trial.BaseTrial, name: str, value: Any) -> None:
    """Set an attribute of the trial, unless it is finished: that may be the study's own record, and not a copy."""
    if not isinstance(trial, optuna.trial.FrozenTrial):
        trial.set_user_attr(name, value)
