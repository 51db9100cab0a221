"""The funnel: a screen, then ever longer training of ever fewer candidates."""

import math
from dataclasses import dataclass, replace

from gene_nas.criteria import CRITERIA, Criterion
from gene_nas.errors import UserError
from gene_nas.strategy import Strategy
from gene_nas.trial import Status

_SCREEN_SHARE = 1 / 3  # of a time budget, at most


@dataclass(frozen=True)
class Stage:
    """Candidates come with `start` steps of training and leave with `stop`. `status` is theirs if they end here."""

    number: int
    status: Status
    score: str
    start: int
    stop: int
    time_share: float  # of what is left of a time budget when the stage begins
    repeat: int = 0  # above 0, the last stage runs again, from the start and with another seed

    @property
    def criterion(self) -> Criterion:
        return CRITERIA[self.score]

    def survivors(self, entrants: int, finalists: int) -> int:
        if self.status == "screened":
            return min(entrants, finalists)
        return math.ceil(entrants / 2) if self.status == "stopped" else entrants


def plan_stages(strategy: Strategy, total_steps: int) -> list[Stage]:
    """Each halving keeps half the candidates and doubles their steps, up to the recipe's.

    >>> [(s.status, s.stop) for s in plan_stages(Strategy(screen="params", halvings=2), 600)]
    [('screened', 0), ('stopped', 150), ('stopped', 300), ('ok', 600)]
    """
    if not CRITERIA[strategy.score].needs_training:
        total_steps = 0
    if strategy.halvings and total_steps < 2**strategy.halvings:
        raise UserError(
            f"{strategy.halvings} halvings need at least {2**strategy.halvings} steps, and the score "
            f"{strategy.score} trains for {total_steps}: lower --halvings"
        )
    stages = [Stage(0, "screened", strategy.screen, 0, 0, _SCREEN_SHARE)] if strategy.screens else []
    for left in reversed(range(strategy.halvings + 1)):
        start, stop = stages[-1].stop if stages else 0, total_steps // 2**left
        # The first training costs twice as much as each later one, whose candidates have half their steps behind them.
        share = 1 / (left + 1) if start else 2 / (left + 2)
        stages.append(Stage(len(stages), "stopped" if left else "ok", strategy.score, start, stop, share))
    last = stages[-1]
    return stages + [replace(last, number=last.number + r, start=0, repeat=r) for r in range(1, strategy.repeats)]
