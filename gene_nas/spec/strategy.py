"""The strategy of a search: what it selects by, which candidates it tries, and how far it takes each."""

import math
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar

from gene_nas.errors import UserError, require_choice, require_positive
from gene_nas.scores import (
    LATENCY,
    OF_PRETRAINED,
    QUALITIES,
    SCORES,
    SIZES,
    TRAINED,
    TRAINING_FREE,
    Score,
    validation_name,
)
from gene_nas.spec.flags import Flag, Need, Part, between

SAMPLERS = ("random", "evolution", "tpe", "exhaustive")
NO_SCREEN = "none"

A_SCREEN = Need(
    lambda facts: facts.spec.strategy.screens,
    "it needs a screen, and this search has none: give `screen` too",
)
_READS_LATENCY = Need(
    lambda facts: LATENCY in facts.spec.strategy.bounded,
    "nothing reads a latency: give `max_latency_ms`, or `front` latency_ms",
)
_SPLITS_OFF_VALIDATION = Need(
    lambda facts: bool(facts.spec.validation) and facts.spec.strategy.validates,
    "the score reads no validation samples that are split off the data",
)


def _sampler(*names: str) -> Need:
    return Need(lambda facts: facts.spec.strategy.sampler in names, f"the `sampler` is not {' or '.join(names)}")


def score_name(text: str) -> str:
    """Return the one spelling of a built-in name. A `file.py:name` stays as it is.

    >>> score_name("Train_Loss"), score_name("Own.py:my_score")
    ('train-loss', 'Own.py:my_score')
    """
    if ":" in text or text.endswith(".py"):
        return text
    return text.lower().replace("_", "-")


def measurement_name(text: str) -> str:
    """Return the one spelling of a built-in measurement. A `file.py:name` stays as it is.

    >>> measurement_name("Latency-ms")
    'latency_ms'
    """
    if ":" in text or text.endswith(".py"):
        return text
    return text.lower().replace("-", "_")


METRIC = Flag("The quality metric to judge by.", "accuracy, or rmse", choices=tuple(QUALITIES), spell=score_name)


def _limit_entry(text: str) -> tuple[str, float]:
    name, _, number = (part.strip() for part in text.rpartition("="))
    mistake = UserError(f"`limit` takes a measurement and its most, as in validation_loss=0.5, not {text!r}")
    if not name:
        raise mistake
    try:
        return measurement_name(name), float(number)
    except ValueError:
        raise mistake from None


@dataclass(frozen=True, kw_only=True)
class Limits(Part):
    """The most that a candidate may have of some measurements. `train` takes a run's best that is within them."""

    heading: ClassVar = "Limits"

    max_params: Annotated[
        int | float | None,
        Flag("The most parameters of the network that train builds.", check=between(1)),
    ] = None
    max_macs: Annotated[int | float | None, Flag("The most multiply-adds for one sample.", check=between(1))] = None
    max_latency_ms: Annotated[
        float | None,
        Flag("The longest measured time for one sample.", check=require_positive),
    ] = None
    limits: Annotated[
        dict[str, float],
        Flag("A limit on any measurement, or on a FILE.py:NAME.", metavar="NAME=MOST", entry=_limit_entry),
    ] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        more_is_better = [validation_name(quality) for quality, sign in QUALITIES.items() if sign > 0]
        for name, limit in self.limits.items():
            if name in more_is_better:
                raise UserError(f"a limit is the most that is allowed, and more {name} is better: use it as `metric`")
            if not math.isfinite(limit):
                raise UserError(f"the limit on {name} must be a finite number, not {limit}")

    @property
    def all_limits(self) -> dict[str, float]:
        """The most that a candidate may have of each measurement."""
        limits = dict(self.limits)
        named = {"parameters": self.max_params, "macs": self.max_macs, "latency_ms": self.max_latency_ms}
        for name, limit in named.items():
            if limit is not None:
                limits[name] = min(limit, limits.get(name, limit))
        return limits


@dataclass(frozen=True, kw_only=True)
class Objective(Limits):
    """What a search selects by, and within which limits.

    `own` describes the user's scores and metrics by name, so that a run can be read without their code.
    """

    heading: ClassVar = "What to select"

    score: Annotated[
        str,
        Flag(
            f"What selects: {', '.join(SCORES)}, or FILE.py:NAME.",
            "on your own problem --metric, or else validation-loss; on a benchmark the preset's",
            "NAME",
            spell=score_name,
        ),
    ] = "gene"
    metric: Annotated[str | None, METRIC] = None
    tunes_threshold: bool = False  # whether each candidate is judged at its own threshold between two classes
    front: Annotated[
        str | None,
        Flag(
            "Search for the whole trade-off with this measurement: keep all that nothing cheaper beats.",
            metavar="|".join([*SIZES, "FILE.py:NAME"]),
            spell=measurement_name,
        ),
    ] = None
    latency: Annotated[
        str | None,
        Flag(
            "Where latencies come from: a table with index or arch and latency_ms, or a "
            "function(onnx_path, candidate) that times a file on your device.",
            "this machine",
            "FILE.csv|FILE.py:NAME",
            needs=(_READS_LATENCY,),
        ),
    ] = None
    estimates_latency: bool = False  # whether this machine too times only a few candidates, as a function does
    own: dict[str, Score] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("score", self.score, (*SCORES, *self.own))

    @property
    def bounded(self) -> dict[str, float]:
        """The limits, and an infinite one on the front's measurement, so that every candidate gets that."""
        if self.front is None:
            return self.all_limits
        return {self.front: math.inf} | self.all_limits

    @property
    def bounds_size(self) -> bool:
        """Whether a limit or the front is on a cost that is known before any training."""
        return any(name not in TRAINED and not self._is_own_trained(name) for name in self.bounded)

    def _is_own_trained(self, name: str) -> bool:
        return name in self.own and self.own[name].trained

    def score_named(self, name: str) -> Score:
        return self.own.get(name) or SCORES[name]


@dataclass(frozen=True, kw_only=True)
class Stages(Part):
    """What proposes the candidates, and the stages that narrow them."""

    heading: ClassVar = "Sampler and stages"

    sampler: Annotated[
        str,
        Flag("What proposes the candidates.", "random", "|".join([*SAMPLERS, "FILE.py:NAME"]), spell=score_name),
    ] = "random"
    generations: Annotated[
        int,
        Flag(
            "Over how many rounds evolution or tpe spreads the samples.",
            "5",
            check=between(1),
            needs=(_sampler("evolution", "tpe"),),
        ),
    ] = 5
    population: Annotated[
        int,
        Flag("How many of the newest candidates may breed.", "20", check=between(1), needs=(_sampler("evolution"),)),
    ] = 20
    screen: Annotated[
        str,
        Flag(
            "A training-free score or a FILE.py:NAME that picks the finalists, or none.",
            "the preset's on a benchmark space, head-loss for pretrained, else none",
            "NAME",
            spell=score_name,
        ),
    ] = NO_SCREEN
    finalists: Annotated[
        int,
        Flag("How many candidates pass the screen.", "the preset's", check=between(1), needs=(A_SCREEN,)),
    ] = 12
    halvings: Annotated[
        int,
        Flag("How often the worse half stops training.", "the preset's, or by the samples", check=between(0, 10)),
    ] = 0
    fewest_survivors: int = 1  # of a halving, in each generation
    repeats: Annotated[
        int,
        Flag(
            "Train with so many seeds, rank by the mean, and say which differences exceed the noise.",
            "1",
            check=between(1, 1000),
        ),
    ] = 1
    folds: Annotated[
        int,
        Flag(
            "Cross-validate the finalists on so many folds, and rank them by the mean.",
            "5 for a table of up to 1,000 rows, else 1",
            "K",
            check=between(1, 100),
            needs=(_SPLITS_OFF_VALIDATION,),
        ),
    ] = 1

    @property
    def rounds(self) -> int:
        """How often a finalist is trained: on each fold, for each repeat."""
        return self.repeats * self.folds

    @property
    def round_noun(self) -> str:
        """What the output calls one of those trainings."""
        return "fold" if self.folds > 1 else "seed"

    @property
    def screens(self) -> bool:
        return self.screen != NO_SCREEN


@dataclass(frozen=True, kw_only=True)
class Strategy(Stages, Objective):
    """A search's objective and stages. The defaults are the paper's: train all of a random pool, and select by Gene."""

    def __post_init__(self) -> None:
        super().__post_init__()
        own_screens = [name for name, score in self.own.items() if not score.needs_training]
        require_choice("screen", self.screen, (NO_SCREEN, *TRAINING_FREE, *OF_PRETRAINED, *own_screens))

    @property
    def score_names(self) -> list[str]:
        """The score that selects, and then the screen if there is one."""
        return [self.score, self.screen] if self.screens else [self.score]

    @property
    def validates(self) -> bool:
        """Whether the score reads validation samples."""
        return self.score_named(self.score).needs_validation

    @property
    def trains(self) -> bool:
        """Whether the score or a limit reads a training. A metric of the user's may do one by itself."""
        is_limited = any(name in TRAINED for name in self.bounded)
        return self.score_named(self.score).needs_training or is_limited or bool(self.own)

    @property
    def scores_latency(self) -> bool:
        """Whether the score or the screen reads the latency, which every candidate then needs."""
        return any(LATENCY in self.score_named(name).weights for name in self.score_names)

    def override(self, **fields: Any) -> "Strategy":
        """Return a copy with the fields that are not None replaced.

        A training-free score has no stages unless they are asked for.
        """
        changes = {name: value for name, value in fields.items() if value is not None}
        changed = replace(self, **changes)
        if "score" not in changes or changed.score_named(changed.score).needs_training:
            return changed
        return replace(changed, screen=changes.get("screen", NO_SCREEN), halvings=changes.get("halvings", 0))
