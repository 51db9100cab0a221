"""A model whose output depends on the rest of its batch is judged as it will be used."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from gene_nas import Task, export_model, load_model, predict, run_search, train_model
from gene_nas.metrics.batch_mixing import mixes_batch, one_at_a_time
from gene_nas.models import onnx_graph
from tests.api.shipped import trained
from tests.api.test_predict import scratch  # noqa: F401
from tests.metrics.models import Lambda

MIXING = {
    "batch statistics": lambda: nn.BatchNorm1d(5, track_running_stats=False),
    "an LSTM along the batch": lambda: Lambda(lambda m, x: m.lstm(x)[0], lstm=nn.LSTM(3, 3)),
    "attention along the batch": lambda: nn.TransformerEncoderLayer(3, 1, 4),
    "the batch's largest value": lambda: Lambda(lambda m, x: x / x.max()),
    "another path for one sample": lambda: Lambda(lambda m, x: x if len(x) == 1 else 2 * x),
    "one that needs two samples": lambda: nn.Sequential(nn.Flatten(), nn.BatchNorm1d(15, track_running_stats=False)),
}
NOT_MIXING = {
    "running statistics and dropout": lambda: nn.Sequential(nn.BatchNorm1d(5), nn.Dropout()),
    "a squeeze that fails on one sample": lambda: Lambda(lambda m, x: x[:, :1].squeeze().softmax(1)),
    "outputs with time first": lambda: Lambda(lambda m, x: x.transpose(0, 1)),
}


@pytest.mark.parametrize("name", MIXING | NOT_MIXING)
def test_mixing_is_found_by_the_outputs_alone(name):
    assert mixes_batch((MIXING | NOT_MIXING)[name](), torch.randn(5, 5, 3)) == (name in MIXING)


def test_single_samples_are_joined_in_the_shapes_of_a_batch():
    x = torch.randn(3, 2)
    outputs = one_at_a_time(lambda x: SimpleNamespace(logits=(x + x.mean(0)).squeeze(), penalty=x.sum()), x)
    torch.testing.assert_close(outputs.logits, 2 * x)
    assert outputs.penalty == x.sum()


def levels(count):
    """The class is a sample's level, which normalising it alone takes away."""
    classes = torch.randperm(count) % 2
    return torch.randn(count, 1, 6) + 4 * classes[:, None, None], classes


def normalising(classes, running=False):
    return nn.Sequential(nn.BatchNorm1d(1, track_running_stats=running), nn.Flatten(), nn.Linear(6, classes))


@pytest.mark.slow
def test_the_test_predict_and_the_files_agree():
    (x, y), models = levels(100), {"net": normalising}
    result = train_model("net", models, Task(levels(100), test=(x, y)), epochs=10, threads=1, out="t").result
    whole = predict("t", x, space=models)
    assert result["correct"] == sum(np.array(whole.predictions, int) == y.numpy()) < 75
    assert any("one sample at a time" in notice for notice in result["notices"])
    alone = load_model("t", models)(x[7:8]).detach()
    np.testing.assert_allclose(alone.softmax(1)[0], whole.probabilities[7], atol=1e-5)
    program = torch.export.load("t/model.pt2").module()
    torch.testing.assert_close(program(x[7:8]), alone)
    with pytest.raises(Exception, match=r"Guard failed|shape"):
        program(x[:2])
    if onnx_graph.has_onnx():
        session = onnx_graph.open_session(export_model("t", space=models).path.read_bytes())
        assert session.get_inputs()[0].shape == [1, 1, 6]
        np.testing.assert_allclose(session.run(None, {"input": x[7:8].numpy()})[0], alone, atol=1e-5)


def test_a_search_validates_on_single_samples():
    models = {"mixing": normalising, "running": lambda classes: normalising(classes, running=True)}
    run = run_search(models, Task(levels(300)), score="accuracy", steps=40, workers=1, out="run")
    accuracies = {trial.arch: trial.value("validation_accuracy") for trial in run.trials}
    assert accuracies["mixing"] < 0.75 < accuracies["running"]


def test_a_model_that_cannot_predict_one_sample_is_refused_before_it_trains(tmp_path):
    def net(classes):
        return nn.Sequential(nn.Flatten(), nn.BatchNorm1d(6, track_running_stats=False), nn.Linear(6, classes))

    with pytest.raises(ValueError, match=r"depends on the other samples.*cannot predict a single sample"):
        trained("net", {"net": net}, Task(levels(40)), out=tmp_path / "t")
    assert not (tmp_path / "t").exists()
