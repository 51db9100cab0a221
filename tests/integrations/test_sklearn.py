"""The estimators for scikit-learn."""

import pickle
import tempfile

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils import estimator_checks

from gene_nas.integrations.sklearn import GeneClassifier, GeneRegressor

QUICK = {"samples": 2, "steps": 20, "train_flags": {"epochs": 15}, "group": "none", "time": "none"}


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    columns = {"target": random.normal(size=300), "plan": random.choice(["free", "pro", "team"], 300)}
    return pd.DataFrame(columns, index=random.integers(50, size=300))


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning")
def test_a_classifier_keeps_every_label_and_leaves_nothing_behind(frame, tmp_path, monkeypatch, capfd):
    folder = tmp_path / "empty"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    y = frame.plan.map({"free": "null", "pro": "Yes", "team": "yes"})
    y[frame.target > 0.5] = "NA"
    given = frame.copy()
    model = GeneClassifier(**QUICK).fit(frame, y)
    assert frame.equals(given)
    assert model.classes_.tolist() == ["NA", "Yes", "null", "yes"]
    assert model.result_["train_samples"] == len(frame)
    assert model.score(frame, y) > 0.9

    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(copy.predict_proba(frame), model.predict_proba(frame))
    np.testing.assert_array_equal(copy.classes_[copy.predict_proba(frame).argmax(1)], model.predict(frame))
    assert [path for path in folder.iterdir() if not path.name.startswith("torchinductor")] == []
    assert capfd.readouterr() == ("", "")
    with pytest.warns(UserWarning, match="'gold'"):
        model.predict(frame.assign(plan="gold"))
    with pytest.raises(ValueError, match="plan"):
        model.predict(frame[["target"]])


@pytest.mark.slow
def test_a_regressor_takes_few_values_for_quantities_behind_a_sparse_step(frame):
    y = (frame.plan == "pro") * 2 + (frame.target > 0)
    encoder = make_column_transformer((OneHotEncoder(), ["plan"]), remainder="passthrough", sparse_threshold=1)
    pipeline = make_pipeline(encoder, GeneRegressor(**QUICK))
    scores = cross_val_score(pipeline, frame, y, cv=2, error_score="raise")
    assert 0.7 < scores.min() <= scores.max() < 1


def test_flags_of_the_search_are_parameters():
    model = clone(GeneClassifier(samples=3, class_weights=True))
    changed = clone(clone(model).set_params(samples=5, steps=7))
    assert {"samples": 5, "steps": 7, "class_weights": True}.items() <= changed.get_params().items()
    assert "steps" not in model.get_params()
    assert is_classifier(model) and is_regressor(GeneRegressor())


@pytest.mark.parametrize("kind", [GeneClassifier, GeneRegressor])
@pytest.mark.parametrize(
    "check", ["check_parameters_default_constructible", "check_no_attributes_set_in_init", "check_supervised_y_no_nan"]
)
def test_scikit_learns_own_checks(kind, check):
    getattr(estimator_checks, check)(kind.__name__, kind())


def test_mistakes_are_named(frame):
    with pytest.raises(NotFittedError):
        GeneClassifier().predict(frame)
    with pytest.raises(ValueError, match="only one class, 'a'"):
        GeneClassifier().fit(frame, ["a"] * len(frame))
    with pytest.raises(ValueError, match="gap in row 1"):
        GeneClassifier().fit(frame[:3], ["a", None, "b"])
    with pytest.raises(TypeError, match="stepz"):
        GeneClassifier(stepz=3).fit(frame, frame.plan)


@pytest.mark.slow
def test_a_column_that_determines_the_target_is_used(frame):
    quick = QUICK | {"samples": 1, "folds": 1, "ensemble": 1}
    assert GeneRegressor(**quick).fit(frame, 2 * frame.target).score(frame, 2 * frame.target) > 0.9
    assert GeneClassifier(**quick).fit(frame[["plan"]], frame.plan).score(frame[["plan"]], frame.plan) == 1
