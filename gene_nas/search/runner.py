"""Measuring a generation's stages. What the journal holds is not measured again, so a resume is a replay."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from gene_nas.scores import SIZES
from gene_nas.search.pool import WorkerPool
from gene_nas.search.problem import Problem
from gene_nas.search.ranking import with_scores, within
from gene_nas.search.repeats import averaged
from gene_nas.search.result import RunState
from gene_nas.search.stages import Stage
from gene_nas.storage.run_folder import RunFolder
from gene_nas.trial import Job, Trial


class StageProgress(NamedTuple):
    """A stage about to run, with its number of entrants and the trials that it already has."""

    stage: Stage
    size: int
    done: Sequence[Trial]
    seconds_allowed: float
    workers: int


Watcher = Callable[[Iterable[Trial], StageProgress], Iterable[Trial]]


class StageRunner:
    """Gets the trials of each stage, from the journal or from the workers, and is the journal's one writer.

    `watch(new trials, progress)` passes each stage's trials on as they end, and may display them.
    """

    def __init__(self, problem: Problem, folder: RunFolder, state: RunState, pool: WorkerPool, watch: Watcher) -> None:
        self._problem, self._folder, self._state, self._pool, self._watch = problem, folder, state, pool, watch
        limits = state.strategy.all_limits
        self._limits = {name: limit for name, limit in limits.items() if problem.needs_training(name)}
        self._by_stage: defaultdict[int, dict[int, Trial]] = defaultdict(dict)
        for line in state.lines:
            self._by_stage[line.stage][line.index] = line
        self._last_generation = max((line.generation for line in state.lines), default=0)
        self._tried: set[tuple[int, int]] = set()  # in this launch: a failure is tried again only by a resume
        self.begin(0, 0.0)

    def begin(self, generation: int, deadline: float) -> None:
        """Start a generation, which may begin no new work after `deadline` on the monotonic clock."""
        self._generation, self._deadline, self.was_cut = generation, deadline, False
        self._stage_deadlines: dict[int, float] = {}

    def measure(self, stage: Stage, entrants: Sequence[Trial]) -> list[Trial]:
        """Return the entrants' trials at this stage. One that misses a repeat keeps its earlier trial."""
        earlier, lines = {trial.index: trial for trial in entrants}, self._by_stage[stage.number]
        if pending := [trial for trial in entrants if self._is_due(stage, trial.index)]:
            waiting = {trial.index for trial in pending}
            self._run(
                stage, pending, earlier, [lines[index] for index in earlier if index in lines and index not in waiting]
            )
        return [lines.get(index, trial) for index, trial in earlier.items() if index in lines or stage.repeat]

    def _is_due(self, stage: Stage, index: int) -> bool:
        """A generation that has bred redoes only lost lines, since more trials would change its children."""
        line = self._by_stage[stage.number].get(index)
        if self._generation < self._last_generation:
            return line is None and self._generation not in self._state.record.cut_generations
        return line is None or not (line.is_settled or (stage.number, index) in self._tried)

    def _run(self, stage: Stage, pending: list[Trial], earlier: dict[int, Trial], done: list[Trial]) -> None:
        self._pool.note_launch()
        now = time.monotonic()
        deadline = self._stage_deadlines.setdefault(stage.number, now + stage.time_share * (self._deadline - now))
        progress = StageProgress(stage, len(earlier), done, deadline - now, len(self._pool.executor.workers))

        def jobs() -> Iterator[Job]:
            """Past the deadline, jobs start only while there is no candidate that could go on."""
            for trial in pending:
                if time.monotonic() > deadline and (stage.repeat or selectable):
                    self._note_cut()
                    return
                yield self._job(stage, trial)

        selectable = any(trial.status == stage.status and trial.connected for trial in done)
        placed = (self._placed(trial, stage, earlier[trial.index]) for trial in self._pool.run(jobs()))
        for trial in self._watch(placed, progress):
            if trial.checkpoint:
                self._folder.write_checkpoint(trial.index, stage.stop, trial.checkpoint)
            if trial.outputs:
                self._folder.write_outputs(trial.index, stage.repeat, trial.outputs)
            self._tried.add((stage.number, trial.index))
            self.record(replace(trial, checkpoint=None, outputs=None))
            self._folder.drop_checkpoint(trial.index, stage.start)
            selectable |= trial.status == stage.status and trial.connected

    def _job(self, stage: Stage, candidate: Trial) -> Job:
        is_last, settings = stage.status == "ok", self._state.settings
        measurements = [*stage.score.weights, *(self._limits if is_last else ())]
        wanted = [
            n for n in measurements if self._problem.needs_training(n) or stage.repeat or n not in candidate.measures
        ]
        is_unbuilt = stage.status == "screened" and self._problem.space.fine_tunes  # a backbone is slow to build
        job = self._problem.job(settings, candidate, wanted, None if is_last and stage.stop else stage.stop)
        return replace(
            job,
            seed=job.seed + stage.repeat,
            fold=stage.fold,
            checkpoint=self._folder.read_checkpoint(candidate.index, stage.start),
            takes_size=job.takes_size and not (is_unbuilt and set(wanted).isdisjoint(SIZES)),
            takes_fingerprint=self._problem.may_change and not stage.number,
            keeps_outputs=is_last and self._problem.task.ensemble > 1,
        )

    def _placed(self, trial: Trial, stage: Stage, earlier: Trial) -> Trial:
        """Return a worker's trial with its place in the search, and with what earlier stages knew of the candidate."""
        trial = replace(trial, generation=self._generation, stage=stage.number, params=trial.params or earlier.params)
        if trial.parameters is None:
            trial = replace(trial, parameters=earlier.parameters, macs=earlier.macs)
        if trial.status == "failed":
            return trial
        if stage.repeat:
            trial = averaged(earlier, trial)
        else:
            trial = replace(trial, status=stage.status, measures=earlier.measures | trial.measures)
        if stage.status == "ok" and not within(self._limits, trial):
            return replace(trial, status="over_limit")
        return trial if stage.score.is_relative else with_scores([trial], stage.score)[0]

    def record(self, trial: Trial) -> None:
        """Append a trial to the journal, unless it only repeats a failure or a refusal that is there."""
        last = self._by_stage[trial.stage].get(trial.index)
        if (
            last
            and trial.status in ("failed", "over_limit")
            and (last.status, last.reason) == (trial.status, trial.reason)
        ):
            return
        self._pool.note_launch()
        self._folder.journal.append(trial)
        self._state.add(trial)
        self._by_stage[trial.stage][trial.index] = trial

    def _note_cut(self) -> None:
        record, self.was_cut = self._state.record, True
        if self._generation not in record.cut_generations:
            self._state.record = replace(record, cut_generations=[*record.cut_generations, self._generation])
            self._folder.write_record(self._state.record)
