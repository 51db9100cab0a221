"""Fitting a `Forest` to a table, on the inputs that its networks get, with scikit-learn's gradient boosting."""

from typing import Any, NamedTuple

import numpy as np
import torch

from gene_nas.metrics.frozen import at_most
from gene_nas.metrics.metric import Candidate
from gene_nas.models.forest import DEPTH, MOST_ROUNDS, Forest, trees_per_round

_MOST_TREES = 1200
_PATIENCE = 25  # rounds
_MOST_ROWS = 100_000
_MOST_CELLS = 10_000_000
_RATE = 0.05  # for the most rounds on `_USUAL_ROWS`
_USUAL_ROWS = 2_500
_HIGHEST_RATE = 0.25
_SHAPE = {"max_depth": DEPTH, "max_leaf_nodes": 24, "min_samples_leaf": 5, "max_features": 0.3, "l2_regularization": 2}
_UNSEEN_CLASS = -30.0  # its logit
_CUT = 0.487  # of the gap between two values; a new value may lie on the middle, where rounding would pick the branch


class _Rows(NamedTuple):
    inputs: np.ndarray
    targets: np.ndarray
    weights: np.ndarray | None


def boost(candidate: Candidate) -> Forest:
    """Return as many rounds of trees as the candidate names, fitted to its training rows."""
    rounds = candidate.params["rounds"]
    train = _rows(candidate, candidate.task.train)
    booster = _booster(candidate, len(train.inputs)).set_params(max_iter=rounds, early_stopping=False)
    booster.fit(*train)
    return as_forest(booster, rounds, candidate.task.outputs, train.inputs)


def boost_while_it_helps(candidate: Candidate) -> Forest | None:
    """Return the rounds of trees that give the lowest loss on the validation rows, or None if those cannot tell."""
    task = candidate.task
    if not task.validation:
        return None
    train = _rows(candidate, task.train)
    held = _rows(candidate, task.validation)
    is_known = np.isin(held.targets, train.targets) | (not task.has_classes)
    if not is_known.any() or np.ptp(train.targets) == 0:
        return None
    weights = None if held.weights is None else held.weights[is_known]
    booster = _booster(candidate, len(train.inputs)).set_params(early_stopping=True, n_iter_no_change=_PATIENCE)
    booster.fit(*train, X_val=held.inputs[is_known], y_val=held.targets[is_known], sample_weight_val=weights)
    rounds = max(1, int(booster.validation_score_.argmax()))
    return as_forest(booster, rounds, task.outputs, train.inputs)


def _rows(candidate: Candidate, samples: Any) -> _Rows:
    task = candidate.task
    samples = at_most(samples, min(_MOST_ROWS, _MOST_CELLS // task.input_shape[0]))
    inputs, targets = next(task.chunks(samples, candidate.recipe, torch.empty(0), len(samples)))
    of_classes = getattr(candidate.loss_fn, "weight", None)
    weights = None if of_classes is None else of_classes.cpu()[targets].numpy()
    return _Rows(inputs.numpy(), targets.numpy().ravel(), weights)


def _booster(candidate: Candidate, rows: int) -> Any:
    """Many classes get fewer rounds, and so larger steps. More rows bear larger steps too."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    rounds = min(MOST_ROUNDS, _MOST_TREES // trees_per_round(candidate.task.outputs))
    rate = _RATE * (MOST_ROUNDS / rounds) ** 0.5 * (rows / _USUAL_ROWS) ** 0.25
    kind = HistGradientBoostingClassifier if candidate.task.has_classes else HistGradientBoostingRegressor
    return kind(learning_rate=min(rate, _HIGHEST_RATE), max_iter=rounds, random_state=candidate.seed, **_SHAPE)


def as_forest(booster: Any, rounds: int, outputs: int, inputs: np.ndarray) -> Forest:
    """Copy the first rounds of a booster, which was fitted to `inputs`. scikit-learn has no public way to its trees."""
    forest = Forest(rounds, outputs)
    known = getattr(booster, "classes_", np.zeros(1, int))
    raised = known[-len(booster._predictors[0]) :]  # of two classes, only the second has trees
    forest.bias[:] = _UNSEEN_CLASS
    forest.bias[known] = 0
    if len(known) == 1 and outputs > 1:
        return forest
    forest.bias[raised] = torch.tensor(booster._baseline_prediction.ravel(), dtype=torch.float32)
    places = raised if forest.trees_per_round > 1 else [0]
    for number, trees in enumerate(booster._predictors[:rounds]):
        for place, tree in zip(places, trees, strict=True):
            _copy_tree(tree.nodes, forest, number * forest.trees_per_round + place)
    _move_between_values(forest, inputs)
    return forest


def _copy_tree(nodes: np.ndarray, forest: Forest, tree: int) -> None:
    """A leaf above the last level becomes a fork whose two sides are that leaf again."""
    level = np.zeros(1, int)
    forks = []
    for _ in range(DEPTH):
        forks.append(nodes[level])
        children = np.stack([nodes["left"][level], nodes["right"][level]], 1)
        level = np.where(nodes["is_leaf"][level, None], level[:, None], children).ravel()
    in_order = np.concatenate(forks)
    forest.feature[tree] = torch.from_numpy(in_order["feature_idx"].astype(np.int64))
    forest.threshold[tree] = torch.from_numpy(in_order["num_threshold"].astype(np.float32))
    forest.leaf[tree] = torch.from_numpy(nodes["value"][level].astype(np.float32))


def _move_between_values(forest: Forest, inputs: np.ndarray) -> None:
    """A threshold may equal a training value, whose branch would then depend on how a runtime rounds the inputs."""
    features = forest.feature.numpy()
    thresholds = forest.threshold.numpy()
    for feature in np.unique(features):
        values = np.unique(inputs[:, feature])
        is_on_it = features == feature
        above = np.searchsorted(values, thresholds[is_on_it], side="right").clip(1, len(values) - 1)
        thresholds[is_on_it] = values[above - 1] + _CUT * (values[above] - values[above - 1])
