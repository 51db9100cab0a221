"""The target, the role of each column and the encoded matrix."""

import dataclasses
import datetime
import decimal
import json

import msgspec
import numpy as np
import pandas as pd
import pytest
from sklearn import datasets

from gene_nas.errors import UserError
from gene_nas.tasks.tables.kinds import Kinds
from gene_nas.tasks.tables.preparation import Preparation
from gene_nas.tasks.tables.reading import read_table
from gene_nas.tasks.tables.statistics import Targets
from gene_nas.tasks.tables.target import read_target

ROWS = 120
RANDOM = np.random.default_rng(0)
CLASSES, AMOUNTS, NOISE = RANDOM.integers(0, 3, ROWS), RANDOM.normal(50, 20, ROWS), RANDOM.normal(size=ROWS)


def fit(frame):
    target = read_target(frame, "y")
    targets = Targets(target.values, target.class_names is not None)
    return Preparation.fit(frame.iloc[target.rows].drop(columns="y"), targets, Kinds())


def saved(folder, text):
    (folder / "t.csv").write_text(text)
    return read_table(folder / "t.csv")


@pytest.mark.parametrize(
    ("labels", "names", "values"),
    [
        (["007", "1.0", "NA", "None", "Yes", "", "n/a"], ("007", "1.0", "NA", "None", "Yes"), [0, 1, 2, 3, 4]),
        (["10", "9", "NA", "-1"], ("-1", "9", "10"), [2, 1, 0]),
        (["Yes", "Yes", "yes ", "No", "NA"], ("No", "Yes"), [1, 1, 1, 0]),
        (["1", "1", "1.0", "0"], ("0", "1"), [1, 1, 1, 0]),
        (["007", "7", "07"], ("007", "07", "7"), [0, 2, 1]),
        (["AA", "Aa", "aa"], ("AA", "Aa", "aa"), [0, 1, 2]),
        (["CA"] * 10 + ["ca", "NY"], ("CA", "NY"), [0] * 11 + [1]),
        (["+", "-", "?"], ("+", "-"), [0, 1]),
        ([True, False, None], ("False", "True"), [1, 0]),
    ],
)
def test_labels_come_back_as_typed(labels, names, values):
    target = read_target(pd.DataFrame({"y": labels * 5}), "Y")
    assert (target.class_names, target.values.tolist(), target.values.dtype) == (names, values * 5, np.int64)


@pytest.mark.parametrize(
    ("values", "is_classes"),
    [
        (CLASSES, True),
        (np.arange(260) % 26, True),
        ([0.5, 1.5] * 9, True),
        (AMOUNTS, False),
        (AMOUNTS.round(), False),
        (CLASSES / 2, False),
        (np.random.default_rng(0).poisson(6, 2000), False),
        ([f"${amount:,.2f}" for amount in 100 * AMOUNTS], False),
    ],
)
def test_classes_are_told_from_numbers(values, is_classes):
    for frame in (pd.DataFrame({"y": values}), pd.DataFrame({"y": values}).astype(str)):
        assert (read_target(frame, "y").class_names is not None) == is_classes


def test_the_kind_and_the_classes_can_be_given():
    frame = pd.DataFrame({"y": ["2", "", "1", "2"]})
    numbers = read_target(frame, "y", "numbers")
    assert (numbers.values.tolist(), numbers.rows.tolist(), numbers.class_names) == ([2, 1, 2], [0, 2, 3], None)
    assert read_target(frame, "y", class_names=["0", "2.0", "1.0"]).values.tolist() == [1, 2, 1]
    with pytest.raises(UserError, match="row 2: '1' in the column 'y' is none of the training classes"):
        read_target(frame, "y", class_names=["2", "3"])


@pytest.mark.parametrize(
    ("values", "kind", "message"),
    [
        (["", "n/a"], None, "is empty"),
        (["a", "a"], None, "is always 'a'"),
        (["a", "b"], "numbers", "holds no numbers"),
        (range(1001), "classes", "the limit is 1,000 classes"),
        ([*AMOUNTS, "ask"], None, "'ask' in the column 'y' is not a number"),
    ],
)
def test_a_useless_target_is_refused(values, kind, message):
    with pytest.raises(UserError, match=message):
        read_target(pd.DataFrame({"y": values}), "y", kind)


@pytest.mark.parametrize(
    ("name", "values", "target", "role"),
    [
        ("x", RANDOM.permutation(2 * ROWS)[:ROWS], CLASSES, "identifiers"),
        ("customerID", RANDOM.integers(0, 10**9, ROWS), CLASSES, "identifiers"),
        ("x", [f"C-{row}" for row in range(ROWS)], CLASSES, "identifiers"),
        ("x", [f"rang about order {row} {'today' if row % 2 else 'late'}" for row in range(ROWS)], CLASSES, "text"),
        ("x", [f"Ann{row} Smith{row % 9}" for row in range(ROWS)], CLASSES, "identifiers"),
        ("x", [f"job{row}" if row % 2 else "nurse" for row in range(ROWS)], CLASSES, "category"),
        ("x", [f"{row % 12:03}" for row in range(ROWS)], CLASSES, "category"),
        ("x", [f"{row * row:06}" for row in range(ROWS)], CLASSES, "number"),
        ("Reynolds number", (1000 * (AMOUNTS + 5 * NOISE)).round(), AMOUNTS, "number"),
        ("order number", (1000 * (AMOUNTS + 5 * NOISE)).round(), AMOUNTS, "identifiers"),
        ("parcel number", (10**6 * NOISE).round(), AMOUNTS, "identifiers"),
        ("x", 7, CLASSES, "constant"),
        ("x", None, CLASSES, "empty"),
        ("x", np.array(["c", "a", "b"])[CLASSES], CLASSES, "copies of the target"),
        ("x", np.array(["c", "", "b"])[CLASSES], CLASSES, "copies of the target"),
        ("x", np.where(NOISE > 1, np.nan, CLASSES**2), CLASSES, "copies of the target"),
        ("x", (32 - 1.8 * AMOUNTS).round(1), AMOUNTS, "copies of the target"),
        ("x", AMOUNTS + 0.01 * NOISE, AMOUNTS, "number"),
        ("x", CLASSES + 0.01 * NOISE, CLASSES, "number"),
        ("x", np.where(np.arange(ROWS) == 0, (CLASSES + 1) % 3, CLASSES), CLASSES, "number"),
        ("salary", RANDOM.integers(0, 10**9, ROWS), CLASSES, "number"),
        ("sale date", 20240101 + np.arange(ROWS) % 28, CLASSES, "date"),
        ("sale date", 45_000 + np.arange(ROWS), CLASSES, "date"),
        ("created_at", 1_700_000_000 + 9_000 * np.arange(ROWS), CLASSES, "date"),
        ("sales per day", 20_000_000 + 997 * np.arange(ROWS), CLASSES, "number"),
        ("year", 1900 + np.arange(ROWS), CLASSES, "number"),
        ("x", [f"{amount:.1f} kg" for amount in AMOUNTS], CLASSES, "number"),
        ("x", np.where(NOISE > 0, "x", ""), CLASSES, "category"),
        ("x", RANDOM.choice(["0", "1", "2", "3+"], ROWS), CLASSES, "category"),
        ("store_id", RANDOM.integers(0, 9, ROWS), CLASSES, "category"),
        ("x", NOISE > 0, CLASSES, "category"),
        ("x", pd.date_range("2020-01-01", periods=ROWS), CLASSES, "date"),
        ("x", [f"{row % 24}:30" for row in range(ROWS)], CLASSES, "date"),
    ],
)
def test_each_column_gets_its_role(tmp_path, name, values, target, role):
    frame = pd.DataFrame({"noise": NOISE, name: values, "y": target})
    for preparation in (fit(frame), fit(saved(tmp_path, frame.to_csv(index=False)))):
        roles = {column.name: getattr(column, "reason", column.kind) for column in preparation.table}
        assert roles == {"noise": "number", name: role}


@pytest.mark.parametrize("load", ["iris", "wine", "breast_cancer", "diabetes"])
def test_real_tables_are_encoded_as_they_are(load):
    data = getattr(datasets, f"load_{load}")(as_frame=True)
    frame = data.data.assign(y=data.target)
    np.testing.assert_array_equal(fit(frame).encode(frame), data.data.to_numpy(np.float32))
    assert (read_target(frame, "y").class_names is None) == (load == "diabetes")


@pytest.mark.parametrize(("values", "words"), [(AMOUNTS, 1), (AMOUNTS, 80), (CLASSES, 1)])
def test_a_word_among_numbers_is_named(tmp_path, values, words):
    frame = pd.DataFrame({"x": values.astype(str), "y": NOISE})
    frame.loc[10 : 9 + words, "x"] = "ask Bo"
    with pytest.raises(UserError, match=r"t\.csv, line 12: 'ask Bo' in the column 'x' is not a number"):
        fit(saved(tmp_path, frame.to_csv(index=False)))


def test_a_later_file_matches_the_training_file(tmp_path):
    rows = "007;1,5;13/01/1970;a\n007;2,5;14/01/1970;b\nA1;3;15/01/1970;b\n1,5;4;16/01/1970;a\nB;4;;a\n"
    preparation = fit(saved(tmp_path, "Shop type;size;day;y\n" + rows * 4))
    stored = json.dumps(dataclasses.asdict(preparation), allow_nan=False, default=msgspec.to_builtins)
    assert msgspec.convert(json.loads(stored), Preparation) == preparation
    assert [column.kind for column in preparation.used] == ["category", "number", "date"]
    for text, expected in {
        "Shop type;size;day\n007;1,234;02/01/1970": [0, 1.234, 1],
        "DAY,extra,size,shop_type\n1970-01-05,x,1.234,7": [0, 1.234, 4],
        "day\tsize\tShop type\n25571\t-\t1.50": [1, np.nan, 2],
        "day,size,Shop type\n,2,new": [np.nan, 2, np.nan],
    }.items():
        np.testing.assert_array_equal(preparation.encode(saved(tmp_path, text)), np.float32([expected]))
    with pytest.raises(UserError, match="has no column 'size'"):
        preparation.encode(saved(tmp_path, "day,Shop type\n,B"))


def test_parquet_and_csv_agree(tmp_path):
    frame = pd.DataFrame(
        {
            "count": pd.array([1, None, 3, 3] * 3, "Int64"),
            "price": [decimal.Decimal(text) for text in ("1.250", "2.500", "2.500", "7.125")] * 3,
            "day": [datetime.date(2024, 1, day) for day in (1, 2, 3, 3)] * 3,
            "plan": pd.Categorical(["a", "b", None, "b"] * 3),
            "paid": [True, None, False, False] * 3,
            "y": pd.array([0, 1, None] * 4, "Int64"),
        },
        index=list("abcdefghijkl"),
    )
    frame.to_parquet(tmp_path / "t.parquet")
    tables = [frame, read_table(tmp_path / "t.parquet"), saved(tmp_path, frame.to_csv(index=False))]
    for table in tables:
        assert read_target(table, "y").class_names == ("0", "1")
        assert fit(table).inputs() == fit(frame).inputs()
        np.testing.assert_array_equal(fit(frame).encode(table), fit(frame).encode(frame))


@pytest.mark.parametrize("values", [1.7e12 + NOISE, 1e-60 * NOISE, 1e60 * NOISE])
def test_float32_keeps_the_differences_at_any_scale(values):
    frame = pd.DataFrame({"x": values, "y": CLASSES})
    assert np.corrcoef(fit(frame).encode(frame)[:, 0], NOISE)[0, 1] > 0.99999


def test_a_wide_table_has_a_short_description_and_a_bounded_width():
    cells = np.random.default_rng(0).integers(0, 50, (300, 60))
    preparation = fit(pd.DataFrame(cells).map("level {}".format).assign(y=np.arange(300) % 2, same=1))
    lines = preparation.describe()
    assert lines[0].startswith("Categories with target statistics (60): 0 (49 values), 1 (50 values),")
    assert lines[-1] == "Left out as constant (1): same"
    assert len(lines) <= 5 and max(map(len, lines)) < 100
    assert preparation.width <= 2048 + 2 * 60


def test_a_table_with_no_useful_column_is_refused():
    with pytest.raises(UserError, match=r"no column is left.*copies of the target \(1\): x"):
        fit(pd.DataFrame({"x": CLASSES, "y": CLASSES}))


@pytest.mark.parametrize("classes", [[0, 1, 2], [1, 2], range(26)])
def test_minus_one_beside_numbered_classes_is_refused(classes):
    frame = pd.DataFrame({"y": [-1, *classes] * 9})
    with pytest.raises(UserError, match=r"has -1 beside the classes .* unlabelled"):
        read_target(frame, "y")
    assert read_target(frame, "y", "numbers").values[0] == -1
    assert read_target(frame.clip(upper=1), "y").class_names[0] == "-1"
