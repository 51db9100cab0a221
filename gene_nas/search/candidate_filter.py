"""A generation's candidates: the sampler's proposals, less the pruned, the repeats and those over a limit."""

import logging
import math
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import count, islice

import numpy as np

from gene_nas.errors import UserError
from gene_nas.scores import ESTIMATED_LATENCY, LATENCY
from gene_nas.search.ladders import check_by_bisection
from gene_nas.search.latencies import Latencies
from gene_nas.search.pool import WorkerPool
from gene_nas.search.problem import Problem
from gene_nas.search.ranking import within
from gene_nas.search.result import RunState
from gene_nas.search.samplers import Proposal, SearchState
from gene_nas.search.worker import unmeasured
from gene_nas.trial import Trial
from search_spaces import ArchitectureError

_MOST_REPEATS_IN_A_ROW = 200  # after which a space that cannot be counted is taken to be used up
_MOST_REFUSED_IN_A_ROW = 1000
_MOST_TIMED_IN_A_ROW, _TIMED_PER_WARNING = 100, 20  # and refused: a latency takes about a second to measure

_logger = logging.getLogger(__name__)


class CandidateFilter:
    """A filter that admits the proposals which are new and within every limit that needs no training.

    What the journal says of a candidate stands, so a resume draws what the first launch drew.
    """

    def __init__(
        self, problem: Problem, state: RunState, pool: WorkerPool, latencies: Latencies, record: Callable[[Trial], None]
    ) -> None:
        self._problem, self._state, self._pool, self._record = problem, state, pool, record
        self._latencies = latencies
        limits = state.strategy.bounded
        self._limits = {name: limit for name, limit in limits.items() if not problem.needs_training(name)}
        random = np.random.RandomState(state.settings.seed)
        self.search = SearchState(problem.space, random, state.score, self._admits)
        self._journaled: dict[str, Trial] = {}
        for line in state.lines:
            if line.arch not in self._journaled or line.stage <= self._journaled[line.arch].stage:
                self._journaled[line.arch] = line
        self._scored = {line.arch for line in state.lines if line.status == "ok"}
        problem.space.keep_spellings(self._journaled)
        self._checked: dict[str, Trial] = {}
        self._places, self._taken = count(), set(state.trials)
        self._spare_places = count(1 + max(state.trials, default=-1))
        self.drawn, self.was_cut = 0, False

    def generation(
        self, proposals: Iterator[Proposal], size: int, number: int, deadline: float = math.inf
    ) -> list[Trial]:
        """Return up to `size` new candidates that are within the limits, and journal those that are not.

        Once one is admitted, no refused candidate is replaced after `deadline`, and `was_cut` says so.
        """
        redraws, admitted, refused = self._state.settings.redraws, list[Trial](), 0
        latencies: list[float] = []  # of those that were refused since the last admission
        draws = self._unpruned(map(self._spelled, proposals))
        fresh = self._fresh(draws if redraws else islice(draws, size), redraws)
        while refused < _MOST_REFUSED_IN_A_ROW and len(latencies) < _MOST_TIMED_IN_A_ROW:
            if not (archs := list(islice(fresh, size - len(admitted)))):
                break
            if admitted and time.monotonic() > deadline and archs[0] not in self._journaled:
                self.was_cut = True
                break
            self.drawn += len(archs)
            for trial in self._check(archs):
                trial = replace(trial, index=self._index(trial.arch), generation=number)
                if trial.status == "ok":
                    admitted.append(trial)
                    refused, latencies = 0, []
                    continue
                self._record(trial)
                refused += 1
                if self._latencies.times_each and (latency := trial.value(LATENCY)) is not None:
                    latencies.append(latency)
                    if len(latencies) % _TIMED_PER_WARNING == 0:
                        message = "%d timed candidates in a row are over a limit. The fastest takes %.3g ms."
                        _logger.warning(message, len(latencies), min(latencies))
        if self.search.seen and all(map(self._is_pruned, self.search.seen)):
            raise UserError(
                f"the space raised TrialPruned for all {len(self.search.seen):,} candidates that were drawn: "
                "narrow its choices, so that it prunes fewer"
            )
        return admitted

    def _spelled(self, proposal: Proposal) -> str:
        if isinstance(proposal, str) and not self._problem.sampler:  # a built-in sampler spells as the space does
            return str(proposal)
        try:
            return self._problem.space.canonical(proposal)
        except (ArchitectureError, LookupError, TypeError) as error:
            raise UserError(f"the sampler proposed {proposal!r}, which is not in the space: {error}") from error

    def _unpruned(self, archs: Iterator[str]) -> Iterator[str]:
        """Skip what the space prunes. If that is drawn again, it is a repeat like any other."""
        seen = self.search.seen
        in_a_row = 0
        for arch in archs:
            if not self._is_pruned(arch):
                in_a_row = 0
                yield arch
            elif arch in seen:
                yield arch
            else:
                seen.add(arch)
                in_a_row += 1
                if in_a_row == _MOST_REFUSED_IN_A_ROW:
                    _logger.warning("The space pruned %d new candidates in a row, so no more are drawn.", in_a_row)
                    return

    def _is_pruned(self, arch: str) -> bool:
        """A candidate that the user has listed, or that the journal has, is not replaced."""
        return self._problem.space.is_pruned(arch) and arch not in self._journaled and not self._state.settings.cells

    def _fresh(self, archs: Iterator[str], may_be_endless: bool) -> Iterator[str]:
        """Skip the repeats."""
        space = self._problem.space
        seen = self.search.seen
        repeats = 0
        most_repeats = _MOST_REPEATS_IN_A_ROW + 20 * min(space.count or 0, self._state.settings.samples)
        while len(seen) != space.count and not (may_be_endless and repeats > most_repeats):
            if (arch := next(archs, None)) is None:
                return
            if arch in seen:
                repeats += 1
                continue
            repeats = 0
            seen.add(arch)
            yield arch

    def _index(self, arch: str) -> int:
        """Return the space's number for a candidate, or else its place in the order of drawing."""
        if (index := self._problem.space.index(arch)) is not None:
            return index
        place = next(self._places)
        if arch in self._journaled:
            return self._journaled[arch].index
        while place in self._taken:  # this launch draws otherwise than an earlier one, as under a time budget
            place = next(self._spare_places)
        self._taken.add(place)
        return place

    def _admits(self, arch: str) -> bool:
        return self._check([arch])[0].status != "over_limit"

    def _check(self, archs: Sequence[str]) -> list[Trial]:
        """Return each candidate with the status `ok` if it may go on, and with whatever was measured to say so."""
        problem, settings, unknown = self._problem, self._state.settings, dict[int, Trial]()
        for place, arch in enumerate(archs):
            if arch in self._checked:
                continue
            line, trial = self._journaled.get(arch), Trial(index=place, arch=arch, status="ok")
            if line and line.status == "over_limit" and not (line.steps or line.stage or arch in self._scored):
                trial = line
            elif line and line.status != "failed":
                measures = {
                    name: line.measures[name] for name in (*self._limits, ESTIMATED_LATENCY) if name in line.measures
                }
                trial = replace(trial, measures=measures)
            elif self._limits:
                trial = unmeasured(problem.space, place, arch, problem.task.outputs, settings.final_recipe)
                known = {name: limit for name, limit in self._limits.items() if trial.value(name) is not None}
                if trial.status == "ok" and not within(known, trial):
                    trial = replace(trial, status="over_limit")
                elif trial.status == "ok" and known != self._limits:
                    unknown[place] = trial
            self._checked[arch] = trial
        self._measure_limits(unknown)
        return [self._checked[arch] for arch in archs]

    def _measure_limits(self, candidates: dict[int, Trial]) -> None:
        """Have the workers build the candidates. Sizes come first, since they cost far less than a latency."""
        sizes = {name: limit for name, limit in self._limits.items() if name in ("parameters", "macs")}
        others = {name: limit for name, limit in self._limits.items() if name not in (*sizes, LATENCY)}
        for limits in (sizes, others):
            self._settle(candidates, limits, partial(self._measured, limits), bisects=limits is sizes)
        if LATENCY in self._limits:
            self._settle(candidates, [LATENCY], self._latencies.of_draws, bisects=self._latencies.times_each)

    def _settle(
        self,
        candidates: dict[int, Trial],
        names: Collection[str],
        check: Callable[[list[Trial]], list[Trial]],
        bisects: bool,
    ) -> None:
        """Check those that are still in and lack one of these measurements. A front needs each one's own."""
        waiting = [t for t in candidates.values() if t.status == "ok" and any(t.value(n) is None for n in names)]
        if bisects and self._state.strategy.front not in names:
            check = partial(check_by_bisection, self._problem.space, check=check)
        for trial in check(waiting) if waiting else ():
            candidates[trial.index] = self._checked[trial.arch] = trial

    def _measured(self, limits: Mapping[str, float], candidates: list[Trial]) -> list[Trial]:
        """Return the candidates with what these limits read, and with their status under them."""
        before = {trial.index: trial for trial in candidates}
        jobs = [self._problem.job(self._state.settings, trial, limits, 0) for trial in candidates]
        measured = []
        for trial in self._pool.run([replace(job, takes_fingerprint=False) for job in jobs]) if jobs else ():
            if before[trial.index].parameters is not None:
                trial = replace(trial, parameters=before[trial.index].parameters, macs=before[trial.index].macs)
            if trial.status == "ok" and not within(limits, trial):
                trial = replace(trial, status="over_limit")
            measured.append(trial)
        return measured
