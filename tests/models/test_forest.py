"""Boosted trees as a torch module, against scikit-learn's own predictions."""

import numpy as np
import pytest
import torch
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from gene_nas.models.forest import DEPTH, forest_arch, forests
from gene_nas.search.boosting import as_forest
from search_spaces import NetworkShape, TaskShape

ROUNDS = 5
SHAPE = {"max_iter": ROUNDS + 2, "max_depth": DEPTH, "max_leaf_nodes": 24, "min_samples_leaf": 3}


def rows():
    """The first column has more values than the booster has bins, and many ties, so its edges fall on values."""
    random = np.random.default_rng(0)
    inputs = random.normal(size=(900, 4)).astype(np.float32)
    inputs[:, 0] = random.integers(0, 300, len(inputs)) / 7
    inputs[:, 1] = inputs[:, 1] > 0
    inputs[:, 3] = 1
    return inputs, np.sin(inputs[:, 0]) + inputs[:, 1] * inputs[:, 2]


def test_a_forest_gives_the_boosters_numbers_however_its_inputs_are_rounded():
    inputs, targets = rows()
    booster = HistGradientBoostingRegressor(**SHAPE).fit(inputs, targets)
    forest = as_forest(booster, ROUNDS, 1, inputs)
    expected = list(booster.staged_predict(inputs))[ROUNDS - 1]
    for given in (inputs, np.nextafter(inputs, np.inf), np.nextafter(inputs, -np.inf)):
        np.testing.assert_allclose(forest(torch.from_numpy(given))[:, 0], expected, atol=1e-5)


@pytest.mark.parametrize(("outputs", "seen"), [(2, [0, 1]), (3, [0, 1, 2]), (5, [0, 2, 4]), (4, [1, 3]), (2, [1])])
def test_a_forest_gives_the_boosters_probabilities_and_none_to_unseen_classes(outputs, seen):
    inputs, targets = rows()
    labels = np.array(seen)[targets.argsort().argsort() * len(seen) // len(targets)]
    booster = HistGradientBoostingClassifier(**SHAPE).fit(inputs, labels)
    expected = np.zeros((len(inputs), outputs))
    expected[:, seen] = list(booster.staged_predict_proba(inputs))[ROUNDS - 1][:, : len(seen)]
    logits = as_forest(booster, ROUNDS, outputs, inputs)(torch.from_numpy(inputs))
    np.testing.assert_allclose(logits.softmax(1), expected, atol=1e-5)


def test_an_unfitted_forest_takes_many_paths_so_that_it_is_timed_like_a_fitted_one():
    forest = forests(TaskShape((4,), 1)).build(forest_arch(ROUNDS), NetworkShape())
    assert forest.feature.unique().tolist() == [0, 1, 2, 3]
    assert len(forest(torch.randn(50, 4)).unique()) > 25
