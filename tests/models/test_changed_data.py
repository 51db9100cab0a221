"""A training does not go on, or hand back its model, once the data has another meaning."""

import json
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from gene_nas import Task
from tests.api.shipped import LINEAR, trained
from tests.api.test_predict import scratch  # noqa: F401

NUMBERS = np.arange(60) * 7 % 13
TABLE = pd.DataFrame({"weight": [f"{each} kg" for each in NUMBERS], "city": ["Lyon", "Lyon", "Nice"] * 20})
PRICES = TABLE.assign(y=np.random.RandomState(0).randn(60))
KINDS = TABLE.assign(y=["a", "b"] * 30)


def train(table):
    return trained(LINEAR, "mlp", table, target="y", epochs=1, out="t")


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        (PRICES, PRICES.assign(y=1024 * PRICES.y), "scale of the target"),
        (KINDS, KINDS.assign(y=["cheap", "dear"] * 30), "names of the classes"),
        (KINDS, KINDS.replace("Nice", "Pau"), "names of the categories"),
        (KINDS, KINDS.assign(weight=KINDS.weight.str.replace("kg", "lb")), "units of the columns"),
        (KINDS, KINDS.rename(columns={"city": "town"}), "names or the kinds of the columns"),
    ],
)
def test_a_table_with_the_same_encoding_and_another_meaning_is_refused(before, after, cause):
    digest = train(before).result["model_sha256"]
    with pytest.raises(ValueError, match=f"other data, which differed in the {cause}"):
        train(after)
    assert train(before).result["model_sha256"] == digest


def test_an_unfinished_training_is_held_to_its_data():
    with patch("gene_nas.search.winner.judge_model", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        train(KINDS)
    with pytest.raises(ValueError, match="names of the classes"):
        train(KINDS.assign(y=["cheap", "dear"] * 30))


def test_a_record_without_digests_is_held_to_its_model_file():
    train(KINDS)
    record = json.loads(Path("t/training.json").read_text())
    del record["meaning_sha256"]
    Path("t/training.json").write_text(json.dumps(record))
    with pytest.raises(ValueError, match="names of the classes"):
        train(KINDS.assign(y=["cheap", "dear"] * 30))


def test_a_task_with_other_class_names_or_test_samples_is_refused():
    x, y = torch.randn(40, 2), torch.arange(40) % 2

    def train_task(names, test):
        task = Task((x, y), class_names=names, test=test)
        return trained("net", {"net": lambda classes: nn.Linear(2, classes)}, task, epochs=1, out="t")

    train_task("ab", (-x, y))
    with pytest.raises(ValueError, match="names of the classes"):
        train_task("ba", (-x, y))
    with pytest.raises(ValueError, match="other data"):
        train_task("ab", (-x, 1 - y))
