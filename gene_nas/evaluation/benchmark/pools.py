"""What a search would select from each of many pools, and how sure their mean is."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from gene_nas.config import Recipe, Strategy
from gene_nas.evaluation.benchmark.laboratory import Laboratory
from gene_nas.search.ranking import rank
from gene_nas.search.stages import plan_stages


class Method(NamedTuple):
    strategy: Strategy
    recipe: Recipe


class Choices(NamedTuple):
    """For each pool: the selected cell, or None if it has none to select, and the workers' seconds."""

    selected: list[int | None]
    seconds: np.ndarray


def choose(
    laboratory: Laboratory,
    method: Method,
    pools: Sequence[Sequence[int]],
    seed: int,
    trainable: Collection[int] | None = None,
) -> Choices:
    """The stages of a search, on stored trials. Only its first cell and `trainable` ones pass a pool's screen."""
    strategy, recipe = method
    entrants, spent = [list(pool) for pool in pools], [dict.fromkeys(pool, 0.0) for pool in pools]
    seconds = np.zeros(len(pools))
    for stage in plan_stages(strategy, recipe.total_steps(laboratory.train_size)):
        cells = sorted({index for pool in entrants for index in pool})
        trials = laboratory.trials(cells, stage.criterion, recipe, seed, stage.stop)
        for number, pool in enumerate(entrants):
            for index in pool:  # a survivor continues, so it pays only for its new steps
                seconds[number] += trials[index].seconds - spent[number][index]
                spent[number][index] = trials[index].seconds if stage.stop else 0.0
            ranking = [trial.index for trial in rank((trials[index] for index in pool), stage.criterion)]
            kept = ranking[: stage.survivors(len(ranking), strategy.finalists)]
            if stage.status == "screened" and trainable is not None:
                kept[1:] = [index for index in kept[1:] if index in trainable]
            entrants[number] = kept
    return Choices([pool[0] if pool else None for pool in entrants], seconds)


def resample(cells: Sequence[int], size: int, count: int) -> np.ndarray:
    """`count` pools of `size` distinct cells."""
    return np.random.default_rng(0).permuted(np.tile(cells, (count, 1)), axis=1)[:, :size]


def standard_error(pools: np.ndarray, values: np.ndarray) -> float:
    """Of the mean of a value over resampled pools, as an estimate for pools of the whole space.

    More pools do not shrink it: it comes from the sample of cells. This is the infinitesimal jackknife for
    subsamples (Wager and Athey, 2018), less the part that is due to a finite number of pools.
    """
    cells, places = np.unique(pools, return_inverse=True)
    (count, size), n, centred = pools.shape, len(cells), values - values.mean()
    if n == size:
        return math.nan
    covariances = np.bincount(places.ravel(), np.repeat(centred, size)) / count
    noise = size * (1 - size / n) * centred.var() / count
    return math.sqrt(max(covariances @ covariances - noise, 0) * (n - 1) * n / (n - size) ** 2 + centred.var() / count)
