"""The published scores that Gene is compared with. Each is a function from a candidate to raw measurements by name."""

from gene_nas.metrics.baselines.az_nas import az_nas
from gene_nas.metrics.baselines.gradient_scores import gradient_norm, lga
from gene_nas.metrics.baselines.meco import meco
from gene_nas.metrics.baselines.naswot import naswot
from gene_nas.metrics.baselines.near import near
from gene_nas.metrics.baselines.swap import swap
from gene_nas.metrics.baselines.synflow import synflow
from gene_nas.metrics.baselines.te_nas import te_nas
from gene_nas.metrics.baselines.zico import zico

__all__ = ["az_nas", "gradient_norm", "lga", "meco", "naswot", "near", "swap", "synflow", "te_nas", "zico"]
