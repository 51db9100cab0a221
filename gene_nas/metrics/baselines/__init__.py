"""Scores other than Gene. An instrument returns raw measurements by name, and `gene_nas.criteria` ranks by them."""

from collections.abc import Callable

from gene_nas.metrics.baselines.az_nas import az_nas
from gene_nas.metrics.baselines.gradient_scores import gradient_norm, lga
from gene_nas.metrics.baselines.naswot import naswot
from gene_nas.metrics.baselines.specimen import Specimen
from gene_nas.metrics.baselines.synflow import synflow
from gene_nas.metrics.baselines.te_nas import te_nas

INSTRUMENTS: dict[str, Callable[[Specimen], dict[str, float]]] = {
    "az-nas": az_nas,
    "gradient-norm": gradient_norm,
    "lga": lga,
    "naswot": naswot,
    "synflow": synflow,
    "te-nas": te_nas,
}

__all__ = ["INSTRUMENTS", "Specimen"]
