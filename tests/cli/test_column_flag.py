"""`--column` is a field of the spec: a dry run, a config file, a resume and `train` carry it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gene_nas import plan_search, plan_training, run_search
from gene_nas.cli import main

SEARCH = "search --dataset t.csv --target y --group none --time none --dry-run"


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.RandomState(0)
    columns = {"Shop No": random.randint(0, 5, 60), "a=b": random.randn(60), "x": random.randn(60)}
    pd.DataFrame(columns).assign(y=lambda frame: frame.x > 0).to_csv("t.csv", index=False)


def test_a_dry_run_prints_the_kinds_for_a_config_file(capsys):
    def printed(arguments):
        with pytest.raises(SystemExit, match="0"):
            main(arguments.split())
        return capsys.readouterr().out

    line = 'column = { "Shop No" = "category", "a=b" = "ignore" }'
    Path("c.toml").write_text(printed(f"{SEARCH} --column shop_no=Category --column a=b=ignore"))
    assert line in Path("c.toml").read_text()
    assert line in printed("search --config c.toml --dry-run")


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("x", "--column takes a column's name and its kind"),
        ("x=int", "unknown kind 'int' for the --column 'x'"),
        ("shop=text", "no column 'shop'"),
        ("y=category", "--column names the target"),
    ],
)
def test_a_wrong_entry_is_refused(entry, message):
    with pytest.raises(SystemExit, match=message):
        main([*SEARCH.split(), "--column", entry])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_resume_and_a_training_keep_the_kinds():
    def kinds(task):
        return [column.kind for column in task.preparation.table]

    options = {"samples": 1, "steps": 5, "workers": 1, "out": "run"}
    run_search(dataset="t.csv", target="y", columns={"shop no": "category"}, **options)
    assert kinds(plan_search(out="run").problem.task) == ["category", "number", "number"]
    with pytest.raises(ValueError, match=r"columns was .* and is now"):
        run_search(columns={"x": "ignore"}, **options)
    assert kinds(plan_training("run").task) == ["category", "number", "number"]
    changed = plan_training("run", columns={"a=b": "ignore"})
    assert (kinds(changed.task), changed.seen_by_search) == (["category", "ignore", "number"], False)
