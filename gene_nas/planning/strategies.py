"""The pool, the score and the stages of a new search."""

import math
from dataclasses import replace

import numpy as np

from gene_nas.errors import UserError
from gene_nas.metrics.quality import QUALITY_METRICS
from gene_nas.planning.flags import Flags
from gene_nas.planning.inspection import is_own_problem
from gene_nas.planning.own_metrics import OwnMetrics
from gene_nas.scores import LATENCY, QUALITIES
from gene_nas.search.cell_list import listed_candidates
from gene_nas.spec import NO_SCREEN, Strategy
from gene_nas.spec.presets import PRESETS, with_screen
from gene_nas.tasks.task import Task
from gene_nas.training.threshold import needs_threshold
from search_spaces import Space

_FRONT_POOLS = 3  # a front's pool is to hold enough at every size, and a screen is cheap
_UNTRAINED_FRONT_POOLS = 10
_LAST_RACERS = 4
_MOST_HALVINGS = 2
_MOST_HALVINGS_BEFORE_FOLDS = 3  # each finalist then costs a training for each fold
_FEWEST_FIRST_STEPS = 20


def require_consistent_stages(flags: Flags) -> None:
    """Refuse flags that contradict each other about what is trained."""
    if "cells" in flags and flags.get("sampler", Strategy.sampler) != Strategy.sampler:
        raise UserError("`cells` lists the candidates, and so replaces the sampler: leave out `sampler`")
    is_screened = flags.get("screen", NO_SCREEN) != NO_SCREEN
    if _trains_whole_list(flags) and (is_screened or "finalists" in flags):
        clash = "screen" if is_screened else "finalists"
        raise UserError(
            f"`cells` trains exactly the candidates that it lists: leave out `{clash}`, "
            "or give `samples` to search a pool that is drawn from them"
        )
    if flags.get("no_stages") and (is_screened or flags.get("halvings")):
        raise UserError("`no_stages` trains every candidate to the end: leave it out, or `screen` and `halvings`")


def is_unstaged(flags: Flags) -> bool:
    """Return whether the user asked for every candidate to be trained to the end."""
    return bool(flags.get("no_stages")) or _trains_whole_list(flags)


def _trains_whole_list(flags: Flags) -> bool:
    return "cells" in flags and "samples" not in flags


def given_metric(flags: Flags) -> str | None:
    """Return the quality metric that the user named, as `metric` or else as the score."""
    score = flags.get("score")
    return flags.get("metric", score if score in QUALITIES else None)


def fitting_metric(task: Task, metric: str | None) -> str:
    """Return the quality metric that fits the task, which must be `metric` if that is given."""
    if metric is None:
        return "accuracy" if task.has_classes else "rmse"
    if QUALITY_METRICS[metric].for_classes != task.has_classes:
        fitting = (name for name, each in QUALITY_METRICS.items() if each.for_classes == task.has_classes)
        kind = "classes" if task.has_classes else "numbers"
        raise UserError(f"the targets are {kind}, which {metric} does not judge: choose from {', '.join(fitting)}")
    return metric


def choose_strategy(flags: Flags, own: OwnMetrics, preset: str, space: Space, task: Task) -> Strategy:
    """Return a new search's strategy, but for the halvings of a race, which depend on the pool and the recipe."""
    strategy = Strategy()
    if space.scalable and task.has_images:
        strategy = PRESETS[preset].strategy
    flags.note(strategy, f"the preset {preset}, in this space")
    if space.scalable:
        strategy = with_screen(strategy, space.screen, Strategy(**flags.fields(Strategy), own=own.scores))
        flags.note(strategy, "the space's" if space.screen else "under a limit or for a front, in this space")
    elif space.screen:
        strategy = strategy.override(screen=space.screen, finalists=space.default_finalists)
        flags.note(strategy, "the space's")
    if is_unstaged(flags):
        strategy = replace(strategy, score=Strategy.score, screen=NO_SCREEN, halvings=0)
        flags.note(strategy, "every candidate is trained to the end, as in the paper")
    score = _choose_score(flags, preset, is_own_problem(space, task), task, strategy.score)
    strategy = replace(strategy, score=score, own=own.scores).override(**flags.fields(Strategy))
    if not strategy.score_named(score).needs_training:
        flags.note(strategy, "the score needs no training")
    if _times_too_many(space, strategy):
        strategy = replace(strategy, estimates_latency=True)
    if task.validation is None:
        return strategy
    metric = fitting_metric(task, given_metric(flags))
    metric = flags.choose("metric", metric, "fits the target")
    return replace(strategy, metric=metric, tunes_threshold=needs_threshold(metric, task))


def _times_too_many(space: Space, strategy: Strategy) -> bool:
    """Return whether timing each candidate would outlast the search: in a benchmark's pool, or a screened front."""
    if LATENCY not in strategy.bounded or strategy.scores_latency:
        return False
    return space.scalable or (strategy.screens and strategy.front == LATENCY)


def _choose_score(flags: Flags, preset: str, is_own: bool, task: Task, of_preset: str) -> str:
    if "metric" in flags and "score" not in flags:
        if task.validation is None:
            raise UserError(
                "`metric` selects on validation samples, and there are none: give a `score` that needs none"
            )
        return flags.choose("score", flags.get("metric"), "the metric that was given")
    if is_own and task.validation is None:
        return flags.choose("score", Strategy.score, "there are no validation samples")
    if is_own and PRESETS[preset].races:
        return flags.choose("score", "validation-loss", "on your own problem")
    return flags.get("score", of_preset)


def with_race(flags: Flags, strategy: Strategy, pool_size: int, generations: int, steps: int) -> Strategy:
    """Return the strategy with the halvings of a race, if it selects on validation samples.

    At least four candidates finish, over all generations, unless more halvings are given than allow for that.
    """
    if not strategy.score_named(strategy.score).needs_validation:
        return strategy
    entrants = min(pool_size, strategy.finalists) if strategy.screens else pool_size
    most = race_halvings(entrants, steps, _MOST_HALVINGS_BEFORE_FOLDS if strategy.folds > 1 else _MOST_HALVINGS)
    if not is_unstaged(flags):
        halvings = flags.choose("halvings", most, f"a race of {entrants} candidates and {steps:,} steps")
        strategy = replace(strategy, halvings=halvings)
    if strategy.halvings > most:
        return strategy
    return replace(strategy, fewest_survivors=math.ceil(_LAST_RACERS / generations))


def race_halvings(entrants: int, steps: int, most: int = _MOST_HALVINGS) -> int:
    """Return how often a race can be halved and still end with four candidates, and begin with some steps.

    >>> [race_halvings(entrants, 1000) for entrants in (3, 8, 32)]
    [0, 1, 2]
    """
    by_entrants = (entrants // _LAST_RACERS).bit_length() - 1
    by_steps = (steps // _FEWEST_FIRST_STEPS).bit_length() - 1
    return max(0, min(most, by_entrants, by_steps))


def listed_pool(flags: Flags, space: Space, strategy: Strategy, seed: int, has_spares: bool) -> tuple[int | str, ...]:
    """Return the listed cells or a sample of them, or all the user's named models unless fewer are to be drawn.

    An empty pool is left to the sampler. If a sample `has_spares`, the rest of the list follows it, to replace those
    that are over a limit.
    """
    if "cells" in flags:
        listed = _listed(flags, space)
        if flags.get("samples", len(listed)) >= len(listed):
            return listed
        places = np.random.RandomState(seed).permutation(len(listed))
        if not has_spares:
            places = places[: flags.get("samples")]
        return tuple(listed[place] for place in places)
    if space.scalable or space.count is None or strategy.sampler != Strategy.sampler:
        return ()
    pool = space.pool(is_timed=LATENCY in strategy.bounded)
    if flags.get("samples", len(pool)) < len(pool):
        return ()
    return tuple(pool)


def _listed(flags: Flags, space: Space) -> tuple[int | str, ...]:
    try:
        return listed_candidates(flags.get("cells"), space)
    except UserError as error:
        if "space" in flags or space.is_benchmark:
            raise
        raise UserError(f"{error}. If the list is of another space than the data's default, give `space`") from error


def listed_samples(flags: Flags, cells: tuple[int | str, ...]) -> int:
    """Return how many of the listed candidates a search tries."""
    return min(len(cells), flags.get("samples", len(cells)))


def front_pools(strategy: Strategy) -> int:
    """Return how many times its usual pool a screened search for a front draws."""
    return _FRONT_POOLS if strategy.score_named(strategy.score).needs_training else _UNTRAINED_FRONT_POOLS


def choose_samples(flags: Flags, space: Space, task: Task, strategy: Strategy, cells: tuple[int | str, ...]) -> int:
    """Return how many candidates a new search tries."""
    if cells:
        flags.choose("samples", len(cells), "all that are listed")
        return listed_samples(flags, cells)
    if space.default_samples and strategy.front and strategy.screens:
        return flags.choose("samples", front_pools(strategy) * space.default_samples, "for a front, in this space")
    if space.default_samples:
        return flags.choose("samples", space.default_samples, "the space's")
    return flags.choose("samples", task.defaults.samples, "the task's")
