"""The stages of a search: a screen, then ever longer training of ever fewer candidates, then repeats."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from gene_nas.errors import UserError
from gene_nas.scores import LATENCY, Score
from gene_nas.search.ranking import by_fronts, distinct, front, merits, rank
from gene_nas.spec import Strategy
from gene_nas.trial import Status, Trial

_SCREEN_SHARE = 1 / 3  # of a time budget, at most
_MOST_UNSCREENED = 1000
_REPLACEMENTS_PER_FINALIST, _FEWEST_REPLACEMENTS = 4, 32


@dataclass(frozen=True)
class Stage:
    """Candidates come with `start` steps of training and leave with `stop`. `status` is theirs if they end here."""

    number: int
    status: Status
    score_name: str
    score: Score
    start: int
    stop: int
    time_share: float  # of what is left of a time budget when the stage begins
    repeat: int = 0  # above 0, the last stage runs again, from the start and with another seed
    fold: int = 0  # on which it trains and validates
    fewest_survivors: int = 1
    front: str | None = None  # all go on that have less of this measurement than every better one

    def survivors(self, entrants: int, finalists: int) -> int:
        if self.status == "screened":
            return min(entrants, finalists)
        return max(math.ceil(entrants / 2), self.fewest_survivors) if self.status == "stopped" else entrants


Promote = Callable[[list[Trial], int], list[Trial] | None]
Admit = Callable[[Stage, list[Trial]], list[Trial]]
_Filter = Callable[[list[Trial]], list[Trial]]


def plan_stages(strategy: Strategy, total_steps: int) -> list[Stage]:
    """Return a strategy's stages. Each halving keeps half the candidates and doubles their steps, up to the recipe's.

    >>> [(s.status, s.stop) for s in plan_stages(Strategy(screen="params", halvings=2), 600)]
    [('screened', 0), ('stopped', 150), ('stopped', 300), ('ok', 600)]
    """
    score, stages = strategy.score_named(strategy.score), []
    if not score.needs_training:
        total_steps = 0
    if strategy.halvings and total_steps < 2**strategy.halvings:
        raise UserError(
            f"{strategy.halvings} halvings need at least {2**strategy.halvings} steps, and the score "
            f"{strategy.score} trains for {total_steps}: lower `halvings`"
        )
    if strategy.screens:
        stages.append(Stage(0, "screened", strategy.screen, strategy.score_named(strategy.screen), 0, 0, _SCREEN_SHARE))
    for left in reversed(range(strategy.halvings + 1)):
        start, stop = stages[-1].stop if stages else 0, total_steps // 2**left
        # The first training costs twice as much as each later one, whose candidates have half their steps behind them.
        share = 1 / (left + 1) if start else 2 / (left + 2)
        stage = Stage(len(stages), "stopped" if left else "ok", strategy.score, score, start, stop, share)
        stages.append(replace(stage, fewest_survivors=strategy.fewest_survivors))
    stages = [replace(stage, front=strategy.front) for stage in stages]
    last = stages[-1]
    for repeat in range(1, strategy.rounds):
        stages.append(replace(last, number=last.number + repeat, start=0, repeat=repeat, fold=repeat % strategy.folds))
    return stages


def run_stages(
    stages: Sequence[Stage],
    candidates: Sequence[Trial],
    finalists: int,
    measure: Callable[[Stage, Sequence[Trial]], Sequence[Trial]],
    promote: Promote = lambda ranking, places: None,
    admit: Admit = lambda stage, survivors: survivors,
    formula: Callable[[str], str] = str,
) -> list[Trial]:
    """Take candidates through the stages, and return those that pass them all, best first.

    `measure(stage, entrants)` gives the entrants' trials at that stage, and must remember them: when a candidate fails
    or breaks a limit after the first stage, the stages run again, and its place goes to the next one.
    `promote(ranking, places)` may choose who goes on from the screen.
    `admit(stage, survivors)` gives those that are worth training further. The next best replace the others.
    `formula(arch)` is the same for equivalent candidates.
    """
    lost: set[int] = set()
    most_lost = max(_REPLACEMENTS_PER_FINALIST * finalists, _FEWEST_REPLACEMENTS)  # else a bad recipe tries them all
    while True:
        entrants = list(candidates)
        for stage in stages:
            trials = measure(stage, entrants)
            fallen = {trial.index for trial in trials if trial.status in ("failed", "over_limit")}
            if stage.number and fallen - lost and len(lost) < most_lost:
                lost |= fallen
                break
            ranking = rank(trials, stage.score, stage.status)
            places = stage.survivors(len(ranking), finalists)
            choose = partial(_survivors, places=places, stage=stage, promote=promote, lost=lost, formula=formula)
            entrants = _admitted([trial for trial in ranking if trial.index not in lost], choose, partial(admit, stage))
        else:
            return entrants


def _admitted(ranking: list[Trial], choose: _Filter, admit: _Filter) -> list[Trial]:
    """Choose from a ranking, and again without those that are not admitted. One that it lacks follows its twin."""
    while True:
        chosen = choose(ranking)
        ranked = {trial.index for trial in ranking}
        asked = [trial for trial in chosen if trial.index in ranked]
        admitted = {trial.index: trial for trial in admit(asked)}
        refused = {trial.index for trial in asked} - admitted.keys()
        if not refused:
            return [admitted.get(trial.index, trial) for trial in chosen]
        ranking = [trial for trial in ranking if trial.index not in refused]


def _survivors(
    ranking: list[Trial], places: int, stage: Stage, promote: Promote, lost: set[int], formula: Callable[[str], str]
) -> list[Trial]:
    """Return those that go on: the best or the space's own choice, and under `front` all that nothing cheaper beats."""
    if stage.status == "screened" and stage.score.distinct:
        ranking = distinct(ranking, formula, stage.front or LATENCY)
    promoted = promote(ranking, places) if stage.status == "screened" else None
    if promoted is None:
        return _best(ranking, places, stage)
    if stage.front:
        for point in front(ranking, stage.front):
            promoted += promote([point], 1) or [point]  # with the twins that the space gives it
    return list({trial.index: trial for trial in promoted if trial.index not in lost}.values())


def _best(ranking: list[Trial], places: int, stage: Stage) -> list[Trial]:
    """Return the first so many. If the score cannot tell the last of them from most others, those all go on."""
    if stage.front and len(ranking) > places:
        return by_fronts(ranking, stage.front, places)
    if len(ranking) <= places or stage.score.tie_break:
        return ranking[:places]
    values = merits(ranking, stage.score)
    tied = values == values[places - 1]
    if not tied[places] or (
        math.isfinite(values[places]) and not tied.all() and tied.sum() <= max(len(ranking) / 2, 2)
    ):
        return ranking[:places]
    if tied.sum() > _MOST_UNSCREENED:
        cause = "the same" if math.isfinite(values[places]) else "not finite"
        raise UserError(
            f"{stage.score_name} is {cause} for {tied.sum():,} of {len(ranking):,} candidates, so it cannot choose "
            "among them: give another `screen`"
        )
    return ranking[:places] + [trial for trial, ties in zip(ranking[places:], tied[places:], strict=True) if ties]
