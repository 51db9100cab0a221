"""What every comparison is given, and what it returns."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gene_nas.config import Strategy
from gene_nas.errors import UserError
from gene_nas.evaluation.benchmark.laboratory import Laboratory
from gene_nas.evaluation.benchmark.pools import Method
from gene_nas.evaluation.truth import Truth
from gene_nas.scores import SCORES
from gene_nas.search.ranking import rank
from gene_nas.search.samplers import random_pool

POOL_SIZE = 100


def draw_sample(space_size: int, half: str, count: int) -> list[int]:
    """Random cells of one half of the space. A larger sample begins with the smaller one."""
    return np.random.default_rng(0).permutation(np.arange(half == "odd", space_size, 2))[:count].tolist()


def draw_paper_pools(space_size: int) -> dict[int, list[int]]:
    """By seed."""
    return {seed: random_pool(space_size, POOL_SIZE, seed) for seed in (1, 2, 3, 4)}


class Table(NamedTuple):
    """Each row maps a column's heading to a number, a text or None."""

    title: str
    note: str
    rows: Sequence[Mapping[str, Any]]


@dataclass(frozen=True, kw_only=True)
class Study:
    """`method` is the search under study, and `scores` are those that it is compared with."""

    laboratory: Laboratory
    truth: Truth
    dataset: str
    method: Method
    recipe_name: str
    scores: Sequence[str]
    half: str
    sample: Sequence[int]
    random_cells: int
    seed: int

    def screened(self, cells: Sequence[int], seed: int) -> list[int]:
        """In the screen's order, best first. With no screen, in their own."""
        strategy, recipe = self.method
        if not strategy.screens:
            return list(cells)
        screen = SCORES[strategy.screen]
        return [trial.index for trial in rank(self.laboratory.trials(cells, screen, recipe, seed).values(), screen)]

    def leaders(self, times: float = 1) -> list[int]:
        """The share of the sample that the screen lets through, `times` over, in the sample's order."""
        strategy = self.method.strategy
        count = math.ceil(times * len(self.sample) * strategy.finalists / POOL_SIZE) if strategy.screens else None
        kept = set(self.screened(self.sample, self.seed)[:count])
        return [index for index in self.sample if index in kept]

    def methods(self) -> list[Method]:
        """The search itself, then each trained score on its finalists, then each training-free score alone."""
        own, recipe = self.method
        strategies = [own] + [
            replace(own, score=name, halvings=0) if SCORES[name].needs_training else Strategy(score=name)
            for name in dict.fromkeys(["gene", *self.scores])
        ]
        return [Method(strategy, recipe) for strategy in dict.fromkeys(strategies)]

    def label(self, strategy: Strategy) -> dict[str, str]:
        stages = [f"{strategy.finalists} finalists by {strategy.screen}"] * strategy.screens
        stages += [f"{strategy.halvings} halvings"] * bool(strategy.halvings)
        recipe = self.recipe_name if SCORES[strategy.score].needs_training else "no training"
        return {"score": strategy.score, "stages": ", ".join(stages) or "none", "recipe": recipe}

    def accuracies(self, cells: Any) -> np.ndarray:
        """In the shape of `cells`. A search that selects nothing has no accuracy."""
        if missing := set(np.ravel(cells)) - {None} - self.truth.accuracies.keys():
            raise UserError(f"the ground truth has no accuracy for cell {min(missing)}: give a whole table")
        return np.vectorize(lambda index: self.truth.accuracies.get(index, math.nan), otypes=[float])(cells)
