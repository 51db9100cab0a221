"""A whole search in one call. `gene-nas search` adds only its flags and its display."""

import math
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gene_nas.api.problem import Dataset, PathLike, Problem, Space, pose
from gene_nas.errors import UserError, require_positive
from gene_nas.executors.placement import Placement
from gene_nas.presets import preset_strategy
from gene_nas.search.cell_list import Cells, listed_cells
from gene_nas.search.funnel import Leg, Watcher
from gene_nas.search.outcome import Outcome
from gene_nas.search.search import search
from gene_nas.settings import Settings
from gene_nas.storage.run_folder import RunFolder
from gene_nas.strategy import NO_SCREEN, Strategy
from gene_nas.trial import Trial
from search_spaces import BUILT_IN, NasBench201

_SAMPLES = 100


def run_search(
    space: Space = NasBench201.name,
    dataset: Dataset = "digits",
    *,
    on_trial: Callable[[Trial], object] | None = None,
    **options: Any,
) -> list[Trial]:
    """Do what `gene-nas search` does, and return the trials that were scored in full, best first.

    `options` are the command's flags, with underscores: `preset="smoke"`, `samples=12`, `out="runs/first"`. Beyond
    what the flags take, `space` may be a mapping from names to factories or a `SearchSpace`, `dataset` a pair of
    images and labels, and `cells` a list of strings and indices. `on_trial` is given each trial as it ends a stage.

    The same call resumes. A mistake, or a search with nothing to select, raises a `ValueError` that names the cause.
    """

    def watch(trials: Iterable[Trial], _: Leg) -> Iterator[Trial]:
        for trial in trials:
            yield trial
            if on_trial:
                on_trial(replace(trial, checkpoint=None))

    plain = {name: value.item() if isinstance(value, np.generic) else value for name, value in options.items()}
    outcome = plan_search(space=space, dataset=dataset, **plain).run(watch)
    return outcome.require_ranking()


@dataclass(frozen=True)
class Plan:
    """A search with everything loaded and checked, and nothing written yet."""

    problem: Problem
    settings: Settings
    placement: Placement
    out: Path
    seconds: float

    def run(self, watch: Watcher) -> Outcome:
        space, data = self.problem.space, self.problem.data
        return search(space, data, self.settings, self.placement, self.out, watch, seconds=self.seconds)


def plan_search(
    *,
    space: Space,
    dataset: Dataset,
    data_dir: PathLike | None = None,
    cells: Cells | None = None,
    preset: str = "fast",
    samples: int | None = None,
    seed: int = 0,
    train_seed: int | None = None,
    out: PathLike | None = None,
    no_stages: bool = False,
    time_budget: float | None = None,
    **options: Any,
) -> Plan:
    """`options` are the fields of a strategy, a placement and a recipe. None stands for the default."""
    chosen, placement = _take(options, Strategy), Placement(**_take(options, Placement))
    Strategy(**chosen)  # a mistake shows before anything is loaded
    if time_budget is not None:
        require_positive("time_budget", time_budget)
    if cells is not None:
        _require_no_choosing(samples, chosen)
    problem = pose(space, dataset, data_dir, preset, options)
    plain = no_stages or cells is not None or problem.is_family
    strategy = Strategy().override(**chosen) if plain else preset_strategy(preset, **chosen)
    problem.require_measurable([strategy.score, *[strategy.screen] * strategy.screens])
    pool = _given_pool(problem, cells, samples, strategy)
    settings = Settings(
        space=problem.space_name,
        dataset=problem.dataset_name,
        preset=preset,
        samples=len(pool) or (_SAMPLES if samples is None else samples),
        seed=seed,
        train_seed=seed if train_seed is None else train_seed,
        recipe=problem.recipe,
        strategy=strategy,
        cells=pool,
    )
    folder = Path(out).expanduser() if out else _default_folder(settings, cells)
    if "score" not in chosen:
        settings = _keeping_gene(settings, RunFolder(folder))
    placement = replace(placement, own_modules=problem.space_name not in BUILT_IN)
    return Plan(problem, settings, placement, folder, 60 * (time_budget or math.inf))


def _take(options: dict[str, Any], kind: type[Strategy | Placement]) -> dict[str, Any]:
    """Remove the options that are fields of `kind`, and return those that have a value."""
    taken = {name: options.pop(name) for name in kind.__dataclass_fields__ if name in options}
    return {name: value for name, value in taken.items() if value is not None}


def _keeping_gene(settings: Settings, folder: RunFolder) -> Settings:
    """A run that selects by Gene goes on doing so, since it may have been started when that was its preset's score."""
    if folder.is_started and folder.read_record().settings.strategy.score == Strategy.score:
        return replace(settings, strategy=replace(settings.strategy, score=Strategy.score))
    return settings


def _require_no_choosing(samples: int | None, chosen: dict[str, Any]) -> None:
    for flag, is_given in (
        ("samples", samples is not None),
        ("sampler", chosen.get("sampler", Strategy.sampler) != Strategy.sampler),
        ("screen", chosen.get("screen", NO_SCREEN) != NO_SCREEN),
        ("finalists", "finalists" in chosen),
    ):
        if is_given:
            raise UserError(f"--cells trains exactly the cells that it lists: leave out --{flag}")


def _given_pool(problem: Problem, cells: Cells | None, samples: int | None, strategy: Strategy) -> tuple[int, ...]:
    """The listed cells, or all the user's models unless fewer are to be drawn. It is empty if a sampler chooses."""
    if cells is not None:
        return listed_cells(cells, problem.space)
    draws = strategy.sampler != Strategy.sampler or (samples is not None and samples < len(problem.space))
    return tuple(range(len(problem.space))) if problem.is_family and not draws else ()


def _default_folder(settings: Settings, cells: Cells | None) -> Path:
    """`runs/[SPACE-][LIST-]DATASET-PRESET-seedS`."""
    space = "" if settings.space == NasBench201.name else Path(settings.space).name.replace(".py", "")
    listed = Path(cells).stem if isinstance(cells, str | os.PathLike) else "" if cells is None else "cells"
    parts = space, listed, Path(os.path.normpath(settings.dataset)).stem, settings.preset, f"seed{settings.seed}"
    return Path("runs", re.sub(r"[^\w.]+", "-", "-".join(parts)).strip("-"))
