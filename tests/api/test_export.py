import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from gene_nas import export_model, load_model, predict
from gene_nas.metrics import onnx_graph
from gene_nas.tasks.tables import onnx_inputs
from tests.api.shipped import LINEAR, customers, texts, train_on_texts, trained
from tests.api.test_predict import RELEASED, scratch  # noqa: F401
from tests.released.problem import MODELS

pytestmark = pytest.mark.skipif(not onnx_graph.has_onnx(), reason="the extra `onnx` is not installed")


def opened(file):
    import onnx

    onnx.checker.check_model(str(file), full_check=True)
    session = onnx_graph.open_session(Path(file).read_bytes())
    return session, session.get_modelmeta().custom_metadata_map


@pytest.mark.slow
def test_an_image_model_of_format_1_is_one_file_for_any_batch():
    exported = export_model(RELEASED, "out/model.onnx", space=MODELS)
    assert list(Path("out").iterdir()) == [exported.path]
    session, metadata = opened(exported.path)
    assert [(each.name, each.shape) for each in session.get_inputs()] == [("input", ["batch", 1, 8, 8])]
    assert json.loads(metadata["class_names"]) == ["dark", "light"]
    for images in (torch.rand(1, 1, 8, 8), torch.rand(37, 1, 8, 8)):
        (logits,) = session.run(None, {"input": images.numpy()})
        np.testing.assert_allclose(logits, load_model(RELEASED, MODELS)(images).detach(), atol=1e-5)


@pytest.mark.slow
def test_a_table_s_model_is_fed_from_pandas_and_its_metadata_alone():
    model = trained(LINEAR, "mlp", customers(300).drop(columns="price"), target="label", out="t")
    session, metadata = opened(export_model(model).path)
    new = customers(40, seed=1)
    new.loc[:4, "plan"] = ["FREE", "gold", None, " pro", "café"]
    new.loc[5:7, "spend"], new.loc[8, "zip"], new.loc[9, "joined"] = [np.inf, 1e300, -5], None, None
    new.to_csv("new.csv", index=False)

    frame = pd.read_csv("new.csv")  # which turns the code 01067 into 1067.0
    for name in json.loads(metadata["date_columns"]):
        frame[name] = (pd.to_datetime(frame[name]) - pd.Timestamp(0)) / pd.Timedelta(days=1)
    inputs = {
        "numbers": frame[json.loads(metadata["number_columns"])].to_numpy(float),
        "categories": frame[json.loads(metadata["category_columns"])].to_numpy(str),
    }
    shares = torch.from_numpy(session.run(None, inputs)[0]).softmax(1)
    np.testing.assert_allclose(shares, predict(model, "new.csv").probabilities, atol=1e-4)
    assert json.loads(metadata["class_names"]) == ["007", "=high"]
    assert json.loads(metadata["categories"])["zip"] in (["01067", "80331"], ["80331", "01067"])


@pytest.mark.slow
@pytest.mark.parametrize(("column", "name", "offset"), [("age", "numbers", 1e13), ("plan", "categories", 0)])
def test_a_regression_on_one_kind_of_column_has_one_input(column, name, offset):
    frame = customers(100)
    frame = frame[[column]].assign(price=frame.price + offset)
    model = trained(LINEAR, "mlp", frame, target="price", metric="rmse", epochs=2, out="t")
    session, metadata = opened(export_model(model).path)
    (prices,) = session.run(None, {name: frame[[column]].to_numpy(float if column == "age" else str)})
    assert prices[:, 0].tolist() == pytest.approx(predict(model, frame).predictions, abs=0.01, rel=0)
    assert (metadata["output"], "class_names" in metadata) == ("price, in its own units", False)


@pytest.mark.slow
def test_a_wrong_encoding_is_caught_before_the_file_is_replaced(monkeypatch):
    model = trained(LINEAR, "mlp", customers(100)[["plan", "label"]], target="label", epochs=2, out="t")
    monkeypatch.setattr(onnx_inputs, "_spellings", lambda column: dict.fromkeys(column.categories, 0.0))
    Path("model.onnx").write_text("old")
    with pytest.raises(ValueError, match=r"nothing was written: .* does not give the model's outputs"):
        export_model(model)
    assert Path("model.onnx").read_text() == "old"


@pytest.mark.slow
def test_several_inputs_keep_their_names():
    model, (inputs, classes) = train_on_texts("t"), texts(5)
    session, metadata = opened(export_model(model).path)
    (logits,) = session.run(None, {name: each.numpy() for name, each in inputs.items()})
    assert logits.argmax(1).tolist() == classes.tolist()
    assert metadata["input"] == "ids: int64 of shape (batch, 4); mask: bool of shape (batch, 4)"


def test_a_model_that_cannot_be_converted_says_why():
    class Branching(nn.Linear):
        def forward(self, x):
            return super().forward(x.clamp(-1, 1) if x.abs().max() > 100 else x)

    x = torch.randn(40, 2)
    model = trained("if", {"if": lambda n: Branching(2, n)}, (x, x[:, 0] > 0), epochs=1, out="t")
    with pytest.raises(ValueError, match=r"'if' cannot be exported to ONNX.*data-dependent"):
        export_model(model)
    with pytest.raises(ValueError, match=r"must name a \.onnx file"):
        export_model(model, "t/model.safetensors")
    assert not Path("model.onnx").exists()
