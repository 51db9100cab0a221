"""The settings of a new search: its preset's on a benchmark, and fitted to the problem on a user's."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gene_nas.errors import UserError, require_choice
from gene_nas.metrics.quality import QUALITY_METRICS
from gene_nas.planning.spaces import SpaceSource
from gene_nas.planning.stand_in import fitted_to_space
from gene_nas.scores import QUALITIES
from gene_nas.spec import NO_SCREEN, Recipe, Strategy, presets
from gene_nas.spec.presets import DATASETS, DEFAULT_PRESET
from gene_nas.tasks.images.cifar import CIFARS
from gene_nas.tasks.images.task import ImageTask
from gene_nas.tasks.task import Task
from search_spaces import BENCHMARKS, NetworkShape

_OF_THE_PROBLEM = ("resolution", "flip", "class_weights")  # fields of a search's recipe that always hold for its winner
_OF_THE_TRAINING = ("init", "batch_size", "augment", "lr", "overrides_lr", "decay", "momentum", "weight_decay")
_OF_THE_STAND_IN = ("resolution", "channels", "cells_per_stage", "precision")
_OF_A_BENCHMARK = ("init", "batch_size", "augment", "lr", "warmup_steps", "decay", "momentum", "weight_decay")


def is_benchmark(space: str, dataset: str) -> bool:
    """Return whether both are the built-in ones that the presets were made for."""
    return space in BENCHMARKS and dataset in DATASETS


def full_recipe(space: SpaceSource, task: Task, dataset: str, size: int) -> Recipe:
    """Return how a winner is trained in full on `size` samples, unless the user says otherwise."""
    if not isinstance(task, ImageTask):
        return presets.row_recipe(size)
    flip = dataset in DATASETS or task.may_mirror
    if space.is_choices:
        return presets.image_recipe(size).override(flip=flip)
    resolution = presets.preset_recipe("paper", dataset if dataset in DATASETS else "cifar10").resolution
    epochs = getattr(space.definition, "full_epochs", presets.BENCHMARK_EPOCHS)
    own_images = None if dataset in CIFARS else size
    recipe = presets.benchmark_recipe(resolution if space.scalable else None, epochs, own_images).override(flip=flip)
    return recipe.override(**full_training(space))


def full_training(space: SpaceSource) -> Mapping[str, Any]:
    """Return the fields in which a space's own long training differs from NAS-Bench-201's."""
    changes = getattr(space.definition, "full_training", {})
    for name in changes:
        require_choice(f"field in the full_training of {space.name}", name, _OF_A_BENCHMARK)
    return changes


def inherited(
    space: SpaceSource, searched: Mapping[str, Any], names: tuple[str, ...] = _OF_THE_PROBLEM
) -> dict[str, Any]:
    """Return those fields of a search's recipe that the winner's full training takes over."""
    fields = {name: searched[name] for name in names if searched.get(name) is not None}
    if space.scalable and fields.get("resolution", 0) <= NetworkShape.resolution:
        fields.pop("resolution", None)  # the search's smaller network only stood in for the full one
    return fields


def default_recipes(
    space: SpaceSource, task: Task, dataset: str, preset: str, given: Mapping[str, Any], final_size: int
) -> tuple[Recipe, Recipe]:
    """Return the recipe of the search and that of its winner's full training, with the `given` fields."""
    size, has_images = len(task.train), isinstance(task, ImageTask)
    final, is_own = full_recipe(space, task, dataset, final_size), not is_benchmark(space.name, dataset)
    if is_own and "lr" in given:
        given = {**given, "overrides_lr": True}
    if dataset in DATASETS:
        recipe = presets.preset_recipe(preset, dataset)
    else:
        recipe = presets.fitted_recipe(preset, size, task.outputs).override(flip=final.flip)
    if not (space.scalable and has_images):
        recipe = replace(recipe, resolution=None, init="pytorch", augment=recipe.augment and has_images)
    if not is_own or preset != DEFAULT_PRESET:
        return fitted_to_space(recipe, preset, space, task.outputs, given), final.override(**inherited(space, given))
    final = final.override(**inherited(space, given, (*_OF_THE_PROBLEM, *_OF_THE_TRAINING)))
    if has_images:
        recipe = fitted_to_space(recipe, preset, space, task.outputs, {})
    stand_in = {name: getattr(recipe, name) for name in _OF_THE_STAND_IN if space.scalable}
    recipe = presets.racing_recipe(final, size, has_images).override(**stand_in | dict(given))
    if recipe.warmup_steps and "warmup_steps" not in given:
        recipe = presets.with_warmup(recipe, size)
    return recipe, final


def default_metric(task: Task, metric: str | None) -> str:
    """Return the quality metric that fits the task, which must be `metric` if that is given."""
    if metric is None:
        return "accuracy" if task.has_classes else "rmse"
    if QUALITY_METRICS[metric].for_classes != task.has_classes:
        fitting = (name for name, each in QUALITY_METRICS.items() if each.for_classes == task.has_classes)
        kind = "classes" if task.has_classes else "numbers"
        raise UserError(f"the targets are {kind}, which {metric} does not judge: choose from {', '.join(fitting)}")
    return metric


def default_strategy(
    space: SpaceSource, task: Task, is_own: bool, preset: str, given: Mapping[str, Any], is_plain: bool
) -> Strategy:
    """Return the strategy with the `given` fields. With `is_plain`, it has no stages unless they are among those."""
    has_stages = space.scalable and isinstance(task, ImageTask) and not is_plain
    strategy = presets.preset_strategy(preset, **given) if has_stages else Strategy().override(**given)
    if task.validation is None:
        return replace(strategy, score="gene") if is_own and "score" not in given else strategy
    metric = default_metric(task, given.get("metric") or (strategy.score if strategy.score in QUALITIES else None))
    if "score" not in given and ("metric" in given or (is_own and preset == DEFAULT_PRESET)):
        strategy = replace(strategy, score=given.get("metric", presets.OWN_SCORE))
    return replace(strategy, metric=metric)


def with_race(strategy: Strategy, samples: int, generations: int, steps: int) -> Strategy:
    """Return the strategy with as many halvings as its entrants allow."""
    entrants = samples if strategy.screen == NO_SCREEN else min(samples, strategy.finalists)
    halvings = presets.racing_halvings(entrants // generations, steps)
    return replace(strategy, halvings=halvings, fewest_survivors=presets.LAST_RACERS)
