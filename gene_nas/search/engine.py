"""A search, from its settings to its run folder."""

import copy
import logging
import math
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from gene_nas.executors.protocol import MakeRunner
from gene_nas.scores import LATENCY
from gene_nas.search.budget import fit_to_budget
from gene_nas.search.candidate_filter import CandidateFilter
from gene_nas.search.latencies import Latencies, latencies_for
from gene_nas.search.named_samplers import named_sampler
from gene_nas.search.pool import WorkerPool
from gene_nas.search.problem import Problem
from gene_nas.search.ranking import front
from gene_nas.search.result import RunState
from gene_nas.search.resuming import renew_outdated, require_same_code, resumed_record
from gene_nas.search.runner import StageRunner, Watcher
from gene_nas.search.samplers import Sampler, portion
from gene_nas.search.stages import Stage, plan_stages, run_stages
from gene_nas.search.worker import Worker
from gene_nas.spec import Resources, SearchSpec
from gene_nas.storage.run_folder import RunFolder
from gene_nas.trial import Job, Trial

_DRAWING_SHARE = 0.5  # of the time that is left, for replacing candidates that are over a limit

_logger = logging.getLogger(__name__)


def search(
    problem: Problem,
    settings: SearchSpec,
    resources: Resources,
    out: Path,
    watch: Watcher = lambda trials, _: trials,
    make_runner: MakeRunner | None = None,
    fits_length: bool = False,
) -> RunState:
    """Do what `out` does not yet hold, and start no new work after the time budget.

    With `fits_length`, a new run shortens its recipe so that all its stages fit into that time.
    """
    deadline = time.monotonic() + 60 * (resources.time_budget or math.inf)
    folder = RunFolder(out)
    size = len(problem.task.train)
    if settings.strategy.trains:
        settings.recipe.require_probe_fits(size)
    plan_stages(settings.strategy, settings.recipe.total_steps(size))  # a mistake shows before the folder is made
    sampler = copy.deepcopy(problem.sampler) or named_sampler(problem.space, settings)
    make_runner = make_runner or partial(Worker, problem.space, problem.task, resources.device, resources.threads)
    with folder.locked(), ExitStack() as stack:
        record = resumed_record(folder, settings, problem)
        state = RunState(out, record, folder.journal.lines(), settings.pool_size(problem.space.count))
        pool = WorkerPool(resources, make_runner, folder, state, stack, problem.own_code)
        if folder.is_started:
            require_same_code(problem, state, pool)
            folder.journal.drop_torn_line()
            renew_outdated(problem, state, pool, folder)
            if state.settings != folder.read_record().settings:  # its files have moved, and `train` must find them
                folder.write_record(state.record)
        elif fits_length:
            state.record = replace(record, settings=fit_to_budget(problem, settings, pool.executor, deadline))
        try:
            runner = StageRunner(problem, folder, state, pool, watch)
            latencies = latencies_for(problem, state, pool, folder.timings, resources.timeout)
            _Search(problem, state, pool, runner, latencies).run(sampler, deadline)
            _assess_baselines(problem, state, pool, folder)
            if state.finished:
                folder.drop_checkpoints()
        finally:
            if folder.is_started:
                folder.write_summary(state.summary())
    return state


class _Search:
    """The generations of one launch."""

    def __init__(
        self, problem: Problem, state: RunState, pool: WorkerPool, runner: StageRunner, latencies: Latencies
    ) -> None:
        self._problem, self._state, self._pool, self._runner = problem, state, pool, runner
        self._latencies = latencies
        self._stages = plan_stages(state.strategy, state.settings.recipe.total_steps(len(problem.task.train)))

    def run(self, sampler: Sampler, deadline: float) -> None:
        state, strategy, runner = self._state, self._state.strategy, self._runner
        candidate_filter = CandidateFilter(self._problem, state, self._pool, self._latencies, runner.record)
        size = state.settings.samples if strategy.sampler == "random" else state.planned  # repeats may use draws up
        trained = min(size, strategy.finalists) if strategy.screens else size
        generations = max(1, min(getattr(sampler, "generations", 1), trained))
        for generation in range(generations):
            now, left = time.monotonic(), generations - generation
            if now > deadline and state.ranking() and all(line.generation < generation for line in state.lines):
                break
            runner.begin(generation, now + (deadline - now) / left)
            # Only the last drawing may be cut short, since a resume must replay those that others were bred from.
            stop_drawing = now + _DRAWING_SHARE * (deadline - now) if left == 1 else math.inf
            proposals = iter(sampler.propose(candidate_filter.search))
            candidates = candidate_filter.generation(
                proposals, portion(size, generation, generations), generation, stop_drawing
            )
            state.planned = candidate_filter.drawn + sum(
                portion(size, g, generations) for g in range(generation + 1, generations)
            )
            finalists = portion(strategy.finalists, generation, generations)
            hooks = (self._problem.finalists, self._admit, self._problem.space.formula)
            run = partial(run_stages, self._stages, candidates, finalists, runner.measure, *hooks)
            ranking = run()
            while left == 1 and self._loses_winner_to_latency():
                ranking = run()
            state.finished = left == 1 and not (runner.was_cut or candidate_filter.was_cut)
            if left > 1:
                self._tell(candidate_filter, ranking, generation)

    def _tell(self, candidate_filter: CandidateFilter, ranking: list[Trial], generation: int) -> None:
        """Show the sampler what was known when this generation ended, even if the journal goes further."""
        state = self._state
        so_far = RunState(state.path, state.record, (line for line in state.lines if line.generation <= generation))
        candidate_filter.search.rankings.append(ranking)
        candidate_filter.search.trials = [
            trial for trial in so_far.everyone() if trial.arch in candidate_filter.search.seen
        ]

    def _admit(self, stage: Stage, survivors: list[Trial]) -> list[Trial]:
        """Return the survivors that fit the limit on latency. The others are journalled at the stage that they miss."""
        if stage.status == "ok":
            return survivors
        judged = self._latencies.of_survivors(survivors)
        for trial in judged:
            if trial.status == "over_limit":
                self._runner.record(replace(trial, stage=stage.number + 1, seconds=0.0))
        return [trial for trial in judged if trial.status != "over_limit"]

    def _loses_winner_to_latency(self) -> bool:
        """Confirm the latency of the winner, or of the whole front. Return whether one is then over the limit."""
        strategy = self._state.strategy
        while LATENCY in strategy.bounded:
            ranking = self._state.ranking()
            winners = front(ranking, strategy.front) if strategy.front else ranking[:1]
            doubtful = next((trial for trial in winners if not self._latencies.is_confirmed(trial)), None)
            if doubtful is None:
                break
            contenders = [doubtful, *(trial for trial in ranking if trial is not doubtful)]
            lines = self._latencies.confirmed([self._state.trials[trial.index] for trial in contenders])
            for line in lines:
                self._runner.record(line)
            if any(line.status == "over_limit" for line in lines):
                return True
        return False


def _assess_baselines(problem: Problem, state: RunState, pool: WorkerPool, folder: RunFolder) -> None:
    """Once there is a winner, see how a constant and a plain model do on the same validation samples."""
    settings, ranking = state.settings, state.ranking()
    if state.record.baselines is None and ranking and ranking[0].assessment:
        job = Job(
            -1, "baselines", settings.recipe, settings.train_seed, quality=settings.strategy.metric, is_baseline=True
        )
        (trial,) = pool.run([replace(job, tunes_threshold=settings.strategy.tunes_threshold)])
        baselines = trial.assessment
        if baselines is not None and (frozen := problem.space.baseline(state.screen_ranking())):
            name, arch = frozen
            if assessment := next((each.assessment for each in ranking if each.arch == arch), None):
                baselines[name] = assessment
        state.record = replace(state.record, baselines=baselines)
        folder.write_record(state.record)
        if trial.reason:
            _logger.warning("The baselines could not be assessed: %s", trial.reason)
