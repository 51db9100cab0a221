"""The named recipes and strategies, and those that are fitted to a user's problem."""

import math
from dataclasses import replace
from typing import Any

from gene_nas.errors import require_choice
from gene_nas.spec import Recipe, Strategy

DATASETS = ("digits", "cifar10", "cifar100")
DEFAULT_PRESET = "fast"

_PAPER = Recipe()
_FAST = _PAPER.override(
    resolution=16,
    cells_per_stage=3,
    init="pytorch",
    steps=600,
    batch_size=64,
    augment=False,
    lr=0.02,
    warmup_steps=40,
    decay="linear",
    precision="auto",
    probe_gradients=128,
    probe_schedule="geometric",
)
_SMOKE = _FAST.override(
    channels=8, cells_per_stage=1, steps=30, batch_size=32, lr=0.05, warmup_steps=0, precision="float32",
    probe_size=64, probe_gradients=32, probe_growth=2.0,
)  # fmt: skip
_THOROUGH = _FAST.override(resolution=32, cells_per_stage=5, epochs=12, batch_size=256, augment=True, lr=0.1)

_PRESETS = {
    "fast": {
        "digits": _FAST.override(cells_per_stage=1, steps=100, warmup_steps=10, probe_gradients=64),
        "cifar10": _FAST,
        "cifar100": _FAST.override(cells_per_stage=2, steps=780, lr=0.1),
    },
    "thorough": {"digits": _THOROUGH.override(resolution=16), "cifar10": _THOROUGH, "cifar100": _THOROUGH},
    "paper": {"digits": _PAPER.override(resolution=16), "cifar10": _PAPER, "cifar100": _PAPER.override(lr=0.1)},
    "smoke": dict.fromkeys(DATASETS, _SMOKE),
}
_STRATEGIES = {
    "fast": Strategy(score="reuse-flow-loss", screen="reuse-flow", finalists=5),
    "thorough": Strategy(screen="reuse-flow", finalists=16, halvings=2),
}
_SCORES_AFTER = {"reuse-flow": "reuse-flow-loss", "stable-flow": "flow-loss"}  # each screen with its trained score
PRESETS = tuple(_PRESETS)

BENCHMARK_SAMPLES, BENCHMARK_EPOCHS = 100, 200
HOLDOUT = VALIDATION = 0.2
MOST_VALIDATION_SAMPLES = 10_000
OWN_SCORE = "validation-loss"  # of a user's problem
IMAGE_SAMPLES, ROW_SAMPLES = 24, 32  # candidates of a user's problem
FIRST_RUN = "convnet", "digits", DEFAULT_PRESET  # the search with no arguments, which has to end in well under a minute
FIRST_RUN_SAMPLES, FIRST_RUN_EPOCHS = 16, 12

_FEW_IMAGES, _MANY_CLASSES, _MOST_EPOCHS = 5000, 50, 20
_FULL_LR, _SMALLEST_BATCH, _FEWEST_STEPS_PER_EPOCH = 0.1, 16, 16
_ROW_EPOCHS, _FEWEST_ROW_STEPS, _MOST_ROW_STEPS, _LARGEST_ROW_BATCH = 50, 400, 4000, 1024
_IMAGE_EPOCHS, _MOST_IMAGE_STEPS, _FINAL_IMAGE_EPOCHS, _MOST_FINAL_IMAGE_STEPS, _IMAGE_BATCH = 24, 1500, 60, 30_000, 64
LAST_RACERS, _MOST_DEFAULT_HALVINGS = 4, 2


def dataset_name(text: str) -> str:
    """Return the one spelling of a built-in data set's name: `CIFAR-10` is `cifar10`."""
    return text.lower().replace("cifar-", "cifar")


def preset_recipe(preset: str, dataset: str) -> Recipe:
    """Return a preset's recipe for one of the built-in data sets."""
    require_choice("preset", preset, PRESETS)
    require_choice("dataset", dataset, DATASETS)
    return _PRESETS[preset][dataset]


def fitted_recipe(preset: str, train_size: int, classes: int) -> Recipe:
    """Return a preset's recipe for other data: that of the most similar built-in set, with a length that fits."""
    similar = "cifar100" if classes >= _MANY_CLASSES else "cifar10"
    recipe = preset_recipe(preset, "digits" if preset == "fast" and train_size < _FEW_IMAGES else similar)
    steps = recipe.steps and min(recipe.steps, _MOST_EPOCHS * recipe.steps_per_epoch(train_size))
    recipe = recipe.override(steps=steps, probe_size=min(recipe.probe_size, train_size))
    return recipe.override(warmup_steps=min(recipe.warmup_steps, recipe.total_steps(train_size) // 4))


def benchmark_recipe(resolution: int | None, epochs: int, own_images: int | None) -> Recipe:
    """Return the benchmarks' long training of images.

    On a few images that are not the benchmark's, the batch shrinks, so that an epoch still has some steps. The
    learning rate is in proportion to the batch.
    """
    batch_size = _PAPER.batch_size
    while own_images and batch_size > _SMALLEST_BATCH and own_images < _FEWEST_STEPS_PER_EPOCH * batch_size:
        batch_size //= 2
    lr = proportional_lr(batch_size)
    recipe = _PAPER.override(init="pytorch", decay="cosine", epochs=epochs, batch_size=batch_size, lr=lr)
    return replace(recipe, resolution=resolution)


def proportional_lr(batch_size: int) -> float:
    """Return the benchmarks' learning rate, scaled to a batch."""
    return _FULL_LR * batch_size / _PAPER.batch_size


def image_recipe(train_size: int) -> Recipe:
    """Return the full training of a space of choices on images."""
    recipe = benchmark_recipe(None, _FINAL_IMAGE_EPOCHS, min(train_size, _FEWEST_STEPS_PER_EPOCH * _IMAGE_BATCH))
    epochs = min(_FINAL_IMAGE_EPOCHS, _MOST_FINAL_IMAGE_STEPS // recipe.steps_per_epoch(train_size))
    return recipe.override(epochs=max(epochs, 2))


def row_recipe(train_size: int) -> Recipe:
    """Return the full training for data other than images. The batch grows with the data, up to a bound."""
    batch_size = min(max(2 ** round(math.log2(2 * math.sqrt(train_size))), 32), _LARGEST_ROW_BATCH)
    recipe = replace(_PAPER, resolution=None, init="pytorch", augment=False, flip=False, lr=0.02, decay="linear")
    steps_per_epoch = math.ceil(train_size / batch_size)
    steps = min(max(_ROW_EPOCHS * steps_per_epoch, _FEWEST_ROW_STEPS), _MOST_ROW_STEPS)
    return with_warmup(recipe.override(batch_size=batch_size, epochs=math.ceil(steps / steps_per_epoch)), train_size)


def racing_recipe(final: Recipe, train_size: int, images: bool) -> Recipe:
    """Return the recipe that trains candidates as `final` will train the winner; on images, for fewer steps."""
    steps = final.total_steps(train_size)
    if images:
        steps = min(steps, _IMAGE_EPOCHS * final.steps_per_epoch(train_size), _MOST_IMAGE_STEPS)
    probes = {"probe_size": min(600, train_size), "probe_gradients": 32 if images else 128, "probe_growth": 1.5}
    return final.override(steps=steps, probe_schedule="geometric", **probes)


def with_warmup(recipe: Recipe, train_size: int) -> Recipe:
    """Return the recipe with a warm-up over the first fifteenth of its steps."""
    return recipe.override(warmup_steps=recipe.total_steps(train_size) // 15)


def racing_halvings(entrants: int, steps: int) -> int:
    """Return how often a race can be halved and still end with four candidates, and begin with some steps.

    >>> [racing_halvings(entrants, 1000) for entrants in (3, 8, 32)]
    [0, 1, 2]
    """
    return max(
        0, min(_MOST_DEFAULT_HALVINGS, (entrants // LAST_RACERS).bit_length() - 1, (steps // 20).bit_length() - 1)
    )


def preset_strategy(preset: str, **chosen: Any) -> Strategy:
    """Return a preset's strategy for a benchmark, with the `chosen` fields that are not None.

    `paper` and `smoke` train every cell and select by Gene. The score of `fast` extends its screen, so after a screen
    that has no such score Gene selects.

    >>> preset_strategy("fast", finalists=4).score, preset_strategy("fast", screen="none").score
    ('reuse-flow-loss', 'gene')
    """
    require_choice("preset", preset, PRESETS)
    own = _STRATEGIES.get(preset, Strategy())
    if preset == DEFAULT_PRESET and chosen.get("screen") is not None:
        own = own.override(score=_SCORES_AFTER.get(chosen["screen"], Strategy.score))
    return own.override(**chosen)
