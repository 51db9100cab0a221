"""The metric that takes each measurement, beyond those that every job or every training records."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from gene_nas.errors import UserError
from gene_nas.metrics import baselines
from gene_nas.metrics.frozen import head_loss
from gene_nas.metrics.gene.influence import InfluenceMetric
from gene_nas.metrics.metric import Candidate, Metric
from gene_nas.models.latency import latency
from gene_nas.scores import BATCH_LOSSES, GENE_PARTS, VALIDATED


@dataclass
class BuiltInMetric(Metric):
    """A function of a candidate that gives these measurements. With `resizes`, it needs a benchmark's networks."""

    name: str = ""
    function: Callable[[Candidate], Mapping[str, float]] | None = None
    measurements: tuple[str, ...] = ()
    needs_training: bool = False
    resizes: bool = False

    def measure(self, candidate: Candidate) -> Mapping[str, float]:
        assert self.function
        return self.function(candidate)


METRICS: tuple[BuiltInMetric | InfluenceMetric, ...] = (
    BuiltInMetric("az-nas", baselines.az_nas, ("expressivity", "progressivity", "trainability"), resizes=True),
    BuiltInMetric("gradient-norm", baselines.gradient_norm, ("gradient_norm",)),
    BuiltInMetric("head-loss", head_loss, ("head_loss",)),
    InfluenceMetric(),
    BuiltInMetric("latency", latency, ("latency_ms",)),
    BuiltInMetric("lga", baselines.lga, ("lga",), needs_training=True),
    BuiltInMetric("meco", baselines.meco, ("meco",)),
    BuiltInMetric("naswot", baselines.naswot, ("naswot",)),
    BuiltInMetric("near", baselines.near, ("near",)),
    BuiltInMetric("swap", baselines.swap, ("swap",)),
    BuiltInMetric("synflow", baselines.synflow, ("synflow", "logsynflow")),
    # A benchmark names its journals after the metric, so the name has the revision of the procedure.
    BuiltInMetric("te-nas-2", baselines.te_nas, ("ntk_condition", "linear_regions"), resizes=True),
    BuiltInMetric("zico", baselines.zico, ("zico",)),
)
_RECORDED = ("parameters", "macs", *BATCH_LOSSES, *GENE_PARTS, *VALIDATED)
MEASUREMENTS = (*_RECORDED, *(name for metric in METRICS for name in metric.measurements))


def metrics_for(measurements: Iterable[str], own: Mapping[str, Metric] | None = None) -> tuple[Metric, ...]:
    """Return the metrics that a job needs for these measurements. `own` holds the user's, by name."""
    wanted, own = set(measurements), own or {}
    if unknown := wanted - {*MEASUREMENTS, *own}:
        raise UserError(f"unknown measurement {min(unknown)!r}: choose from {', '.join(MEASUREMENTS)}")
    built_in = (metric for metric in METRICS if not wanted.isdisjoint(metric.measurements))
    return (*built_in, *(metric for name, metric in own.items() if name in wanted))
