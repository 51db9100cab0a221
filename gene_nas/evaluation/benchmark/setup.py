"""What every comparison is given, and what it returns."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gene_nas.api.datasets import Loading, find_data, load_task
from gene_nas.api.own_metrics import OwnMetrics
from gene_nas.api.spaces import find_space
from gene_nas.config import Recipe, Strategy
from gene_nas.errors import UserError
from gene_nas.evaluation.benchmark.cache import CELLS, TrialCache
from gene_nas.evaluation.truth import Truth, load_truth
from gene_nas.executors.placement import Placement
from gene_nas.search.ranking import rank
from gene_nas.search.samplers import random_pool
from gene_nas.storage.score_folder import ScoreFolder

POOL_SIZE = 100


def draw_sample(half: str, count: int) -> list[int]:
    """Return random cells with `odd` or with `even` indices. A larger sample begins with the smaller one."""
    return np.random.default_rng(0).permutation(np.arange(half == "odd", len(CELLS), 2))[:count].tolist()


def draw_paper_pools() -> dict[int, list[int]]:
    """Return the pools of the paper's table, by seed."""
    return {seed: random_pool(len(CELLS), POOL_SIZE, seed) for seed in (1, 2, 3, 4)}


class Table(NamedTuple):
    """One table of a comparison. Each row maps a column's heading to a number, a text or None."""

    title: str
    note: str
    rows: Sequence[Mapping[str, Any]]


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    """The settings of `run_benchmark`. `strategy` and `recipe` are the search that is compared with `baselines`.

    The truth and the trials are opened on first use, so a comparison that brings its own data needs neither. What it
    opens in `stack` lasts until all comparisons end.
    """

    dataset: str
    data_dir: Path | None
    truth_path: Path | None
    judge_by: str
    out: Path
    strategy: Strategy
    recipe: Recipe
    recipe_name: str
    baselines: Sequence[str]
    own: OwnMetrics
    half: str
    sample: Sequence[int]
    random_cells: int
    seed: int
    placement: Placement
    stack: ExitStack
    on_progress: Callable[[str, float], object] | None

    @cached_property
    def truth(self) -> Truth:
        return load_truth(self.truth_path, self.judge_by, CELLS, set(self.sample).union(*draw_paper_pools().values()))

    @cached_property
    def cache(self) -> TrialCache:
        folder, space = ScoreFolder(self.out / "scores" / self.dataset), find_space(CELLS.name)
        load = partial(load_task, find_data(self.dataset, self.data_dir, space), space, Loading(test=False))
        self.stack.enter_context(folder.locked())
        return TrialCache(folder, load, self.placement, self.stack, self.own, self.on_progress)

    def screened(self, cells: Sequence[int], seed: int) -> list[int]:
        """Return the cells in the screen's order, best first, or as they are if there is no screen."""
        if not self.strategy.screens:
            return list(cells)
        screen = self.strategy.score_named(self.strategy.screen)
        return [trial.index for trial in rank(self.cache.trials(cells, screen, self.recipe, seed).values(), screen)]

    def leaders(self, times: float = 1) -> list[int]:
        """Return the share of the sample that the screen lets through, `times` over, in the sample's order."""
        strategy = self.strategy
        count = math.ceil(times * len(self.sample) * strategy.finalists / POOL_SIZE) if strategy.screens else None
        kept = set(self.screened(self.sample, self.seed)[:count])
        return [index for index in self.sample if index in kept]

    def alone(self, score: str) -> Strategy:
        """Return the strategy that ranks a whole pool by one score."""
        return Strategy(score=score, own=self.strategy.own)

    def strategies(self) -> list[Strategy]:
        """Return the search itself, then each trained score on its finalists and each training-free score alone."""
        strategies = [self.strategy]
        for name in ("gene", *self.baselines):
            is_trained = self.strategy.score_named(name).needs_training
            strategy = replace(self.strategy, score=name, halvings=0) if is_trained else self.alone(name)
            if strategy not in strategies:
                strategies.append(strategy)
        return strategies

    def label(self, strategy: Strategy) -> dict[str, str]:
        """Return the columns that say what a row of a table is."""
        stages = [f"{strategy.finalists} finalists by {strategy.screen}"] if strategy.screens else []
        if strategy.halvings:
            stages.append(f"{strategy.halvings} halvings")
        recipe = self.recipe_name if strategy.score_named(strategy.score).needs_training else "no training"
        return {"score": strategy.score, "stages": ", ".join(stages) or "none", "recipe": recipe}

    def accuracies(self, cells: Any) -> np.ndarray:
        """Return the true accuracies in the shape of `cells`. None, from a search that selects nothing, gives NaN."""
        accuracies = self.truth.accuracies
        if missing := set(np.ravel(cells).tolist()) - {None} - accuracies.keys():
            raise UserError(f"the ground truth has no accuracy for cell {min(missing)}: give a whole table")
        return np.vectorize(lambda index: accuracies.get(index, math.nan), otypes=[float])(cells)
