"""The trainings that are fitted to the amount of data, and the defaults that each kind of task brings."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from gene_nas.spec.recipe import DEFAULT_BATCH_NORM, Recipe

_BENCHMARK = Recipe(init="pytorch", decay="cosine", lr=0.1)  # NAS-Bench-201's, but for its length
_SMALLEST_BATCH = 16
_FEWEST_STEPS_PER_EPOCH = 16

_IMAGE_BATCH = 64
_IMAGE_EPOCHS = 60
_MOST_IMAGE_STEPS = 30_000

_TUNING_BATCH = 32
_TUNING_EPOCHS = 4
_MOST_TUNING_STEPS = 2000

_SMALLEST_ROW_BATCH = 32
_LARGEST_ROW_BATCH = 1024
_ROW_EPOCHS = 50
_FEWEST_ROW_STEPS = 400
_MOST_ROW_STEPS = 4000


def benchmark_recipe(epochs: int, train_size: int | None = None) -> Recipe:
    """Return the benchmarks' long training, at the images' own resolution.

    With a small `train_size` the batch shrinks, so that an epoch still has some steps. The learning rate is in
    proportion to the batch.
    """
    batch_size = _BENCHMARK.batch_size
    while train_size and batch_size > _SMALLEST_BATCH and train_size < _FEWEST_STEPS_PER_EPOCH * batch_size:
        batch_size //= 2
    lr = _BENCHMARK.lr * batch_size / _BENCHMARK.batch_size
    return Recipe(resolution=None, init="pytorch", decay="cosine", epochs=epochs, batch_size=batch_size, lr=lr)


def image_recipe(train_size: int) -> Recipe:
    """Return the full training of a small network on images."""
    recipe = benchmark_recipe(_IMAGE_EPOCHS, min(train_size, _FEWEST_STEPS_PER_EPOCH * _IMAGE_BATCH))
    epochs = min(_IMAGE_EPOCHS, _MOST_IMAGE_STEPS // recipe.steps_per_epoch(train_size))
    return recipe.override(epochs=max(epochs, 2))


def row_recipe(train_size: int, batch_factor: int = 2) -> Recipe:
    """Return the full training for data other than images. The batch grows with the data, up to a bound."""
    batch_size = 2 ** round(math.log2(batch_factor * math.sqrt(train_size)))
    batch_size = min(max(batch_size, _SMALLEST_ROW_BATCH), _LARGEST_ROW_BATCH)
    steps_per_epoch = math.ceil(train_size / batch_size)
    steps = min(max(_ROW_EPOCHS * steps_per_epoch, _FEWEST_ROW_STEPS), _MOST_ROW_STEPS)
    recipe = Recipe(
        resolution=None,
        init="pytorch",
        epochs=math.ceil(steps / steps_per_epoch),
        batch_size=batch_size,
        augment=False,
        flip=False,
        lr=0.02,
        decay="linear",
    )
    return with_warmup(recipe, train_size)


def tuning_recipe(train_size: int) -> Recipe:
    """Return the fine-tuning of a pretrained network, whose own optimiser sets the rates."""
    recipe = Recipe(resolution=None, init="pytorch", batch_size=_TUNING_BATCH, decay="linear")
    epochs = min(_TUNING_EPOCHS, _MOST_TUNING_STEPS // recipe.steps_per_epoch(train_size))
    return with_warmup(recipe.override(epochs=max(epochs, 1)), train_size)


def with_warmup(recipe: Recipe, train_size: int) -> Recipe:
    """Return the recipe with a warm-up over the first fifteenth of its steps."""
    return recipe.override(warmup_steps=recipe.total_steps(train_size) // 15)


@dataclass(frozen=True, kw_only=True)
class TaskDefaults:
    """The defaults that a task brings to a search.

    Attributes:
        samples: How many candidates are drawn.
        full_recipe: The winner's training, for a number of training samples.
        probe_gradients: How many samples give gradients for Gene.
        probe_size: How many give its training loss.
        probe_growth: The factor between the steps at which gradients are taken.
        race_epochs: The length of a race, if that is fixed.
        most_race_epochs: Otherwise a race is as long as the winner's training, up to this and `most_race_steps`.
    """

    samples: int
    full_recipe: Callable[[int], Recipe]
    probe_gradients: int
    probe_size: int = Recipe.probe_size
    probe_growth: float = 1.5
    race_epochs: int | None = None
    most_race_epochs: float = math.inf
    most_race_steps: float = math.inf

    def race_recipe(self, final: Recipe, train_size: int) -> Recipe:
        """Return the recipe that trains candidates as `final` will train the winner, though perhaps for less long."""
        recipe = final.override(
            probe_size=min(self.probe_size, train_size),
            probe_gradients=self.probe_gradients,
            probe_schedule="geometric",
            probe_growth=self.probe_growth,
            probe_batch_norm=DEFAULT_BATCH_NORM,
        )
        if self.race_epochs:
            return recipe.override(epochs=self.race_epochs)
        most_steps = min(self.most_race_steps, self.most_race_epochs * final.steps_per_epoch(train_size))
        return recipe.override(steps=int(min(final.total_steps(train_size), most_steps)))


ROW_DEFAULTS = TaskDefaults(samples=32, full_recipe=row_recipe, probe_gradients=128)
# For networks that are made for tables. An average of a few gains more than a longer search does.
TABLE_DEFAULTS = TaskDefaults(
    samples=16,
    full_recipe=partial(row_recipe, batch_factor=4),
    probe_gradients=64,
    probe_growth=2.0,
)
IMAGE_DEFAULTS = TaskDefaults(
    samples=24,
    full_recipe=image_recipe,
    probe_gradients=32,
    most_race_epochs=24,
    most_race_steps=1500,
)
TUNING_DEFAULTS = TaskDefaults(
    samples=24,
    full_recipe=tuning_recipe,
    probe_gradients=8,
    probe_size=64,
    probe_growth=3.0,
    most_race_steps=300,
)
# The search with no arguments has to end in well under a minute.
FIRST_RUN_DEFAULTS = TaskDefaults(samples=16, full_recipe=image_recipe, probe_gradients=32, race_epochs=12)
