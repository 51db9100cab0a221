"""The presets: named recipes and strategies, made for the benchmarks on the built-in images."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from gene_nas.errors import UserError, require_choice
from gene_nas.scores import SCORES
from gene_nas.spec.data import DATASETS
from gene_nas.spec.recipe import DEFAULT_BATCH_NORM, Recipe
from gene_nas.spec.strategy import A_SCREEN, Objective, Strategy

DEFAULT_PRESET = "fast"
PAPER_SPACE = "nb201"

_MIXED_SCREEN = "mixed-flow"
_FAST_SCORE = "size-flow-loss"
_UNLIMITED_FINALISTS = 4  # of a space's own screen: they are the dearest to train, and a fifth gains nothing
_MANY_CLASSES = 50
_MOST_EPOCHS = 20  # that a preset's length in steps may come to on other data


@dataclass(frozen=True, kw_only=True)
class Preset:
    """A named set of defaults.

    Attributes:
        recipes: The recipe for each built-in data set.
        strategy: The stages and the score, in a space whose networks can be screened.
        adapts: Whether the recipe is fitted to the space's cost, and on a user's problem replaced by the task's own.
        image_space: The default space on images, in place of the data's.
        few_images: Below so many samples, other data gets the recipe of the digits.
        validates: Whether a user's problem gets validation samples that no flag asked for.
        races: Whether a user's problem is raced by its validation loss, in place of the strategy's score.
        fewest_steps: On other data, a length that comes to fewer steps is refused.
        is_protocol: Whether it is a published protocol, which holds for any images however short it comes out.
    """

    recipes: Mapping[str, Recipe]
    strategy: Strategy = field(default_factory=Strategy)
    adapts: bool = False
    image_space: str | None = PAPER_SPACE
    few_images: int = 0
    validates: bool = True
    races: bool = False
    fewest_steps: int = 0
    is_protocol: bool = False

    def recipe_for(self, train_size: int, classes: int) -> Recipe:
        """Return the recipe for other data: that of the most similar built-in set, with a length that fits."""
        if train_size < self.few_images:
            recipe = self.recipes["digits"]
        elif classes >= _MANY_CLASSES:
            recipe = self.recipes["cifar100"]
        else:
            recipe = self.recipes["cifar10"]
        if recipe.steps:
            recipe = recipe.override(steps=min(recipe.steps, _MOST_EPOCHS * recipe.steps_per_epoch(train_size)))
        return recipe.override(
            probe_size=min(recipe.probe_size, train_size),
            warmup_steps=min(recipe.warmup_steps, recipe.total_steps(train_size) // 4),
        )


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
    probe_batch_norm=DEFAULT_BATCH_NORM,
)
_THOROUGH = _FAST.override(resolution=32, cells_per_stage=5, epochs=12, batch_size=256, augment=True, lr=0.1)
_SMOKE = _FAST.override(
    channels=8,
    cells_per_stage=1,
    steps=30,
    batch_size=32,
    lr=0.05,
    warmup_steps=0,
    precision="float32",
    probe_size=64,
    probe_gradients=32,
    probe_growth=2.0,
)
_LONG_ENOUGH = 4 * _THOROUGH.warmup_steps

PRESETS = {
    "fast": Preset(
        recipes={
            "digits": _FAST.override(cells_per_stage=1, steps=100, warmup_steps=10, probe_gradients=64),
            "cifar10": _FAST,
            "cifar100": _FAST.override(cells_per_stage=2, steps=780, lr=0.1),
        },
        strategy=Strategy(score=_FAST_SCORE, screen="reuse-flow", finalists=5),
        adapts=True,
        image_space=None,
        few_images=5000,
        races=True,
    ),
    "thorough": Preset(
        recipes={"digits": _THOROUGH.override(resolution=16), "cifar10": _THOROUGH, "cifar100": _THOROUGH},
        strategy=Strategy(screen="reuse-flow", finalists=16, halvings=2),
        races=True,
        fewest_steps=_LONG_ENOUGH,
    ),
    "paper": Preset(
        recipes={"digits": _PAPER.override(resolution=16), "cifar10": _PAPER, "cifar100": _PAPER.override(lr=0.1)},
        validates=False,
        fewest_steps=_LONG_ENOUGH,
        is_protocol=True,
    ),
    "smoke": Preset(recipes=dict.fromkeys(DATASETS, _SMOKE)),
}


def preset_recipe(preset: str, dataset: str) -> Recipe:
    """Return a preset's recipe for one of the built-in data sets."""
    require_choice("preset", preset, tuple(PRESETS))
    require_choice("dataset", dataset, DATASETS)
    return PRESETS[preset].recipes[dataset]


def benchmarked_recipe(preset: str, dataset: str) -> Recipe:
    """Return a preset's recipe as stored benchmark scores have it: with the paper's rule for BatchNorm."""
    return preset_recipe(preset, dataset).override(probe_batch_norm=_PAPER.probe_batch_norm)


def with_screen(strategy: Strategy, own_screen: str | None, objective: Objective) -> Strategy:
    """Return a preset's strategy with the space's own screen, or else with one that suits a limit on size or a front.

    `reuse-flow` is made for the largest networks. Among small ones no single screen holds in every space, so several
    name finalists and the training decides. A space's own screen chooses a front alone: its members have no rivals of
    their own size, so a larger pool gains more than their trainings.
    """
    if not strategy.screens:
        return strategy
    if own_screen is None:
        return replace(strategy, screen=_MIXED_SCREEN) if objective.bounds_size else strategy
    strategy = replace(strategy, screen=own_screen)
    if strategy.score != _FAST_SCORE:
        return strategy
    if objective.front:
        return replace(strategy, score=own_screen)
    if not objective.bounds_size:
        strategy = replace(strategy, finalists=_UNLIMITED_FINALISTS)
    return replace(strategy, score=f"{own_screen}-loss") if f"{own_screen}-loss" in SCORES else strategy


def preset_strategy(preset: str, own_screen: str | None = None, **chosen: Any) -> Strategy:
    """Return a preset's strategy for a benchmark, with the `chosen` fields that are not None.

    `own_screen` is the one that the space names.

    >>> preset_strategy("fast", screen="naswot").score
    'size-flow-loss'
    """
    require_choice("preset", preset, tuple(PRESETS))
    strategy = PRESETS[preset].strategy
    strategy = with_screen(strategy, own_screen, strategy.override(**chosen))
    strategy = strategy.override(**chosen)
    if chosen.get("finalists") and not strategy.screens:
        raise UserError(f"`finalists` cannot apply, since {A_SCREEN.otherwise}")
    return strategy
