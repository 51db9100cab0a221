"""Checking that a search continues the run in its folder: the same settings, data and code."""

import hashlib
import json
import logging
import math
from collections.abc import Mapping
from dataclasses import replace

from gene_nas.errors import UserError
from gene_nas.scores import REVISIONS, Score
from gene_nas.search.pool import WorkerPool
from gene_nas.search.problem import Problem
from gene_nas.search.ranking import within
from gene_nas.search.repeats import mean
from gene_nas.search.result import RunState
from gene_nas.spec import SearchSpec
from gene_nas.storage.run_folder import RunFolder, RunRecord
from gene_nas.training.fingerprint import difference
from gene_nas.trial import Trial

_MOST_UNRANKED = 32  # candidates that are built again, besides those that were scored in full

_logger = logging.getLogger(__name__)


def resumed_record(folder: RunFolder, settings: SearchSpec, problem: Problem) -> RunRecord:
    """Return the record to go on with: a new one, or the folder's if these settings and this data continue it."""
    task, count = problem.task, problem.space.count
    digest = task.fingerprint()
    if not folder.is_started:
        return RunRecord(
            settings=settings,
            data_sha256=digest,
            latencies_sha256=_latencies_digest(problem),
            space_size=count,
            revisions=REVISIONS,
            precision=settings.recipe.precision,
            class_names=task.class_names,
            data_notices=task.notices(),
        )
    stored = folder.read_record()
    if stored.space_size not in (None, count) and settings.has_own_space and stored.settings.has_own_space:
        raise _other_code(f"it had {stored.space_size:,} architectures and now has {count or 0:,}")
    _require_same_settings(folder, settings, stored.settings)
    if digest != stored.data_sha256:
        raise UserError(
            f"the run was started on other {task.noun}s, from {stored.settings.dataset}: "
            "give the same `dataset` and `data_dir`, or a new `out`"
        )
    if _latencies_digest(problem) != stored.latencies_sha256:
        raise UserError(
            "the run was started with other times in its table `latency`: restore them, or give a new `out`"
        )
    revised = [name for name, revision in REVISIONS.items() if stored.revisions.get(name, 1) != revision]
    return replace(stored, settings=settings, outdated=sorted({*stored.outdated, *revised}), revisions=REVISIONS)


def _latencies_digest(problem: Problem) -> str | None:
    """Return a digest of the table of latencies, if the search has one."""
    if not isinstance(problem.latency, Mapping):
        return None
    return hashlib.sha256(json.dumps(dict(problem.latency), sort_keys=True).encode()).hexdigest()


def _require_same_settings(folder: RunFolder, settings: SearchSpec, stored: SearchSpec) -> None:
    """The `samples` and `repeats` of a fixed pool may grow: the larger search begins with the smaller.

    The user's own data and space may move, since the run knows them by their content.
    """
    if {*settings.cells} != {*stored.cells}:
        raise UserError(
            f"the run was started with another list of cells: it {_listing(stored, settings)}, and this "
            f"search {_listing(settings, stored)}. Repeat that list, or give a new `out`"
        )
    strategy = settings.strategy
    is_free = {
        "samples": settings.samples > stored.samples and strategy.sampler == "random",
        "repeats": strategy.repeats > stored.strategy.repeats and strategy.sampler in ("random", "exhaustive"),
        "dataset": settings.has_own_data and stored.has_own_data,
        "test": bool(settings.test and stored.test),
        "space": settings.has_own_space and stored.has_own_space,
    } | dict.fromkeys(("cells", "data_dir", "own"), True)
    folder.require_same({k: v for k, v in settings.flattened().items() if not is_free.get(k)}, stored.flattened())
    for name, score in strategy.own.items():
        _require_same_score(name, score, stored.strategy.own.get(name, score))


def _require_same_score(name: str, score: Score, before: Score) -> None:
    """Refuse a score of the user's that has changed. Its digest begins with the version of Python that took it."""
    if score.digest and before.digest and score.digest.partition(":")[0] != before.digest.partition(":")[0]:
        _logger.warning("The run was started under another Python, so a change to %s would go unnoticed.", name)
        score = replace(score, digest=before.digest)
    if replace(score, source=None) != replace(before, source=None):
        raise UserError(f"{name} has changed since the run was started: restore it, or give a new `out`")


def _listing(settings: SearchSpec, other: SearchSpec) -> str:
    if not settings.cells:
        return "has no list"
    own = sorted({*settings.cells} - {*other.cells}, key=str)
    return f"lists {len(settings.cells):,}" + (f" with cell {own[0]}" if own else "")


def require_same_code(problem: Problem, state: RunState, pool: WorkerPool) -> None:
    """Build the run's candidates again, and refuse any that has changed. One that failed may have been mended."""
    if not problem.may_change:
        return
    for trial in state.trials.values() if problem.space.count else ():
        if (arch := problem.space.arch(trial.index)) != trial.arch:
            raise _other_code(f"{arch!r} stands where {trial.arch!r} stood")
    before = state.record.fingerprints | {line.arch: line.fingerprint for line in state.lines if line.fingerprint}
    archs = [arch for arch in dict.fromkeys([*(t.arch for t in state.everyone()), *before]) if arch in before]
    candidates = [Trial(index=place, arch=arch, status="ok") for place, arch in enumerate(archs)]
    jobs = [
        replace(problem.job(state.settings, candidate, (), 0), takes_size=False, takes_fingerprint=True)
        for candidate in candidates[: len(state.ranking()) + _MOST_UNRANKED]
    ]
    for trial in sorted(pool.executor.run(jobs) if jobs else (), key=lambda trial: trial.index):
        if not trial.fingerprint:
            raise _other_code(f"{trial.arch!r} no longer runs ({trial.reason})")
        if change := difference(trial.fingerprint, before[trial.arch]):
            raise _other_code(f"{trial.arch!r} {change}")


def renew_outdated(problem: Problem, state: RunState, pool: WorkerPool, folder: RunFolder) -> None:
    """Take the outdated measurements that the search reads again, and journal the lines that this changes."""
    strategy = state.strategy
    scores = map(strategy.score_named, strategy.score_names)
    read = {*strategy.bounded, *(name for score in scores for name in score.weights)}
    if not (names := [name for name in state.record.outdated if name in read]):
        return
    latest = {(line.index, line.stage): line for line in state.lines}
    lines = [line for line in latest.values() if line.status not in ("failed", "over_limit")]
    by_seed: list[dict[int, Trial]] = []
    for repeat in range(max((len(line.repeats) or 1 for line in lines), default=0)):
        wanted = {line.index: line for line in lines if repeat < (len(line.repeats) or 1)}
        jobs = (problem.job(state.settings, line, names, 0) for line in wanted.values())
        trials = pool.executor.run(replace(job, seed=job.seed + repeat, takes_size=True) for job in jobs)
        by_seed.append({trial.index: trial for trial in trials})
    before = len(state.lines)
    for line in lines:
        trials_now = [each[line.index] for each in by_seed[: len(line.repeats) or 1]]
        if renewed := _renewed(line, trials_now, names, strategy.all_limits):
            pool.note_launch()
            folder.journal.append(renewed)
            state.add(renewed)
    state.record = replace(state.record, outdated=[])
    if len(state.lines) > before:  # or else with the next change of the record
        folder.write_record(state.record)


def _renewed(line: Trial, by_seed: list[Trial], names: list[str], limits: Mapping[str, float]) -> Trial | None:
    """Return the line with these measurements of each seed's new trial, or None if it has them already."""
    if failed := next((trial for trial in by_seed if trial.status == "failed"), None):
        return replace(line, status="failed", failure=failed.failure, reason=failed.reason, seconds=0.0)
    values = [{name: trial.measures[name] for name in names if name in line.measures} for trial in by_seed]
    renewed = replace(
        line,
        parameters=by_seed[0].parameters,
        macs=by_seed[0].macs,
        measures=line.measures | {name: mean([each[name] for each in values]) for name in values[0]},
        repeats=tuple(old | new for old, new in zip(line.repeats, values, strict=False)),
        seconds=0.0,
    )
    if not within({name: most for name, most in limits.items() if name in names}, renewed):
        return replace(renewed, status="over_limit")
    is_same = all(math.isclose(line.value(name) or 0, renewed.value(name) or 0, rel_tol=1e-6) for name in names)
    return None if is_same else renewed


def _other_code(change: str) -> UserError:
    return UserError(f"the run was started on another space or task: {change}. Restore it, or give a new `out`")
