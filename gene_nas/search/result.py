"""Where a search stands, and what it returns."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from gene_nas.errors import UserError
from gene_nas.metrics.quality import QUALITY_METRICS, within_interval
from gene_nas.scores import GENE_VARIANTS, LOSSES, QUALITIES, SIZES, Score
from gene_nas.search.ranking import expected, front, merits, rank, with_scores, within
from gene_nas.search.repeats import with_noise
from gene_nas.spec import SearchSpec, Strategy
from gene_nas.storage.run_folder import RunFolder, RunRecord
from gene_nas.trial import Trial

if TYPE_CHECKING:
    import pandas as pd

FATES = {
    "scored": "scored in full",
    "stopped": "stopped early",
    "screened": "screened out",
    "disconnected": "disconnected",
    "over_limit": "over a limit",
    "failed": "failed",
}


def fate(trial: Trial) -> str:
    """Return the one key of `FATES` under which a candidate is counted."""
    if not trial.connected and trial.status not in ("failed", "over_limit"):
        return "disconnected"
    return "scored" if trial.status == "ok" else trial.status


class RunState:
    """A run's record and journal, with all that follows from them. The search may still be going on.

    Attributes:
        lines: The journal.
        trials: Each candidate's state by index: its line of the furthest stage, whenever that was written.
    """

    def __init__(
        self, path: Path, record: RunRecord, lines: Iterable[Trial], pool_size: int = 0, finished: bool = False
    ) -> None:
        self.path, self.record, self.finished, self.planned = path, record, finished, pool_size
        self.lines: list[Trial] = []
        self.trials: dict[int, Trial] = {}
        self._ranking: list[Trial] | None = None
        for line in lines:
            self.add(line)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a run folder, with no lock. The summary is read first, so a finished run has all its lines."""
        folder = RunFolder(path)
        record, summary = folder.read_record(), folder.read_summary()
        return cls(path, record, folder.journal.lines(), summary.get("pool_size", 0), summary.get("finished", False))

    def add(self, line: Trial) -> None:
        self.lines.append(line)
        if line.index not in self.trials or line.stage >= self.trials[line.index].stage:
            self.trials[line.index], self._ranking = line, None

    @property
    def settings(self) -> SearchSpec:
        return self.record.settings

    @property
    def strategy(self) -> Strategy:
        return self.settings.strategy

    @property
    def score(self) -> Score:
        return self.strategy.score_named(self.strategy.score)

    @property
    def pool_size(self) -> int:
        return max(self.planned, len(self.trials))

    @property
    def noun(self) -> str:
        return self.settings.noun

    def name(self, trial: Trial) -> str:
        return candidate_name(trial, self.noun)

    def ranking(self) -> list[Trial]:
        """Return the trials that can be selected, best first. There are none if the score cannot tell them apart."""
        if self._ranking is None:
            ranking = rank(self.trials.values(), self.score)
            ranking = with_noise(with_scores(ranking, self.score), self.score)
            self._ranking = [] if self._blindness(ranking) else ranking
        return self._ranking

    def _blindness(self, ranking: list[Trial]) -> str | None:
        values, name = merits(ranking, self.score), self.strategy.score
        if len(ranking) and values.max() == -math.inf:
            return f"the score {name} is not finite for any of the {len(ranking):,} that it measured"
        reads_loss = any(each in LOSSES for each in (*self.score.weights, self.score.tie_break))
        if len(ranking) > 1 and values.min() == values.max() and not reads_loss:
            return f"the score {name} is {ranking[0].score:g} for all {len(ranking):,}, so it cannot tell them apart"
        return None

    def everyone(self) -> list[Trial]:
        """Return the ranking, and then the other candidates by how far they came and how they scored there."""
        placed = list(self.ranking())
        stopped = [trial for trial in self.trials.values() if trial.status == "stopped"]
        for stage in sorted({trial.stage for trial in stopped}, reverse=True):
            placed += with_scores(rank((t for t in stopped if t.stage == stage), self.score, "stopped"), self.score)
        if self.strategy.screens:
            screened = rank(self.trials.values(), self.strategy.score_named(self.strategy.screen), "screened")
            placed += (replace(trial, score=None) for trial in screened)
        known = {trial.index for trial in placed}
        rest = (trial for trial in self.trials.values() if trial.index not in known)
        return placed + sorted(rest, key=lambda trial: (fate(trial), trial.index))

    def front_sizes(self, usual: Iterable[str]) -> list[str]:
        """Return the measurements whose fronts are shown: that of `front` first, and then the usual ones."""
        return list(dict.fromkeys(filter(None, [self.strategy.front, *usual])))

    def best_within(self, limits: Mapping[str, float]) -> Trial:
        """Return the best candidate whose measurements are known to be within these limits."""
        ranking = self.require_ranking()
        searched = self.strategy.all_limits
        if all(searched.get(name, math.inf) <= most for name, most in limits.items()):
            return ranking[0]
        if best := next((trial for trial in ranking if within(limits, trial)), None):
            return best
        least = []
        for name in limits:
            values = [value for trial in ranking if (value := trial.value(name)) is not None]
            if not values:
                raise UserError(f"{self.path} has not measured {name}: search with `front` {name}, or a limit on it")
            least.append(f"{min(values):,.10g} {name}")
        raise UserError(
            f"no {self.noun} that {self.path} scored in full is within the limits: they have at least "
            f"{' and '.join(least)}. Search with these limits, or with `front`"
        )

    def screen_ranking(self) -> list[str]:
        """Return the screened candidates in the screen's order, less those that later failed or broke a limit."""
        if not self.strategy.screens:
            return []
        fallen = {trial.index for trial in self.trials.values() if trial.status in ("failed", "over_limit")}
        screened = {line.index: line for line in self.lines if not line.stage and line.index not in fallen}
        ranking = rank(screened.values(), self.strategy.score_named(self.strategy.screen), "screened")
        return [trial.arch for trial in ranking]

    def counts(self) -> dict[str, int]:
        """Count the candidates by their fate. Each is counted once."""
        counts = Counter(map(fate, self.trials.values()))
        return {name: counts[name] for name in FATES}

    def failures(self) -> list[Trial]:
        return [trial for trial in self.trials.values() if trial.status == "failed"]

    def _trained_and_failed(self) -> tuple[int, int]:
        """Count the candidates that came past the screen, and those of them that failed."""
        first = int(self.strategy.screens)
        tried = [t for t in self.trials.values() if t.stage >= first and (t.status != "over_limit" or t.steps)]
        return len(tried), sum(trial.status == "failed" for trial in tried)

    @property
    def mostly_failed(self) -> bool:
        tried, failed = self._trained_and_failed()
        return 2 * failed > tried

    def alarms(self) -> list[str]:
        """Return a sentence for each reason why the winner is not to be trusted."""
        ranking, alarms = self.ranking(), []
        if ranking and ranking[0].beats_constant is False:
            alarms.append(f"No {self.noun} does better than a constant prediction, so the ranking means nothing.")
        if ranking and self.mostly_failed:
            tried, failed = self._trained_and_failed()
            alarms.append(f"Most of the trained {self.noun}s failed: {failed:,} of {tried:,}.")
        return alarms

    @property
    def shows_gene(self) -> bool:
        """Whether Gene helps a reader to choose. Beside a validation loss it does so only if the score reads it."""
        return not self.strategy.metric or any(name in self.score.weights for name in ("gene", "u_sgd", *GENE_VARIANTS))

    def notices(self) -> list[str]:
        """Return what a reader must know of the winner: faults of the data and alarms first, then lesser things."""
        if not (ranking := self.ranking()):
            return []
        best, notices = ranking[0], [*self.record.data_notices, *self.alarms()]
        if not self.score.tie_break and (ties := sum(trial.score == best.score for trial in ranking[1:])):
            notices.append(f"The best score is shared with {ties:,} more, and the lowest index decides.")
        if self.shows_gene and best.steps and best.gene is None:
            notices.append("Gene was not measured, since it is not defined for this optimiser.")
        if best.assessment:
            notices += baselines_that_win(best.assessment, self.record.baselines or {}, "validation")
        return notices

    def why_none(self) -> str:
        """Say why no candidate can be selected."""
        trials, counts = list(self.trials.values()), self.counts()
        causes = [self._blindness(with_scores(rank(trials, self.score), self.score))]
        if failures := self.failures():
            causes.append(f"{len(failures):,} of {len(trials):,} failed (the first: {failures[0].reason})")
        if over := [trial for trial in trials if trial.status == "over_limit"]:
            values = {
                name: [expected(t, name) for t in over if expected(t, name) is not None]
                for name in self.strategy.all_limits
            }
            least = (f"{min(each):,.10g} {name}" for name, each in values.items() if each)  # type: ignore[type-var]
            causes.append(f"{len(over):,} are over a limit, with at least {' and '.join(least) or 'no finite value'}")
        if counts["disconnected"]:
            causes.append(f"{counts['disconnected']:,} are disconnected")
        return "; ".join(filter(None, causes)) or "the sampler proposed none"

    def require_ranking(self) -> list[Trial]:
        if not (ranking := self.ranking()):
            raise UserError(f"no {self.noun} can be selected: {self.why_none()}")
        return ranking

    def summary(self) -> dict[str, Any]:
        """Return the content of `summary.json`."""
        ranking = self.ranking()
        close = [trial.index for trial in ranking[1:] if trial.within_noise is not False]
        fronts = {size: [trial.index for trial in front(ranking, size)] for size in self.front_sizes(SIZES)}
        return {
            "score": ranking[0].score if ranking else None,
            "notices": self.notices(),
            "best": ranking[0].to_dict() if ranking else None,
            "selected_by": self.strategy.score,
            "screened_by": self.strategy.screen if self.strategy.screens else None,
            "metric": self.strategy.metric,
            "baselines": self.record.baselines,
            "searched_front": self.strategy.front,
            "front": {size: members for size, members in fronts.items() if members or size != "latency_ms"},
            "repeats": self.strategy.repeats,
            "folds": self.strategy.folds,
            "within_noise": close if self.strategy.rounds > 1 else None,
            "finished": self.finished,
            "pool_size": self.pool_size,
            **self.counts(),
            "worker_seconds": round(sum(trial.seconds for trial in self.lines), 3),
        }


def candidate_name(trial: Trial, noun: str) -> str:
    """Return a short name: a cell or a model of choices goes by its number, and a named model by its name."""
    return f"{noun} {trial.index if noun == 'cell' or trial.params else trial.arch}"


def baselines_that_win(own: dict[str, Any], baselines: dict[str, dict[str, Any]], split: str) -> list[str]:
    """Return a sentence for each baseline that is better than the model by more than the model's uncertainty.

    >>> own = {"metric": "auc", "value": 0.8, "low": 0.7, "high": 0.9}
    >>> print(*baselines_that_win(own, {"a": {"value": 0.75}, "b": {"value": 0.85}, "c": {"value": 0.95}}, "test"))
    The model is beaten by c in test AUC.
    """
    sign, measure = QUALITIES[own["metric"]], f"{split} {QUALITY_METRICS[own['metric']].label}"
    return [
        f"The model is beaten by {name} in {measure}."
        for name, other in baselines.items()
        if None not in (own["value"], other["value"])
        and sign * other["value"] > sign * own["value"]
        and not within_interval(other["value"], own)
    ]


class SearchResult(list[Trial]):
    """The trials that were scored in full, best first: a list, with the rest of the search as attributes.

    Attributes:
        trials: Every candidate. The ranking comes first, and then the others by how far they came.
        failures: The candidates that failed, each with its `reason`.
        notices: Sentences to read before trusting the winner, such as that no candidate learned anything.
        summary: The content of `summary.json`.
        path: The run folder.
    """

    def __init__(self, state: RunState, space: Any = None, dataset: Any = None, test: Any = None) -> None:
        super().__init__(state.require_ranking())
        self.trials, self.failures, self.notices = state.everyone(), state.failures(), state.notices()
        self.summary, self.path = state.summary(), state.path
        self._front = state.strategy.front or "parameters"
        self.space, self.dataset = space, dataset  # as they were given, for `train_model`
        self.test = test

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"space": None, "dataset": None, "test": None}

    @property
    def best(self) -> Trial:
        """The selected trial."""
        return self[0]

    @property
    def front(self) -> list[Trial]:
        """The ranked trials that have less of the search's `front`, or else fewer parameters, than every better one."""
        return self.front_by(self._front)

    def front_by(self, size: str) -> list[Trial]:
        """Return the ranked trials that have less of a measurement, such as `macs`, than every better one."""
        return front(self, size)

    def to_dataframe(self) -> "pd.DataFrame":
        """Return a row for each of `trials`, with the score first and a column for each choice and measurement."""
        import pandas as pd

        names = (
            "score",
            "index",
            "arch",
            "status",
            "gene",
            "train_loss",
            "u_sgd",
            "parameters",
            "macs",
            "steps",
            "reason",
        )
        rows = [{name: getattr(trial, name) for name in names} | trial.measures for trial in self.trials]
        taken = {name for row in rows for name in row}
        choices = ({choice_column(name, taken): value for name, value in t.params.items()} for t in self.trials)
        return pd.DataFrame([row | own for row, own in zip(rows, choices, strict=True)])


def choice_column(name: str, taken: Iterable[str]) -> str:
    """Return the heading of a choice's column: its name, unless another column has that."""
    return f"params_{name}" if name in taken else name
