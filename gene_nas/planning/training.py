"""From the flags of a full training to its plan.

A value is the first of: the flag, the training that its folder holds, the run, the default.
"""

import re
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch

from gene_nas.devices import resolve_device
from gene_nas.errors import UserError
from gene_nas.metrics.metric import Candidate
from gene_nas.planning import splitting
from gene_nas.planning.backbones import with_backbones
from gene_nas.planning.data import DataSource, Loading, find_data, name_of_test
from gene_nas.planning.flags import STORED, Flags
from gene_nas.planning.inspection import PlanFacts, input_needs
from gene_nas.planning.recipes import full_recipe, given_fields, leave_rate_open, of_the_candidate, of_the_problem
from gene_nas.planning.spaces import SpaceSource, find_space
from gene_nas.planning.strategies import fitting_metric
from gene_nas.planning.training_plan import TrainingPlan
from gene_nas.planning.user_code import require_findable
from gene_nas.search.cell_list import listed_candidates
from gene_nas.search.result import RunState, SearchResult
from gene_nas.spec import Recipe, Resources, SearchSpec, TrainingSpec
from gene_nas.spec.data import DATASETS, dataset_name
from gene_nas.spec.presets import PAPER_SPACE
from gene_nas.spec.schedules import with_warmup
from gene_nas.spec.strategy import Limits
from gene_nas.spec.training import RECIPE_FIELDS
from gene_nas.storage.run_folder import RunFolder
from gene_nas.storage.training_folder import TrainingFolder, TrainingRecord
from gene_nas.tasks.seeding import CPU
from gene_nas.tasks.splits import Split
from gene_nas.tasks.task import Task
from gene_nas.training.fingerprint import difference, take_fingerprint
from gene_nas.trial import Trial
from search_spaces import InputNeeds, Space

_OF_THE_SEARCH = "from the search"


@dataclass(frozen=True)
class _Subject:
    """What is to be trained, and on what.

    Attributes:
        run: The search that chose the candidate, if one did.
        is_confirmed: Whether the user named the space again, and so vouches for its code.
    """

    candidate: Any
    run: RunState | None
    space: SpaceSource
    data: DataSource
    is_confirmed: bool

    @property
    def searched(self) -> SearchSpec | None:
        """The run's spec, unless the model is to be trained on another data set."""
        if self.run is None:
            return None
        spec = self.run.settings
        may_have_moved = spec.has_own_data and self.data.name not in DATASETS
        return spec if may_have_moved or self.data.name == spec.dataset else None


def plan(run_or_cell: Any, flags: Flags) -> TrainingPlan:
    """Plan the training of a run's winner, or of one candidate."""
    splitting.require_one_test(flags)
    subject = _find_subject(run_or_cell, flags)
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


def _find_subject(run_or_cell: Any, flags: Flags) -> _Subject:
    is_confirmed = "space" in flags
    if isinstance(run_or_cell, SearchResult):
        for name in ("space", "dataset"):
            if name not in flags and getattr(run_or_cell, name) is not None:
                flags.give(name, getattr(run_or_cell, name))
        if "test" not in flags and not flags.get("holdout") and run_or_cell.test is not None:
            flags.give("test", run_or_cell.test)
        run_or_cell = run_or_cell.path
    run = _read_run(run_or_cell, flags)
    limits = Limits(**flags.fields(Limits)).all_limits
    if run:
        best = run.best_within(_by_stored_names(limits, run))
        return _Subject(best.arch, run, *_sources_of_run(run.settings, flags), is_confirmed)
    if limits:
        raise UserError(
            f"a limit on {min(limits)} cannot apply, since it chooses within a run, and this is one candidate"
        )
    space = find_space(flags.get("space", PAPER_SPACE))
    if space.traits.count is not None:
        _arch(run_or_cell, space.traits)  # a mistake shows before the data is loaded
    data = find_data(flags.get("dataset", "digits"), flags.get("data_dir"))
    return _Subject(run_or_cell, None, with_backbones(flags, space, data), data, is_confirmed)


def _by_stored_names(limits: dict[str, float], run: RunState) -> dict[str, float]:
    """Return the limits, with each `file.py:name` replaced by the name under which the run measured it."""
    names = {score.source: name for name, score in run.strategy.own.items()}
    return {names.get(name, name): most for name, most in limits.items()}


def _read_run(run_or_cell: Any, flags: Flags) -> RunState | None:
    """Return the run that the argument names, or None if it names a candidate."""
    if not isinstance(run_or_cell, str | Path):
        return None
    if str(run_or_cell).startswith("{"):  # choices, which may be too long for a file's name
        return None
    path = Path(run_or_cell).expanduser()
    if not RunFolder(path).is_started:
        if "space" in flags or str(run_or_cell).isdigit() or not path.is_dir():
            return None
        if TrainingFolder(path).is_started:
            raise UserError(f"{path} is a training, not a search: to resume it, give its search, and it as `out`")
    run = RunState.read(path)
    if not run.ranking():
        raise UserError(f"the run {path} has selected nothing yet: resuming the search goes on, or says why")
    return run


def _sources_of_run(before: SearchSpec, flags: Flags) -> tuple[SpaceSource, DataSource]:
    """Return the run's space and data, or those that the flags put in their place."""
    flags.note(before, _OF_THE_SEARCH)
    space = flags.get("space") if "space" in flags else require_findable(before.space, "space")
    dataset = flags.get("dataset") if "dataset" in flags else require_findable(before.dataset, "dataset")
    is_same_name = isinstance(dataset, str) and dataset_name(dataset) == before.dataset
    data_dir = flags.get("data_dir", before.data_dir if is_same_name else None)
    source = find_space(space)
    data = find_data(dataset, data_dir)
    return with_backbones(flags, source, data, before.backbones), data


def _plan(subject: _Subject, flags: Flags, stored: TrainingRecord | None) -> TrainingPlan:
    """Plan a new training, or one that goes on from the `stored` one."""
    before = subject.searched
    holdout = _given_or_stored(flags, stored, "holdout")
    seed = _given_or_stored(flags, stored, "seed") or 0
    inputs = _input_needs(subject, stored)
    how = _loading(subject, flags, stored, inputs)
    test_rows = None if holdout else _test_rows(subject, flags)
    test = name_of_test(test_rows)
    whole = subject.data.load(replace(how, test=not holdout, test_rows=test_rows))
    searched = _as_searched(whole, subject.run) if subject.run and before else None
    whole = whole.with_split(_rule(subject, flags, stored, whole))
    splitting.require_test_rows(test, whole)
    if holdout is None:
        holdout = _default_holdout(flags, whole, before)
    split_alike = searched if searched and searched.rule.parts_like(whole.rule) else None
    task = _split(whole, holdout, split_alike, before)
    recipe = _recipe(subject, flags, stored, task, _default_recipe(subject, flags, task))
    space = subject.space.bind(task.shape(recipe), recipe.resolution)
    arch = _arch(subject.candidate, space, is_winner=subject.run is not None)
    if space.fine_tunes:
        default = of_the_candidate(_default_recipe(subject, flags, task), space, arch, task)
        flags.note(default, "fits this model")
        recipe = _recipe(subject, flags, stored, task, default)
    if subject.run and searched and not subject.is_confirmed:
        _require_the_searched_model(subject.space, searched, arch, subject.run)
    spec = TrainingSpec(
        dataset=subject.data.name,
        data_dir=subject.data.stored_data_dir,
        target=how.target,
        target_kind="classes" if task.has_classes else "numbers",
        inputs=inputs,
        holdout=holdout,
        test=test,
        **splitting.fields_of(whole.rule),
        space=subject.space.name,
        backbones=space.backbones,
        arch=arch,
        metric=_metric(flags, stored, before, task),
        seed=seed,
        recipe=recipe,
    )
    flags.require_applicable(PlanFacts(spec, task, space))
    leave_rate_open(flags, recipe, space, task)
    out = flags.choose("out", _default_folder(spec, space, subject.run), "named after the model")
    threads = flags.choose("threads", torch.get_num_threads(), "all cores")
    resources = Resources(**flags.fields(Resources) | {"threads": threads})
    search_kept_unseen = split_alike is not None and before is not None and bool(before.holdout)
    return TrainingPlan(
        spec=spec,
        resources=resources,
        space=space,
        task=task.prepared(space.preparation(arch)),
        baseline=space.baseline(subject.run.screen_ranking()) if subject.run and before else None,
        new_groups_task=whole.on_new_groups(holdout or splitting.HOLDOUT, task) if task.test else None,
        folder=TrainingFolder(Path(out).expanduser()),
        device=resolve_device(resources.device),
        seen_by_search=bool(before and holdout and not search_kept_unseen),
        subject=str(subject.run.path) if subject.run else arch,
        name=_name(space, arch, subject.run),
        search_held_out_none=before is not None and not before.holdout,
        warnings=_warnings(subject.run, space, arch, holdout),
        flags=flags,
    )


def _given_or_stored(flags: Flags, stored: TrainingRecord | None, name: str) -> Any:
    if stored is None:
        return flags.get(name)
    return flags.choose(name, stored.settings[name], STORED)


def _input_needs(subject: _Subject, stored: TrainingRecord | None) -> InputNeeds:
    if stored:
        return stored.inputs
    if subject.searched:
        return subject.searched.inputs
    return input_needs(subject.space, subject.data.rough_shape)


def _loading(subject: _Subject, flags: Flags, stored: TrainingRecord | None, inputs: InputNeeds) -> Loading:
    """Return how to load the data: as the search did, but at the resolution of the full network."""
    before = subject.searched
    traits = subject.space.traits
    target = None
    resolution = None
    target_kind = splitting.target_kind(flags.get("metric"))
    if before:
        target = before.target
        resolution = of_the_problem(traits, asdict(before.recipe))["resolution"]
    if before and _keeps_target(flags, before):
        target_kind = before.target_kind
    if stored:
        target = stored.settings["target"]
        resolution = stored.settings["resolution"]
    return Loading(
        target=flags.get("target", target if subject.data.has_columns else None),
        target_kind=target_kind,
        inputs=splitting.held_at(inputs, traits, flags.get("resolution", resolution)),
        image_reader=stored.image_reader if stored else Loading.image_reader,
    )


def _keeps_target(flags: Flags, before: SearchSpec) -> bool:
    """Return whether the model is to predict the column that the search did."""
    return "target" not in flags or str(flags.get("target")).casefold() == str(before.target).casefold()


def _metric(flags: Flags, stored: TrainingRecord | None, before: SearchSpec | None, task: Task) -> str:
    """Return the quality metric of the test. A finished training has had its only test."""
    if stored and stored.result and stored.result["quality"]:
        tested_by = stored.result["quality"]["metric"]
        if flags.choose("metric", tested_by, STORED) != tested_by:
            raise UserError(f"this training was tested by {tested_by}: leave out `metric`, or give a new `out`")
        return tested_by
    if before and before.strategy.metric and _keeps_target(flags, before):
        return fitting_metric(task, flags.choose("metric", before.strategy.metric, _OF_THE_SEARCH))
    return fitting_metric(task, flags.choose("metric", fitting_metric(task, None), "fits the target"))


def _test_rows(subject: _Subject, flags: Flags) -> Any:
    """Return a table's own test rows: those that are given, or else the run's."""
    before = subject.searched
    if "test" in flags or before is None or before.test is None or not subject.data.has_columns:
        return flags.get("test")
    return require_findable(before.test, "test")


def _rule(subject: _Subject, flags: Flags, stored: TrainingRecord | None, whole: Task) -> Split:
    """Return the split's rule. It is found out only if neither a training nor a search has settled it."""
    before = subject.searched
    if stored:
        return splitting.given_rule(flags, splitting.rule_of(stored.settings), STORED)
    if before is None:
        return splitting.choose_rule(flags, subject.data, whole)
    rule = splitting.rule_of(vars(before)) if whole.has_columns else Split(join_copies=before.join_copies)
    return splitting.given_rule(flags, rule, _OF_THE_SEARCH)


def _as_searched(whole: Task, run: RunState) -> Task | None:
    """Return the task as the search saw it, or None if the data has changed since."""
    task = splitting.searched_task(whole, run.settings)
    sets = [task.train] if run.settings.holdout is None else [task.train, task.validation]
    digest = "+".join(each.fingerprint() for each in sets if each)
    return task if digest == run.record.data_sha256 else None


def _default_holdout(flags: Flags, whole: Task, before: SearchSpec | None) -> float:
    if "test" in flags:
        return flags.choose("holdout", 0.0, "the test rows are given")
    if before and before.holdout is not None:
        return flags.choose("holdout", before.holdout, _OF_THE_SEARCH)
    if whole.test or whole.validation:
        return flags.choose("holdout", 0.0, "the data has its own samples to test on")
    return flags.choose("holdout", splitting.HOLDOUT, "the data has no test set")


def _split(whole: Task, holdout: float, searched: Task | None, before: SearchSpec | None) -> Task:
    """Return the task to train and test on. Validation samples that no search has seen may serve as its test."""
    unseen = before.holdout if before else None
    if unseen is None and not holdout and whole.test is None and whole.validation is not None:
        whole.test = whole.validation
        whole.test_name = whole.validation_name
        whole.validation = None
    task = whole.split(holdout, fitted=searched)
    if holdout and task.test is None and holdout != unseen:
        copies = f", of which {task.copied:,} are copies" if task.copied else ""
        raise UserError(
            f"a share of {holdout} holds out none of the {len(whole.train):,} {whole.noun}s{copies}: raise `holdout`, "
            "or give 0"
        )
    if searched and unseen and holdout > unseen:  # the search saw the others
        task.test = searched.test
    return task


def _recipe(subject: _Subject, flags: Flags, stored: TrainingRecord | None, task: Task, default: Recipe) -> Recipe:
    """Return the recipe with the flags. In a new training the rate follows the batch, and a warm-up the length."""
    if stored:
        recipe = replace(default, **{name: stored.settings[name] for name in RECIPE_FIELDS})
        flags.note(recipe, STORED)
        return recipe.override(**flags.fields(Recipe))
    recipe = default.override(**given_fields(flags, subject.space.traits, task))
    if not task.has_images:
        warmup_steps = with_warmup(recipe, len(task.train)).warmup_steps
        return recipe.override(warmup_steps=flags.choose("warmup_steps", warmup_steps, "a fifteenth of the steps"))
    if recipe.batch_size != default.batch_size and not (recipe.overrides_lr or subject.space.traits.fine_tunes):
        lr = default.lr * recipe.batch_size / default.batch_size
        recipe = recipe.override(lr=flags.choose("lr", lr, "in proportion to the batch"))
    return recipe.override(flip=recipe.flip and task.train.flips)


def _default_recipe(subject: _Subject, flags: Flags, task: Task) -> Recipe:
    before = subject.searched
    traits = subject.space.traits
    if before and before.final_recipe and subject.space.name == before.space:
        flags.note(before.final_recipe, _OF_THE_SEARCH)
        return before.final_recipe
    recipe = full_recipe(traits, task, len(task.train))
    flags.note(recipe, f"the space's and the task's, for {len(task.train):,} training {task.noun}s")
    if before:
        recipe = recipe.override(**of_the_problem(traits, asdict(before.recipe)))
        flags.note(recipe, _OF_THE_SEARCH)
    return recipe


def _arch(cell: Any, space: Space, is_winner: bool = False) -> str:
    try:
        return space.canonical(listed_candidates([cell], space)[0])
    except ValueError as error:
        cause = error.__cause__ or error
        if is_winner:
            raise UserError(f"the run's winner {cell} is not in this `space`: {cause}") from error
        raise UserError(f"{cell} is neither a run folder nor in the space: {cause}") from error


def _require_the_searched_model(source: SpaceSource, searched: Task, arch: str, run: RunState) -> None:
    """Refuse another model than the search ranked. The run's file may be edited, or another when read from here."""
    known = run.record.fingerprints | {line.arch: line.fingerprint for line in run.lines if line.fingerprint}
    if arch not in known:
        return
    recipe = run.settings.recipe
    candidate = Candidate(
        source.bind(searched.shape(recipe), recipe.resolution), arch, searched, recipe, recipe, 0, CPU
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
