import io
import json
import re
from pathlib import Path

import pandas as pd
import pytest

from gene_nas.models.onnx_graph import has_onnx
from tests.api.shipped import SPACE, customers
from tests.cli.test_commands import run  # noqa: F401


@pytest.fixture
def cli(run):  # noqa: F811
    return run


@pytest.mark.slow
def test_the_commands_that_train_names_take_a_table_to_predictions_and_onnx(cli):
    Path("nets.py").write_text(SPACE)
    customers(300).drop(columns="price").to_csv("customers.csv", index=False)
    new = customers(20, seed=1)
    new.assign(zip="10115").to_csv("NEW.csv", index=False)
    search = "search --dataset customers.csv --target label --space nets.py --samples 1 --steps 5 --workers 1 --out run"
    assert cli(search)[0] == 0
    assert "`gene-nas train run` trains its winner" in cli("predict run NEW.csv")[2]
    predict, export = re.findall("gene-nas (.*)", cli("train run --epochs 20 --threads 1 --out trained")[1])
    Path("customers.csv").unlink()

    Path("nets.py").write_text(f"{SPACE}# It is loaded again, and prints.\n")
    status, out, err = cli(predict)
    assert (status, "loading" in err, "'zip' holds a category that the model does not know" in err) == (0, True, True)
    assert pd.read_csv(io.StringIO(out), dtype=str).prediction.str.lstrip("'").tolist() == new.label.tolist()
    assert cli(f"{predict} --out out.csv")[1] == ""
    assert Path("out.csv").read_text() == out
    printed = json.loads(cli(f"{predict} --json")[1])
    assert (printed["predictions"], printed["samples"]["line"]) == (new.label.tolist(), list(range(2, 22)))
    assert [printed["class_names"][row.index(max(row))] for row in printed["probabilities"]] == printed["predictions"]
    for command in ("predict trained NEW.csv", "export trained")[: 1 + has_onnx()]:
        assert cli(command)[2].endswith("of your own space: give that as --space")

    if has_onnx():
        status, out, _ = cli(export)
        assert (status, Path("model.onnx").is_file()) == (0, True)
        assert "Input 'categories': strings of shape (batch, 2)" in out
        assert "Columns of numbers, in order: age, spend, joined, stamp" in out
