"""How a search learns its candidates' latencies: by timing each one, from a table, or by estimates."""

import logging
import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import IntEnum

from gene_nas.errors import UserError
from gene_nas.metrics.metric import Candidate
from gene_nas.metrics.operation_counts import OperationCounts
from gene_nas.scores import ESTIMATED_LATENCY, LATENCY
from gene_nas.search.latency_model import Counts, LatencyModel, most_novel
from gene_nas.search.latency_sources import time_on_device
from gene_nas.search.pool import WorkerPool
from gene_nas.search.problem import Problem
from gene_nas.search.result import RunState
from gene_nas.storage.journal import Journal
from gene_nas.tasks.seeding import CPU
from gene_nas.trial import Job, Trial

_QUIET_LATENCY = "quiet_latency_ms"
_FIRST_TIMINGS = 8
_WINNER_TIMINGS = 3  # at most
_MOST_DOUBTS = 8  # that are timed; after them only a winner is
_SURELY_UNDER = 2  # typical errors below the limit
_MOST_FAILURES_IN_A_ROW = 5
_TIMEOUT_MINUTES = 2
_HEADROOM = 1.03  # for this machine's timings, so that a winner is within its limit when it is timed again

_logger = logging.getLogger(__name__)


class Latencies:
    """The latencies of this machine. The workers time every candidate, and the winner again once they are idle."""

    times_each = True

    def __init__(self, problem: Problem, state: RunState, pool: WorkerPool) -> None:
        self._problem = problem
        self._state = state
        self._pool = pool
        self._limit = state.strategy.all_limits.get(LATENCY, math.inf)
        if problem.latency is None:
            self._limit /= _HEADROOM

    def of_draws(self, draws: Sequence[Trial]) -> list[Trial]:
        """Return new draws with their latencies. Those that may go on keep the status `ok`."""
        timed = {trial.index: trial for trial in self._time_on_workers(draws)}
        return [self._judged(draw, timed[draw.index]) for draw in draws]

    def of_survivors(self, survivors: Sequence[Trial]) -> list[Trial]:
        """Return those that a stage has picked, of which some may now turn out to be over the limit."""
        return list(survivors)

    def is_confirmed(self, winner: Trial) -> bool:
        """Return whether a candidate's latency is certain enough for it to be selected."""
        return _QUIET_LATENCY in winner.measures

    def confirmed(self, contenders: Sequence[Trial]) -> list[Trial]:
        """Time the first of the contenders for good, and return the new line of each whose fate that settles."""
        for _ in range(_WINNER_TIMINGS):  # a shared machine is slow for seconds on end, and never too quick
            (timed,) = self._time_on_workers(contenders[:1])
            latency = timed.value(LATENCY)
            if latency is None or latency <= self._limit:
                break
        winner = replace(self._with_latency(contenders[0], latency), seconds=timed.seconds)
        return [replace(winner, measures=winner.measures | {_QUIET_LATENCY: latency})]

    def _time_on_workers(self, trials: Sequence[Trial]) -> list[Trial]:
        jobs = (self._problem.job(self._state.settings, trial, [LATENCY], 0) for trial in trials)
        return list(self._pool.run(replace(job, takes_fingerprint=False) for job in jobs)) if trials else []

    def _judged(self, draw: Trial, timed: Trial) -> Trial:
        if draw.parameters is None:
            draw = replace(draw, parameters=timed.parameters, macs=timed.macs)
        if timed.status == "failed":
            return replace(draw, status="failed", failure=timed.failure, reason=timed.reason)
        return replace(self._with_latency(draw, timed.value(LATENCY)), seconds=timed.seconds)

    def _with_latency(self, trial: Trial, latency: float | None) -> Trial:
        measures = {name: value for name, value in trial.measures.items() if name != ESTIMATED_LATENCY}
        is_over = latency is None or latency > self._limit
        return replace(trial, status="over_limit" if is_over else trial.status, measures=measures | {LATENCY: latency})


class ListedLatencies(Latencies):
    """The latencies in the user's table. A candidate that it lacks cannot be shown to fit, and fails."""

    times_each = False

    def of_draws(self, draws: Sequence[Trial]) -> list[Trial]:
        table = self._problem.latency
        assert isinstance(table, Mapping)
        reason = f"{self._state.strategy.latency} has no row for it: to draw from its rows, give it as `cells` too"
        return [
            self._with_latency(draw, table[draw.arch])
            if draw.arch in table
            else replace(draw, status="failed", failure="error", reason=reason)
            for draw in draws
        ]

    def is_confirmed(self, winner: Trial) -> bool:
        return True


class _Purpose(IntEnum):
    """Why a timing was taken. It is the `stage` of the timing's line."""

    FIRST_FIT = 0
    DOUBT = 1
    WINNER = 2


class EstimatedLatencies(Latencies):
    """Dear timings: a few unlike candidates fit a model, and then only the doubtful survivors and the winner are timed.

    Each timing is journalled. A resume shows the model those of the survivors only as it comes to them, so that it
    decides as the first launch did.
    """

    times_each = False

    def __init__(
        self, problem: Problem, state: RunState, pool: WorkerPool, journal: Journal, timeout: float | None
    ) -> None:
        super().__init__(problem, state, pool)
        self._journal = journal
        self._minutes = timeout or _TIMEOUT_MINUTES
        lines = journal.lines()
        self._timings = {line.arch: line for line in lines}
        self._fitted = {line.arch: line for line in lines if line.stage == _Purpose.FIRST_FIT and line.status == "ok"}
        self._counts: dict[str, Counts] = {}
        self._verdicts: dict[str, Trial] = {}
        self._model: LatencyModel | None = None
        self._failures_in_a_row = 0
        self._doubts = 0

    def of_draws(self, draws: Sequence[Trial]) -> list[Trial]:
        failures = self._count(draws)
        self._time_first([draw for draw in draws if draw.arch not in failures])
        return [self._judged(d, failures[d.arch]) if d.arch in failures else self._estimated(d) for d in draws]

    def of_survivors(self, survivors: Sequence[Trial]) -> list[Trial]:
        if self._limit == math.inf:
            return list(survivors)
        self._count([trial for trial in survivors if trial.arch not in self._verdicts])
        for trial in survivors:
            if trial.arch not in self._verdicts:
                self._verdicts[trial.arch] = self._resolved(trial)
        return [self._with_verdict(trial) for trial in survivors]

    def is_confirmed(self, winner: Trial) -> bool:
        return LATENCY in winner.measures and winner.arch in self._timings  # a twin only inherits its measurements

    def confirmed(self, contenders: Sequence[Trial]) -> list[Trial]:
        """One whose timing fails twice gives way to the next that can be timed."""
        (first,) = self.of_survivors(contenders[:1])  # it is new to the model if no stage came before
        if first.status == "over_limit":
            return [replace(first, seconds=0.0)]
        untimed: list[Trial] = []
        for trial in contenders:
            timing = self._timings.get(trial.arch)
            for _ in range(2):
                if timing is None or timing.status == "failed":
                    timing = self._time(trial, _Purpose.WINNER)
            assert timing
            if timing.status == "ok":
                return [*untimed, replace(self._with_latency(trial, timing.value(LATENCY)), seconds=0.0)]
            reason = f"it could not be timed: {timing.reason}"
            untimed.append(replace(self._with_latency(trial, None), reason=reason, seconds=0.0))
        raise UserError(f"no winner can be selected, since {untimed[0].reason}. Mend that, and resume")

    def _time_first(self, draws: list[Trial]) -> None:
        """Time unlike draws for a first fit. Those that have failed before are tried only if there are no others."""
        waiting = [draw for draw in draws if draw.arch not in self._timings]
        if not (waiting or self._fitted):
            waiting = list(draws)
        self._count(list(self._fitted.values()))
        while waiting := self._informative(waiting):
            place = most_novel(self._counts_of(waiting), self._counts_of(list(self._fitted.values())))
            self._learn(self._time(waiting.pop(place), _Purpose.FIRST_FIT))
        if draws and not self._fitted:
            raise UserError(f"no timing succeeded: {self._timings[draws[0].arch].reason}. Mend that, and resume")

    def _informative(self, draws: list[Trial]) -> list[Trial]:
        """Return all draws at first, and later those with a kind of work that has not yet been timed twice."""
        if len(self._fitted) < _FIRST_TIMINGS:
            return draws
        seen = Counter(name for arch in self._fitted for name, value in self._counts[arch].items() if value)
        return [d for d in draws if any(value and seen[name] < 2 for name, value in self._counts[d.arch].items())]

    def _estimated(self, trial: Trial) -> Trial:
        """Return the trial with its timing or else its estimate. It stays in the search if it may well fit."""
        if trial.arch in self._fitted:
            return self._with_latency(trial, self._fitted[trial.arch].value(LATENCY))
        estimate = self._current_model().estimate(self._counts[trial.arch])
        trial = replace(trial, measures=trial.measures | {ESTIMATED_LATENCY: estimate})
        is_over = self._errors_under(trial) < -1 or self._outgrows_a_refused_one(trial)
        return replace(trial, status="over_limit") if is_over else trial

    def _outgrows_a_refused_one(self, trial: Trial) -> bool:
        """Return whether a smaller candidate on its ladder was timed over the limit, which settles it."""
        space = self._problem.space
        rung = space.rung(trial.arch)
        refused = (space.rung(arch) for arch, line in self._fitted.items() if (line.value(LATENCY) or 0) > self._limit)
        return rung is not None and any(low and low.ladder == rung.ladder and low.is_at_most(rung) for low in refused)

    def _resolved(self, survivor: Trial) -> Trial:
        """Decide whether a survivor goes on. If that is in doubt and it cannot be timed, it must be likely to fit."""
        trial = self._estimated(survivor)
        if trial.status == "over_limit" or trial.arch in self._fitted or self._errors_under(trial) > _SURELY_UNDER:
            return trial
        if self._doubts == _MOST_DOUBTS:
            return trial if self._errors_under(trial) > 1 else replace(trial, status="over_limit")
        self._doubts += 1
        self._learn(self._timings.get(trial.arch) or self._time(trial, _Purpose.DOUBT))
        return self._estimated(survivor)

    def _with_verdict(self, survivor: Trial) -> Trial:
        verdict = self._verdicts[survivor.arch]
        if LATENCY in verdict.measures:
            return self._with_latency(survivor, verdict.value(LATENCY))
        measures = survivor.measures | {ESTIMATED_LATENCY: verdict.value(ESTIMATED_LATENCY)}
        status = "over_limit" if verdict.status == "over_limit" else survivor.status
        return replace(survivor, status=status, measures=measures)

    def _errors_under(self, trial: Trial) -> float:
        """Return by how many of the model's typical errors an estimate lies below the limit."""
        estimate = trial.value(ESTIMATED_LATENCY)
        return math.log(self._limit / estimate) / self._current_model().error if estimate else math.inf

    def _learn(self, timing: Trial) -> None:
        if timing.status == "ok" and timing.stage != _Purpose.WINNER:
            self._fitted[timing.arch] = timing
            self._model = None

    def _current_model(self) -> LatencyModel:
        if self._model is None:
            timings = list(self._fitted.values())
            self._count(timings)
            self._model = LatencyModel(self._counts_of(timings), [each.value(LATENCY) or 0 for each in timings])
        return self._model

    def _counts_of(self, trials: Sequence[Trial]) -> list[Counts]:
        return [self._counts[trial.arch] for trial in trials]

    def _count(self, trials: Sequence[Trial]) -> dict[str, Trial]:
        """Learn the candidates' operations, from the space or else from the workers. Return the failures by string."""
        settings = self._state.settings
        shape = (settings.final_recipe or settings.recipe).network_shape(self._problem.task.outputs)
        jobs: list[Job] = []
        for trial in trials:
            if trial.arch in self._counts:
                continue
            self._counts[trial.arch] = self._problem.space.operation_counts(trial.arch, shape)
            if not self._counts[trial.arch]:
                job = self._problem.job(settings, trial, (), 0)
                jobs.append(replace(job, index=len(jobs), metrics=(OperationCounts(),), takes_fingerprint=False))
        counted = list(self._pool.run(jobs)) if jobs else []
        for trial in counted:
            self._counts[trial.arch] = {name: value or 0 for name, value in trial.measures.items()}
        return {trial.arch: trial for trial in counted if trial.status == "failed"}

    def _time(self, trial: Trial, purpose: _Purpose) -> Trial:
        """Take one timing and journal it. After several failures in a row, the device is taken to be out of order."""
        start = time.perf_counter()
        index = self._problem.space.index(trial.arch)
        trial = replace(trial, index=trial.index if index is None else index)
        timing = Trial(index=trial.index, arch=trial.arch, status="ok", stage=int(purpose))
        try:
            timing = replace(timing, measures={LATENCY: self._milliseconds(trial)})
            self._failures_in_a_row = 0
        except UserError as error:
            timing = replace(timing, status="failed", failure="error", reason=str(error))
            self._failures_in_a_row += 1
            _logger.warning("%s could not be timed: %s", trial.arch, error)
        self._pool.note_launch()
        self._journal.drop_torn_line()
        self._journal.append(replace(timing, seconds=round(time.perf_counter() - start, 3)))
        self._timings[trial.arch] = timing
        if self._failures_in_a_row == _MOST_FAILURES_IN_A_ROW:
            failures = f"{_MOST_FAILURES_IN_A_ROW} timings in a row failed"
            raise UserError(f"{failures}, the last since {timing.reason}. Mend that, and resume")
        return timing

    def _milliseconds(self, trial: Trial) -> float:
        problem = self._problem
        settings = self._state.settings
        if callable(problem.latency):
            final = settings.final_recipe or settings.recipe
            candidate = Candidate(
                problem.space, trial.arch, problem.task, settings.recipe, final, settings.train_seed, CPU
            )
            return time_on_device(problem.latency, candidate, trial, self._minutes)
        (timed,) = self._time_on_workers([trial])
        if (latency := timed.value(LATENCY)) is None:
            raise UserError(timed.reason)
        return latency


def latencies_for(
    problem: Problem, state: RunState, pool: WorkerPool, journal: Journal, timeout: float | None
) -> Latencies:
    """Return the way in which this search learns its latencies."""
    if isinstance(problem.latency, Mapping):
        return ListedLatencies(problem, state, pool)
    if problem.latency or state.strategy.estimates_latency:
        return EstimatedLatencies(problem, state, pool, journal, timeout)
    return Latencies(problem, state, pool)
