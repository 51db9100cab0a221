"""Fitting the default training to what a space's networks cost, so that one budget serves every space.

A search trains a stand-in: a smaller network of the same architecture. The rule reads sizes alone, never a timing or
an accuracy, so it gives the same recipe on every machine.
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from statistics import fmean
from typing import Any

import numpy as np

from gene_nas.planning.spaces import SpaceSource
from gene_nas.spec import Recipe
from gene_nas.spec.presets import DEFAULT_PRESET
from search_spaces import NetworkShape, Space, TaskShape

_MOST_MACS = 11_000_000  # of a stand-in for one image, on average over the space
_DRAWS = 200
_MOST_DOUBLINGS = 2
_SAVING_PER_DOUBLING = 4  # a small network's time falls more slowly than its multiply-adds


def fitted_to_space(recipe: Recipe, preset: str, source: SpaceSource, classes: int, given: Mapping[str, Any]) -> Recipe:
    """Return a preset's recipe with the `given` fields, after fitting the default preset's to a scalable space.

    Networks that are cheap enough are trained at their full size. Others are narrowed until they are. The steps are
    then doubled for each factor of four that is left to spare, at most twice.
    """
    if preset != DEFAULT_PRESET or not source.scalable:
        return recipe.override(**given)
    space = source.bind(TaskShape((), classes))
    full = recipe.override(
        **{name: getattr(NetworkShape, name) for name in ("resolution", "channels", "cells_per_stage")}
    )
    if (macs := _mean_macs(space, full, classes)) == math.inf:
        return recipe.override(**given)
    recipe, macs = (full, macs) if macs <= _MOST_MACS else _narrowed(space, recipe, classes)
    if recipe.steps and all(given.get(name) is None for name in ("steps", "epochs")):
        doublings = sum(macs * _SAVING_PER_DOUBLING**n <= _MOST_MACS for n in range(1, _MOST_DOUBLINGS + 1))
        recipe = recipe.override(steps=recipe.steps * 2**doublings, warmup_steps=recipe.warmup_steps * 2**doublings)
    return recipe.override(**given)


def _narrowed(space: Space, recipe: Recipe, classes: int) -> tuple[Recipe, float]:
    """Halve the channels until the networks fit, or until that saves nothing."""
    macs = _mean_macs(space, recipe, classes)
    while macs > _MOST_MACS and recipe.channels > 1:
        narrower = recipe.override(channels=recipe.channels // 2)
        if (fewer := _mean_macs(space, narrower, classes)) >= macs:
            break
        recipe, macs = narrower, fewer
    return recipe, macs


def _mean_macs(space: Space, recipe: Recipe, classes: int) -> float:
    """Return the mean multiply-adds of a fixed sample of the space, or infinity if it has no size at this shape."""
    random, shape, macs = np.random.RandomState(0), recipe.network_shape(classes), []
    for _ in range(_DRAWS):
        with suppress(Exception):  # a candidate of the user's that raises will fail in the search, with its cause
            if size := space.size(space.sample(random), shape):
                macs.append(size.macs)
    return fmean(macs) if macs else math.inf
