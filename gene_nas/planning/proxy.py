"""Fitting the default training to what a space's networks cost, so that one budget serves every space.

A search trains a proxy network: a smaller one of the same architecture. The rule reads sizes alone, never a timing or
an accuracy, so it gives the same recipe on every machine.
"""

import math
from contextlib import suppress
from dataclasses import asdict
from statistics import fmean

import numpy as np

from gene_nas.spec import Recipe
from gene_nas.spec.recipe import NetworkSize
from search_spaces import Space

_MOST_MACS = 11_000_000  # of a proxy network for one image, on average over the space
_DRAWS = 200
_MOST_DOUBLINGS = 2
_SAVING_PER_DOUBLING = 4  # a small network's time falls more slowly than its multiply-adds


def fitted_to_space(recipe: Recipe, space: Space, classes: int, keeps_length: bool = False) -> Recipe:
    """Return a recipe that is fitted to a scalable space.

    Networks that are cheap enough are trained at their full size. Others are narrowed until they are. The steps are
    then doubled for each factor of four that is left to spare, at most twice, unless the recipe `keeps_length`.
    """
    full = recipe.override(**asdict(NetworkSize()))
    macs = _mean_macs(space, full, classes)
    if macs == math.inf:
        return recipe
    if macs <= _MOST_MACS:
        recipe = full
    else:
        recipe, macs = _narrowed(space, recipe, classes)
    if keeps_length or not recipe.steps:
        return recipe
    doublings = sum(macs * _SAVING_PER_DOUBLING**n <= _MOST_MACS for n in range(1, _MOST_DOUBLINGS + 1))
    return recipe.override(steps=recipe.steps * 2**doublings, warmup_steps=recipe.warmup_steps * 2**doublings)


def _narrowed(space: Space, recipe: Recipe, classes: int) -> tuple[Recipe, float]:
    """Halve the channels until the networks fit, or until that saves nothing."""
    macs = _mean_macs(space, recipe, classes)
    while macs > _MOST_MACS and recipe.channels > 1:
        narrower = recipe.override(channels=recipe.channels // 2)
        fewer = _mean_macs(space, narrower, classes)
        if fewer >= macs:
            break
        recipe = narrower
        macs = fewer
    return recipe, macs


def _mean_macs(space: Space, recipe: Recipe, classes: int) -> float:
    """Return the mean multiply-adds of a fixed sample of the space, or infinity if it has no size at this shape."""
    random = np.random.RandomState(0)
    shape = recipe.network_shape(classes)
    macs = []
    for _ in range(_DRAWS):
        with suppress(Exception):  # a candidate of the user's that raises will fail in the search, with its cause
            if size := space.size(space.sample(random), shape):
                macs.append(size.macs)
    return fmean(macs) if macs else math.inf
