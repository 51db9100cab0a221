"""From the arguments of a full training to a plan: everything loaded and checked, and nothing written yet."""

import re
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gene_nas.devices import resolve_device
from gene_nas.errors import UserError, require_choice, require_seed, require_share
from gene_nas.executors.placement import Placement
from gene_nas.metrics.metric import Candidate
from gene_nas.planning import defaults
from gene_nas.planning.datasets import DataSource, Loading, find_data, load_task
from gene_nas.planning.search import searched_loading, searched_task
from gene_nas.planning.spaces import SpaceSource, find_space
from gene_nas.planning.user_code import require_findable
from gene_nas.scores import QUALITIES
from gene_nas.search.cell_list import listed_candidates
from gene_nas.search.result import RunState, SearchResult
from gene_nas.search.winner import RECIPE_FIELDS, TrainingPlan
from gene_nas.spec import Recipe, presets
from gene_nas.spec.presets import DATASETS
from gene_nas.storage.run_folder import RunFolder
from gene_nas.storage.training_folder import TrainingFolder, TrainingRecord
from gene_nas.tasks.images.task import ImageTask
from gene_nas.tasks.seeding import CPU
from gene_nas.tasks.task import Task
from gene_nas.training.fingerprint import difference, take_fingerprint
from search_spaces import BENCHMARKS, NasBench201, Space, TaskShape

Options = dict[str, Any]


def plan_training(run_or_cell: Any, options: Mapping[str, Any]) -> TrainingPlan:
    """Plan the training of `train_model`'s arguments, of which None stands for one that is not given.

    Whatever is not given comes from the training in `out` if there is one, then from the run, and then by default.
    """
    given = {k: v.item() if isinstance(v, np.generic) else v for k, v in options.items() if v is not None}
    _check_early(given)
    trusts_space = "space" in given
    if isinstance(run_or_cell, SearchResult):
        objects = {"space": run_or_cell.space, "dataset": run_or_cell.dataset}
        given, run_or_cell = (
            {name: each for name, each in objects.items() if each is not None} | given,
            run_or_cell.path,
        )
    run = _read_run(run_or_cell, given)
    source, data = _sources(run_or_cell, run, given)
    plan = _plan(run_or_cell, run, source, data, given, None, trusts_space)
    stored = plan.folder.work_so_far()
    if stored and (stored.settings != plan.settings() or stored.eight_bit != plan.eight_bit):
        return _plan(run_or_cell, run, source, data, given | {"out": plan.folder.path}, stored, trusts_space)
    return plan


def _check_early(given: Options) -> None:
    """Show a mistake before anything is loaded."""
    Placement(device=given.get("device", "auto"), threads=given.get("threads", 1))
    Recipe().override(**{name: given[name] for name in RECIPE_FIELDS if name in given})
    require_seed("seed", given.get("seed", 0))
    require_share("holdout", given.get("holdout", 0))
    require_choice("metric", given.get("metric", "accuracy"), tuple(QUALITIES))


def _read_run(run_or_cell: Any, given: Options) -> RunState | None:
    if not isinstance(run_or_cell, str | Path):
        return None
    if str(run_or_cell).startswith("{"):  # choices, which may be too long for a file's name
        return None
    folder, may_be_candidate = RunFolder(Path(run_or_cell).expanduser()), "space" in given or str(run_or_cell).isdigit()
    if not folder.is_started and (may_be_candidate or not folder.path.is_dir()):
        return None
    if not folder.is_started and TrainingFolder(folder.path).is_started:
        raise UserError(f"{folder.path} is a training, not a search: to resume it, give its search, and it as `out`")
    if not (run := RunState.read(folder.path)).ranking():
        raise UserError(f"the run {folder.path} has selected nothing yet: resuming the search goes on, or says why")
    return run


def _sources(cell: Any, run: RunState | None, given: Options) -> tuple[SpaceSource, DataSource]:
    """Return the space and the data. One that is given replaces the run's."""
    if run is None:
        source = find_space(given.get("space", NasBench201.name))
        if not source.is_choices:  # a mistake shows before the data is loaded
            _arch(cell, source.bind(TaskShape((), 0)))
        return source, find_data(given.get("dataset", "digits"), given.get("data_dir"), source)
    before = run.settings
    source = find_space(given["space"] if "space" in given else require_findable(before.space, "space"))
    dataset = given["dataset"] if "dataset" in given else require_findable(before.dataset, "dataset")
    is_same_name = isinstance(dataset, str) and presets.dataset_name(dataset) == before.dataset
    return source, find_data(dataset, given.get("data_dir", before.data_dir if is_same_name else None), source)


def _plan(
    cell: Any,
    run: RunState | None,
    source: SpaceSource,
    data: DataSource,
    given: Options,
    stored: TrainingRecord | None,
    trusts_space: bool,
) -> TrainingPlan:
    flags = {name: given[name] for name in RECIPE_FIELDS if name in given}
    if "lr" in flags and not defaults.is_benchmark(source.name, data.name) and stored is None:
        flags["overrides_lr"] = source.is_choices or data.kind == "task" or None
    if stored:
        given = {
            name: stored.settings[name] for name in ("holdout", "seed", "target") if stored.settings[name] is not None
        } | given
    is_same_data = run is not None and (
        data.name == run.settings.dataset or {data.name, run.settings.dataset}.isdisjoint(DATASETS)
    )
    before = run.settings if run and is_same_data else None
    taken_over = defaults.inherited(source, asdict(before.recipe)) if before else {}
    resolution = flags.get("resolution", stored.settings["resolution"] if stored else taken_over.get("resolution"))
    how = searched_loading(before) if before else Loading(metric=given.get("metric"))
    how = replace(
        how,
        target=given.get("target", how.target if data.kind == "table" else None),
        resolution=resolution,
        eight_bit=stored.eight_bit if stored else False,
        validation=True,
        test=not given.get("holdout"),
    )
    whole = load_task(data, source, how)
    searched = _as_searched(whole, run) if run and before else None
    task, holdout, seen = _split(whole, searched, before.holdout if before else None, given.get("holdout"))
    recipe = before.final_recipe if before and source.name == before.space else None
    recipe = recipe or defaults.full_recipe(source, task, data.name, len(task.train)).override(**taken_over)
    if stored:
        recipe = replace(recipe, **{name: stored.settings[name] for name in RECIPE_FIELDS})
    recipe = _with_flags(recipe, flags, task, source, is_new=stored is None)
    space = source.bind(task.shape(recipe))
    arch = _arch(run.ranking()[0].arch if run else cell, space)
    if run and searched and not trusts_space:
        _require_the_searched_model(source, searched, arch, run)
    seed = given.get("seed", 0)
    out = (
        Path(given["out"]).expanduser()
        if "out" in given
        else _default_folder(source, space, arch, run, data, recipe, seed)
    )
    return TrainingPlan(
        source=source,
        space=space,
        arch=arch,
        name=(run.name(run.ranking()[0]) if run else "a model") if source.is_choices else arch,
        dataset=data.name,
        task=task,
        recipe=recipe,
        metric=defaults.default_metric(task, given.get("metric", before.strategy.metric if before else None)),
        holdout=holdout,
        seed=seed,
        eight_bit=how.eight_bit,
        folder=TrainingFolder(out),
        device=resolve_device(given.get("device", "auto")),
        threads=given.get("threads", torch.get_num_threads()),
        seen_by_search=seen and before is not None,
        search_held_out_none=before is not None and not before.holdout,
        warnings=_warnings(run, space, arch),
    )


def _as_searched(whole: Task, run: RunState) -> Task | None:
    """Return the task as the search saw it, or None if the data has changed since."""
    task = searched_task(whole, run.settings)
    sets = [task.train] if run.settings.holdout is None else [task.train, task.validation]
    is_same = "+".join(each.fingerprint() for each in sets if each) == run.record.data_sha256
    return task if is_same else None


def _split(whole: Task, searched: Task | None, unseen: float | None, holdout: float | None) -> tuple[Task, float, bool]:
    """Return the task to train and test on, the share held out, and whether a search has seen the test samples.

    `unseen` is the share that the search held out. It is None if there was no search, or one that held out nothing.
    """
    if unseen is None and whole.test is None and whole.validation is not None and not holdout:
        whole.test, whole.test_name, whole.validation = whole.validation, whole.validation_name, None
    if holdout is None:
        holdout = unseen if unseen is not None else 0.0 if whole.test else presets.HOLDOUT
    task = whole.split(holdout, fitted=searched)
    if holdout and task.test is None and holdout != unseen:
        raise UserError(
            f"a share of {holdout} holds out none of the {len(whole.train):,} {whole.noun}s: raise `holdout`, or give 0"
        )
    if searched and unseen and holdout > unseen:  # the search saw the others
        task.test = searched.test
    return task, holdout, bool(holdout and not (searched and unseen))


def _with_flags(recipe: Recipe, flags: Options, task: Task, source: SpaceSource, is_new: bool) -> Recipe:
    """Return the recipe with the flags. The default rate follows the batch's size, and a warm-up the length."""
    if not isinstance(task, ImageTask):
        if "resolution" in flags:
            raise UserError("`resolution` resizes images, and this task's inputs go to the model as they are")
        recipe = recipe.override(**flags)
        return presets.with_warmup(recipe, len(task.train)) if is_new else recipe
    if is_new and "batch_size" in flags and "lr" not in flags and not recipe.overrides_lr:
        has_own_rate = not defaults.full_training(source).keys().isdisjoint(("lr", "batch_size"))
        scaled = recipe.lr * flags["batch_size"] / recipe.batch_size
        flags = flags | {"lr": scaled if has_own_rate else presets.proportional_lr(flags["batch_size"])}
    return recipe.override(**flags).override(flip=flags.get("flip", recipe.flip) and task.train.flips)


def _arch(cell: Any, space: Space) -> str:
    try:
        return space.canonical(listed_candidates([cell], space)[0])
    except ValueError as error:
        raise UserError(f"{cell} is neither a run folder nor in the space: {error.__cause__ or error}") from error


def _require_the_searched_model(source: SpaceSource, searched: Task, arch: str, run: RunState) -> None:
    """Refuse another model than the search ranked. The run's file may be edited, or another when read from here."""
    known = run.record.fingerprints | {line.arch: line.fingerprint for line in run.lines if line.fingerprint}
    if arch in known:
        recipe = run.settings.recipe
        candidate = Candidate(source.bind(searched.shape(recipe)), arch, searched, recipe, recipe, 0, CPU)
        try:
            change = difference(take_fingerprint(candidate), known[arch])
        except Exception as error:  # the user's code can raise anything
            change = f"fails ({type(error).__name__}: {error})"
        if change:
            raise UserError(
                f"{arch!r} in {run.settings.space} is not the model that the search ranked, since it {change}: "
                "name the file in `space`, if this is the one to train"
            )


def _warnings(run: RunState | None, space: Space, arch: str) -> list[str]:
    warnings = run.alarms() if run else []
    if run and not run.finished:
        warnings.append("The search is unfinished, and this is only its best so far.")
    if not space.is_connected(arch):
        warnings.append("This cell is disconnected. Its output does not depend on its input, so it cannot learn.")
    return warnings


def _default_folder(
    source: SpaceSource, space: Space, arch: str, run: RunState | None, data: DataSource, recipe: Recipe, seed: int
) -> Path:
    """Return `trained/CELL-DATASET-epochsE-seedS`. A run's model of choices goes by the run's name and its number."""
    name = f"{source.name}-{space.index(arch)}" if source.name in BENCHMARKS else arch[:100]
    if run and source.is_choices:
        name = f"{run.path.resolve().name}-{run.ranking()[0].index}"
    parts = name, Path(data.name.replace(".py:", "-")).stem, f"epochs{recipe.epochs}", f"seed{seed}"
    return Path("trained", re.sub(r"\W+", "-", "-".join(parts)).strip("-"))
