import itertools
import time

import pytest
import torch
from torch import nn

from gene_nas.errors import UserError
from gene_nas.metrics import latency, onnx_graph
from gene_nas.metrics.latency import latency_runtime, measure_latency
from search_spaces import NasBench201, NetworkShape
from tests.metrics.models import Lambda, TextModel, cnn, text

needs_onnx = pytest.mark.skipif(not onnx_graph.has_onnx(), reason="the extra `onnx` is not installed")

CELL = "|nor_conv_3x3~0|+|nor_conv_1x1~0|avg_pool_3x3~1|+|skip_connect~0|none~1|nor_conv_1x1~2|"
MODELS = {
    "cnn": lambda: (cnn(), torch.randn(1, 3, 8, 8)),
    "cell": lambda: (NasBench201().build(CELL, NetworkShape(channels=2, cells_per_stage=1)), torch.randn(1, 3, 8, 8)),
    "transformer": lambda: (TextModel(), text(1)),
    "lstm": lambda: (nn.LSTM(3, 4, batch_first=True), (torch.randn(1, 5, 3),)),
}


@needs_onnx
@pytest.mark.parametrize("name", MODELS)
def test_common_models_take_the_quick_conversion_and_stay_as_they_were(name, monkeypatch, caplog, capfd):
    monkeypatch.setattr(onnx_graph, "exported_graph", None)
    (model, inputs), random_state = MODELS[name](), torch.get_rng_state()
    assert measure_latency(model, inputs) > 0
    assert "timed in torch" not in caplog.text and capfd.readouterr() == ("", "")
    assert model.training and torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.slow
@needs_onnx
def test_a_model_that_cannot_be_converted_is_timed_in_torch(caplog, capfd):
    assert measure_latency(Lambda(lambda m, x: torch.linalg.matrix_exp(x)), torch.randn(1, 2, 2)) > 0
    assert "timed in torch" in caplog.text and "matrix_exp" in caplog.text
    assert capfd.readouterr().out == ""


def test_the_result_is_in_milliseconds_and_ignores_disturbed_runs(monkeypatch):
    now, durations = [0.0], itertools.cycle([0.002, 0.009, 0.002, 0.004])

    def forward(m, x):
        assert not m.training and torch.get_num_threads() == 1
        now[0] += next(durations)
        return x

    monkeypatch.setattr(onnx_graph, "has_onnx", lambda: False)
    monkeypatch.setattr(latency, "time", type(time)("clock"))
    latency.time.thread_time = latency.time.perf_counter = lambda: now[0]
    assert latency_runtime() == "torch"
    assert measure_latency(Lambda(forward), torch.zeros(1, 1)) == pytest.approx(2)


def test_a_larger_batch_is_refused():
    with pytest.raises(UserError, match="one sample"):
        measure_latency(nn.Linear(1, 1), torch.zeros(2, 1))
