"""Which cells of a target are one class, and the type in which its labels come back."""

import numpy as np
import pandas as pd
import pytest

from gene_nas.tasks.classes import typed_labels
from gene_nas.tasks.tables.target import read_target


def target_of(counts):
    return read_target(pd.DataFrame({"y": np.repeat(list(counts), list(counts.values()))}), "y")


@pytest.mark.parametrize(
    "counts",
    [
        {"CO": 100, "Co": 100, "NaCl": 100},
        {"CO": 200, "Co": 30, "NaCl": 100},
        {"CO": 50, "Co": 50, "NI": 50, "Ni": 50, "NaCl": 50},
        {"NO": 50, "No": 50, "N": 50, "F": 50, "H2O": 50, "He": 50},
        {"mW": 40, "MW": 40, "watt": 40},
        {"AA": 25, "Aa": 50, "aa": 25},
        {"Polish": 60, "polish": 50, "wax": 70},
    ],
)
def test_labels_that_differ_in_case_on_purpose_stay_apart(counts):
    target = target_of(counts)
    assert dict(zip(target.class_names, np.bincount(target.values), strict=True)) == counts
    assert "differ only in letter case" in target.notices[0]


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"Spam": 200, "spam": 3, "Ham": 100}, {"Ham": 100, "Spam": 203}),
        ({"Churned": 200, "churned": 50, "Stayed": 300}, {"Churned": 250, "Stayed": 300}),
        ({"Cat": 60, "cat": 50, "Dog": 60, "dog": 40}, {"Cat": 110, "Dog": 100}),
        ({"UK": 70, "uk": 30, "France": 75, "france": 25}, {"France": 100, "UK": 100}),
        ({"Yes": 60, "yes": 50, "No": 100, "Maybe": 50}, {"Maybe": 50, "No": 100, "Yes": 110}),
        ({"CO": 100, "co": 2, "Co": 90, "NaCl": 100}, {"CO": 102, "Co": 90, "NaCl": 100}),
    ],
)
def test_a_stray_letter_case_joins_its_label_and_is_named(counts, expected):
    target = target_of(counts)
    assert dict(zip(target.class_names, np.bincount(target.values), strict=True)) == expected
    assert "counts as the same class" in target.notices[0]


@pytest.mark.parametrize("others", [["EU"], ["EU", "AS"], ["Europe", "Asia"]])
def test_na_is_a_label_among_words(others):
    target = target_of(dict.fromkeys(["NA", *others, ""], 20))
    assert sorted(target.class_names) == sorted(["NA", *others])
    assert len(target.rows) == 20 * (1 + len(others))
    assert target.notices == ()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (pd.Series([7, -3]), [-3, 7]),
        (pd.Series([2**60 + 1, 1], dtype="uint64"), [1, 2**60 + 1]),
        (pd.Series([7, None, 3], dtype="Int64"), [3, 7]),
        (pd.Series([7, None, "NA", 3], dtype=object), [3, 7]),
        (pd.Series([1.0, np.nan, 0.0]), [0.0, 1.0]),
        (pd.Series([0.5, 1.5], dtype="float32"), [0.5, 1.5]),
        (pd.Series([True, False]), [False, True]),
        (pd.Series([True, None, False]), [False, True]),
        (pd.Series([True, None, False], dtype="bool[pyarrow]"), [False, True]),
        (pd.Series(["1", "007"]), ["007", "1"]),
        (pd.Series([*range(0, 300, 10), None], dtype="category"), list(range(0, 300, 10))),
        (pd.Series(["b", "a"], dtype="category"), ["a", "b"]),
    ],
)
def test_labels_keep_their_type(cells, expected):
    target = read_target(pd.DataFrame({"y": pd.concat([cells] * 5, ignore_index=True)}), "y")
    labels = typed_labels(target.class_names, target.label_type)
    assert [(type(label), label) for label in labels] == [(type(label), label) for label in expected]


def test_a_stored_run_with_plain_columns_keeps_its_classes():
    frame = pd.DataFrame({"y": ["CO", "Co", "NaCl"] * 10})
    assert read_target(frame, "y", is_plain=True).class_names == ("CO", "NaCl")
