"""The 95% intervals of the quality metrics, at a cost that grows with the samples but not with samples times draws."""

from collections.abc import Callable

import numpy as np
import scipy  # its `stats` loads on first use, which takes over a second

_DRAWS = 1_000
_BLOCKS = 2_000
_JACKKNIFE_BLOCKS = 50


def wilson_interval(right: int, samples: int) -> tuple[float, float]:
    """Wilson's interval of a share."""
    low, high = scipy.stats.binomtest(right, samples).proportion_ci(method="wilson")
    return float(low), float(high)


def _middle(estimates: np.ndarray) -> tuple[float, float]:
    low, high = np.quantile(estimates, [0.025, 0.975])
    return float(low), float(high)


def mean_interval(values: np.ndarray) -> tuple[float, float]:
    """The percentile bootstrap interval of a mean. Many values are pooled into random blocks, which are drawn whole."""
    random = np.random.default_rng(0)
    blocks = random.permutation(len(values)) % _BLOCKS
    sums, sizes = np.bincount(blocks, values), np.bincount(blocks)
    drawn = random.integers(len(sums), size=(_DRAWS, len(sums)))
    return _middle(sums[drawn].sum(1) / sizes[drawn].sum(1))


def class_mean_interval(confusion: np.ndarray, of_f1: bool) -> tuple[float, float]:
    """The percentile bootstrap interval of the mean recall or F1 over classes, drawn from the confusion matrix."""
    random = np.random.default_rng(0)
    true, predicted = np.nonzero(confusion)
    samples, classes = confusion.sum(), len(confusion)
    shares, is_right = confusion[true, predicted] / samples, true == predicted
    estimates = []
    for _ in range(np.clip(5_000_000 // len(shares), 100, _DRAWS)):
        counts = random.multinomial(samples, shares)
        right, support = np.bincount(true[is_right], counts[is_right], classes), np.bincount(true, counts, classes)
        total = (support + np.bincount(predicted, counts, classes)) / 2 if of_f1 else support
        estimates.append(np.mean(right[support > 0] / total[support > 0]))
    return _middle(np.array(estimates))


def auc_interval(targets: np.ndarray, probabilities: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """The bootstrap interval of the mean AUC of `labels`, each against the rest.

    To first order an AUC is a mean over samples, of the share of the other side that each sample is ranked right
    against (DeLong's placement values). Drawing from those spares a sort in every draw.
    """
    contributions = np.zeros(len(targets))
    for label in labels:
        _, level = np.unique(probabilities[:, label], return_inverse=True)
        is_member = targets == label
        members, others = (np.bincount(level, side) / side.sum() for side in (is_member, ~is_member))
        others_below, members_above = others.cumsum() - others / 2, 1 - members.cumsum() + members / 2
        auc, share = members @ others_below, is_member.mean()
        influence = np.where(is_member, (others_below[level] - auc) / share, (members_above[level] - auc) / (1 - share))
        contributions += (auc + influence) / len(labels)
    low, high = mean_interval(contributions)
    return max(low, 0.0), min(high, 1.0)


def clustered_interval(
    metric_of: Callable[[np.ndarray], float], clusters: np.ndarray, is_share: bool, sampling_error: float | None
) -> tuple[float, float]:
    """The interval of a metric whose errors are alike within clusters, such as the visits of one patient.

    The jackknife leaves out one cluster at a time, or one random block of them if they are many. Student's t allows
    for there being few. The ends are NaN if fewer than two can be left out.

    Args:
        metric_of: Gives the metric of the samples that a mask marks.
        clusters: A number for each sample.
        is_share: Whether the metric lies between 0 and 1. It then gets Wilson's interval of as many independent
            samples as would be equally uncertain. An error gets an interval that is symmetric in its logarithm.
        sampling_error: For clusters that are periods of time, the standard error that independent samples would give.
            What the periods differ by beyond that is drift. It does not average out, so the interval is then that of
            one more period.
    """
    distinct, numbers = np.unique(clusters, return_inverse=True)
    blocks = np.random.default_rng(0).permutation(len(distinct))[numbers] % _JACKKNIFE_BLOCKS
    estimates = np.array([metric_of(blocks != block) for block in range(blocks.max() + 1)])
    estimates = estimates[np.isfinite(estimates)]
    if len(estimates) < 2:
        return np.nan, np.nan
    value = metric_of(np.ones(len(clusters), bool))
    variance = (len(estimates) - 1) * estimates.var()
    if sampling_error is not None:
        variance += len(estimates) * max(variance - sampling_error**2, 0)
    t = scipy.stats.t.ppf(0.975, len(estimates) - 1)
    if not is_share:
        factor = np.exp(t * variance**0.5 / value) if value else 1.0
        return float(value / factor), float(value * factor)
    is_certain = variance == 0 or value in (0, 1)
    size = len(distinct) if is_certain else value * (1 - value) / variance
    centre = (value + t**2 / (2 * size)) / (1 + t**2 / size)
    margin = t * np.sqrt(value * (1 - value) / size + t**2 / (4 * size**2)) / (1 + t**2 / size)
    return float(max(centre - margin, 0)), float(min(centre + margin, 1))
