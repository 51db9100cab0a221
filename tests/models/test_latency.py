import itertools

import pytest
import torch
from torch import nn

from gene_nas import Task, export_model, run_search
from gene_nas.models import latency, onnx_graph
from gene_nas.models.predictor import make_predictor
from gene_nas.tasks.interface import Interface
from search_spaces import TaskShape
from tests.api.shipped import customers, trained
from tests.api.test_predict import scratch  # noqa: F401
from tests.metrics.models import Lambda

needs_onnx = pytest.mark.skipif(not onnx_graph.has_onnx(), reason="the extra `onnx` is not installed")


def recurrent(classes):
    return Lambda(
        lambda m, x: m.head(m.rnn(x)[0][:, -1]), rnn=nn.RNN(2, 4, batch_first=True), head=nn.Linear(4, classes)
    )


def linear(trial, task):
    return nn.Linear(task.input_shape[0], task.outputs, bias=trial.suggest_categorical("bias", [True]))


def operators(content):
    import onnx

    return [node.op_type for node in onnx.load_from_string(content).graph.node]


def predictor(forward):
    return make_predictor(Lambda(forward), Interface(shape=TaskShape((2,), 2), gives="numbers"))


@pytest.mark.slow
@needs_onnx
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("space", "data", "options", "operator"),
    [
        ({"rnn": recurrent}, lambda: Task((torch.randn(40, 6, 2), torch.arange(40) % 2)), {}, "RNN"),
        (linear, lambda: customers(80).drop(columns="price"), {"target": "label"}, "LabelEncoder"),
    ],
)
def test_a_search_times_the_graph_that_export_writes(space, data, options, operator, monkeypatch):
    timed = []
    monkeypatch.setattr(latency, "open_session", lambda graph: timed.append(graph) or onnx_graph.open_session(graph))
    monkeypatch.setattr(onnx_graph, "_translated_graph", lambda *_: pytest.fail("the slow exporter ran"))
    run = run_search(space, data(), steps=2, max_latency_ms=1000, workers=1, out="run", **options)
    written = export_model(trained(run, epochs=1, out="t")).path.read_bytes()
    assert operator in operators(written) and operators(timed[-1]) == operators(written)
    assert run.best.value("latency_ms") > 0


@needs_onnx
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_worker_with_a_gpu_times_the_file_too(gpu, monkeypatch):
    timed = []
    monkeypatch.setattr(latency, "open_session", lambda graph: timed.append(graph) or onnx_graph.open_session(graph))
    task = Task((torch.randn(40, 2), torch.arange(40) % 2))
    run_search(linear, task, steps=2, max_latency_ms=1000, workers=1, device=str(gpu), out="run")
    assert "Gemm" in operators(timed[-1])


@needs_onnx
def test_a_model_that_cannot_be_exported_is_timed_in_torch(caplog, capfd):
    assert latency.measure_latency(predictor(lambda m, x: x if x.sum() > 0 else -x), torch.ones(3, 2)) > 0
    assert "timed in torch" in caplog.text and "data-dependent" in caplog.text
    assert capfd.readouterr().out == ""


def test_the_result_is_in_milliseconds_and_ignores_disturbed_runs(monkeypatch, caplog):
    now, durations = [0.0], itertools.cycle([0.002, 0.009, 0.002, 0.004])

    def forward(m, x):
        assert len(x) == 1 and torch.get_num_threads() == 1
        now[0] += next(durations)
        return x

    monkeypatch.setattr(onnx_graph, "has_onnx", lambda: False)
    monkeypatch.setattr(latency, "_clock", lambda: now[0])
    assert latency.measure_latency(predictor(forward), torch.zeros(3, 2)) == pytest.approx(2)
    assert "gene-nas[onnx]" in caplog.text
