"""The named recipes, for each data set, and the strategies that go with them."""

from typing import Any

from gene_nas.errors import require_choice
from gene_nas.recipe import Recipe
from gene_nas.strategy import Strategy

DATASETS = ("digits", "cifar10", "cifar100")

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
    "fast": Strategy(score="flow-loss", screen="stable-flow", finalists=8),
    "thorough": Strategy(screen="stable-flow", finalists=16, halvings=2),
}
PRESETS = tuple(_PRESETS)

_FEW_IMAGES, _MANY_CLASSES, _MOST_EPOCHS = 5000, 50, 20

_FULL_LR, _FULL_EPOCHS, _FULL_EPOCHS_BY_SPACE = 0.1, 200, {"nats-size": 90}
_SMALLEST_BATCH, _FEWEST_STEPS_PER_EPOCH = 16, 16


def dataset_name(text: str) -> str:
    """`CIFAR-10` is `cifar10`."""
    return text.lower().replace("cifar-", "cifar")


def preset_recipe(preset: str, dataset: str) -> Recipe:
    require_choice("preset", preset, PRESETS)
    require_choice("dataset", dataset, DATASETS)
    return _PRESETS[preset][dataset]


def fitted_recipe(preset: str, images: int, classes: int) -> Recipe:
    """For the user's own data: that of the most similar built-in set, with a probe and a length that fit."""
    similar = "cifar100" if classes >= _MANY_CLASSES else "cifar10"
    recipe = preset_recipe(preset, "digits" if preset == "fast" and images < _FEW_IMAGES else similar)
    steps = recipe.steps and min(recipe.steps, _MOST_EPOCHS * recipe.steps_per_epoch(images))
    recipe = recipe.override(steps=steps, probe_size=min(recipe.probe_size, images))
    return recipe.override(warmup_steps=min(recipe.warmup_steps, recipe.total_steps(images) // 4))


def full_recipe(paper: Recipe, space: str, own_images: int | None, batch_size: int | None = None) -> Recipe:
    """The benchmark's long training, which differs from the paper's recipe in its rate and its length.

    On a few images that are not the benchmark's, the batch shrinks, so that an epoch still has some steps.
    The learning rate is in proportion to the batch.
    """
    if batch_size is None:
        batch_size = _PAPER.batch_size
        while own_images and batch_size > _SMALLEST_BATCH and own_images < _FEWEST_STEPS_PER_EPOCH * batch_size:
            batch_size //= 2
    lr, epochs = _FULL_LR * batch_size / _PAPER.batch_size, _FULL_EPOCHS_BY_SPACE.get(space, _FULL_EPOCHS)
    return paper.override(init="pytorch", decay="cosine", epochs=epochs, batch_size=batch_size, lr=lr)


def preset_strategy(preset: str, **chosen: Any) -> Strategy:
    """With the `chosen` fields that are not None. `paper` and `smoke` train every cell and select by Gene.

    A preset's score was validated among the finalists of its own screen, so with another screen Gene selects.

    >>> preset_strategy("fast", finalists=4).score, preset_strategy("fast", screen="none").score
    ('flow-loss', 'gene')
    """
    require_choice("preset", preset, PRESETS)
    own = _STRATEGIES.get(preset, Strategy())
    if chosen.get("screen") not in (None, own.screen):
        own = own.override(score=Strategy.score)
    return own.override(**chosen)
