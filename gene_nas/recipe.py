"""How a candidate is trained and probed."""

import math
from dataclasses import dataclass, replace
from typing import Any

from gene_nas.errors import UserError, require_choice, require_positive, require_range

DECAYS = ("constant", "linear", "cosine")
INITS = ("kaiming", "pytorch")
PRECISIONS = ("float32", "bfloat16", "auto")
SCHEDULES = ("every", "geometric", "adaptive")
DEFAULT_GROWTH = 1.3
DEFAULT_TOLERANCE = 0.03

_SMALLEST_RESOLUTION = 16  # below it the last stage normalises over 2x2 values, and U_sgd explodes
_REDUCTION = 4  # of the side, from the stem to the last stage


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The defaults are the paper's protocol on CIFAR-10. Exactly one of `epochs` and `steps` sets the length."""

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
        """With the fields that are not None replaced. A length in steps replaces one in epochs, and the reverse."""
        given = {name: value for name, value in fields.items() if value is not None}
        if given.keys() & {"epochs", "steps"}:
            given = {"epochs": None, "steps": None} | given
        return replace(self, **given)

    def require_probe_fits(self, train_size: int) -> None:
        if self.probe_size > train_size:
            raise UserError(
                f"the probe of {self.probe_size:,} is larger than the {train_size:,} images: lower --probe-size"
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
