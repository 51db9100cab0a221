"""What a search would select from each of many pools, and how sure their mean is."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gene_nas.evaluation.benchmark.cache import TrialCache
from gene_nas.search.stages import Stage, plan_stages, run_stages
from gene_nas.spec import Recipe, Strategy
from gene_nas.trial import Trial


class Selections(NamedTuple):
    """For each pool: the selected cell, or None if it has none to select, and the workers' seconds."""

    selected: list[int | None]
    seconds: np.ndarray


def replay(
    cache: TrialCache,
    strategy: Strategy,
    recipe: Recipe,
    pools: Sequence[Sequence[int]],
    seed: int,
    trainable: Collection[int] | None = None,
) -> Selections:
    """Run a search's stages on each pool, with cached trials. Only its first and `trainable` cells pass a screen.

    A pool that needs a new measurement waits, so that the workers get what all the pools need at once.
    """
    searches = _Searches(cache, strategy, recipe, seed, trainable)
    selected: list[int | None] = [None] * len(pools)
    seconds, waiting = np.zeros(len(pools)), list(range(len(pools)))
    while waiting:
        numbers, waiting = waiting, []
        for number in numbers:
            try:
                selected[number], seconds[number] = searches.run(pools[number])
            except _NotMeasuredError:
                waiting.append(number)
        searches.measure_missing()
    return Selections(selected, seconds)


class _NotMeasuredError(Exception):
    """A pool needs trials that the cache does not hold yet."""


class _Searches:
    """The searches of one strategy, and the trials that they share at each stage."""

    def __init__(
        self, cache: TrialCache, strategy: Strategy, recipe: Recipe, seed: int, trainable: Collection[int] | None
    ) -> None:
        self._cache, self._strategy, self._recipe, self._seed = cache, strategy, recipe, seed
        self._stages, self._trainable = plan_stages(strategy, recipe.total_steps(cache.train_size)), trainable
        self._known: list[dict[int, Trial]] = [{} for _ in self._stages]
        self._missing: defaultdict[int, set[int]] = defaultdict(set)  # by stage

    def run(self, pool: Sequence[int]) -> tuple[int | None, float]:
        """Return the cell that the search of this pool selects, and what it costs."""
        costs: defaultdict[int | None, dict[int, float]] = defaultdict(dict)
        first: list[int] = []  # the screen's own first choice, before any replacement

        def measure(stage: Stage, entrants: Sequence[Trial]) -> list[Trial]:
            cells = [trial.index for trial in entrants]
            if self._strategy.screens and stage.number == 1 and self._trainable is not None:
                first.extend([] if first else cells[:1])
                cells = [index for index in cells if index in self._trainable or index in first]
            trials = self._trials(stage, cells)
            if stage.stop:  # a training goes on from stage to stage, so only its longest counts
                costs[None] |= {t.index: max(t.seconds, costs[None].get(t.index, 0)) for t in trials}
            else:
                costs[stage.number] |= {trial.index: trial.seconds for trial in trials}
            return trials

        candidates = list(map(self._cache.unmeasured, pool))
        ranking = run_stages(self._stages, candidates, self._strategy.finalists, measure, formula=self._cache.formula)
        return ranking[0].index if ranking else None, sum(sum(each.values()) for each in costs.values())

    def _trials(self, stage: Stage, cells: list[int]) -> list[Trial]:
        known, missing = self._known[stage.number], self._missing[stage.number]
        if unknown := set(cells).difference(known):
            if new := unknown - missing:
                self._learn(stage, self._cache.stored(new, stage.score, self._recipe, self._seed, stage.stop).values())
            if unknown := unknown.difference(known):
                missing |= unknown
                raise _NotMeasuredError
        return [known[index] for index in cells]

    def measure_missing(self) -> None:
        for stage in self._stages:
            if cells := sorted(self._missing.pop(stage.number, ())):
                self._learn(
                    stage, self._cache.trials(cells, stage.score, self._recipe, self._seed, stage.stop).values()
                )

    def _learn(self, stage: Stage, trials: Iterable[Trial]) -> None:
        for trial in trials:
            self._known[stage.number][trial.index] = (
                replace(trial, status=stage.status) if trial.status == "ok" else trial
            )


def resample(cells: Sequence[int], size: int, count: int) -> np.ndarray:
    """Return `count` pools of `size` distinct cells."""
    return np.random.default_rng(0).permuted(np.tile(cells, (count, 1)), axis=1)[:, :size]


def standard_error(pools: np.ndarray, values: np.ndarray) -> float:
    """Return the standard error of a mean over resampled pools, as an estimate for pools of the whole space.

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
