"""Gene as the metric of Ray Tune."""

from dataclasses import asdict
from typing import Any

from torch import nn

from gene_nas.api.score import gene_score
from gene_nas.errors import needs_extra
from gene_nas.trial import GeneScore

with needs_extra("tune", "the adapter for Ray Tune"):
    from ray import tune

__all__ = ["report_gene", "tune_config"]


def report_gene(model: nn.Module, data: Any, **options: Any) -> None:
    """Inside a trainable: report `gene`, `train_loss`, `u_sgd` and `step` as the model trains, until Tune stops it."""

    def report(step: int, score: GeneScore) -> None:
        tune.report(asdict(score) | {"step": step})

    gene_score(model, data, callback=report, **options)


def tune_config(**options: Any) -> tune.TuneConfig:
    """A `TuneConfig` under which the scheduler, the search algorithm and the results all prefer a lower Gene."""
    return tune.TuneConfig(metric="gene", mode="min", **options)
