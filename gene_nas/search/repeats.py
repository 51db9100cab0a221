"""Candidates that are measured with several seeds or folds: their means, and whether they differ beyond the noise."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import astuple, replace

import numpy as np
import scipy

from gene_nas.scores import GENE_PARTS, Score
from gene_nas.search.ranking import merits
from gene_nas.trial import GeneScore, Trial

_CONFIDENCE = 0.95


def averaged(earlier: Trial, new: Trial) -> Trial:
    """Return `new` with each value the mean over its seed and those of `earlier`. The curve stays the first seed's.

    Gene is taken on the first fold alone, unless the score reads it.
    """
    if new.gene is None:
        new = replace(new, gene=earlier.gene, train_loss=earlier.train_loss, u_sgd=earlier.u_sgd, epochs=earlier.epochs)
    names = [*GENE_PARTS, *new.measures]
    first, last = ({name: trial.value(name) for name in names} for trial in (earlier, new))
    repeats = (*(earlier.repeats or [first]), last)
    means = {name: mean([each.get(name) for each in repeats]) for name in names}
    weights = len(repeats) - 1, 1
    epochs = tuple(
        GeneScore(*np.average([astuple(old), astuple(latest)], axis=0, weights=weights).tolist())
        for old, latest in zip(earlier.epochs, new.epochs, strict=False)  # folds may differ in their epochs
    )
    gene, train_loss, u_sgd = (means.pop(name) for name in GENE_PARTS)
    measures = earlier.measures | means
    joined = replace(new, gene=gene, train_loss=train_loss, u_sgd=u_sgd, measures=measures, epochs=epochs)
    learns = earlier.beats_constant or new.beats_constant
    return replace(joined, curve=earlier.curve, assessment=earlier.assessment, repeats=repeats, beats_constant=learns)


def with_noise(ranking: list[Trial], score: Score) -> list[Trial]:
    """Return the ranking with `deviation` and `within_noise`, over the seeds that all the repeated trials have.

    Candidates share a seed's probe and batches, so each is compared with the best by a paired t-test. A trial that
    the repeats do not show to be worse is within the noise, as is one that was never repeated.
    """
    repeated = [trial for trial in ranking if trial.repeats]
    if not repeated:
        return ranking
    seeds = min(len(trial.repeats) for trial in repeated)
    by_seed = [[replace(t, measures=t.measures | t.repeats[seed]) for t in repeated] for seed in range(seeds)]
    scores = np.transpose([merits(trials, score) for trials in by_seed])
    with np.errstate(invalid="ignore"):  # a score may be minus infinity
        gaps = scores[0] - scores
        margins = scipy.stats.t.ppf((1 + _CONFIDENCE) / 2, seeds - 1) * gaps.std(1, ddof=1) / math.sqrt(seeds)
        worse = ((gaps.mean(1) > margins) | np.isposinf(gaps).all(1)) & bool(ranking[0].repeats)
        deviations = scores.std(1, ddof=1).tolist()
    judged = {
        trial.index: replace(trial, deviation=deviation if math.isfinite(deviation) else None, within_noise=not lost)
        for trial, deviation, lost in zip(repeated, deviations, worse, strict=True)
    }
    return [judged.get(trial.index) or replace(trial, within_noise=True) for trial in ranking]


def mean(values: Sequence[float | None]) -> float | None:
    """Return the mean of a measurement over seeds, or None if any is not finite."""
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if len(known) == len(values) else None
