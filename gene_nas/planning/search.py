"""From the arguments of a search to a plan: everything loaded and checked, and nothing written yet."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from gene_nas.errors import UserError, require_choice, require_positive, require_range, require_seed, require_share
from gene_nas.executors.placement import Placement
from gene_nas.planning import defaults
from gene_nas.planning.datasets import DataSource, Loading, find_data, load_task
from gene_nas.planning.own_metrics import OwnMetrics, find_sampler
from gene_nas.planning.spaces import SpaceSource, find_space
from gene_nas.planning.user_code import require_findable
from gene_nas.scores import INSTEAD_OF_VALIDATION, QUALITIES, SCORES, VALIDATED
from gene_nas.search.catalogue import metrics_for
from gene_nas.search.cell_list import listed_candidates
from gene_nas.search.engine import search
from gene_nas.search.problem import Problem
from gene_nas.search.result import RunState
from gene_nas.search.runner import Watcher
from gene_nas.spec import NO_SCREEN, Recipe, Settings, Strategy, presets
from gene_nas.spec.presets import DEFAULT_PRESET
from gene_nas.storage.run_folder import RunFolder, RunRecord
from gene_nas.tasks.images.cifar import CIFARS
from gene_nas.tasks.images.task import ImageTask
from gene_nas.tasks.seeding import CPU
from gene_nas.tasks.task import Task
from search_spaces import BENCHMARKS, BUILT_IN, NasBench201, Space

Options = dict[str, Any]


@dataclass(frozen=True)
class SearchPlan:
    """A search that is ready to start or to resume."""

    problem: Problem
    settings: Settings
    placement: Placement
    out: Path
    seconds: float
    fits_length: bool
    held_out: int  # the samples that the search never sees

    def run(self, watch: Watcher) -> RunState:
        return search(
            self.problem, self.settings, self.placement, self.out, watch, None, self.seconds, self.fits_length
        )


def plan_search(options: Mapping[str, Any], resumes: bool = True) -> SearchPlan:
    """Plan the search of `run_search`'s arguments, of which None stands for one that is not given.

    If the run exists, whatever is not given is taken from it, so that a changed default never strands a run.
    """
    given = {k: v.item() if isinstance(v, np.generic) else v for k, v in options.items() if v is not None}
    _check_early(given)
    space = find_space(given["space"]) if "space" in given else None
    data = find_data(given["dataset"], given.get("data_dir"), space) if "dataset" in given else None
    out = Path(given["out"]).expanduser() if "out" in given else _default_folder(given, space, data)
    stored = RunFolder(out).read_record() if resumes and RunFolder(out).is_started else None
    if stored:
        before = stored.settings
        space = space or find_space(require_findable(before.space, "space"))
        dataset = given["dataset"] if data else require_findable(before.dataset, "dataset")
        data = find_data(dataset, given.get("data_dir", before.data_dir), space)
    data = data or find_data("digits", given.get("data_dir"), space)
    space = space or find_space(_default_space(data, given))
    own = OwnMetrics()
    chosen = _named_strategy(given, own, stored)
    sampler = chosen.pop("own_sampler", None)
    settings, task = (
        _resumed(given, chosen, space, data, stored.settings) if stored else _new(given, chosen, space, data)
    )
    held_out, task.test = len(task.test or ()), None
    is_own_code = space.name not in BUILT_IN or data.kind == "task"
    problem = Problem(space.bind(task.shape(settings.recipe)), task, own.metrics, sampler, is_own_code)
    _require_measurable(problem, settings)
    placement = Placement(**_fields_of(Placement, given), own_modules=bool(is_own_code or own.metrics))
    if stored and stored.device == "cpu" and "device" not in given:  # else a GPU is taken in any case
        placement = replace(placement, device=stored.device)
    fits = "time_budget" in given and settings.strategy.metric is not None and not given.keys() & {"steps", "epochs"}
    seconds = 60 * given.get("time_budget", math.inf)
    return SearchPlan(problem, settings, placement, out, seconds, fits and settings.preset == DEFAULT_PRESET, held_out)


def _fields_of(kind: type, given: Options) -> Options:
    return {field.name: given[field.name] for field in fields(kind) if field.name in given}


def _check_early(given: Options) -> None:
    """Show a mistake before anything is loaded."""
    presets.preset_recipe(given.get("preset", DEFAULT_PRESET), "cifar10").override(**_fields_of(Recipe, given))
    Placement(**_fields_of(Placement, given))
    plain: Options = {
        name: value for name, value in _fields_of(Strategy, given).items() if isinstance(value, int | float)
    }
    Strategy(**plain)
    for name in given.keys() & {"seed", "train_seed"}:
        require_seed(name, given[name])
    for name in given.keys() & {"holdout", "validation_share"}:
        require_share(name, given[name])
    if "metric" in given:
        require_choice("metric", given["metric"], tuple(QUALITIES))
    if "time_budget" in given:
        require_positive("time_budget", given["time_budget"])
    if "cells" in given:
        if given.get("sampler", Strategy.sampler) != Strategy.sampler:
            raise UserError("`cells` lists the candidates, and so replaces the sampler: leave out `sampler`")
        require_range("samples", given.get("samples", 1), 1)
        usual = {} if "samples" in given else {"screen": NO_SCREEN, "finalists": None}
        if clashes := [name for name, value in usual.items() if given.get(name, value) != value]:
            raise UserError(
                f"`cells` trains exactly the candidates that it lists: leave out `{clashes[0]}`, "
                "or give `samples` to search a pool that is drawn from them"
            )


def _default_space(data: DataSource, given: Options) -> str:
    """Return the data's default space, or NAS-Bench-201 if an argument means something only there."""
    speaks_of_cells = (
        given.keys() & {"cells", "channels", "cells_per_stage"}
        or given.get("preset", DEFAULT_PRESET) != DEFAULT_PRESET
        or given.get("sampler") == "exhaustive"
        or ("finalists" in given and "screen" not in given)
        or any(given.get(role) in ("te-nas", "az-nas", "consensus") for role in ("score", "screen"))
    )
    return NasBench201.name if data.kind == "images" and speaks_of_cells else data.default_space


def _named_strategy(given: Options, own: OwnMetrics, stored: RunRecord | None) -> Options:
    """Return the given fields of the strategy, with names in place of the user's objects."""
    chosen, before = _fields_of(Strategy, given), stored and stored.settings.strategy
    for role in ("screen", "score"):
        if role in chosen:
            chosen[role] = own.add(chosen[role], role, after_training=role == "score")
        elif before:
            own.restore(before.own, getattr(before, role), role)
    if "limits" in chosen:
        chosen["limits"] = {own.add(each, "limits", False): float(most) for each, most in chosen["limits"].items()}
    elif before:
        for name in before.limits:
            own.restore(before.own, name, "limits")
    if "sampler" in chosen or before:
        name = chosen.get("sampler") or require_findable(before.sampler, "sampler")  # type: ignore[union-attr]
        chosen["sampler"], chosen["own_sampler"] = find_sampler(name)
    Strategy(**{name: chosen[name] for name in ("score", "screen") if name in chosen}, own=own.scores)
    return chosen | {"own": own.scores}


def _new(given: Options, chosen: Options, space: SpaceSource, data: DataSource) -> tuple[Settings, Task]:
    preset: str = given.get("preset", DEFAULT_PRESET)
    seed: int = given.get("seed", 0)
    is_own = not defaults.is_benchmark(space.name, data.name)
    metric = given.get("metric") or (chosen.get("score") if chosen.get("score") in QUALITIES else None)
    how = Loading(
        target=given.get("target"), metric=metric, resolution=given.get("resolution"), test=data.name not in CIFARS
    )
    whole = load_task(data, space, how)
    holdout = given.get("holdout", 0.0 if whole.test or data.name in CIFARS else presets.HOLDOUT)
    validation = (
        0.0 if whole.validation else given.get("validation_share", _validation_share(whole, chosen, is_own, preset))
    )
    task = whole.split(holdout, validation)
    if len(task.train) < given.get("probe_size", 0) <= len(whole.train):  # the probe that was asked for needs them all
        task = whole.split(holdout := given.get("holdout", 0.0), validation := given.get("validation_share", 0.0))
    final_size = len(task.train) + (len(task.validation or ()) if validation else 0)
    flags = _fields_of(Recipe, given)
    usual = presets.IMAGE_SAMPLES if isinstance(task, ImageTask) else presets.ROW_SAMPLES
    if (space.name, data.name, preset) == presets.FIRST_RUN:
        usual = presets.FIRST_RUN_SAMPLES
        flags = flags if "steps" in flags else {"epochs": presets.FIRST_RUN_EPOCHS} | flags
    recipe, final = defaults.default_recipes(space, task, data.name, preset, flags, final_size)
    is_plain = bool(given.get("no_stages") or ("cells" in given and "samples" not in given))
    strategy = defaults.default_strategy(space, task, is_own, preset, chosen, is_plain)
    cells = _pool(space.bind(task.shape(recipe)), given, strategy, seed)
    samples = len(cells) or given.get("samples", presets.BENCHMARK_SAMPLES if space.scalable else usual)
    if strategy.score_named(strategy.score).needs_validation and not is_plain and "halvings" not in chosen:
        generations = 1 if strategy.sampler in ("random", "exhaustive") else strategy.generations
        strategy = defaults.with_race(strategy, samples, generations, recipe.total_steps(len(task.train)))
    settings = Settings(
        space=space.name,
        dataset=data.name,
        data_dir=data.stored_data_dir,
        target=how.target,
        preset=preset,
        samples=samples,
        seed=seed,
        train_seed=given.get("train_seed", seed),
        recipe=recipe,
        final_recipe=final,
        strategy=strategy,
        cells=cells,
        redraws=is_own,
        holdout=holdout,
        validation=validation,
        target_kind="classes" if task.has_classes else "numbers",
    )
    return settings, task


def _validation_share(task: Task, chosen: Options, is_own: bool, preset: str) -> float:
    """Return the default share to validate on. A user's problem has one, unless its score does without."""
    score = (SCORES | chosen["own"]).get(chosen.get("score"))
    is_read = (
        "metric" in chosen
        or (score and score.needs_validation)
        or not set(chosen.get("limits", ())).isdisjoint(VALIDATED)
    )
    is_replaced = chosen.get("score") in INSTEAD_OF_VALIDATION
    is_shown = is_own and preset != "paper" and (score is None or (score.needs_training and not is_replaced))
    return min(presets.VALIDATION, presets.MOST_VALIDATION_SAMPLES / len(task.train)) if is_read or is_shown else 0.0


def _resumed(
    given: Options, chosen: Options, space: SpaceSource, data: DataSource, before: Settings
) -> tuple[Settings, Task]:
    if given.get("no_stages"):
        chosen = {"screen": NO_SCREEN, "halvings": 0} | chosen
    named = {
        name: given[name] for name in ("target", "preset", "samples", "seed", "train_seed", "holdout") if name in given
    }
    settings = replace(
        before,
        space=space.name,
        dataset=data.name,
        data_dir=data.stored_data_dir,
        recipe=before.recipe.override(**_fields_of(Recipe, given)),
        strategy=replace(before.strategy, **chosen),
        validation=given.get("validation_share", before.validation),
        **named,
    )
    task = searched_task(load_task(data, space, searched_loading(settings)), before)
    bound = space.bind(task.shape(settings.recipe))
    if "cells" in given or ("samples" in given and not (space.scalable and before.cells)):
        cells = _pool(bound, given, settings.strategy, settings.seed)
        settings = replace(settings, cells=cells, samples=len(cells) or settings.samples)
    return settings, task


def searched_loading(settings: Settings) -> Loading:
    """Return how a run's data is loaded. A run that set no samples aside did not validate either."""
    return Loading(
        target=settings.target,
        metric={"classes": "accuracy", "numbers": "rmse", None: None}[settings.target_kind],
        resolution=settings.recipe.resolution,
        eight_bit=settings.eight_bit,
        validation=settings.holdout is not None,
        test=False,
    )


def searched_task(whole: Task, settings: Settings) -> Task:
    """Return the task as the run's search saw it."""
    return whole if settings.holdout is None else whole.split(settings.holdout, settings.validation)


def _pool(space: Space, given: Options, strategy: Strategy, seed: int) -> tuple[int | str, ...]:
    """Return the listed cells or a sample of them, or all the user's named models unless fewer are to be drawn.

    An empty pool is left to the sampler.
    """
    if "cells" in given:
        listed = listed_candidates(given["cells"], space)
        if given.get("samples", len(listed)) >= len(listed):
            return listed
        return tuple(
            listed[place] for place in np.random.RandomState(seed).permutation(len(listed))[: given["samples"]]
        )
    if space.scalable or space.count is None or strategy.sampler != Strategy.sampler:
        return ()
    return tuple(range(space.count)) if given.get("samples", space.count) >= space.count else ()


def _require_measurable(problem: Problem, settings: Settings) -> None:
    strategy, task = settings.strategy, problem.task
    if settings.space in BENCHMARKS and (
        len(task.input_shape) != 3 or not (isinstance(task, ImageTask) or task.input_shape[0] == 3)
    ):
        raise UserError(f"the space {settings.space} takes images, not samples of the shape {task.input_shape}")
    if settings.recipe.resolution and not isinstance(task, ImageTask):
        raise UserError("`resolution` resizes images, and this task's inputs go to the model as they are: leave it out")
    task.loss(settings.recipe, CPU)
    for name, measurements in [
        *((n, strategy.score_named(n).weights) for n in strategy.score_names),
        *((n, [n]) for n in strategy.all_limits),
    ]:
        if (
            any(getattr(metric, "resizes", False) for metric in metrics_for(measurements, problem.metrics))
            and not problem.space.scalable
        ):
            raise UserError(f"the score {name} needs networks that it can resize and take apart: choose another")
        if task.validation is None and not set(measurements).isdisjoint(VALIDATED):
            raise UserError(f"{name} needs validation samples, and there are none: give more data, or `score` gene")


def _default_folder(given: Options, space: SpaceSource | None, data: DataSource | None) -> Path:
    """Return `runs/[SPACE-][LIST-]DATASET-[TARGET-]PRESET-seedS`."""
    space_name = Path(space.name).name.replace(".py", "") if space and space.name != NasBench201.name else ""
    cells = given.get("cells")
    listed = Path(cells).stem if isinstance(cells, str | os.PathLike) else "" if cells is None else "cells"
    dataset = Path(os.path.normpath(data.name.replace(".py:", "-"))).stem if data else "digits"
    parts = (
        space_name,
        listed,
        dataset,
        given.get("target", ""),
        given.get("preset", DEFAULT_PRESET),
        f"seed{given.get('seed', 0)}",
    )
    return Path("runs", re.sub(r"[^\w.]+", "-", "-".join(parts)).strip("-"))
