"""What every comparison is given."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from gene_nas.errors import UserError
from gene_nas.evaluation.benchmark.cache import TrialCache
from gene_nas.evaluation.benchmark.sample import POOL_SIZE, draw_paper_pools, shuffled_half
from gene_nas.evaluation.truth import Truth, load_truth
from gene_nas.planning.code_state import state_digest
from gene_nas.planning.data import Loading, find_data
from gene_nas.planning.own_metrics import OwnMetrics
from gene_nas.planning.proxy import fitted_to_space
from gene_nas.planning.spaces import SpaceSource
from gene_nas.scores import LATENCY
from gene_nas.search.ranking import rank, within
from gene_nas.spec import Recipe, Resources, Strategy
from gene_nas.spec.presets import PRESETS, benchmarked_recipe
from gene_nas.storage.score_folder import ScoreFolder
from gene_nas.tasks.images.cifar import CIFARS
from gene_nas.trial import Trial
from search_spaces import NetworkShape


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    """The settings of `run_benchmark`. `strategy` and `recipe` are the search that is compared with `baselines`.

    The truth and the trials are opened on first use. What is opened in `stack` lasts until all comparisons end.
    """

    space: SpaceSource
    dataset: str
    data_dir: Path | None
    truth_path: Path | None
    judge_by: str
    out: Path
    strategy: Strategy
    latencies: Mapping[str, float] = field(default_factory=dict)  # by each cell's string, under a limit on them
    preset: str
    recipe_changes: Mapping[str, Any]
    baselines: Sequence[str]
    own: OwnMetrics
    half: str
    cells: int
    random_cells: int
    seed: int
    resources: Resources
    stack: ExitStack
    on_progress: Callable[[str, float], object] | None

    @cached_property
    def recipe(self) -> Recipe:
        """The recipe that a search of this space would train by, but with the paper's rule for BatchNorm."""
        recipe, classes = benchmarked_recipe(self.preset, self.dataset), CIFARS[self.dataset].classes
        if PRESETS[self.preset].adapts:
            keeps_length = any(self.recipe_changes.get(name) for name in ("steps", "epochs"))
            recipe = fitted_to_space(recipe, self.space.traits, classes, keeps_length)
        return recipe.override(**self.recipe_changes)

    @property
    def recipe_name(self) -> str:
        """The preset and the changes to its recipe, in the recipe's own order."""
        changes = ((each.name, self.recipe_changes.get(each.name)) for each in fields(Recipe))
        return ", ".join([self.preset, *(f"{name} {value}" for name, value in changes if value is not None)])

    @cached_property
    def prefix(self) -> str:
        """What the names of this space's files begin with. That of the user's own space changes with its code."""
        if not self.space.is_own_code:
            return getattr(self.space.definition, "file_prefix", f"{self.space.name}-")
        name = re.sub(r"\W+", "-", type(self.space.definition).__name__)
        return f"{name}-{state_digest(self.space.definition)[-8:]}-"

    @cached_property
    def _half(self) -> list[int]:
        return shuffled_half(self.space.definition, self.half)

    def _first_that_fit(self, cells: Iterable[int]) -> list[int]:
        if self.strategy.all_limits:
            cells = filter(self._fits, cells)
        return list(islice(cells, self.cells))

    def _fits(self, index: int) -> bool:
        space = self.space.definition
        arch = space.arch(index)
        size = space.size(arch, NetworkShape(classes=CIFARS[self.dataset].classes))
        measures = {LATENCY: self.latencies.get(arch), **size._asdict()}
        return within(self.strategy.all_limits, Trial(index=index, arch=arch, status="ok", measures=measures))

    @cached_property
    def truth(self) -> Truth:
        pools = draw_paper_pools(self.space.definition).values()
        wanted = {*self._first_that_fit(self._half)}.union(*pools)
        return load_truth(self.truth_path, self.judge_by, self.space.definition, wanted)

    @cached_property
    def sample(self) -> list[int]:
        """Random cells of the half that have a true accuracy and fit. A larger sample begins with the smaller one."""
        cells = self._first_that_fit(index for index in self._half if index in self.truth.accuracies)
        if self.strategy.all_limits:  # then a search would draw all of so few
            if len(cells) < 2:
                raise UserError(f"the limits leave {len(cells)} {self.half}-indexed cells with an accuracy: raise them")
        elif len(cells) <= POOL_SIZE:
            raise UserError(
                f"the ground truth has accuracies for {len(cells)} {self.half}-indexed cells, and pools of {POOL_SIZE} "
                "need more: give a whole table"
            )
        return cells

    @cached_property
    def cache(self) -> TrialCache:
        folder, space = ScoreFolder(self.out / "scores" / f"{self.prefix}{self.dataset}"), self.space
        load = partial(find_data(self.dataset, self.data_dir).load, Loading(test=False))
        self.stack.enter_context(folder.locked())
        return TrialCache(folder, space.definition, load, self.resources, self.stack, self.own, self.on_progress)

    def paper_pools(self) -> dict[int, list[int]]:
        """Return the pools of the paper's table, by seed."""
        pools = draw_paper_pools(self.space.definition)
        if self.strategy.all_limits:
            raise UserError("the paper's pools were searched with no limit: leave the limits out")
        if not pools:
            raise UserError(f"the paper's pools are cells of NAS-Bench-201, and not of {self.space.name}")
        return pools

    def screened(self, cells: Sequence[int], seed: int) -> list[int]:
        """Return the cells in the screen's order, best first, or as they are if there is no screen."""
        if not self.strategy.screens:
            return list(cells)
        screen = self.strategy.score_named(self.strategy.screen)
        return [trial.index for trial in rank(self.cache.trials(cells, screen, self.recipe, seed).values(), screen)]

    def leaders(self, times: float = 1) -> list[int]:
        """Return the share of the sample that the screen lets through, `times` over, in the sample's order."""
        strategy = self.strategy
        size = max(len(self.sample), POOL_SIZE)
        count = math.ceil(times * size * strategy.finalists / POOL_SIZE) if strategy.screens else None
        kept = set(self.screened(self.sample, self.seed)[:count])
        return [index for index in self.sample if index in kept]

    def alone(self, score: str) -> Strategy:
        """Return the strategy that ranks a whole pool by one score."""
        return Strategy(score=score, own=self.strategy.own)

    def strategies(self) -> list[Strategy]:
        """Return the search itself, then each trained score on its finalists and each training-free score alone.

        Plain Gene has a row wherever something is trained.
        """
        strategies, names = [self.strategy], self.baselines
        if any(self.strategy.score_named(name).needs_training for name in (self.strategy.score, *names)):
            names = ["gene", *names]
        for name in names:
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
