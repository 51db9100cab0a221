"""The recipe: how a candidate is built, trained and probed."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar

from gene_nas.errors import UserError, require_positive, require_range
from gene_nas.spec.flags import Flag, Need, Part, between
from search_spaces import NetworkShape

SCHEDULES = ("every", "geometric", "adaptive")
BATCH_NORM_RULES = ("alone", "share")
DEFAULT_BATCH_NORM = "share"  # outside the paper's protocol
INFLUENCE_BATCH_NORM = "alone"  # the influence loss was fitted under this rule, and does worse under the other
DEFAULT_GROWTH = 1.3
DEFAULT_TOLERANCE = 0.03

_SMALLEST_RESOLUTION = 16  # below it the last stage normalises over 2x2 values, and U_sgd explodes
_REDUCTION = 4  # of the side, from the stem to the last stage

_IMAGES = Need(lambda facts: facts.task.has_images, "the data is not read as images")
_MIRRORABLE = Need(lambda facts: facts.task.train.flips, "a mirror would change what these images show")
_SCALABLE = Need(
    lambda facts: facts.space.scalable,
    "the networks of this space have sizes of their own: a benchmark in `space` can be resized",
)
_SGD = Need(
    lambda facts: not facts.brings_optimizer,
    "the models or the task bring their own optimiser, in place of the default SGD",
)
_CLASSES = Need(lambda facts: facts.task.has_classes, "the targets are numbers, and not classes")
_FROM_SCRATCH = Need(lambda facts: not facts.space.fine_tunes, "the networks of this space are pretrained")
_STEPS = Need(lambda facts: facts.takes_steps, "this model is frozen, and only its head is fitted")
_TRAINS = Need(lambda facts: facts.trains, "the `score` needs no training")
_OPTIMISES = Need(
    lambda facts: facts.trains or facts.hands_on_optimisation,
    "the `score` needs no training, and this search's winner has a recipe of its own: give it to train",
)


def _schedule(name: str) -> Need:
    return Need(lambda facts: facts.spec.recipe.probe_schedule == name, f"the `probe_schedule` is not {name}")


def _require_resolution(name: str, side: int) -> None:
    require_range(name, side, _SMALLEST_RESOLUTION, 1024)
    if side % _REDUCTION:
        raise UserError(f"{name} must be a multiple of {_REDUCTION}, not {side}")


@dataclass(frozen=True, kw_only=True)
class NetworkSize(Part):
    """The size at which a network is built. A resolution of None is the images' own height and width."""

    heading: ClassVar = "Network"

    resolution: Annotated[
        int | None,
        Flag("The side of the images that the network sees, in pixels.", check=_require_resolution, needs=(_IMAGES,)),
    ] = 32
    channels: Annotated[
        int,
        Flag("The width of a benchmark network's first stage.", check=between(1, 1024), needs=(_SCALABLE,)),
    ] = 16
    cells_per_stage: Annotated[
        int,
        Flag("The depth of a benchmark's network.", check=between(1, 100), needs=(_SCALABLE,)),
    ] = 5

    def network_shape(self, outputs: int) -> NetworkShape:
        return NetworkShape(
            classes=outputs,
            resolution=self.resolution or NetworkShape.resolution,
            channels=self.channels,
            cells_per_stage=self.cells_per_stage,
        )


@dataclass(frozen=True, kw_only=True)
class Optimisation(Part):
    """How a network is trained. Exactly one of `epochs` and `steps` sets the length.

    An optimiser of the task or the candidate brings its own momentum and weight decay, and its own peak rate unless
    `overrides_lr` is set.
    """

    heading: ClassVar = "Training"

    init: Annotated[
        str,
        Flag(
            "How the weights are initialised. auto is pytorch, but fine-tunes a model that is trained already.",
            choices=("kaiming", "pytorch", "auto"),
            needs=(_FROM_SCRATCH, _OPTIMISES),
        ),
    ] = "kaiming"
    epochs: Annotated[int | None, Flag("The length in epochs.", check=between(1, 10_000), needs=(_STEPS, _TRAINS))] = 2
    steps: Annotated[
        int | None,
        Flag("The length in optimiser steps.", check=between(1, 10_000_000), needs=(_TRAINS,), for_train=False),
    ] = None
    batch_size: Annotated[int, Flag("Samples per step.", check=between(1), needs=(_STEPS, _OPTIMISES))] = 256
    augment: Annotated[
        bool, Flag("Crop and mirror the training images at random.", needs=(_IMAGES, _STEPS, _OPTIMISES))
    ] = True
    flip: Annotated[
        bool,
        Flag(
            "Let augmentation mirror an image.",
            "where that is shown to be harmless",
            needs=(_IMAGES, _MIRRORABLE, _STEPS),
        ),
    ] = True
    lr: Annotated[
        float,
        Flag(
            "The peak learning rate.",
            "the model's own, or else the recipe's",
            check=require_positive,
            needs=(_STEPS, _OPTIMISES),
        ),
    ] = 0.01
    warmup_steps: Annotated[int, Flag("Steps of linear warm-up.", check=between(0), needs=(_STEPS, _TRAINS))] = 0
    decay: Annotated[
        str,
        Flag(
            "The learning rate after the warm-up.", choices=("constant", "linear", "cosine"), needs=(_STEPS, _OPTIMISES)
        ),
    ] = "constant"
    momentum: Annotated[
        float, Flag("The Nesterov momentum of SGD.", check=between(0, 0.9999), needs=(_SGD, _OPTIMISES))
    ] = 0.9
    weight_decay: Annotated[
        float,
        Flag("The weight decay of SGD, on all parameters.", check=between(0), needs=(_SGD, _OPTIMISES)),
    ] = 5e-4
    precision: Annotated[
        str,
        Flag(
            "The precision of training. auto is bfloat16 where that is native.",
            choices=("float32", "bfloat16", "auto"),
            needs=(_TRAINS,),
            for_train=False,
        ),
    ] = "float32"
    class_weights: Annotated[
        bool,
        Flag("Weigh the classes in the loss, so that each counts alike.", needs=(_CLASSES,)),
    ] = False
    overrides_lr: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.epochs is None) == (self.steps is None):
            raise UserError("give either epochs or steps, and not both. One may come from a config file")

    def steps_per_epoch(self, train_size: int) -> int:
        return math.ceil(train_size / self.batch_size)

    def total_steps(self, train_size: int) -> int:
        return self.steps or (self.epochs or 0) * self.steps_per_epoch(train_size)

    def lr_at(self, step: int, total_steps: int) -> float:
        if step < self.warmup_steps:
            return self.lr * (step + 1) / self.warmup_steps
        if self.decay == "linear":
            return self.lr * (total_steps - step) / (total_steps - self.warmup_steps)
        if self.decay == "constant":
            return self.lr
        if self.epochs:  # the cosine then falls once an epoch, as the benchmark's does
            step -= step % (total_steps // self.epochs)
        progress = max(step - self.warmup_steps, 0) / (total_steps - self.warmup_steps)
        return self.lr * (1 + math.cos(math.pi * progress)) / 2


@dataclass(frozen=True, kw_only=True)
class Probe(Part):
    """How Gene is measured. With no `probe_gradients`, all the probe's samples give gradients."""

    heading: ClassVar = "Gene's probe"

    probe_size: Annotated[int, Flag("Samples in the probe.", check=between(1), needs=(_TRAINS,))] = 600
    probe_gradients: Annotated[
        int | None, Flag("How many of them give gradients.", check=between(2), needs=(_TRAINS,))
    ] = None
    probe_schedule: Annotated[str, Flag("At which steps they do.", choices=SCHEDULES, needs=(_TRAINS,))] = "every"
    probe_growth: Annotated[
        float,
        Flag("The factor between geometric probes.", check=between(1, 100), needs=(_TRAINS, _schedule("geometric"))),
    ] = DEFAULT_GROWTH
    probe_tolerance: Annotated[
        float,
        Flag(
            "The relative error that adaptive probes aim at.",
            check=require_positive,
            needs=(_TRAINS, _schedule("adaptive")),
        ),
    ] = DEFAULT_TOLERANCE
    probe_batch_norm: Annotated[
        str,
        Flag(
            "A sample's gradient under BatchNorm: that of the sample alone, or its share of its batch's.",
            "share, but alone for the preset paper, the influence loss and a benchmark",
            choices=BATCH_NORM_RULES,
            needs=(_TRAINS,),
        ),
    ] = "alone"

    def require_probe_fits(self, train_size: int) -> None:
        if self.probe_size > train_size:
            raise UserError(
                f"the probe of {self.probe_size:,} is larger than the {train_size:,} training samples: "
                "lower `probe_size`"
            )


@dataclass(frozen=True, kw_only=True)
class Recipe(Probe, Optimisation, NetworkSize):
    """How a candidate is built, trained and probed. The defaults are the paper's protocol on CIFAR-10."""

    def override(self, **fields: Any) -> "Recipe":
        """Return a copy with the fields that are not None replaced. Steps replace epochs, and the reverse."""
        changes = {name: value for name, value in fields.items() if value is not None}
        if "epochs" in changes or "steps" in changes:
            changes = {"epochs": None, "steps": None} | changes
        return replace(self, **changes)
