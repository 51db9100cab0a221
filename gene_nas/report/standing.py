"""Where each candidate of a run stands. The run may be going on: nothing is locked or written."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from gene_nas.evaluation.regret import Run, judge
from gene_nas.evaluation.truth import Truth
from gene_nas.report.scale import Scale
from gene_nas.search.outcome import Outcome
from gene_nas.search.ranking import rank
from gene_nas.storage.run_folder import Record, RunFolder
from gene_nas.trial import Trial
from search_spaces import BUILT_IN


@dataclass
class Standing:
    path: Path
    record: Record
    outcome: Outcome
    knows_pool: bool  # else the outcome's pool is the candidates so far
    truth: Truth | None = None

    @classmethod
    def read(cls, path: Path) -> "Standing":
        """The summary is read before the journal, so a run that it calls finished has all its lines."""
        folder = RunFolder(path)
        record = folder.read_record()
        summary = folder.read_summary() if (path / "summary.json").exists() else {}
        outcome = Outcome(record.settings.strategy, 0, folder.journal.lines(), summary.get("finished", False))
        outcome.pool_size = max(summary.get("pool_size", 0), len(outcome.trials))
        return cls(path, record, outcome, "pool_size" in summary)

    @property
    def run(self) -> Run:
        return Run(self.path, self.record.settings.space, self.record.settings.dataset, self.outcome)

    @cached_property
    def noun(self) -> str:
        return "cell" if self.record.settings.space in BUILT_IN else "model"

    def name(self, trial: Trial) -> str:
        return f"cell {trial.index}" if self.noun == "cell" else trial.arch

    @cached_property
    def score(self) -> Scale:
        return Scale(self.outcome.strategy.score)

    @cached_property
    def screen(self) -> Scale | None:
        return Scale(self.outcome.strategy.screen) if self.outcome.strategy.screens else None

    @cached_property
    def ranking(self) -> list[Trial]:
        """Those that can be selected."""
        return self.outcome.ranking()

    @cached_property
    def stopped(self) -> list[Trial]:
        """The longest trained first."""
        found = rank(self.outcome.trials.values(), self.score.criterion, "stopped")
        return sorted(found, key=lambda trial: -trial.stage)

    @cached_property
    def screened(self) -> list[Trial]:
        """The screen's lines, best first, with those of the candidates that passed it."""
        lines = {trial.index: trial for trial in self.outcome.lines if trial.status == "screened"}
        return rank(lines.values(), self.screen.criterion, "screened") if self.screen else []

    @cached_property
    def everyone(self) -> list[Trial]:
        """The ranking, then the others by how far they came."""
        rest = self.outcome.trials
        screened = [trial for trial in self.screened if rest[trial.index].status == "screened"]
        placed = [*self.ranking, *self.stopped, *screened]
        for trial in placed:
            del rest[trial.index]
        return placed + sorted(rest.values(), key=lambda trial: (self.fate(trial), trial.index))

    @cached_property
    def scores(self) -> dict[int, float]:
        """A stopped candidate's is that of its shorter training."""
        return self.score.values(self.ranking) | self.score.values(self.stopped)

    @cached_property
    def screen_scores(self) -> dict[int, float]:
        return self.screen.values(self.screened) if self.screen else {}

    @cached_property
    def seconds(self) -> dict[int, float]:
        """Of all its stages."""
        total: dict[int, float] = {}
        for line in self.outcome.lines:
            total[line.index] = round(total.get(line.index, 0) + line.seconds, 3)
        return total

    def fate(self, trial: Trial) -> str:
        """In an unfinished run, a candidate between stages may yet go on."""
        if not trial.connected and trial.status not in ("failed", "over_limit"):
            return "disconnected"
        if self.outcome.finished and trial.status in ("screened", "stopped"):
            return "screened out" if trial.status == "screened" else "stopped early"
        words = {"ok": "scored in full", "stopped": "partly trained", "over_limit": "over a limit"}
        return words.get(trial.status, trial.status)

    @cached_property
    def fates(self) -> Counter[str]:
        return Counter(map(self.fate, self.everyone))

    @cached_property
    def judgement(self) -> dict[str, Any] | None:
        """What `gene-nas evaluate` says."""
        return judge(self.run, self.truth) if self.truth and self.ranking else None
