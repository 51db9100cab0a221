"""The scores that a search can rank by. Each names the measurements that it reads, and which way they point."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

QUALITIES = {"accuracy": 1, "balanced-accuracy": 1, "f1": 1, "auc": 1, "rmse": -1, "mae": -1}  # and their directions


def validation_name(quality: str) -> str:
    """Return the name of a quality metric's measurement on the validation samples.

    >>> validation_name("balanced-accuracy")
    'validation_balanced_accuracy'
    """
    return f"validation_{quality.replace('-', '_')}"


GENE_PARTS = ("gene", "train_loss", "u_sgd")
GENE_VARIANTS = ("influence_loss", "momentum_gene")
BATCH_LOSSES = ("tse", "recent_loss")
LATENCY = "latency_ms"
ESTIMATED_LATENCY = "estimated_latency_ms"  # of a candidate that has not been timed
SIZES = ("parameters", "macs", LATENCY)
VALIDATED = ("validation_loss", *map(validation_name, QUALITIES))
TRAINED = (*GENE_PARTS, *GENE_VARIANTS, *BATCH_LOSSES, "lga", *VALIDATED)
# Models that tie in one of these are equally good.
LOSSES = ("gene", *GENE_VARIANTS, "train_loss", *BATCH_LOSSES, "validation_loss")
# Of the measurements whose procedure has changed. Values of two revisions are never ranked together.
REVISIONS = {"ntk_condition": 2, "linear_regions": 2, "latency_ms": 2}
LABELS = {
    "gene": "Gene",
    "train_loss": "L_S",
    "u_sgd": "U_sgd",
    "influence_loss": "influence loss",
    "momentum_gene": "momentum Gene",
    "recent_loss": "recent loss",
    "head_loss": "head's loss",
    "macs": "multiply-adds",
    "latency_ms": "latency, ms",
    ESTIMATED_LATENCY: "estimated ms",
    "validation_loss": "validation loss",
}


@dataclass(frozen=True)
class Score:
    """A weighted sum of measurements, by which candidates are ranked.

    Args:
        weights: A weight for each measurement's name. A positive one means that more is better.
        over: Whether the values are summed, their logarithms, their ranks, or the logarithms of their ranks. A sum of
            ranks depends on the candidates that are compared.
        tie_break: A loss that decides between equal sums.
        margins: For some measurements, how far behind the best candidate's a term may lie and still count as the best.
            This keeps noise from deciding. Over logarithms, 0.04 is about 4%.
        distinct: Whether, as a screen, it passes only one of the candidates that the space knows to be equivalent.

    The other fields describe a score of the user's own: whether it measures a trained model, the `file.py:name` that
    it came from, and a digest of its code.

    >>> Score({"validation_loss": -1, "parameters": -1e-6}).needs_training
    True
    """

    weights: Mapping[str, float]
    over: Literal["values", "logarithms", "ranks", "log ranks"] = "values"
    tie_break: str | None = None
    trained: bool = False
    source: str | None = None
    digest: str | None = None
    margins: Mapping[str, float] = field(default_factory=dict)
    distinct: bool = False

    @property
    def needs_training(self) -> bool:
        return self.trained or any(name in TRAINED for name in self.weights)

    @property
    def needs_validation(self) -> bool:
        return any(name in VALIDATED for name in self.weights)

    @property
    def is_relative(self) -> bool:
        """Whether a value means anything only among the candidates that it was computed with."""
        return self.sums_ranks or bool(self.margins)

    @property
    def sums_ranks(self) -> bool:
        return self.over in ("ranks", "log ranks")

    @property
    def sign(self) -> int:
        """-1 if the score is shown as a plain sum of things of which less is better, as Gene is; else 1."""
        return -1 if self.over == "values" and all(weight < 0 for weight in self.weights.values()) else 1

    @property
    def measurement(self) -> str | None:
        """The name of the one measurement that the score is, if it is just one."""
        (name, weight), *others = self.weights.items()
        return name if self.over == "values" and abs(weight) == 1 and not (others or self.margins) else None

    @property
    def direction(self) -> str:
        return "lower is better" if self.sign < 0 else "higher is better"


@dataclass(frozen=True, kw_only=True)
class Portfolio(Score):
    """A score by which the best of several others come first, in turn. `weights` only names what those read."""

    members: tuple[Score, ...]

    @classmethod
    def of(cls, *members: Score) -> "Portfolio":
        weights = {name: 1 for member in members for name in member.weights}
        return cls(weights, "ranks", distinct=True, members=members)


_AZ_NAS = {"expressivity": 1, "progressivity": 1, "trainability": 1, "macs": 1}
_REUSE_FLOW = {"logsynflow": 1, "gradient_norm": -0.4, "macs": 2, "parameters": -2}
_MECO_FLOW = {"logsynflow": 1, "gradient_norm": -0.5, "meco": 1.5, "parameters": -1.1}
_AGAINST_REUSE = {"logsynflow": 1, "gradient_norm": -1.2, "meco": 2, "macs": -3, "parameters": 3}
_SIZE_FLOW = {"logsynflow": 1, "gradient_norm": -0.4, "macs": 6, "parameters": -2}  # `reuse-flow`, and 4 for the size
SCORES = {
    "gene": Score({"gene": -1}),
    "train-loss": Score({"train_loss": -1}),
    "influence-loss": Score({"influence_loss": -1}),
    "momentum-gene": Score({"momentum_gene": -1}),
    "flow-loss": Score({"logsynflow": 1, "gradient_norm": -0.25, "train_loss": -15}, "logarithms"),
    "reuse-flow-loss": Score({**_REUSE_FLOW, "recent_loss": -10}, "logarithms", margins={"recent_loss": 0.04}),
    # Of two trainings that end alike, that with the higher `tse` began more slowly, and is still gaining.
    "meco-flow-loss": Score({**_MECO_FLOW, "recent_loss": -10, "tse": 4}, "logarithms"),
    "size-flow-loss": Score({**_SIZE_FLOW, "recent_loss": -40, "tse": 16}, "logarithms"),
    "recent-loss": Score({"recent_loss": -1}),
    "tse": Score({"tse": -1}),
    "lga": Score({"lga": 1}),
    "params": Score({"parameters": 1}),
    "flops": Score({"macs": 1}),
    "naswot": Score({"naswot": 1}),
    "synflow": Score({"synflow": 1}),
    "logsynflow": Score({"logsynflow": 1}),
    "stable-flow": Score({"logsynflow": 1, "gradient_norm": -0.25}, "logarithms"),
    "reuse-flow": Score(_REUSE_FLOW, "logarithms"),
    "meco-flow": Score(_MECO_FLOW, "logarithms", distinct=True),
    "mixed-flow": Portfolio.of(
        Score(_REUSE_FLOW, "logarithms"), Score({"synflow": 1}), Score({"macs": 1}), Score(_AGAINST_REUSE, "logarithms")
    ),
    "zico": Score({"zico": 1}),
    "swap": Score({"swap": 1}),
    "near": Score({"near": 1}),
    "meco": Score({"meco": 1}),
    "te-nas": Score({"ntk_condition": -1, "linear_regions": 1}, "ranks"),
    "az-nas": Score(_AZ_NAS, "log ranks"),
    "consensus": Score({**_AZ_NAS, "naswot": 1, "logsynflow": 1, "gradient_norm": -0.75}, "log ranks"),
    "head-loss": Score({"head_loss": -1}),
    "validation-loss": Score({"validation_loss": -1}),
    "gene-plus-validation": Score({"gene": -1, "validation_loss": -1}),
    **{name: Score({validation_name(name): sign}, tie_break="validation_loss") for name, sign in QUALITIES.items()},
}
INSTEAD_OF_VALIDATION = ("gene", "influence-loss", "momentum-gene")  # a search by these holds no samples out for it
OF_PRETRAINED = ("head-loss",)  # these read the frozen features of a pretrained network
TRAINING_FREE = tuple(name for name, score in SCORES.items() if not (score.needs_training or name in OF_PRETRAINED))
