"""Where a search stands."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from gene_nas.criteria import CRITERIA
from gene_nas.errors import UserError
from gene_nas.search.ranker import front, rank
from gene_nas.search.repeats import with_noise
from gene_nas.strategy import Strategy
from gene_nas.trial import Trial


@dataclass
class Outcome:
    """`lines` are the journal's."""

    strategy: Strategy
    pool_size: int
    lines: list[Trial]
    finished: bool = False

    @property
    def trials(self) -> dict[int, Trial]:
        """Each candidate's state."""
        return {trial.index: trial for trial in self.lines}

    def ranking(self) -> list[Trial]:
        criterion = CRITERIA[self.strategy.score]
        return with_noise(rank(self.trials.values(), criterion), criterion)

    def require_ranking(self) -> list[Trial]:
        if not (ranking := self.ranking()):
            raise UserError(f"no cell can be selected: {_why_none(list(self.trials.values()))}")
        return ranking

    def summary(self) -> dict[str, Any]:
        """`summary.json`."""
        trials, ranking = self.trials.values(), self.ranking()
        counts = Counter(trial.status for trial in trials)
        close = [trial.index for trial in ranking[1:] if trial.within_noise is not False]
        return {
            "best": ranking[0].to_dict() if ranking else None,
            "selected_by": self.strategy.score,
            "screened_by": self.strategy.screen if self.strategy.screens else None,
            "front": {size: [trial.index for trial in front(ranking, size)] for size in ("parameters", "macs")},
            "repeats": self.strategy.repeats,
            "within_noise": close if self.strategy.repeats > 1 else None,
            "finished": self.finished,
            "pool_size": self.pool_size,
            "scored": counts["ok"],
            **{status: counts[status] for status in ("screened", "stopped", "over_limit", "failed")},
            "disconnected": sum(not trial.connected for trial in trials),
            "worker_seconds": round(sum(trial.seconds for trial in self.lines), 3),
        }


def _why_none(trials: list[Trial]) -> str:
    reasons = [trial.reason for trial in trials if trial.reason]
    over = [trial for trial in trials if trial.status == "over_limit"]
    disconnected = sum(not trial.connected and trial.status not in ("failed", "over_limit") for trial in trials)
    causes = []
    if reasons:
        causes.append(f"{len(reasons)} of {len(trials)} failed (the first: {reasons[0]})")
    if over:
        parameters, macs = (min(getattr(trial, size) for trial in over) for size in ("parameters", "macs"))
        causes.append(
            f"{len(over)} are over a limit, with at least {parameters:,} parameters and {macs:,} multiply-adds"
        )
    if disconnected:
        causes.append(f"{disconnected} are disconnected")
    return "; ".join(causes)
