"""A search, from its settings to its run folder."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from gene_nas.criteria import Criterion
from gene_nas.errors import UserError
from gene_nas.executors.launch import launch
from gene_nas.executors.placement import Placement
from gene_nas.executors.protocol import Executor, InProcess, MakeRunner
from gene_nas.recipe import Recipe
from gene_nas.search.crew import Crew, enlist, settle_precision
from gene_nas.search.funnel import Funnel, Watcher
from gene_nas.search.outcome import Outcome
from gene_nas.search.samplers import make_sampler, portion
from gene_nas.search.signature import is_built_in, require_same_space, space_signature
from gene_nas.search.stages import plan_stages
from gene_nas.search.worker import Worker, unmeasured
from gene_nas.settings import Settings, require_seed
from gene_nas.storage.run_folder import Record, RunFolder
from gene_nas.tasks.images.image_set import ImageSet
from gene_nas.trial import WORKER_DIED, Job, Trial
from search_spaces import SearchSpace


def search(
    space: SearchSpace,
    data: ImageSet,
    settings: Settings,
    placement: Placement,
    out: Path,
    watch: Watcher = lambda trials, _: trials,
    make_runner: MakeRunner | None = None,
    seconds: float = math.inf,
) -> Outcome:
    """Do what `out` does not yet hold, starting no new work after `seconds`.

    `watch(new trials, leg)` passes each stage's trials on as they end, and may display them.
    """
    deadline, strategy, folder = time.monotonic() + seconds, settings.strategy, RunFolder(out)
    settings.recipe.require_probe_fits(len(data))
    stages = plan_stages(strategy, settings.recipe.total_steps(len(data)))
    sampler = make_sampler(space, settings, lambda index: strategy.admits(describe(index)))
    runner = make_runner or partial(Worker, space, data, placement.device, placement.threads)
    with folder.locked(), ExitStack() as stack:
        outcome = Outcome(strategy, sampler.size, folder.journal.lines())

        @cache
        def workers() -> Executor:
            jobs = sampler.size - sum(t.status == "ok" and t.stage == stages[-1].number for t in outcome.lines)
            wary = folder.was_abandoned or any((t.reason or "").startswith(WORKER_DIED) for t in outcome.lines)
            stack.enter_context(folder.at_work())
            return stack.enter_context(launch(placement, runner, max(jobs, 1), wary))

        @cache
        def describe(index: int) -> Trial:
            """With its size, if that is limited. The user's own networks are built by workers alone."""
            if not strategy.has_limits:
                return Trial(index=index, arch=space.arch(index), status="ok")
            if is_built_in(space):
                return unmeasured(space, index, data.classes)
            (trial,) = workers().run([Job(index, space.arch(index), settings.recipe, 0, stop=0)])
            return trial

        record = _record(folder, settings, space, data, workers)
        if folder.is_started:
            folder.journal.drop_torn_line()

        @cache
        def crew() -> Crew:
            started = enlist(workers(), folder, record)
            folder.write_summary(outcome.summary())  # unfinished, even if this process is killed
            return started

        try:
            for generation in range(sampler.generations):
                now, left = time.monotonic(), sampler.generations - generation
                if now > deadline and outcome.ranking() and all(t.generation < generation for t in outcome.lines):
                    break
                ends = now + (deadline - now) / left
                funnel = Funnel(stages, settings.train_seed, folder, outcome, crew, watch, generation, ends)
                finalists = portion(strategy.finalists, generation, sampler.generations)
                sampler.tell(funnel.run([describe(index) for index in sampler.ask()], finalists))
                outcome.finished = left == 1 and not funnel.was_cut
            if outcome.finished:
                folder.drop_checkpoints()
        finally:
            if folder.is_started:
                folder.write_summary(outcome.summary())
    return outcome


def score_one(
    space: SearchSpace,
    data: ImageSet,
    index: int,
    criterion: Criterion,
    recipe: Recipe,
    seed: int,
    placement: Placement,
) -> Trial:
    """What a search with this training seed measures for a cell that passes every stage."""
    require_seed("seed", seed)
    recipe.require_probe_fits(len(data))
    executor = InProcess(partial(Worker, space, data, placement.device, placement.threads))
    recipe = replace(recipe, precision=settle_precision(recipe.precision, executor.stations))
    job = Job(index, space.arch(index), recipe, seed, criterion.instruments, None if criterion.needs_training else 0)
    return next(executor.run([job]))


def _record(
    folder: RunFolder, settings: Settings, space: SearchSpace, data: ImageSet, workers: Callable[[], Executor]
) -> Record:
    """The run's, if these settings continue it."""
    signature = cache(partial(space_signature, space, settings.recipe, workers))
    fingerprint, precision, launches = data.fingerprint(), settings.recipe.precision, []
    if folder.is_started:
        old = folder.read_record()
        if settings.recipe.resolution == old.settings.recipe.resolution:  # else the settings say what differs
            if fingerprint != old.data_sha256:
                raise UserError(
                    f"the run was started on other images, from {old.settings.dataset}: "
                    "give the same --dataset and --data-dir, or a new --out"
                )
            if settings.recipe == old.settings.recipe:
                require_same_space(signature(), old.space_signature)
        settings.require_continues(old.settings)
        precision, launches = old.precision, old.launches
    return Record(
        settings=settings, data_sha256=fingerprint, space_signature=signature(), precision=precision, launches=launches
    )
