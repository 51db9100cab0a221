"""The quality metrics equal their definitions, and their intervals those of a plain bootstrap."""

import dataclasses
import json
import math
import subprocess
import sys

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.ensemble import HistGradientBoostingRegressor

from gene_nas.metrics.quality import QUALITY_METRICS, assess, boosted_tree_predictions, constant_predictions

pytestmark = pytest.mark.filterwarnings("error")


def problem(name, samples, shares=(0.6, 0.0, 0.3, 0.1)):
    random = np.random.default_rng(0)
    if not QUALITY_METRICS[name].for_classes:
        targets = random.lognormal(size=samples)
        return targets, targets + random.normal(size=samples)
    targets = random.choice(len(shares), samples, p=shares)
    logits = np.eye(len(shares))[targets] + random.normal(size=(samples, len(shares))).round()  # with ties
    return targets, softmax(logits, axis=1).round(6)


def oracle(name, targets, predictions):
    if name in ("rmse", "mae"):
        errors = np.abs(targets - predictions)
        return errors.mean() if name == "mae" else math.sqrt((errors**2).mean())
    chosen = predictions.argmax(1)
    if name == "accuracy":
        return (chosen == targets).mean()
    values = []
    for label in set(targets):
        member, right = targets == label, ((targets == label) & (chosen == label)).sum()
        if name == "auc":
            values.append((np.sign(predictions[member, label, None] - predictions[~member, label]).mean() + 1) / 2)
        else:
            values.append(
                2 * right / (member.sum() + (chosen == label).sum()) if name == "f1" else right / member.sum()
            )
    return np.mean(values)


@pytest.mark.parametrize("name", QUALITY_METRICS)
@pytest.mark.parametrize(("samples", "shares"), [(300, (0.6, 0.0, 0.3, 0.1)), (300, (0.8, 0.2))])
def test_the_value_and_its_interval_match_the_oracle(name, samples, shares):
    targets, predictions = problem(name, samples, shares)
    result = assess(name, targets, predictions)
    assert result.value == pytest.approx(oracle(name, targets, predictions))
    assert result == assess(name, targets, predictions)
    draws = np.random.default_rng(1).integers(samples, size=(1000, samples))
    low, high = np.quantile([oracle(name, targets[rows], predictions[rows]) for rows in draws], [0.025, 0.975])
    assert (result.low, result.high) == pytest.approx((low, high), abs=0.1 * (high - low))


def test_pooling_many_samples_keeps_the_interval():
    targets, predictions = problem("mae", 50_000)
    result = assess("mae", targets, predictions)
    assert result.high - result.low == pytest.approx(3.92 * np.abs(targets - predictions).std() / 50_000**0.5, rel=0.1)


def test_classes_get_recall_and_confusion_that_json_holds():
    result = assess("f1", np.array([0, 0, 2]), np.eye(3)[[0, 1, 2]])
    stored = json.loads(json.dumps(dataclasses.asdict(result), allow_nan=False))
    assert (stored["recall"], stored["support"]) == ([0.5, None, 1.0], [2, 0, 1])
    assert stored["confusion"] == [[1, 1, 0], [0, 0, 0], [0, 0, 1]]


@pytest.mark.parametrize("name", QUALITY_METRICS)
def test_an_undefined_value_is_nan(name):
    targets, predictions = problem(name, 5)
    assert math.isnan(assess(name, targets[:0], predictions[:0]).value)
    assert math.isnan(assess(name, targets, predictions * np.nan).low)
    assert math.isnan(assess(name, targets[:1], predictions[:1]).value) == (name == "auc")


@pytest.mark.parametrize("name", QUALITY_METRICS)
def test_no_constant_beats_the_constant_baseline(name):
    metric, (targets, _) = QUALITY_METRICS[name], problem(name, 101)
    value = metric.compute(targets, constant_predictions(name, targets, 101, 4 if metric.for_classes else None))
    if metric.for_classes:
        assert value >= max(oracle(name, targets, np.tile(row, (101, 1))) for row in np.eye(4)) - 1e-12
    else:
        assert value <= min(oracle(name, targets, constant) for constant in np.linspace(0, 3, 301)) + 1e-12


def test_the_trees_are_scikit_learns():
    x = np.random.default_rng(0).normal(size=(100, 2))
    expected = HistGradientBoostingRegressor(random_state=0).fit(x, x[:, 0]).predict(x)
    np.testing.assert_array_equal(boosted_tree_predictions(x, x[:, :1], x, None, None), expected[:, None])


def test_the_trees_bear_rare_classes_many_categories_and_empty_columns():
    towns = np.random.default_rng(0).integers(0, 300, 10_500).astype(float)
    x, y = np.column_stack([towns, np.full(len(towns), np.nan)]), (towns % 2).astype(int)
    y[0] = 3
    probabilities = boosted_tree_predictions(x, y, x, [True, False], classes=5, balanced=True)
    np.testing.assert_allclose(probabilities.sum(1), 1)
    assert not probabilities[:, [2, 4]].any() and (probabilities.argmax(1) == y).mean() > 0.85
    assert boosted_tree_predictions(x[:3], [1, 1, 1], x[:1], None, classes=2).tolist() == [[0, 1]]


def test_the_names_load_without_numpy():
    code = "import sys, gene_nas.metrics.quality; print({'numpy', 'sklearn', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["accuracy", "rmse"])
def test_an_interval_over_clusters_covers_the_truth_where_the_plain_one_does_not(name):
    random = np.random.default_rng(0)
    clusters = np.repeat(np.arange(12), 20)
    covered = np.zeros(2)
    for _ in range(40):
        errors = 0.8 * random.normal(size=12)[clusters] + 0.6 * random.normal(size=240)
        predictions, truth = (errors, 1.0) if name == "rmse" else (np.eye(2)[(errors > 0).astype(int)], 0.5)
        results = (assess(name, np.zeros(240), predictions, each) for each in (None, clusters))
        covered += [result.low <= truth <= result.high for result in results]
    assert covered[0] < 30 and covered[1] >= 35


def test_no_errors_in_few_clusters_prove_little_and_one_cluster_gives_no_interval():
    targets = np.arange(200) % 2
    assert assess("accuracy", targets, np.eye(2)[targets], np.arange(200) // 20).low < 0.75
    alone = assess("accuracy", targets, np.eye(2)[targets], np.zeros(200))
    assert alone.value == 1 and math.isnan(alone.low) and math.isnan(alone.high)


def test_an_interval_over_periods_allows_for_their_drift_and_for_no_more():
    periods = np.repeat(np.arange(10), 100)
    steady = np.tile(np.random.default_rng(0).normal(size=100), 10)
    assert assess("mae", np.zeros(1000), steady, periods, True) == assess("mae", np.zeros(1000), steady)
    growing = steady * (1 + periods / 5)
    last = np.abs(growing[-100:]).mean()
    groups, drifting = (assess("mae", np.zeros(1000), growing, periods, each) for each in (False, True))
    assert groups.high < last < drifting.high
