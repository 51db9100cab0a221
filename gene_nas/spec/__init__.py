"""The settings of a search: how a candidate is trained, which are tried, and what selects among them."""

import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from gene_nas.errors import UserError, require_choice, require_positive, require_range, require_seed
from gene_nas.scores import QUALITIES, SCORES, TRAINING_FREE, Score, validation_name
from search_spaces import NetworkShape

DECAYS = ("constant", "linear", "cosine")
INITS = ("kaiming", "pytorch")
PRECISIONS = ("float32", "bfloat16", "auto")
SCHEDULES = ("every", "geometric", "adaptive")
SAMPLERS = ("random", "evolution", "tpe", "exhaustive")
NO_SCREEN = "none"
DEFAULT_GROWTH = 1.3
DEFAULT_TOLERANCE = 0.03

_SMALLEST_RESOLUTION = 16  # below it the last stage normalises over 2x2 values, and U_sgd explodes
_REDUCTION = 4  # of the side, from the stem to the last stage


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How a candidate is built, trained and probed. The defaults are the paper's protocol on CIFAR-10.

    Exactly one of `epochs` and `steps` sets the length. An optimiser of the task or the candidate brings its own
    momentum and weight decay, and its own peak rate unless `overrides_lr` is set.
    """

    resolution: int | None = 32  # None for the images' own height and width
    channels: int = 16
    cells_per_stage: int = 5
    init: str = "kaiming"

    epochs: int | None = 2
    steps: int | None = None
    batch_size: int = 256
    augment: bool = True
    flip: bool = True  # whether augmentation may mirror an image
    lr: float = 0.01
    warmup_steps: int = 0
    decay: str = "constant"
    momentum: float = 0.9
    weight_decay: float = 5e-4
    precision: str = "float32"
    class_weights: bool = False
    overrides_lr: bool = False

    probe_size: int = 600
    probe_gradients: int | None = None  # how many of the probe's samples give gradients; None for all
    probe_schedule: str = "every"
    probe_growth: float = DEFAULT_GROWTH
    probe_tolerance: float = DEFAULT_TOLERANCE

    def __post_init__(self) -> None:
        if (self.epochs is None) == (self.steps is None):
            raise UserError("give either epochs or steps")
        for name, low, high in (
            ("resolution", _SMALLEST_RESOLUTION, 1024),
            ("channels", 1, 1024),
            ("cells_per_stage", 1, 100),
            ("epochs", 1, 10_000),
            ("steps", 1, 10_000_000),
            ("batch_size", 1, math.inf),
            ("warmup_steps", 0, math.inf),
            ("momentum", 0, 0.9999),
            ("weight_decay", 0, math.inf),
            ("probe_size", 1, math.inf),
            ("probe_gradients", 2, math.inf),
            ("probe_growth", 1, 100),
        ):
            if getattr(self, name) is not None:
                require_range(name, getattr(self, name), low, high)
        if self.resolution and self.resolution % _REDUCTION:
            raise UserError(f"resolution must be a multiple of {_REDUCTION}, not {self.resolution}")
        require_positive("lr", self.lr)
        require_positive("probe_tolerance", self.probe_tolerance)
        require_choice("init", self.init, INITS)
        require_choice("decay", self.decay, DECAYS)
        require_choice("precision", self.precision, PRECISIONS)
        require_choice("probe_schedule", self.probe_schedule, SCHEDULES)

    def override(self, **fields: Any) -> "Recipe":
        """Return a copy with the fields that are not None replaced. Steps replace epochs, and the reverse."""
        given = {name: value for name, value in fields.items() if value is not None}
        if given.keys() & {"epochs", "steps"}:
            given = {"epochs": None, "steps": None} | given
        return replace(self, **given)

    def network_shape(self, outputs: int) -> NetworkShape:
        resolution = self.resolution or NetworkShape.resolution
        return NetworkShape(
            classes=outputs, resolution=resolution, channels=self.channels, cells_per_stage=self.cells_per_stage
        )

    def require_probe_fits(self, train_size: int) -> None:
        if self.probe_size > train_size:
            raise UserError(
                f"the probe of {self.probe_size:,} is larger than the {train_size:,} training samples: "
                "lower `probe_size`"
            )

    def steps_per_epoch(self, train_size: int) -> int:
        return math.ceil(train_size / self.batch_size)

    def total_steps(self, train_size: int) -> int:
        return self.steps or (self.epochs or 0) * self.steps_per_epoch(train_size)

    def lr_at(self, step: int, total_steps: int) -> float:
        if step < self.warmup_steps:
            return self.lr * (step + 1) / self.warmup_steps
        if self.decay == "linear":
            return self.lr * (total_steps - step) / (total_steps - self.warmup_steps)
        if self.decay == "cosine":  # it falls once an epoch if the length is in epochs, as the benchmark's does
            held = step % (total_steps // self.epochs) if self.epochs else 0
            progress = max(step - held - self.warmup_steps, 0) / (total_steps - self.warmup_steps)
            return self.lr * (1 + math.cos(math.pi * progress)) / 2
        return self.lr


@dataclass(frozen=True, kw_only=True)
class Strategy:
    """Which candidates a search tries, how far it takes each, and what it selects by.

    The defaults are the paper's search: train every cell of a random pool, and select by Gene. `own` describes the
    user's scores and metrics by name, so that a run can be read without their code.
    """

    score: str = "gene"
    screen: str = NO_SCREEN
    metric: str | None = None  # the quality metric that is measured on validation samples
    finalists: int = 12
    halvings: int = 0
    fewest_survivors: int = 1  # of a halving
    repeats: int = 1

    sampler: str = "random"
    generations: int = 5
    population: int = 20

    max_params: int | float | None = None
    max_macs: int | float | None = None
    max_latency_ms: float | None = None
    limits: dict[str, float] = field(default_factory=dict)
    own: dict[str, Score] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_choice("score", self.score, (*SCORES, *self.own))
        own_screens = [name for name, score in self.own.items() if not score.needs_training]
        require_choice("screen", self.screen, (NO_SCREEN, *TRAINING_FREE, *own_screens))
        if self.metric is not None:
            require_choice("metric", self.metric, tuple(QUALITIES))
        require_range("halvings", self.halvings, 0, 10)
        require_range("repeats", self.repeats, 1, 1000)
        for name in ("finalists", "generations", "population", "max_params", "max_macs"):
            if getattr(self, name) is not None:
                require_range(name, getattr(self, name), 1)
        if self.max_latency_ms is not None:
            require_positive("max_latency_ms", self.max_latency_ms)
        for name, limit in self.limits.items():
            if any(name == validation_name(quality) and sign > 0 for quality, sign in QUALITIES.items()):
                raise UserError(f"a limit is the most that is allowed, and more {name} is better: use it as `metric`")
            if not math.isfinite(limit):
                raise UserError(f"the limit on {name} must be a finite number, not {limit}")

    @property
    def screens(self) -> bool:
        return self.screen != NO_SCREEN

    @property
    def score_names(self) -> list[str]:
        """The score that selects, and then the screen if there is one."""
        return [self.score, self.screen] if self.screens else [self.score]

    @property
    def all_limits(self) -> dict[str, float]:
        """The most that a candidate may have of each measurement."""
        named = {"parameters": self.max_params, "macs": self.max_macs, "latency_ms": self.max_latency_ms}
        return self.limits | {
            name: min(limit, self.limits.get(name, limit)) for name, limit in named.items() if limit is not None
        }

    def score_named(self, name: str) -> Score:
        return self.own.get(name) or SCORES[name]

    def override(self, **fields: Any) -> "Strategy":
        """Return a copy with the fields that are not None replaced.

        A training-free score has no stages unless they are asked for.
        """
        given = {name: value for name, value in fields.items() if value is not None}
        score = (SCORES | given.get("own", self.own)).get(given.get("score", ""))
        if score and not score.needs_training:
            given = {"screen": NO_SCREEN, "halvings": 0} | given
        if "finalists" in given and given.get("screen", self.screen) == NO_SCREEN:
            raise UserError("`finalists` needs a screen, and this search has none: give `screen` too")
        return replace(self, **given)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Everything that determines a search's results. A resume takes from here whatever it is not given."""

    space: str
    dataset: str
    data_dir: str | None = None
    target: str | None = None
    target_kind: Literal["classes", "numbers"] | None = None
    preset: str
    samples: int
    seed: int
    train_seed: int
    recipe: Recipe
    final_recipe: Recipe | None = None  # how `train_model` will train the winner; sizes are those of its network
    strategy: Strategy = field(default_factory=Strategy)
    cells: tuple[int | str, ...] = ()  # the pool, if it is given and not drawn
    redraws: bool = False  # whether a draw that is a repeat or over a limit is replaced by another
    holdout: float | None = None  # the share that is kept from the search, for `train_model` to test on
    validation: float = 0.0  # the share of the rest that is split off to validate on
    eight_bit: bool = False  # whether images are held at 8 bits whatever their precision

    def __post_init__(self) -> None:
        require_range("samples", self.samples, 1, 10_000_000)
        require_seed("seed", self.seed)
        require_seed("train_seed", self.train_seed)

    def flattened(self) -> dict[str, Any]:
        """Return the fields by name, with those of the recipe and the strategy in place of these."""
        own = asdict(self)
        del own["final_recipe"]
        strategy, recipe = own.pop("strategy"), own.pop("recipe")
        return own | strategy | recipe
