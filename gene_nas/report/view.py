"""A search as the page and the CSV file show it. It may be going on: nothing is locked or written."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from gene_nas.evaluation.regret import judge
from gene_nas.evaluation.truth import Truth
from gene_nas.planning.user_code import is_from_python
from gene_nas.report.wording import heading
from gene_nas.scores import Score
from gene_nas.search.ranking import front, rank, with_scores
from gene_nas.search.result import RunState
from gene_nas.trial import Trial


class RunView(RunState):
    """A run with what only the report needs.

    Attributes:
        truth: The true accuracies of its candidates, if the reader gave them.
        space: An object that may have `drawing(arch)`. The code that a run folder names is never loaded.
    """

    truth: Truth | None = None
    space: Any = None

    @cached_property
    def rows(self) -> list[Trial]:
        """Every candidate, in the table's order."""
        return self.everyone()

    @property
    def screen(self) -> Score | None:
        return self.strategy.score_named(self.strategy.screen) if self.strategy.screens else None

    @property
    def score_label(self) -> str:
        return heading(self.score.measurement or self.strategy.score)

    @property
    def is_from_python(self) -> bool:
        """Whether only the program that searched has the space or the data."""
        return is_from_python(self.settings.space) or is_from_python(self.settings.dataset)

    @property
    def sample_noun(self) -> str:
        recipe = self.settings.recipe
        return "row" if self.settings.target else "image" if recipe.augment or recipe.resolution else "sample"

    @cached_property
    def stopped(self) -> list[Trial]:
        """The candidates whose training was cut short, the longest trained first."""
        return [trial for trial in self.rows if trial.status == "stopped" and trial.connected]

    @cached_property
    def screened(self) -> list[Trial]:
        """The screen's lines with its score, best first. Those of the candidates that passed it are among them."""
        lines = {trial.index: trial for trial in self.lines if trial.status == "screened"}
        return with_scores(rank(lines.values(), self.screen, "screened"), self.screen) if self.screen else []

    @cached_property
    def learners(self) -> list[Trial]:
        """The ranking, without those that come last because they do no better than a constant prediction."""
        if not any(trial.beats_constant for trial in self.ranking()):
            return self.ranking()
        return [trial for trial in self.ranking() if trial.beats_constant is not False]

    @cached_property
    def fronts(self) -> dict[str, list[Trial]]:
        """The front of the score against the search's `front`, the parameters, and any measured latency."""
        fronts = {size: front(self.ranking(), size) for size in self.front_sizes(["parameters", "latency_ms"])}
        return {size: members for size, members in fronts.items() if members and size != self.score.measurement}

    @cached_property
    def seconds(self) -> dict[int, float]:
        """The time of all stages of each candidate, by index."""
        total: dict[int, float] = {}
        for line in self.lines:
            total[line.index] = round(total.get(line.index, 0) + line.seconds, 3)
        return total

    @cached_property
    def judgement(self) -> dict[str, Any] | None:
        """What `gene-nas evaluate` says."""
        return judge(self, self.truth) if self.truth and self.ranking() else None

    @cached_property
    def drawing(self) -> str | None:
        """The space's SVG picture of the winner, if it draws any."""
        return self.space.drawing(self.ranking()[0].arch) if hasattr(self.space, "drawing") else None


def by_index(trials: Sequence[Trial], name: str) -> dict[int, float | None]:
    """Return one measurement of each trial, or its score."""
    return {trial.index: trial.score if name == "score" else trial.value(name) for trial in trials}
