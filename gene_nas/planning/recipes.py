"""The recipes of a new search and of its winner: the preset's on a benchmark, and the task's on a user's problem."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gene_nas.errors import UserError, require_choice
from gene_nas.planning.flags import Flags
from gene_nas.planning.inspection import is_own_problem, may_bring_optimizer
from gene_nas.planning.proxy import fitted_to_space
from gene_nas.spec import Recipe
from gene_nas.spec.presets import PRESETS, preset_recipe
from gene_nas.spec.recipe import Optimisation
from gene_nas.spec.schedules import TUNING_DEFAULTS, benchmark_recipe, tuning_recipe, with_warmup
from gene_nas.tasks.task import Task
from search_spaces import NetworkShape, Space

_OF_THE_PROBLEM = ("resolution", "flip", "class_weights")  # these hold for a search's winner under every preset
_OF_THE_RACE_ALONE = ("epochs", "steps", "warmup_steps", "precision")
_OF_THE_PROXY = ("resolution", "channels", "cells_per_stage", "precision")
_OF_A_BENCHMARK = ("init", "batch_size", "augment", "lr", "warmup_steps", "decay", "momentum", "weight_decay")


def full_recipe(space: Space, task: Task, train_size: int) -> Recipe:
    """Return how a winner is trained in full on so many samples, unless the user says otherwise."""
    if space.fine_tunes:
        return tuning_recipe(train_size).override(augment=task.has_images, flip=task.may_mirror)
    if not (task.has_images and space.full_epochs):
        return task.defaults.full_recipe(train_size).override(flip=task.may_mirror, init=_default_init(space))
    keeps_batch = task.built_in and task.built_in.is_benchmark
    recipe = benchmark_recipe(space.full_epochs, None if keeps_batch else train_size).override(
        init=_default_init(space)
    )
    if space.scalable:
        recipe = recipe.override(resolution=_full_resolution(task))
    for name in space.full_training:
        require_choice("field in the space's full_training", name, _OF_A_BENCHMARK)
    return recipe.override(flip=task.may_mirror, **space.full_training)


def _default_init(space: Space) -> str:
    """A scalable space builds new networks. Any other may hand over trained ones, which SGD's rate would ruin."""
    return "pytorch" if space.scalable else "auto"


def of_the_candidate(recipe: Recipe, space: Space, arch: str, task: Task) -> Recipe:
    """Return the winner's recipe with the length that this candidate needs, in a space where that differs."""
    size = len(task.train)
    if space.fine_tunes and space.transfer(arch) is None:
        from_scratch = task.defaults.full_recipe(size)
        return recipe.override(
            epochs=from_scratch.epochs, batch_size=from_scratch.batch_size, warmup_steps=0, decay=from_scratch.decay
        )
    length = space.relative_length(arch)
    if length in (0, 1) or recipe.epochs is None:
        return recipe
    return with_warmup(recipe.override(epochs=math.ceil(length * recipe.epochs)), size)


def _full_resolution(task: Task) -> int | None:
    if task.built_in:
        return preset_recipe("paper", task.built_in.name).resolution
    return NetworkShape.resolution


def of_the_problem(space: Space, searched: Mapping[str, Any]) -> dict[str, Any]:
    """Return those fields of a search's recipe that describe the problem, and so hold for its winner too."""
    fields = {name: searched.get(name) for name in _OF_THE_PROBLEM}
    if space.scalable and (fields["resolution"] or 0) <= NetworkShape.resolution:
        fields["resolution"] = None  # it was only the proxy network's
    return fields


def given_fields(flags: Flags, space: Space, task: Task) -> dict[str, Any]:
    """Return the fields of a recipe that the flags set. A given rate replaces that of a model's own optimiser."""
    fields = flags.fields(Recipe)
    if "lr" in fields and may_bring_optimizer(space, task):
        fields["overrides_lr"] = True
    return fields


def leave_rate_open(flags: Flags, recipe: Recipe, space: Space, task: Task) -> None:
    """Note that the recipe's rate holds only for models without an optimiser."""
    if may_bring_optimizer(space, task) and not recipe.overrides_lr:
        flags.left_open["lr"] = "unless the model or the task brings an optimiser, whose own rate then holds"


def search_recipes(flags: Flags, preset: str, space: Space, task: Task, final_size: int) -> tuple[Recipe, Recipe]:
    """Return the recipe of a new search, and that of its winner's training on `final_size` samples."""
    given = given_fields(flags, space, task)
    final = full_recipe(space, task, final_size).override(**of_the_problem(space, given))
    if PRESETS[preset].adapts and is_own_problem(space, task):
        final = final.override(**_of_the_optimisation(given))
        return _race_recipe(flags, preset, space, task, final).override(**given), final
    recipe = _preset_recipe(preset, space, task)
    flags.note(recipe, f"the preset {preset}")
    if PRESETS[preset].adapts:
        recipe = fitted_to_space(recipe, space, task.outputs, keeps_length=flags.sets_length)
        flags.note(recipe, "fitted to the cost of the space's networks")
    return recipe.override(**given), final


def _of_the_optimisation(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the given fields by which the winner is trained as its race was."""
    shared = Optimisation.__dataclass_fields__.keys() - _OF_THE_RACE_ALONE
    return {name: value for name, value in given.items() if name in shared}


def _preset_recipe(preset: str, space: Space, task: Task) -> Recipe:
    if task.built_in:
        recipe = preset_recipe(preset, task.built_in.name)
    else:
        recipe = PRESETS[preset].recipe_for(len(task.train), task.outputs).override(flip=task.may_mirror)
    if not task.has_images:
        recipe = recipe.override(augment=False)
    if not (space.scalable and task.has_images):
        recipe = replace(recipe, resolution=None, init=_default_init(space))
    return recipe


def _race_recipe(flags: Flags, preset: str, space: Space, task: Task, final: Recipe) -> Recipe:
    """Return the default recipe of a race, which trains candidates as `final` will train the winner."""
    size = len(task.train)
    defaults = TUNING_DEFAULTS if space.fine_tunes else task.defaults
    recipe = defaults.race_recipe(final, size)
    if recipe.warmup_steps:
        of_this_length = recipe.override(steps=flags.get("steps"), epochs=flags.get("epochs"))
        recipe = recipe.override(warmup_steps=with_warmup(of_this_length, size).warmup_steps)
    flags.note(recipe, f"the task's, for {size:,} training {task.noun}s")
    if space.scalable:
        proxy = _preset_recipe(preset, space, task)
        if task.has_images:
            proxy = fitted_to_space(proxy, space, task.outputs)
        recipe = recipe.override(**{name: getattr(proxy, name) for name in _OF_THE_PROXY})
        flags.note(recipe, "the proxy network that the space's cost allows")
    return recipe


def require_enough_steps(preset: str, recipe: Recipe, task: Task) -> None:
    """Refuse a preset whose epochs are too few steps on the user's data."""
    if task.built_in or PRESETS[preset].adapts or (PRESETS[preset].is_protocol and task.has_images):
        return
    size = len(task.train)
    steps = recipe.total_steps(size)
    if steps < PRESETS[preset].fewest_steps:
        raise UserError(
            f"the preset {preset} cannot fit this data: its {recipe.epochs} epochs in batches of {recipe.batch_size} "
            f"are only {steps} steps on {size:,} {task.noun}s. Leave out `preset` and raise `samples` for a wider "
            "search, or give `steps`"
        )
