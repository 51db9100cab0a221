"""How good predictions are: the quality metrics, their uncertainty, and two baselines to compare them with.

The command line reads the metrics' names for its help, so NumPy and scikit-learn are imported only when needed.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gene_nas.errors import require_choice

if TYPE_CHECKING:
    import numpy as np

_STANDARD_ERRORS_WIDE = 3.92  # a 95% interval


@dataclass(frozen=True)
class QualityMetric:
    """A measure of how well predictions match their targets.

    Attributes:
        label: The name to show.
        higher_is_better: Whether it is a share from 0 to 1, as against an error.
        for_classes: Whether it judges class probabilities, as against numbers.
        formula: The function of a non-empty array of targets and their finite predictions.
        ranks: Whether it judges the order of the probabilities, as against the classes that are picked by them.
    """

    label: str
    higher_is_better: bool
    for_classes: bool
    formula: Callable[[np.ndarray, np.ndarray], float]
    ranks: bool = False

    def compute(self, targets: np.ndarray, predictions: np.ndarray, factors: Sequence[float] | None = None) -> float:
        """Return the metric, or NaN where it is undefined or a prediction is not finite.

        Args:
            targets: Class numbers, or numbers of any shape.
            predictions: Probabilities of shape (samples, classes), or numbers of the targets' shape.
            factors: What each class's probability is multiplied by before the greatest is picked.

        Example:
            >>> QUALITY_METRICS["accuracy"].compute([0, 1], [[0.9, 0.1], [0.6, 0.4]])
            0.5
        """
        import numpy as np

        targets, predictions = _as_arrays(targets, predictions, self.for_classes)
        if targets.size == 0 or not (np.isfinite(predictions).all() and np.isfinite(targets).all()):
            return math.nan
        if factors and not self.ranks:
            predictions = predictions * np.array(factors)
        with warnings.catch_warnings(action="ignore"):  # scikit-learn remarks on classes with few samples
            return float(self.formula(targets, predictions))


def _as_arrays(targets: np.ndarray, predictions: np.ndarray, for_classes: bool) -> tuple[np.ndarray, np.ndarray]:
    import numpy as np

    if for_classes:
        predictions = np.asarray(predictions)
        return np.asarray(targets, np.int64).ravel(), predictions.reshape(-1, predictions.shape[-1])
    targets = np.asarray(targets, np.float64)
    return targets, np.asarray(predictions, np.float64).reshape(targets.shape)


def _present(targets: np.ndarray) -> np.ndarray:
    import numpy as np

    return np.flatnonzero(np.bincount(targets))


def _accuracy(targets: np.ndarray, probabilities: np.ndarray) -> float:
    from sklearn.metrics import accuracy_score

    return accuracy_score(targets, probabilities.argmax(1))


def _balanced_accuracy(targets: np.ndarray, probabilities: np.ndarray) -> float:
    from sklearn.metrics import recall_score

    return recall_score(targets, probabilities.argmax(1), labels=_present(targets), average="macro")


def _f1(targets: np.ndarray, probabilities: np.ndarray) -> float:
    from sklearn.metrics import f1_score

    return f1_score(targets, probabilities.argmax(1), labels=_present(targets), average="macro", zero_division=0)


def _ranked_classes(targets: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """The classes whose AUCs are averaged. Of two classes one is enough, since they mirror each other."""
    return _present(targets)[1:] if probabilities.shape[1] == 2 else _present(targets)


def _auc(targets: np.ndarray, probabilities: np.ndarray) -> float:
    from sklearn.metrics import roc_auc_score

    if len(_present(targets)) < 2:
        return math.nan
    labels = _ranked_classes(targets, probabilities)
    return sum(roc_auc_score(targets == label, probabilities[:, label]) for label in labels) / len(labels)


def _rmse(targets: np.ndarray, predictions: np.ndarray) -> float:
    from sklearn.metrics import root_mean_squared_error

    return root_mean_squared_error(targets.ravel(), predictions.ravel())


def _mae(targets: np.ndarray, predictions: np.ndarray) -> float:
    from sklearn.metrics import mean_absolute_error

    return mean_absolute_error(targets.ravel(), predictions.ravel())


QUALITY_METRICS: dict[str, QualityMetric] = {
    "accuracy": QualityMetric("accuracy", True, True, _accuracy),
    "balanced-accuracy": QualityMetric("balanced accuracy", True, True, _balanced_accuracy),
    "f1": QualityMetric("macro F1", True, True, _f1),
    "auc": QualityMetric("AUC", True, True, _auc, ranks=True),
    "rmse": QualityMetric("RMSE", False, False, _rmse),
    "mae": QualityMetric("MAE", False, False, _mae),
}
"""The metrics by name.

Balanced accuracy, F1 and AUC (each class against the rest) are unweighted means over the classes that occur among the
targets, also where there are two. RMSE and MAE pool all the numbers of a target that has several.
"""


@dataclass(frozen=True)
class Assessment:
    """A metric's value on held-out samples, with its uncertainty and the results of each class.

    Attributes:
        metric: The metric's name.
        value: Its value, which is NaN where it is undefined, as the interval then is.
        low: The lower end of its 95% interval.
        high: The upper end.
        samples: The number of samples.
        recall: Each class's share of samples that were predicted right, or None for a class without samples.
        support: Each class's number of samples.
        confusion: The counts of samples, with a row for each true class and a column for each predicted one.
    """

    metric: str
    value: float
    low: float
    high: float
    samples: int
    recall: list[float | None] | None = None
    support: list[int] | None = None
    confusion: list[list[int]] | None = None


def assess(
    metric_name: str,
    targets: np.ndarray,
    predictions: np.ndarray,
    clusters: np.ndarray | None = None,
    are_periods: bool = False,
    factors: Sequence[float] | None = None,
) -> Assessment:
    """Compute a metric with its 95% interval: Wilson's for accuracy, and a seeded bootstrap's for the others.

    Args:
        metric_name: A key of ``QUALITY_METRICS``.
        targets: Class numbers, or numbers of any shape.
        predictions: Probabilities of shape (samples, classes), or numbers of the targets' shape.
        clusters: A number for each sample, if those that share one may err alike. The interval then widens to the
            jackknife's over the clusters. One cluster alone gives no interval.
        are_periods: Whether the clusters follow each other in time. The interval then allows for their drift.
        factors: What each class's probability is multiplied by before the greatest is picked.

    Raises:
        UserError: The metric is unknown.

    Example:
        >>> result = assess("accuracy", [0, 1, 1, 1], [[1, 0], [1, 0], [0, 1], [0, 1]])
        >>> result.value, round(result.low, 2), round(result.high, 2), result.confusion
        (0.75, 0.3, 0.95, [[1, 0], [1, 2]])
    """
    import numpy as np

    from gene_nas.metrics import intervals

    require_choice("metric", metric_name, tuple(QUALITY_METRICS))
    metric = QUALITY_METRICS[metric_name]
    targets, predictions = _as_arrays(targets, predictions, metric.for_classes)
    value, samples = metric.compute(targets, predictions, factors), len(targets)
    recall = support = confusion = None
    if metric.for_classes:
        classes = predictions.shape[1]
        picked = (predictions * np.array(factors or 1)).argmax(1)
        counts = np.bincount(targets * classes + picked, minlength=classes**2).reshape(classes, classes)
        support, confusion = counts.sum(1).tolist(), counts.tolist()
        recall = [confusion[label][label] / count if count else None for label, count in enumerate(support)]

    if not math.isfinite(value):
        return Assessment(metric_name, value, math.nan, math.nan, samples, recall, support, confusion)
    if metric_name == "accuracy":
        low, high = intervals.wilson_interval(int(counts.trace()), samples)
    elif metric_name == "auc":
        low, high = intervals.auc_interval(targets, predictions, _ranked_classes(targets, predictions))
    elif metric.for_classes:
        low, high = intervals.class_mean_interval(counts, of_f1=metric_name == "f1")
    else:
        power = 2 if metric_name == "rmse" else 1
        errors = (np.abs(predictions - targets) ** power).reshape(samples, -1).mean(1)
        low, high = (end ** (1 / power) for end in intervals.mean_interval(errors))
    if clusters is not None:
        sampling_error = (high - low) / _STANDARD_ERRORS_WIDE if are_periods else None
        wide = intervals.clustered_interval(
            lambda kept: metric.compute(targets[kept], predictions[kept], factors),
            clusters,
            metric.higher_is_better,
            sampling_error,
        )
        low = float(np.minimum(low, wide[0]))
        high = float(np.maximum(high, wide[1]))
    return Assessment(metric_name, value, min(low, value), max(high, value), samples, recall, support, confusion)


def constant_predictions(metric_name: str, training_targets: np.ndarray, count: int, classes: int | None) -> np.ndarray:
    """Predict the best constant for a metric: the classes' shares, the mean for RMSE, or the median for MAE.

    Args:
        metric_name: A key of ``QUALITY_METRICS``.
        training_targets: The targets to take the constant from.
        count: The number of predictions.
        classes: The number of classes, or None for numbers.

    Example:
        >>> constant_predictions("mae", [1, 2, 9], 2, None).tolist()
        [2.0, 2.0]
    """
    import numpy as np

    require_choice("metric", metric_name, tuple(QUALITY_METRICS))
    targets = np.asarray(training_targets, np.float64)
    if classes is not None:
        constant = np.bincount(targets.astype(np.int64).ravel(), minlength=classes) / targets.size
    else:
        constant = np.median(targets, axis=0) if metric_name == "mae" else targets.mean(axis=0)
    return np.repeat(np.asarray(constant)[None], count, axis=0)


def boosted_tree_predictions(
    train_x: np.ndarray,
    train_y: np.ndarray,
    x: np.ndarray,
    categorical: Sequence[bool] | None,
    classes: int | None,
    balanced: bool = False,
) -> np.ndarray:
    """Fit scikit-learn's default histogram gradient boosting, seeded, and predict with it.

    Args:
        train_x: The training matrix of shape (rows, columns), with NaN for gaps.
        train_y: Its class numbers, or its numbers.
        x: The rows to predict.
        categorical: Whether each column holds categories, or None if none does.
        classes: The number of classes, or None for numbers.
        balanced: Whether to weight the classes so that each counts alike.

    Returns:
        Probabilities with a column for every class, trained on or not, or numbers shaped like those of `train_y`.

    Example:
        >>> boosted_tree_predictions([[0], [1]] * 50, [0, 2] * 50, [[1]], None, classes=3).round(2).tolist()
        [[0.0, 0.0, 1.0]]
    """
    import numpy as np
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    train_y = np.asarray(train_y)
    train_x, x, is_category = _for_trees(train_x, x, categorical)
    settings = {"categorical_features": is_category if is_category.any() else None, "random_state": 0}
    if classes is None:
        greatest = float(np.abs(train_y).max())
        unit = 1.0 if 1e-15 < greatest < 1e15 else greatest or 1.0  # the trees' gradients are float32
        outputs = train_y.reshape(len(train_y), -1).T / unit
        predictions = [HistGradientBoostingRegressor(**settings).fit(train_x, y).predict(x) for y in outputs]
        return unit * np.stack(predictions, axis=1).reshape(len(x), *train_y.shape[1:])

    train_y = train_y.astype(np.int64).ravel()
    counts = np.bincount(train_y, minlength=classes)
    if np.count_nonzero(counts) == 1:
        return constant_predictions("accuracy", train_y, len(x), classes)
    if len(train_y) > 10_000 and (lone := counts[train_y] == 1).any():
        # From this size on the trees stop early, by a stratified split that needs two rows of each class.
        train_x, train_y = np.concatenate([train_x, train_x[lone]]), np.concatenate([train_y, train_y[lone]])
    trees = HistGradientBoostingClassifier(class_weight="balanced" if balanced else None, **settings)
    probabilities = np.zeros((len(x), classes))
    probabilities[:, np.flatnonzero(counts)] = trees.fit(train_x, train_y).predict_proba(x)
    return probabilities


def _for_trees(
    train_x: np.ndarray, x: np.ndarray, categorical: Sequence[bool] | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Both matrices as the trees accept them, with no empty column and 255 categories at most, and their mask."""
    import numpy as np

    train_x, x = (np.array(rows, np.float64).reshape(len(rows), -1) for rows in (train_x, x))
    is_category = np.zeros(x.shape[1], bool) if categorical is None else np.array(categorical, bool)
    train_x[:, np.isnan(train_x).all(0)] = 0
    for column in np.flatnonzero(is_category):
        levels, counts = np.unique(train_x[~np.isnan(train_x[:, column]), column], return_counts=True)
        commonest = levels[np.argsort(-counts, kind="stable")[:255]]
        for matrix in (train_x, x):
            matrix[~np.isin(matrix[:, column], commonest), column] = np.nan
    return train_x, x, is_category


def within_interval(value: float | None, assessment: Mapping[str, Any]) -> bool:
    """Return whether a value lies in the 95% interval of a stored assessment."""
    low, high = assessment["low"], assessment["high"]
    return None not in (value, low, high) and low <= value <= high
