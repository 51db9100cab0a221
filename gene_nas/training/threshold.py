"""Choosing the threshold between two classes, for the metrics that count a rare class like a common one."""

from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from gene_nas.metrics.validation import Evaluation
from gene_nas.tasks.task import Task

_SUREST = 1e-6  # the least probability whose logit counts
_THRESHOLDS = np.array([float(f"{value:.3g}") for value in expit(np.linspace(-9, 6, 301))])


def _balanced_accuracy(right: np.ndarray, predicted: np.ndarray, actual: np.ndarray) -> np.ndarray:
    return (right / actual).mean(1)


def _macro_f1(right: np.ndarray, predicted: np.ndarray, actual: np.ndarray) -> np.ndarray:
    return (2 * right / (predicted + actual)).mean(1)


# Accuracy is best at one half if the probabilities are true, and AUC has no threshold.
_FORMULAS = {"balanced-accuracy": _balanced_accuracy, "f1": _macro_f1}


def needs_threshold(metric: str, task: Task) -> bool:
    """Return whether the task has two classes, and the metric gains from another threshold than one half."""
    return metric in _FORMULAS and len(task.class_counts() or ()) == 2 and task.outputs <= 2


def best_threshold(metric: str, validation: Evaluation | None) -> float | None:
    """Return the probability of the second class above which to predict it, or None if the samples cannot tell.

    The threshold that scores best on the labels themselves follows the few samples of a rare class. So each sample
    counts by a logistic curve that is fitted to all the labels.

    Args:
        metric: `f1` or `balanced-accuracy`.
        validation: The model's predictions for samples that it has not trained on, and that are no test samples.
    """
    from sklearn.linear_model import LogisticRegression

    if validation is None or validation.predictions is None or validation.targets is None:
        return None
    targets, probabilities = validation.targets, validation.predictions
    if len(np.unique(targets)) < 2 or not np.isfinite(probabilities).all():
        return None
    ordered = np.argsort(probabilities[:, 1])
    positive = probabilities[ordered, 1].astype(float)
    logits = logit(positive.clip(_SUREST, 1 - _SUREST))[:, None]
    shares = LogisticRegression(C=100).fit(logits, targets[ordered]).predict_proba(logits)

    below = positive.searchsorted(_THRESHOLDS, side="right")  # the samples that each threshold gives the first class
    sums = np.vstack([np.zeros(2), shares.cumsum(0)])
    actual = sums[-1]
    right = np.column_stack([sums[below, 0], actual[1] - sums[below, 1]])
    predicted = np.column_stack([below, len(positive) - below])
    scores = _FORMULAS[metric](right, predicted, actual)
    best = _THRESHOLDS[scores == scores.max()]
    return float(best[len(best) // 2])


def at_best_threshold(metric: str, validation: Evaluation) -> Evaluation:
    """Return the evaluation with its classes picked by the threshold that its own samples give."""
    return replace(validation, decision=replace(validation.decision, threshold=best_threshold(metric, validation)))
