"""Taking candidates through the stages. What the journal holds is not measured again, so a resume is a replay."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from gene_nas.search.crew import Crew
from gene_nas.search.outcome import Outcome
from gene_nas.search.ranker import rank
from gene_nas.search.repeats import averaged
from gene_nas.search.stages import Stage
from gene_nas.storage.run_folder import RunFolder
from gene_nas.trial import Job, Trial


class Leg(NamedTuple):
    """A stage about to run, with its number of entrants and the trials that it already has."""

    stage: Stage
    size: int
    done: Sequence[Trial]
    seconds_allowed: float


Watcher = Callable[[Iterable[Trial], Leg], Iterable[Trial]]


@dataclass
class Funnel:
    """For one generation. `deadline` is on the monotonic clock, and `was_cut` says that it kept a cell from a stage."""

    stages: Sequence[Stage]
    seed: int
    folder: RunFolder
    outcome: Outcome
    crew: Callable[[], Crew]
    watch: Watcher
    generation: int
    deadline: float
    was_cut: bool = False

    def run(self, candidates: Sequence[Trial], finalists: int) -> list[Trial]:
        """The candidates that pass every stage, best first. They come with their sizes, if those are limited."""
        known, entrants = self.outcome.trials, []
        for trial in candidates:
            if self.outcome.strategy.admits(trial):
                entrants.append(trial)
            elif trial.index not in known:
                self.crew()  # the run's record comes before its first line
                self._record(replace(trial, status="over_limit", generation=self.generation))
        for stage in self.stages:
            ranking = rank(self._measure(stage, entrants), stage.criterion, stage.status)
            entrants = ranking[: stage.survivors(len(ranking), finalists)]
        return entrants

    def _measure(self, stage: Stage, entrants: Sequence[Trial]) -> list[Trial]:
        earlier, lines = {trial.index: trial for trial in entrants}, self.outcome.lines
        found = {t.index: t for t in lines if t.stage == stage.number and t.index in earlier and t.is_settled}
        has_bred = any(line.generation > self.generation for line in lines)  # more trials would change its children
        if not has_bred and (pending := [trial for trial in entrants if trial.index not in found]):
            crew, allowed = self.crew(), stage.time_share * (self.deadline - time.monotonic())
            trials = crew.executor.run(self._jobs(stage, pending, found.values(), time.monotonic() + allowed))
            placed = (self._placed(trial, stage, earlier[trial.index]) for trial in trials)
            for trial in self.watch(placed, Leg(stage, len(entrants), list(found.values()), allowed)):
                if trial.checkpoint:
                    self.folder.write_checkpoint(trial.index, stage.stop, trial.checkpoint)
                found[trial.index] = replace(trial, checkpoint=None)
                if not self._failed_before(trial):
                    self._record(found[trial.index])
                self.folder.drop_checkpoint(trial.index, stage.start)
        return list((earlier | found if stage.repeat else found).values())  # one that misses a repeat keeps its place

    def _jobs(self, stage: Stage, pending: Sequence[Trial], done: Collection[Trial], deadline: float) -> Iterator[Job]:
        """Past the deadline, jobs start only while there is no cell that could be selected."""
        recipe, stop = self.crew().recipe, None if stage.status == "ok" and stage.stop else stage.stop
        for trial in pending:
            if time.monotonic() > deadline and (
                stage.repeat or any(t.status == stage.status and t.connected for t in done)
            ):
                self.was_cut = True
                return
            seed, checkpoint = self.seed + stage.repeat, self.folder.read_checkpoint(trial.index, stage.start)
            yield Job(trial.index, trial.arch, recipe, seed, stage.criterion.instruments, stop, checkpoint)

    def _placed(self, trial: Trial, stage: Stage, earlier: Trial) -> Trial:
        trial = replace(trial, generation=self.generation, stage=stage.number)
        if trial.status == "failed":
            return trial
        if stage.repeat:
            return averaged(earlier, trial)
        return replace(trial, status=stage.status, measures=earlier.measures | trial.measures)

    def _failed_before(self, trial: Trial) -> bool:
        """A resume tries a failure again, and the same one needs no second line."""
        last = self.outcome.trials.get(trial.index) if trial.reason else None
        return last is not None and (last.stage, last.reason) == (trial.stage, trial.reason)

    def _record(self, trial: Trial) -> None:
        self.folder.journal.append(trial)
        self.outcome.lines.append(trial)
