import csv
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn

from gene_nas import Task, load_model, predict
from tests.api.shipped import LINEAR, customers, texts, train_on_texts, trained, write_shades
from tests.released.problem import MODELS

RELEASED = Path(__file__).parents[1] / "released/format-1/training"
NEW = customers(30, seed=1)
LABELS = NEW.label.tolist()


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    home = tmp_path_factory.mktemp("classifier")
    customers(300).drop(columns="price").to_csv(home / "customers.csv", index=False)
    result = trained(LINEAR, "mlp", home / "customers.csv", target="label", out=home / "trained")
    (home / "customers.csv").unlink()
    return result.path


def rows_of(file):
    with Path(file).open(encoding="utf-8", newline="") as lines:
        return list(csv.reader(lines))


def test_labels_come_back_as_typed_and_stay_text_in_the_csv(classifier):
    NEW.assign(customer_id=["=1+1", "a\rb", *NEW.customer_id[2:]]).to_csv("new.csv", index=False, lineterminator="\r\n")
    result = predict(classifier, "new.csv", out="results/out.csv")
    assert (result.predictions, result.class_names, result.notices) == (LABELS, ["007", "=high"], [])
    model = load_model(classifier)
    np.testing.assert_allclose(result.probabilities, model(model.encode(NEW)).softmax(1).detach(), atol=1e-6)
    header, *rows = rows_of("results/out.csv")
    assert header == ["line", "customer_id", "prediction", "probability_007", "probability_=high"]
    assert [row[:2] for row in rows[:3]] == [["2", "'=1+1"], ["3", "a\rb"], ["4", "C10002"]]
    assert [row[2] for row in rows] == [label.replace("=", "'=") for label in LABELS]
    assert (np.array([row[3:] for row in rows], np.float32) == result.probabilities).all()


FORMS = {
    "reordered.csv": lambda file: NEW.iloc[:, ::-1].assign(note="a, b").to_csv(file),
    "unlabelled.tsv": lambda file: NEW.drop(columns=["label", "customer_id"]).to_csv(file, sep="\t", index=False),
    "german.csv": lambda file: NEW.rename(columns=str.upper).to_csv(file, sep=";", decimal=",", index=False),
    "typed.parquet": lambda file: NEW.astype({"zip": int, "joined": "datetime64[s]"}).to_parquet(file),
    "half_labelled.csv": lambda file: NEW.assign(label=["", "other"] * 15).to_csv(file, index=False),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_table_in_another_form_gives_the_same_probabilities(classifier, name):
    FORMS[name](name)
    np.testing.assert_array_equal(predict(classifier, name).probabilities, predict(classifier, NEW).probabilities)


def test_every_row_gets_a_prediction_in_its_place(classifier):
    header = "plan,age,zip,spend,joined,stamp,note\n"
    Path("new.csv").write_text(f'Title\n{header}free,,,,,,"two\nlines"\n,,,,,,\n\ngold,30,,,,,\npro,,,,,,\n,,,,,,\n')
    result = predict(classifier, "new.csv")
    assert result.samples["line"].tolist() == [3, 5, 7, 8]
    assert (result.predictions[0], result.predictions[3]) == ("007", "=high")
    skipped, unknown, *empty = result.notices
    assert "such as line 6," in skipped
    assert unknown.startswith("In 1 of 4 rows, 'plan' holds") and unknown.endswith("'gold'")
    assert "In 3 of 4 rows, 'age' has no value, which it always had in training" in empty
    assert "In 4 of 4 rows, 'spend' has no value" in empty


def test_a_row_of_totals_and_the_empty_row_above_it_get_no_prediction(classifier):
    Path("new.csv").write_text("note,plan,age,zip,spend,joined,stamp\na,free,30,,5,,\n,,,,,,\nTotal,,,,5,,\n")
    assert predict(classifier, "new.csv").predictions == ["007"]
    Path("new.csv").write_text(Path("new.csv").read_text().replace(",,,,,,\n", ""))
    assert predict(classifier, "new.csv").predictions == ["007"]


def test_a_blank_line_is_a_gap_in_a_table_of_one_column():
    model = trained(LINEAR, "mlp", customers(50)[["spend", "label"]], target="label", epochs=1, out="t")
    Path("new.csv").write_text("spend\n1,5\n\n2,5\n\n")
    expected = predict(model, pd.DataFrame({"spend": [1.5, None, 2.5]})).probabilities
    np.testing.assert_array_equal(predict(model, "new.csv").probabilities, expected)


def test_several_tables_follow_each_other(classifier):
    NEW[:2].to_csv("b.csv", index=False)
    NEW[2:].drop(columns="customer_id").to_parquet("a.parquet")
    assert predict(classifier, map(Path, ["b.csv", "a.parquet"]), out="out.csv").predictions == LABELS
    assert [row[:4] for row in rows_of("out.csv")[:4:3]] == [
        ["file", "line", "customer_id", "row"],
        ["a.parquet", "", "", "1"],
    ]


@pytest.mark.parametrize(
    ("inputs", "out", "message"),
    [
        ("short.csv", "old.csv", "short.csv has no column 'age'"),
        (["new.csv", "wrong.csv"], "old.csv", "wrong.csv, line 2: 'old' in the column 'age' is not a number"),
        ("absent.csv", "old.csv", "'absent.csv' does not exist"),
        (".", "old.csv", "is a folder, and the model takes a table with the columns 'plan'"),
        (NEW[:0], "old.csv", "has no rows"),
        ([], "old.csv", "nothing to predict"),
        (np.zeros((3, 6)), "old.csv", "no names of columns"),
        ("new.csv", "./new.csv", "is an input"),
        ("new.csv", "link.csv", "is an input"),
        ("new.csv", "wrong.csv", "is a table of your data"),
        ("new.csv", "training.json", "must name a .csv file"),
        ("new.csv", ".", "is a folder"),
    ],
)
def test_a_mistake_is_named_and_changes_no_file(classifier, inputs, out, message):
    for name, frame in {"new": NEW, "short": NEW.drop(columns="age"), "wrong": NEW.assign(age="old")}.items():
        frame.to_csv(f"{name}.csv", index=False)
    Path("link.csv").symlink_to("new.csv")
    Path("old.csv").write_text("line,prediction\n")
    before = {file: file.read_bytes() for file in Path().iterdir()}
    with pytest.raises(ValueError, match=message):
        predict(classifier, inputs, out=out)
    assert {file: file.read_bytes() for file in Path().iterdir()} == before


@pytest.mark.parametrize("offset", [0, 1e13])
def test_a_regression_is_in_the_target_s_own_units(offset):
    frame = customers(300).drop(columns="label")
    frame["price"] += offset
    model = trained(LINEAR, "mlp", frame, target="price", metric="rmse", epochs=40, out="t")
    result = predict(model, NEW, out="out.csv")
    assert result.probabilities is None
    assert result.predictions == pytest.approx((NEW.price + offset).tolist(), abs=250, rel=0)
    assert [float(row[-1]) for row in rows_of("out.csv")[1:]] == result.predictions


def test_a_model_from_a_matrix_takes_a_matrix():
    x = np.random.default_rng(0).normal(size=(200, 3)) * [1, 100, 0]  # the last column is left out
    model = trained(LINEAR, "mlp", (x, np.where(x[:, 1] > 0, "up", "down")), out="t").path
    np.save("new.npy", [[0, 200, 0], [0, -200, 0]])
    assert predict(model, "new.npy").predictions == ["up", "down"]
    with pytest.raises(ValueError, match=r"shape \(rows, 3\), and the input has \(200, 2\)"):
        predict(model, x[:, :2])


def test_images_of_any_size_are_predicted_in_order_by_a_model_of_format_1():
    files = write_shades(Path("photos/inner"), 300)
    Path("photos/notes.txt").write_text("no image")
    Image.new("RGB", (50, 30), (190, 180, 170)).save("large.jpg")
    Image.fromarray(np.full((8, 8), 0.2, np.float32)).save("deep.tiff")  # the model was trained on fractions
    shares = []
    result = predict(RELEASED, ["large.jpg", "photos", "deep.tiff"], space=MODELS, on_progress=shares.append)
    assert result.samples["file"].tolist() == ["large.jpg", *map(str, files), "deep.tiff"]
    assert result.predictions == ["light", *["dark", "light"] * 150, "dark"]
    assert shares == [1 / 302, 257 / 302, 301 / 302, 1]
    files[7].write_bytes(b"damaged")
    with pytest.raises(ValueError, match=r"0007\.png cannot be read"):
        predict(RELEASED, "photos", space=MODELS)


def test_arrays_of_images_give_what_their_files_give():
    pixels = np.stack([np.asarray(Image.open(file)) for file in write_shades(Path("photos"), 6, side=12)])
    expected = predict(RELEASED, "photos", space=MODELS).probabilities
    np.savez("new.npz", x=pixels / 255, y=np.arange(6))
    for given in (pixels, "new.npz", torch.tensor(pixels / 255)[:, None], np.stack([pixels] * 3, -1)):
        np.testing.assert_allclose(predict(RELEASED, given, space=MODELS).probabilities, expected, atol=2e-3)
    for other_scale in (pixels.astype(float), pixels / 255**2):
        with pytest.raises(ValueError, match="the training images from 0 to 1: put it on their scale"):
            predict(RELEASED, other_scale, space=MODELS)
    with pytest.raises(ValueError, match=r"has \(12, 12, 3\)"):  # one image, and not twelve
        predict(RELEASED, np.stack([pixels[0]] * 3, -1), space=MODELS)


def test_memory_does_not_hold_all_the_images():
    models = {"mean": lambda classes: nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1, classes))}
    images = np.random.default_rng(0).integers(0, 256, (10, 200, 200), np.uint8)
    model = trained("mean", models, (images, np.arange(10) % 2), epochs=1, out="t")
    write_shades(Path("photos"), 200)
    tracemalloc.start()
    try:
        assert len(predict(model, "photos")) == 200
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 200 * images[0].nbytes * 3 / 5


def test_a_model_of_several_inputs_takes_them_by_name():
    model, (inputs, classes) = train_on_texts("t"), texts(20, length=7)
    np.savez("new.npz", **inputs, y=classes)
    assert predict(model, "new.npz").predictions == [["low", "high"][number] for number in classes]
    for given, message in (
        (inputs["ids"], "must name them 'ids', 'mask'"),
        (inputs | {"ids": inputs["ids"][1:]}, "differ in length: 19, 20"),
        (inputs | {"ids": inputs["ids"] + 0.5}, "takes whole numbers"),
        (inputs | {"ids": inputs["ids"] + 9}, "the model fails on the input: IndexError"),
    ):
        with pytest.raises(ValueError, match=message):
            predict(model, given)


def test_rows_of_an_npz_get_several_numbers_each():
    x = torch.randn(200, 3)
    models = {"linear": lambda outputs: nn.Linear(3, outputs).double()}
    model = trained("linear", models, Task((x, x[:, :2] + 5), loss_fn=nn.MSELoss()), lr=0.1, out="t").path
    np.savez("new.npz", x_train=x, x_test=np.array([[1, -1, 0]], ">f8"), bad=[[0, 0, 0], [0, np.nan, 0]])
    result = predict(model, "new.npz:x_test", space=models, out="out.csv")
    assert result.predictions == [pytest.approx([6, 4], abs=0.1)]
    assert rows_of("out.csv")[0] == ["row", "prediction_0", "prediction_1"]
    np.save("objects.npy", np.array([{}]))
    for given, message in (
        ("new.npz", r"several arrays .*\(x_train, x_test, bad\)"),
        ("new.npz:x", "has no array 'x'"),
        ("new.npz:bad", "row 2: the model's output is not a number"),
        ("objects.npy", "something other than arrays of numbers"),
        (x[:0], "has no samples"),
    ):
        with pytest.raises(ValueError, match=message):
            predict(model, given, space=models)


def test_a_model_of_one_logit_gives_two_probabilities():
    class Squeezed(nn.Linear):
        def forward(self, x):
            return super().forward(x).squeeze()

    x = torch.randn(200, 2)
    task = Task((x, (x[:, 0] > 0).float()), loss_fn=nn.BCEWithLogitsLoss(), class_names=["no", "yes"])
    model = trained("one", {"one": lambda _: Squeezed(2, 1)}, task, lr=0.1, out="t")
    assert predict(model, [[3, 0], [-3, 0]]).predictions == ["yes", "no"]
    assert predict(model, [[3, 0]]).probabilities.round().tolist() == [[0, 1]]


def test_a_model_whose_code_has_changed_is_refused():
    def changed(classes):
        model = MODELS["conv"](classes)
        model[2] = nn.Tanh()
        return model

    with pytest.raises(ValueError, match="has its code changed"):
        predict(RELEASED, np.zeros((1, 8, 8)), space={"conv": changed})
    with pytest.raises(ValueError, match=r"does not build the network 'conv'.*division by zero"):
        predict(RELEASED, np.zeros((1, 8, 8)), space={"conv": MODELS["broken"]})
