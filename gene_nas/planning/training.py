"""From the flags of a full training to its plan.

A value is the first of: the flag, the training that its folder holds, the run, the default.
"""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from gene_nas.devices import resolve_device
from gene_nas.errors import UserError
from gene_nas.metrics.metric import Candidate
from gene_nas.planning import splitting
from gene_nas.planning.data import Loading
from gene_nas.planning.finalists import admits_trees, find_finalists, most_members
from gene_nas.planning.flags import STORED, Flags
from gene_nas.planning.inspection import PlanFacts
from gene_nas.planning.recipes import leave_rate_open, of_the_candidate
from gene_nas.planning.spaces import SpaceSource
from gene_nas.planning.strategies import fitting_metric
from gene_nas.planning.subject import OF_THE_SEARCH, Subject, find_subject, require_arch
from gene_nas.planning.training_data import TrainingData, given_or_stored, keeps_target, load_training_data
from gene_nas.planning.training_plan import TrainingPlan
from gene_nas.planning.training_recipe import default_recipe, with_flags
from gene_nas.search.result import RunState
from gene_nas.spec import Resources, SearchSpec, TrainingSpec
from gene_nas.storage.training_folder import TrainingFolder, TrainingRecord
from gene_nas.tasks.seeding import CPU
from gene_nas.tasks.task import Task
from gene_nas.training.fingerprint import difference, take_fingerprint
from gene_nas.trial import Trial
from search_spaces import Space


def plan(run_or_cell: Any, flags: Flags) -> TrainingPlan:
    """Plan the training of a run's winner, or of one candidate."""
    splitting.require_one_test(flags)
    subject = find_subject(run_or_cell, flags)
    if "out" in flags:
        return _plan(subject, flags, TrainingFolder(Path(flags.get("out")).expanduser()).work_so_far())
    new = _plan(subject, flags, None)  # which names the default folder
    stored = new.folder.work_so_far()
    if stored is None:
        return new
    is_read_alike = stored.image_reader == Loading.image_reader and stored.inputs == new.spec.inputs
    if is_read_alike and stored.settings == new.settings():
        return new
    flags.left_open.clear()
    return replace(_plan(subject, flags, stored), folder=new.folder)


def _plan(subject: Subject, flags: Flags, stored: TrainingRecord | None) -> TrainingPlan:
    """Plan a new training, or one that goes on from the `stored` one."""
    run = subject.run
    search = subject.search
    data = load_training_data(subject, flags, stored)
    task = data.task
    recipe = with_flags(subject, flags, stored, task, default_recipe(subject, flags, task))
    space = subject.space.bind(task.shape(recipe), recipe.resolution)
    arch = require_arch(subject.candidate, space, is_winner=run is not None)
    if space.fine_tunes:
        default = of_the_candidate(default_recipe(subject, flags, task), space, arch, task)
        flags.note(default, "fits this model")
        recipe = with_flags(subject, flags, stored, task, default)
    ensemble = most_members(subject, flags, stored, task)
    spec = TrainingSpec(
        **vars(data.spec),
        space=subject.space.name,
        backbones=space.backbones,
        arch=arch,
        metric=_metric(flags, stored, search, task),
        seed=given_or_stored(flags, stored, "seed") or 0,
        ensemble=ensemble,
        trees=admits_trees(flags, stored, data, ensemble),
        refit=_refits(flags, stored, task),
        recipe=recipe,
    )
    finalists = find_finalists(subject, spec, space, data)
    if run and data.as_searched and not subject.is_confirmed:
        for trial in finalists.trials:
            _require_the_searched_model(subject.space, data.as_searched, trial.arch, run)
    facts = PlanFacts(spec, task, space, arch)
    # Nobody can foresee a run's winner, so a flag that only this winner does not need is no mistake.
    flags.require_applicable(replace(facts, arch=None) if run else facts)
    unused_flags = [f"{sentence}." for sentence in flags.inapplicable(facts)]
    leave_rate_open(flags, recipe, space, task)
    out = flags.choose("out", _default_folder(spec, space, run), "named after the model")
    threads = flags.choose("threads", torch.get_num_threads(), "all cores")
    resources = Resources(**flags.fields(Resources) | {"threads": threads})
    return TrainingPlan(
        spec=spec,
        resources=resources,
        space=space,
        task=task.prepared(space.preparation(arch)),
        whole=data.whole,
        refit_task=_refit_task(spec, data),
        bind=partial(subject.space.bind, resolution=recipe.resolution),
        finalists=finalists,
        baseline=space.baseline(run.screen_ranking()) if run and search else None,
        new_groups_task=data.new_groups_task,
        folder=TrainingFolder(Path(out).expanduser()),
        device=resolve_device(resources.device),
        seen_by_search=data.seen_by_search,
        subject=str(run.path) if run else arch,
        name=_name(space, arch, run),
        search_held_out_none=search is not None and not search.holdout,
        warnings=_warnings(run, space, arch, spec.holdout or 0) + unused_flags,
        flags=flags,
    )


def _refits(flags: Flags, stored: TrainingRecord | None, task: Task) -> bool:
    if stored:
        return flags.choose("refit", stored.settings["refit"], STORED)
    return flags.choose("refit", task.refits, "the task's")


def _refit_task(spec: TrainingSpec, data: TrainingData) -> Task | None:
    """Return the task on all samples, unless the training's own has them all, and was prepared on them."""
    if spec.refit and (spec.holdout or data.as_searched):
        return data.whole.split(0)
    return None


def _metric(flags: Flags, stored: TrainingRecord | None, search: SearchSpec | None, task: Task) -> str:
    """Return the quality metric of the test. A finished training has had its only test."""
    if stored and stored.result and stored.result["quality"]:
        tested_by = stored.result["quality"]["metric"]
        if flags.choose("metric", tested_by, STORED) != tested_by:
            raise UserError(f"this training was tested by {tested_by}: leave out `metric`, or give a new `out`")
        return tested_by
    if search and search.strategy.metric and keeps_target(flags, search):
        return fitting_metric(task, flags.choose("metric", search.strategy.metric, OF_THE_SEARCH))
    return fitting_metric(task, flags.choose("metric", fitting_metric(task, None), "fits the target"))


def _require_the_searched_model(source: SpaceSource, as_searched: Task, arch: str, run: RunState) -> None:
    """Refuse another model than the search ranked. The run's file may be edited, or another when read from here."""
    known = run.record.fingerprints | {line.arch: line.fingerprint for line in run.lines if line.fingerprint}
    if arch not in known:
        return
    recipe = run.settings.recipe
    candidate = Candidate(
        source.bind(as_searched.shape(recipe), recipe.resolution), arch, as_searched, recipe, recipe, 0, CPU
    )
    try:
        change = difference(take_fingerprint(candidate), known[arch])
    except Exception as error:  # the user's code can raise anything
        change = f"fails ({type(error).__name__}: {error})"
    if change:
        raise UserError(
            f"{arch!r} in {run.settings.space} is not the model that the search ranked, since it {change}: "
            "name the file in `space`, if this is the one to train"
        )


def _ranked(run: RunState, arch: str) -> Trial:
    return next(trial for trial in run.ranking() if trial.arch == arch)


def _name(space: Space, arch: str, run: RunState | None) -> str:
    if not space.params(arch):
        return arch
    return run.name(_ranked(run, arch)) if run else "a model"


def _warnings(run: RunState | None, space: Space, arch: str, holdout: float) -> list[str]:
    warnings = run.alarms() if run else []
    if run and not run.finished:
        warnings.append("The search is unfinished, and this is only its best so far.")
    if run and run.settings.holdout and holdout > run.settings.holdout:
        warnings.append("The search saw some of the samples that are now held out, so those neither train nor test.")
    if not space.is_connected(arch):
        warnings.append("This cell is disconnected. Its output does not depend on its input, so it cannot learn.")
    return warnings


def _default_folder(spec: TrainingSpec, space: Space, run: RunState | None) -> Path:
    """Return `trained/CELL-DATASET-epochsE-seedS`. A run's model of choices goes by the run's name and its number."""
    if run and space.params(spec.arch):
        name = f"{run.path.resolve().name}-{_ranked(run, spec.arch).index}"
    elif space.is_benchmark and spec.built_in_space:
        name = f"{spec.space}-{space.index(spec.arch)}"
    else:
        name = spec.arch[:100]
    dataset = Path(spec.dataset.replace(".py:", "-")).stem
    return Path(
        "trained", re.sub(r"\W+", "-", f"{name}-{dataset}-epochs{spec.recipe.epochs}-seed{spec.seed}").strip("-")
    )
