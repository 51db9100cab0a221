"""The only place where candidates are compared."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, replace

import numpy as np
import scipy  # its `stats` loads on first use, which takes over a second

from gene_nas.scores import ESTIMATED_LATENCY, LATENCY, Portfolio, Score
from gene_nas.trial import Trial


def merits(trials: Sequence[Trial], score: Score) -> np.ndarray:
    """Return the score of each trial, with higher always better.

    A missing measurement is the worst of its kind, as is a zero under a logarithm. A trial with no finite measurement
    at all has minus infinity, under ranks too.
    """
    if isinstance(score, Portfolio):
        return _best_places(trials, score.members)
    total, is_measured = np.zeros(len(trials)), np.zeros(len(trials), bool)
    for name, weight in score.weights.items():
        term = np.array([trial.value(name) for trial in trials], dtype=float)
        if score.over == "logarithms":
            term = np.log(np.where(term > 0, term, math.nan))
        is_measured |= ~np.isnan(term)
        term = np.where(np.isnan(term), -math.inf, np.sign(weight) * term)
        if name in score.margins:
            term = np.minimum(term, term.max(initial=-math.inf) - score.margins[name])
        if score.sums_ranks:
            term = scipy.stats.rankdata(term) / len(term)
        if weight:
            total += abs(weight) * (np.log(term) if score.over == "log ranks" else term)
    return np.where(is_measured, total, -math.inf)


def _best_places(trials: Sequence[Trial], scores: Sequence[Score]) -> np.ndarray:
    """Return minus each trial's best place by any of the scores. An earlier score's first is ahead of a later one's."""
    best = np.full(len(trials), -math.inf)
    for turn, score in enumerate(scores):
        values = merits(trials, score)
        places = scipy.stats.rankdata(-values) + turn / len(scores)
        best = np.maximum(best, np.where(values > -math.inf, -places, -math.inf))
    return best


def with_scores(trials: Sequence[Trial], score: Score) -> list[Trial]:
    """Return the trials with `score` filled in as readers meet it: Gene as it is, not negated. None is not finite."""
    name = score.measurement
    values = [t.value(name) for t in trials] if name else (score.sign * merits(trials, score)).tolist()
    finite = (value if value is not None and math.isfinite(value) else None for value in values)
    return [t if t.score == value else replace(t, score=value) for t, value in zip(trials, finite, strict=True)]


def rank(trials: Iterable[Trial], score: Score, status: str = "ok") -> list[Trial]:
    """Return the trials of this status, best first.

    A model that cannot learn has a tiny U_sgd, and so a good Gene. A disconnected cell is therefore left out, and
    whatever does no better than a constant prediction comes after all that do.
    """
    eligible = sorted((t for t in trials if t.status == status and t.connected), key=lambda trial: trial.index)
    keys = [-merits(eligible, score)]
    if any(trial.beats_constant for trial in eligible):
        keys.append(np.array([trial.beats_constant is False for trial in eligible]))
    if score.tie_break:
        keys.insert(0, -merits(eligible, Score({score.tie_break: -1})))
    return [eligible[place] for place in np.lexsort(keys)]


def within(limits: Mapping[str, float], trial: Trial) -> bool:
    """Return whether a trial keeps these limits. A measurement that is not finite does not."""
    return all((value := trial.value(name)) is not None and value <= limit for name, limit in limits.items())


def expected(trial: Trial, name: str) -> float | None:
    """Return a measurement, or for a latency that has not been timed its estimate."""
    if name == LATENCY and LATENCY not in trial.measures:
        return trial.value(ESTIMATED_LATENCY)
    return trial.value(name)


def front(ranking: Iterable[Trial], size: str) -> list[Trial]:
    """Return the trials that have less of `size`, such as `parameters`, than all that rank above them."""
    smallest, members = math.inf, []
    for trial in ranking:
        if (value := expected(trial, size)) is not None and value < smallest:
            smallest = value
            members.append(trial)
    return members


def by_fronts(ranking: Sequence[Trial], size: str, fewest: int) -> list[Trial]:
    """Return a ranking's whole front. If that has fewer than `fewest`, the fronts of the others fill it up."""
    chosen = {trial.index for trial in front(ranking, size)}
    while len(chosen) < fewest and (behind := front((t for t in ranking if t.index not in chosen), size)):
        chosen.update(trial.index for trial in behind[: fewest - len(chosen)])
    return [trial for trial in ranking if trial.index in chosen]


def distinct(ranking: Iterable[Trial], formula: Callable[[str], str], size: str) -> list[Trial]:
    """Return one trial for each formula, at the place of its best: the first of those with the least of `size`."""
    equivalents: dict[str, list[Trial]] = {}
    for trial in ranking:
        equivalents.setdefault(formula(trial.arch), []).append(trial)
    return [min(trials, key=lambda trial: expected(trial, size) or 0) for trials in equivalents.values()]


def at_epoch(trial: Trial, epoch: int) -> Trial:
    """Return the trial with the Gene that it had after that epoch, counted from 1."""
    return replace(trial, **asdict(trial.epochs[epoch - 1]), repeats=()) if trial.status == "ok" else trial
