"""True probabilities under class weights, the class that is picked, and the labels and numbers that come back."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score, f1_score, log_loss
from torch import nn

from gene_nas import Task, export_model, load_model, predict, run_search, train_model, write_report
from gene_nas.metrics.validation import Evaluation
from gene_nas.models.onnx_file import onnx_file
from gene_nas.models.onnx_graph import open_session
from gene_nas.models.predictor import make_predictor
from gene_nas.storage.model_file import input_formats
from gene_nas.tasks.classes import Decision
from gene_nas.tasks.interface import Interface
from gene_nas.training.threshold import best_threshold
from search_spaces import TaskShape


def linear(trial, task):
    trial.suggest_categorical("kind", ["linear"])
    model = nn.Sequential(nn.Flatten(), nn.LazyLinear(task.outputs))
    return model, torch.optim.Adam(model.parameters(), 0.1)


def train(data, out, **flags):
    return train_model({"kind": "linear"}, linear, data, out=out, batch_size=256, **{"epochs": 8} | flags)


def rare(count, seed=0):
    """Inputs, and whether each sample is of a class that about one in twelve has."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(count, 2)).astype(np.float32)
    return x, random.random(count) < 1 / (1 + np.exp(3 - 1.2 * x[:, 0]))


@pytest.fixture(autouse=True)
def no_program(monkeypatch):
    monkeypatch.setattr("gene_nas.search.winner._export", lambda *_: "skipped")


@pytest.mark.slow
def test_a_tables_probabilities_are_true_under_class_weights_in_every_form(tmp_path):
    x, y = rare(4000)
    table = pd.DataFrame(x, columns=["a", "b"]).assign(y=np.where(y, 7, 3))
    known, new = table[:2000], table[2000:]
    trained = train(known, tmp_path / "model", target="y", test=new, class_weights=True, group="none", time="none")
    result = predict(trained.path, new, space=linear)
    assert [(type(label), label) for label in result.class_names] == [(int, 3), (int, 7)]
    assert result.probabilities[:, 1].mean() == pytest.approx(y.mean(), rel=0.2)
    assert balanced_accuracy_score(new.y, result.predictions) > 0.68  # the weights still decide
    assert trained.result["test_loss"] == pytest.approx(log_loss(new.y, result.probabilities), rel=1e-4)
    assert trained.result["accuracy"] == pytest.approx(100 * np.mean(new.y == result.predictions))
    assert trained.result["quality"]["value"] == pytest.approx(np.mean(new.y == result.predictions))

    model = load_model(trained.path, linear)
    assert [model.class_names[each] for each in model.classify(model(model.encode(new)))] == result.predictions
    session = open_session(export_model(trained, tmp_path / "model.onnx").path.read_bytes())
    (numbers,) = session.get_inputs()
    kind = np.float64 if "double" in numbers.type else np.float32
    logits, picked = session.run(None, {numbers.name: new[["a", "b"]].to_numpy(kind)})
    np.testing.assert_allclose(torch.from_numpy(logits).softmax(1), result.probabilities, atol=1e-5)
    assert np.array([3, 7])[picked].tolist() == result.predictions


@pytest.mark.slow
def test_a_threshold_is_chosen_without_the_test_rows_and_used_everywhere(tmp_path):
    x, y = rare(3000)
    table = pd.DataFrame(x, columns=["<b>a</b>", "b"]).assign(y=y)
    known, new = table[:2000], table[2000:]
    flags = {"metric": "balanced-accuracy", "group": "none", "time": "none", "workers": 1}
    run = run_search(linear, known, target="y", test=new, steps=60, out=tmp_path / "run", **flags)
    assert run[0].assessment["value"] > 0.65

    trained = train_model(run, linear, known, test=new, epochs=3, out=tmp_path / "model")
    threshold = trained.result["threshold"]
    result = predict(trained.path, new, space=linear)
    assert result.predictions == (result.probabilities[:, 1] > threshold).tolist()
    assert trained.result["quality"]["value"] == pytest.approx(balanced_accuracy_score(new.y, result.predictions))
    assert trained.result["quality"]["value"] > 0.65
    other = train_model(run, linear, known, test=new.assign(y=~new.y), epochs=3, out=tmp_path / "other")
    assert other.result["threshold"] == threshold

    write_report([run.path, trained.path], out=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert f"is above {threshold:g}" in page
    assert "&lt;b&gt;a&lt;/b&gt;" in page and "<b>a</b>" not in page
    assert list(trained.result["importances"]["columns"]) == ["<b>a</b>", "b"]


def as_images(x):
    return (128 + 30 * x[:, :1, None] + np.random.default_rng(0).normal(size=(len(x), 4, 4))).astype(np.uint8)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["tensors", "images", "weight", "pos_weight"])
def test_other_tasks_have_true_probabilities_too(tmp_path, kind):
    x, y = rare(1500)
    flags = {"class_weights": True}
    data = x, y
    if kind == "images":
        x = as_images(x)
        data, flags = (x, y), flags | {"augment": False, "lr": 0.01}
    if kind == "weight":
        data, flags = Task((x, y), loss_fn=nn.CrossEntropyLoss(torch.tensor([1.0, 10.0]))), {}
    if kind == "pos_weight":
        data, flags = Task((x, y[:, None]), loss_fn=nn.BCEWithLogitsLoss(pos_weight=torch.tensor(10.0))), {}
    result = predict(train(data, tmp_path, **flags), x)
    assert result.probabilities[:, 1].mean() == pytest.approx(y.mean(), rel=0.3)
    assert balanced_accuracy_score(y, result.predictions) > 0.65
    assert {type(label) for label in result.predictions} == {bool}


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1e42, 1e-46])
def test_a_target_beyond_float32_is_predicted_in_its_own_units(tmp_path, unit):
    table = pd.DataFrame(rare(600)[0], columns=["a", "b"]).astype(float)
    trained = train(table.assign(y=unit * (5 + table.a + table.b)), tmp_path, target="y", epochs=20)
    predictions = np.array(predict(trained.path, table, space=linear).predictions)
    assert np.abs(predictions / unit - (5 + table.a + table.b)).mean() < 0.2


@pytest.mark.parametrize(("outputs", "gives"), [(2, "logits"), (1, "logits"), (1, "probability")])
def test_the_onnx_file_applies_the_threshold(outputs, gives):
    network = nn.Sequential(nn.Linear(2, outputs), nn.Sigmoid() if gives == "probability" else nn.Identity())
    shape, decision = TaskShape((2,), outputs), Decision(threshold=0.3)
    model = make_predictor(network, Interface(shape=shape, gives=gives, class_names=["a", "b"], decision=decision))
    x = 3 * torch.randn(200, 2)
    file = onnx_file(model, input_formats(x))
    values, picked = map(torch.from_numpy, open_session(file.content).run(None, {"input": x.numpy()}))
    second = values.softmax(1)[:, 1] if outputs == 2 else values[:, 0].sigmoid() if gives == "logits" else values[:, 0]
    assert ((second > 0.3) & (second < 0.5)).any()
    assert picked.tolist() == (second > 0.3).tolist() == model.classify(model(x)).tolist()
    assert file.metadata["threshold"] == 0.3


def evaluation(targets, second):
    return Evaluation(0, 0, np.column_stack([1 - second, second]), targets.astype(int))


@pytest.mark.parametrize("sureness", [1, 2.5])
@pytest.mark.parametrize("metric", ["balanced-accuracy", "f1"])
def test_the_threshold_is_as_good_as_the_best_of_a_sweep(metric, sureness):
    x, y = rare(5000)
    second = 1 / (1 + np.exp(sureness * (3 - 1.2 * x[:, 0])))

    def score(threshold):
        if metric == "f1":
            return f1_score(y, second > threshold, average="macro")
        return balanced_accuracy_score(y, second > threshold)

    best = max(map(score, np.quantile(second, np.linspace(0.5, 0.99, 15))))
    assert score(best_threshold(metric, evaluation(y, second))) > best - 0.015 > score(0.5)


def test_the_threshold_lies_between_classes_that_are_apart_and_needs_both():
    second = np.repeat([0.01, 0.2], 20)
    assert 0.03 < best_threshold("f1", evaluation(second > 0.1, second)) < 0.07
    assert best_threshold("f1", evaluation(second > 1, second)) is None
