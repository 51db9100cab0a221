"""The published scores that Gene is compared with. Each is a function from a candidate to raw measurements by name."""

from gene_nas.metrics.baselines.az_nas import az_nas
from gene_nas.metrics.baselines.gradient_scores import gradient_norm, lga
from gene_nas.metrics.baselines.naswot import naswot
from gene_nas.metrics.baselines.synflow import synflow
from gene_nas.metrics.baselines.te_nas import te_nas

__all__ = ["az_nas", "gradient_norm", "lga", "naswot", "synflow", "te_nas"]
