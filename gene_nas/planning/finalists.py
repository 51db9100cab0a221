"""The finalists that a training may average, with the limits that their average must keep."""

from dataclasses import replace
from functools import partial

from gene_nas.errors import UserError
from gene_nas.planning.flags import STORED, Flags
from gene_nas.planning.folds import further_folds
from gene_nas.planning.latency import find_latency, loaded_latency
from gene_nas.planning.splitting import searched_whole
from gene_nas.planning.subject import Subject, require_arch
from gene_nas.planning.training_data import TrainingData
from gene_nas.planning.user_code import require_findable
from gene_nas.search.latency_sources import LatencySource
from gene_nas.search.training_job import Finalists
from gene_nas.spec import SearchSpec, TrainingSpec
from gene_nas.storage.run_folder import RunFolder
from gene_nas.storage.training_folder import TrainingRecord
from gene_nas.tasks.task import Task
from gene_nas.trial import Trial
from search_spaces import Space


def most_members(subject: Subject, flags: Flags, stored: TrainingRecord | None, task: Task) -> int:
    """Return how many networks the model may average."""
    if stored:
        return flags.choose("ensemble", stored.settings["ensemble"], STORED)
    if subject.run:
        return flags.choose("ensemble", task.ensemble, "the task's")
    if flags.choose("ensemble", 1, "there is one candidate") > 1:
        raise UserError("`ensemble` cannot apply, since it averages a run's finalists, and this is one candidate")
    return 1


def admits_trees(flags: Flags, stored: TrainingRecord | None, data: TrainingData, ensemble: int) -> bool:
    """Return whether boosted trees may join. By default they join only networks that are made for tables."""
    if stored:
        return flags.choose("trees", stored.settings["trees"], STORED)
    is_made_for_tables = data.spec.inputs.form == "table"
    return flags.choose("trees", ensemble > 1 and is_made_for_tables and data.task.suits_trees, "the space's")


def find_finalists(subject: Subject, spec: TrainingSpec, space: Space, data: TrainingData) -> Finalists:
    """Return the winner and the next best that can join it, up to the spec's number."""
    run = subject.run
    if run is None:
        return Finalists()
    ranking = run.ranking()
    first = [trial.arch for trial in ranking].index(subject.candidate)
    limits = dict(run.strategy.all_limits)
    for name, most in subject.limits.items():
        limits[name] = min(most, limits.get(name, most))

    trials = [replace(ranking[first], arch=spec.arch)]
    for trial in ranking[first + 1 :]:
        if len(trials) == spec.ensemble:
            break
        if (joining := _in_space(trial, space)) and _can_join(joining, trials, space, limits):
            trials.append(joining)

    has_same_loss = spec.recipe.class_weights == run.settings.recipe.class_weights
    return Finalists(
        trials=tuple(trials),
        limits=limits,
        latency_source=partial(_latency_source, run.strategy.latency, space),
        folder=RunFolder(run.path) if data.is_split_as_searched and has_same_loss else None,
        folds=partial(_folds, run.settings, data),
    )


def _folds(search: SearchSpec, data: TrainingData) -> list[Task]:
    first = data.as_searched
    assert first
    return [first, *further_folds(search, search.strategy.folds, searched_whole(data.whole, search), first)]


def _in_space(trial: Trial, space: Space) -> Trial | None:
    """Return the trial as the space spells it, or None if the user has given a space that lacks it."""
    try:
        return replace(trial, arch=require_arch(trial.arch, space))
    except UserError:
        return None


def _can_join(trial: Trial, members: list[Trial], space: Space, limits: dict[str, float]) -> bool:
    """One that is too large makes way for a smaller one. All share the winner's prepared inputs and its recipe."""
    winner = members[0].arch
    if trial.beats_constant is False or space.preparation(trial.arch) != space.preparation(winner):
        return False
    if space.relative_length(trial.arch) != space.relative_length(winner):
        return False
    if (space.transfer(trial.arch) is None) != (space.transfer(winner) is None):
        return False
    sizes = [name for name in ("parameters", "macs") if name in limits]
    return all(sum(each.value(name) or 0 for each in (*members, trial)) <= limits[name] for name in sizes)


def _latency_source(name: str | None, space: Space) -> LatencySource | None:
    return loaded_latency(find_latency(require_findable(name, "latency")), space) if name else None
