"""From the flags of a search to its plan.

A value is the first of: the flag, the stored run, the preset, the default.
"""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gene_nas.devices import parse_device
from gene_nas.errors import UserError
from gene_nas.planning import splitting, strategies
from gene_nas.planning.backbones import with_backbones
from gene_nas.planning.data import DataSource, Loading, find_data, name_of_test
from gene_nas.planning.flags import STORED, Flags
from gene_nas.planning.folds import choose_folds, further_folds
from gene_nas.planning.inspection import PlanFacts, input_needs, is_own_problem
from gene_nas.planning.latency import loaded_latency, named_latency
from gene_nas.planning.own_metrics import OwnMetrics, named_own_code
from gene_nas.planning.recipes import leave_rate_open, require_enough_steps, search_recipes
from gene_nas.planning.search_plan import SearchPlan
from gene_nas.planning.spaces import SpaceSource, find_space
from gene_nas.planning.user_code import require_findable
from gene_nas.scores import OF_PRETRAINED, VALIDATED
from gene_nas.search.catalogue import metrics_for
from gene_nas.search.latency_sources import LatencyFunction
from gene_nas.search.named_samplers import named_sampler
from gene_nas.search.problem import Problem
from gene_nas.search.samplers import Sampler
from gene_nas.search.stages import plan_stages
from gene_nas.spec import NO_SCREEN, Recipe, Resources, SearchSpec, Strategy
from gene_nas.spec.presets import DEFAULT_PRESET, PAPER_SPACE, PRESETS
from gene_nas.spec.recipe import INFLUENCE_BATCH_NORM
from gene_nas.storage.run_folder import RunFolder, RunRecord
from gene_nas.tasks.seeding import CPU
from gene_nas.tasks.task import Task

_DEFAULT_DATASET = "digits"


@dataclass(frozen=True)
class _Sources:
    """What the flags or the stored run name, found but not yet loaded."""

    space: SpaceSource
    data: DataSource
    own: OwnMetrics
    sampler: Sampler | None
    latency: Path | LatencyFunction | None


def plan(flags: Flags) -> SearchPlan:
    """Plan a search. If its folder holds a run, that gives whatever the flags do not, so no new default strands it."""
    space, data = _given_sources(flags)
    out = flags.choose("out", _default_folder(flags, space, data), "named after the flags")
    folder = RunFolder(Path(out).expanduser())
    if folder.is_started:
        stored = folder.read_record()
        return _plan(flags, _stored_sources(flags, space, data, stored.settings), folder.path, stored)
    image_space = PRESETS[flags.get("preset", DEFAULT_PRESET)].image_space
    return _plan(flags, _new_sources(flags, space, data, image_space), folder.path, None)


def plan_one(flags: Flags) -> SearchPlan:
    """Plan the search of one listed candidate, which no run folder affects. On images it is a cell by default."""
    space, data = _given_sources(flags)
    return _plan(flags, _new_sources(flags, space, data, PAPER_SPACE), Path(), None)


def _given_sources(flags: Flags) -> tuple[SpaceSource | None, DataSource | None]:
    Recipe().override(**flags.fields(Recipe))  # a mistake shows before anything is loaded
    strategies.require_consistent_stages(flags)
    splitting.require_one_test(flags)
    space = find_space(flags.get("space")) if "space" in flags else None
    data = find_data(flags.get("dataset"), flags.get("data_dir")) if "dataset" in flags else None
    return space, data


def _plan(flags: Flags, sources: _Sources, out: Path, stored: RunRecord | None) -> SearchPlan:
    spec, task = _resumed(flags, sources, stored) if stored else _new(flags, sources)
    held_out = len(task.test or ())
    task.test = None  # no search may see it
    space = sources.space.bind(task.shape(spec.recipe), spec.recipe.resolution)
    may_change = sources.space.is_own_code or sources.data.is_own_code
    problem = Problem(
        space, task, sources.own.metrics, sources.sampler, may_change, loaded_latency(sources.latency, space)
    )
    flags.require_applicable(PlanFacts(spec, task, space))
    _require_runnable(problem, spec)
    leave_rate_open(flags, spec.recipe, space, task)
    resources = _resources(flags, stored)
    fits_length = stored is None and not space.fine_tunes and _fits_length(flags, spec, resources)
    return SearchPlan(spec, resources, out, problem, held_out, fits_length, flags)


def _new_sources(flags: Flags, space: SpaceSource | None, data: DataSource | None, image_space: str | None) -> _Sources:
    data = data or find_data(_DEFAULT_DATASET, flags.get("data_dir"))
    if image_space and data.has_images:
        name = flags.choose("space", image_space, "the preset's, on images")
    else:
        of_the_split = [flags.get(name) for name in ("group", "time", "new_groups") if name in flags]
        default = (
            space.name if space else data.default_space(flags.get("target"), of_the_split, flags.get("columns", {}))
        )
        name = flags.choose("space", default, "for this kind of data")
    latency = named_latency(flags, None)
    own_code = named_own_code(flags, None)
    return _Sources(with_backbones(flags, space or find_space(name), data), data, *own_code, latency)


def _stored_sources(flags: Flags, space: SpaceSource | None, data: DataSource | None, before: SearchSpec) -> _Sources:
    space = space or find_space(require_findable(before.space, "space"))
    data_dir = flags.get("data_dir", before.data_dir)
    if data is None:
        data = find_data(require_findable(before.dataset, "dataset"), data_dir)
    elif data.is_benchmark:
        data = find_data(data.name, data_dir)
    space = with_backbones(flags, space, data, before.backbones)
    latency = named_latency(flags, before.strategy)
    return _Sources(space, data, *named_own_code(flags, before.strategy), latency)


def _new(flags: Flags, sources: _Sources) -> tuple[SearchSpec, Task]:
    """Return the spec of a new search, and its task with the splits made. Each part reads only those before it."""
    data = sources.data
    traits = sources.space.traits
    preset = flags.get("preset", DEFAULT_PRESET)
    seed = flags.get("seed", 0)

    inputs = input_needs(sources.space, data.rough_shape)
    how = Loading(
        target=flags.get("target"),
        target_kind=splitting.target_kind(strategies.given_metric(flags)),
        inputs=splitting.held_at(inputs, traits, flags.get("resolution")),
        test=not data.is_benchmark,
        test_rows=flags.get("test"),
    )
    test = name_of_test(how.test_rows)
    whole = data.load(how).with_columns(flags.get("columns", {}))
    whole = whole.with_split(splitting.choose_rule(flags, data, whole))
    splitting.require_test_rows(test, whole)
    is_own = is_own_problem(traits, whole)
    holdout = splitting.choose_holdout(flags, data, whole)
    validation = splitting.choose_validation(flags, sources.own, whole, is_own and PRESETS[preset].validates)
    task = whole.split(holdout, validation)
    splitting.require_given_shares(flags, whole, task)

    final_size = len(task.train)
    if validation:  # the winner trains on those samples too
        final_size += len(task.validation or ())
    recipe, final_recipe = search_recipes(flags, preset, traits, task, final_size)
    space = sources.space.bind(task.shape(recipe), recipe.resolution)

    strategy = strategies.choose_strategy(flags, sources.own, preset, space, task)
    if strategy.trains and not flags.sets_length:
        require_enough_steps(preset, recipe, task)
    if "influence_loss" in strategy.score_named(strategy.score).weights:
        rule = flags.choose("probe_batch_norm", INFLUENCE_BATCH_NORM, "the influence loss's")
        recipe = recipe.override(probe_batch_norm=rule)
    cells = strategies.listed_pool(flags, space, strategy, seed, has_spares=bool(strategy.all_limits))
    spec = SearchSpec(
        dataset=data.name,
        data_dir=data.stored_data_dir,
        target=how.target,
        columns=whole.column_kinds,
        target_kind="classes" if task.has_classes else "numbers",
        inputs=inputs,
        holdout=holdout,
        validation=validation,
        test=test,
        **splitting.fields_of(whole.rule),
        space=sources.space.name,
        backbones=traits.backbones,
        noun="cell" if space.is_benchmark else "model",
        preset=preset,
        samples=strategies.choose_samples(flags, space, task, strategy, cells),
        cells=cells,
        redraws=is_own or bool(strategy.all_limits),
        seed=seed,
        train_seed=flags.choose("train_seed", seed, "the seed"),
        recipe=recipe,
        final_recipe=final_recipe,
        strategy=strategy,
    )
    sampler = sources.sampler or named_sampler(space, spec)
    generations = max(1, getattr(sampler, "generations", 1))
    steps = recipe.total_steps(len(task.train))
    task.further_folds = choose_folds(flags, spec, whole, task)
    strategy = replace(strategy, folds=1 + len(task.further_folds))
    strategy = strategies.with_race(flags, strategy, spec.pool_size(space.count), generations, steps)
    return replace(spec, strategy=strategy), task


def _resumed(flags: Flags, sources: _Sources, stored: RunRecord) -> tuple[SearchSpec, Task]:
    """Return the stored spec with the flags, and its task. The engine refuses a change that would alter results."""
    before = stored.settings
    for part in (before, before.recipe, before.strategy):
        flags.note(part, STORED)
    strategy = before.strategy
    if flags.get("no_stages"):
        strategy = replace(strategy, screen=NO_SCREEN, halvings=0)
    changes: dict[str, Any] = flags.fields(SearchSpec) | {
        "space": sources.space.name,
        "backbones": sources.space.traits.backbones,
        "dataset": sources.data.name,
        "data_dir": sources.data.stored_data_dir,
        "test": name_of_test(flags.get("test", before.test)),
        "cells": before.cells,
        "recipe": before.recipe.override(**flags.fields(Recipe)),
        "strategy": replace(strategy, **flags.fields(Strategy), own=sources.own.scores),
    }
    spec = replace(before, **changes)
    how = splitting.searched_loading(spec, sources.space.traits)
    whole = sources.data.load(replace(how, image_reader=stored.image_reader))
    rule = whole.spelled(splitting.given_rule(flags, splitting.rule_of(vars(before)), STORED))
    columns = whole.with_columns(before.columns | spec.columns).column_kinds
    spec = replace(spec, columns=columns, **splitting.fields_of(rule))
    task = splitting.searched_task(whole, before)
    if before.strategy.folds > 1:
        task.further_folds = further_folds(before, before.strategy.folds, splitting.searched_whole(whole, before), task)
    space = sources.space.bind(task.shape(spec.recipe), spec.recipe.resolution)
    was_drawn_from_list = space.scalable and before.cells
    if "cells" in flags or ("samples" in flags and not was_drawn_from_list):
        has_spares = len(before.cells) > before.samples
        cells = strategies.listed_pool(flags, space, spec.strategy, spec.seed, has_spares)
        samples = strategies.listed_samples(flags, cells) or spec.samples
        spec = replace(spec, cells=cells, samples=samples)
    return spec, task


def _require_runnable(problem: Problem, spec: SearchSpec) -> None:
    """Refuse a search that could not run to its end."""
    task = problem.task
    has_colours = len(task.input_shape) == 3 and task.input_shape[0] == 3
    if problem.space.is_benchmark and not (task.has_images or has_colours):
        raise UserError(f"the space {spec.space} takes images, not samples of the shape {task.input_shape}")
    task.loss(spec.recipe, CPU)
    if spec.strategy.trains:
        spec.recipe.require_probe_fits(len(task.train))
    plan_stages(spec.strategy, spec.recipe.total_steps(len(task.train)))
    for name in spec.strategy.score_names:
        _require_measurable(problem, name, list(spec.strategy.score_named(name).weights))
    for name in spec.strategy.bounded:
        _require_measurable(problem, name, [name])
    if spec.strategy.latency and spec.strategy.scores_latency:
        raise UserError("a score cannot read the times of `latency`: search for their `front`, or limit them")
    if (front := spec.strategy.front) and problem.needs_training(front):
        raise UserError(f"`front` takes a cost that is known before training, such as macs, and {front} is none")


def _require_measurable(problem: Problem, name: str, measurements: list[str]) -> None:
    resizes = any(getattr(metric, "resizes", False) for metric in metrics_for(measurements, problem.metrics))
    if resizes and not problem.space.scalable:
        raise UserError(
            f"the score {name} needs networks that it can resize and take apart: choose another, or a benchmark as "
            "`space`"
        )
    if name in OF_PRETRAINED and not problem.space.fine_tunes:
        raise UserError(f"the score {name} reads the features of a backbone: choose another, or pretrained as `space`")
    if problem.task.validation is None and any(each in VALIDATED for each in measurements):
        raise UserError(f"{name} needs validation samples, and there are none: give more data, or `score` gene")


def _resources(flags: Flags, stored: RunRecord | None) -> Resources:
    resources = Resources(**flags.fields(Resources))
    if resources.workers_per_gpu and resources.device == "cpu":
        raise UserError("`workers_per_gpu` cannot apply, since the `device` is cpu")
    parse_device(resources.device)  # which refuses an unknown name
    if stored and stored.device == "cpu" and resources.device == "auto":  # a run on a GPU gets one in any case
        flags.choose("device", stored.device, STORED)
        return replace(resources, device=stored.device)
    return resources


def _fits_length(flags: Flags, spec: SearchSpec, resources: Resources) -> bool:
    """Return whether the search is to shorten its trainings, so that all stages fit into its time budget."""
    is_free = PRESETS[spec.preset].adapts and spec.strategy.metric is not None and not flags.sets_length
    if resources.time_budget is None or not is_free:
        return False
    for name in ("steps", "epochs"):
        flags.left_open[name] = "at most: the search shortens it to fit the time budget"
    return True


def _default_folder(flags: Flags, space: SpaceSource | None, data: DataSource | None) -> Path:
    """Return `runs/[SPACE-][LIST-]DATASET-[TARGET-]PRESET-seedS`."""
    parts = []
    if space and space.name != PAPER_SPACE:  # that one goes without saying
        parts.append(Path(space.name).name.replace(".py", ""))
    if "cells" in flags:
        cells = flags.get("cells")
        parts.append(Path(cells).stem if isinstance(cells, str | os.PathLike) else "cells")
    dataset = data.name if data else _DEFAULT_DATASET
    parts.append(Path(os.path.normpath(dataset.replace(".py:", "-"))).stem)
    parts.append(flags.get("target", ""))
    parts.append(flags.get("preset", DEFAULT_PRESET))
    parts.append(f"seed{flags.get('seed', 0)}")
    return Path("runs", re.sub(r"[^\w.]+", "-", "-".join(parts)).strip("-"))
