"""The scores that a search can rank by. Each names the measurements that it reads, and which way they point."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

# What every training records, and what needs an instrument: see `gene_nas.metrics.baselines`.
_TRAINED = {"gene", "train_loss", "u_sgd", "tse", "lga"}
TRAINED_INSTRUMENTS = {"lga"}
_INSTRUMENTS = {
    "lga": "lga",
    "gradient_norm": "gradient-norm",
    "naswot": "naswot",
    "synflow": "synflow",
    "logsynflow": "synflow",
    "ntk_condition": "te-nas",
    "linear_regions": "te-nas",
    "expressivity": "az-nas",
    "progressivity": "az-nas",
    "trainability": "az-nas",
}


@dataclass(frozen=True)
class Criterion:
    """A weighted sum of measurements, of their logarithms, of their ranks, or of the logarithms of their ranks.

    A positive weight means that more is better. A sum of ranks depends on the candidates that are compared.
    """

    weights: Mapping[str, float]
    over: Literal["values", "logarithms", "ranks", "log ranks"] = "values"

    @property
    def needs_training(self) -> bool:
        return not _TRAINED.isdisjoint(self.weights)

    @property
    def instruments(self) -> tuple[str, ...]:
        return tuple(sorted({_INSTRUMENTS[name] for name in self.weights if name in _INSTRUMENTS}))


_AZ_NAS = {"expressivity": 1, "progressivity": 1, "trainability": 1, "macs": 1}
CRITERIA = {
    "gene": Criterion({"gene": -1}),
    "train-loss": Criterion({"train_loss": -1}),
    "flow-loss": Criterion({"logsynflow": 1, "gradient_norm": -0.25, "train_loss": -15}, "logarithms"),
    "tse": Criterion({"tse": -1}),
    "lga": Criterion({"lga": 1}),
    "params": Criterion({"parameters": 1}),
    "flops": Criterion({"macs": 1}),
    "naswot": Criterion({"naswot": 1}),
    "synflow": Criterion({"synflow": 1}),
    "logsynflow": Criterion({"logsynflow": 1}),
    "stable-flow": Criterion({"logsynflow": 1, "gradient_norm": -0.25}, "logarithms"),
    "te-nas": Criterion({"ntk_condition": -1, "linear_regions": 1}, "ranks"),
    "az-nas": Criterion(_AZ_NAS, "log ranks"),
    "consensus": Criterion({**_AZ_NAS, "naswot": 1, "logsynflow": 1, "gradient_norm": -0.75}, "log ranks"),
}
TRAINING_FREE = tuple(name for name, criterion in CRITERIA.items() if not criterion.needs_training)
