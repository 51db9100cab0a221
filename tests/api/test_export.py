import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn

from gene_nas import Task, export_model, load_model, predict, train_model
from gene_nas.models import onnx_graph
from gene_nas.tasks.tables.columns import category
from tests.api.shipped import LINEAR, Masked, customers, texts, trained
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


def manual_s_program(page, marker):
    """Run the Python block of a page that holds `marker`, and return its names."""
    text = (Path(__file__).parents[2] / page).read_text(encoding="utf-8")
    (code,) = [block for block in re.findall(r"^```py(?:thon)?\n(.*?)^```", text, re.S | re.M) if marker in block]
    exec(code, names := {})
    return names


@pytest.mark.slow
def test_the_manual_s_program_agrees_with_predict_on_a_table_as_people_type_it():
    random = np.random.RandomState(0)
    cells = {
        "rate": ["45%", "7,5%", "12 %", "n/a"],
        "price": ["1.234,50 €", "12,00 €", "(3,00 €)", "2.000 €"],
        "count": ["1.234", "17", "-", "5-"],
        "length": ["1,5", "2,25", "-3"],
        "day": ["13/01/2024", "02/03/2024", "2024-02-03", ""],
        "facing": ["None", "Red brick", "Café", "NA"],
        "member": ["TRUE", "FALSE"],
        "genotype": ["Aa", "aa", "AA"],
        "zip": ["01067", "80331"],
        "region": ["NA", "EU", ""],
        "shop": [*(f"shop {number}" for number in range(90)), ""],
        "score": ["55", "70", "<20", "90+"] + [str(number) for number in range(30, 90)],
        "level": ["1", "2,5", "trace"],
        "at": [f"2024-03-{day:02} {day % 24:02}:00+01:00" for day in range(1, 30)],
        "paid_at": ["1700000000", "1700500000", "1709000000"],
        "due date": ["45000", "45003", "45100"],
        "sale date": ["20240105", "20240311", "20231224"],
        "opens": ["08:00", "9:30", "14:15"],
        "note": ["Très bon café.", "not good, bad", "好吃 ΟΔΟΣ", "İyi_bir", ""],
    }
    frame = pd.DataFrame({name: random.choice(texts, 200) for name, texts in cells.items()})
    frame.assign(y=random.choice(["u", "v"], 200)).to_csv("data.csv", sep=";", index=False)
    kinds = {"level": "number", "note": "text"}
    model = trained(LINEAR, "mlp", "data.csv", target="y", columns=kinds, epochs=2, out="t")
    assert model.model.columns == list(cells)
    frame.loc[:2, "shop"] = ["SHOP 7", "shop 900", "N/A"]
    frame.loc[:1, "rate"] = ["45", "0,5"]
    frame.loc[:1, "at"] = ["2024-03-09 23:30", "2031-01-01 05:00-08:00"]
    frame.loc[0, "score"] = "45%"
    frame.loc[:4, "note"] = ["TRE\u0300S\nBON", "goodness—bad", "很好 οδος", "...", "İYİ iyi"]
    frame.loc[:7, "facing"] = ["  rEd BRICK ", "Red  brick", "CAFÉ", "Cafe\u0301", "none\t", "", "wood", "Red\xa0brick"]
    frame.loc[:4, "member"] = ["1", "0", "true", "1.0", " False"]
    frame.loc[:1, "genotype"] = ["aA", "aa "]
    frame.loc[:2, "zip"] = ["1067", "1067.0", "080331"]
    frame.to_csv("new.csv", sep=";", index=False)
    export_model(model, "tumours.onnx")
    logits = manual_s_program("docs/guides/predict.md", "read_csv")["logits"]
    np.testing.assert_allclose(torch.from_numpy(logits).softmax(1), predict(model, "new.csv").probabilities, atol=1e-5)


@pytest.mark.slow
def test_the_manual_s_program_agrees_with_predict_on_photos():
    export_model(RELEASED, "photos.onnx", space=MODELS)  # a model of grey images
    pixels = np.random.RandomState(0).randint(0, 256, (6, 9, 4), np.uint8).repeat(9, 0).repeat(9, 1)
    sideways = Image.Exif()
    sideways[274] = 6
    Image.fromarray(pixels).save("transparent.png")
    Image.fromarray(pixels[..., :3]).save("sideways.jpg", exif=sideways)
    Path("new-photos").mkdir()
    for file in ("transparent.png", "sideways.jpg"):
        shutil.copy(file, "new-photos/circle.png")
        logits = manual_s_program("docs/guides/predict.md", "exif_transpose")["logits"]
        expected = np.log(predict(RELEASED, file, space=MODELS).probabilities[0])
        assert logits[0, 1] - logits[0, 0] == pytest.approx(expected[1] - expected[0], abs=1e-4)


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
    monkeypatch.setattr(category, "_spellings", lambda column: dict.fromkeys(column.categories, 0.0))
    Path("model.onnx").write_text("old")
    with pytest.raises(ValueError, match=r"nothing was written: .* does not give the model's outputs"):
        export_model(model)
    assert Path("model.onnx").read_text() == "old"


@pytest.mark.slow
def test_several_inputs_keep_their_names():
    model, (inputs, classes) = train_model("m", {"m": Masked}, Task(texts(200)), epochs=12, lr=0.5, out="t"), texts(5)
    assert torch.export.load("t/model.pt2").module()(**inputs).argmax(1).tolist() == classes.tolist()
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
