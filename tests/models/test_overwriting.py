"""No output takes the place of a user's data."""

from pathlib import Path

import pandas as pd
import pytest
import torch
from torch import nn

from gene_nas import predict, run_search, write_report
from tests.api.shipped import customers, trained
from tests.api.test_predict import scratch  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_a_ranking_replaces_only_a_ranking():
    customers(60).to_csv("data.csv", index=False)
    before = Path("data.csv").read_bytes()
    run = run_search("mlp", pd.read_csv("data.csv"), target="label", samples=1, steps=2, workers=1, out="run")
    Path("link.html").symlink_to("data.csv")
    for files in ({"csv": "data.csv"}, {"out": "data.csv"}, {"out": "link.html"}):
        with pytest.raises(ValueError, match="other than a ranking"):
            write_report(run, **files)
    assert Path("data.csv").read_bytes() == before and not Path("report.html").exists()
    Path("ranking.csv").touch()
    for _ in range(2):
        write_report(run, "ranking.csv")
    assert len(pd.read_csv("ranking.csv")) == 1


def test_predictions_replace_only_predictions():
    x = torch.randn(40, 2)
    model = trained("net", {"net": lambda classes: nn.Linear(2, classes)}, (x, x[:, 0] > 0), epochs=1, out="t")
    for content in (b"file,label\na.png,cat\n", b"1,2\r3,4\r", "row;prix\n1;2".encode("utf-16"), b"\nx\n"):
        Path("labels.csv").write_bytes(content)
        with pytest.raises(ValueError, match="other than predictions"):
            predict(model, x, out="labels.csv")
        assert Path("labels.csv").read_bytes() == content
    for count in (5, 3):
        predict(model, x[:count], out="new.csv")
    assert len(pd.read_csv("new.csv")) == 3
