"""The split of a search, from its flags to the figure that `train` gives."""

import json
import tomllib

import numpy as np
import pandas as pd
import pytest

from gene_nas import plan_search, plan_training, predict, run_search, train_model, write_report
from gene_nas.cli import main
from gene_nas.tasks.tables.finding import SplitFinder

QUICK = {"target": "y", "samples": 1, "steps": 8, "workers": 1, "out": "run"}

pytestmark = pytest.mark.filterwarnings("ignore:No model does better")


def command(line):
    with pytest.raises(SystemExit) as end:
        main(line.split())
    assert not end.value.code


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def visits():
    """Four visits of each of 60 patients, whose labels are coin tosses."""
    random = np.random.default_rng(0)
    who = np.repeat(np.arange(60), 4)
    frame = pd.DataFrame(random.normal(size=(60, 5))[who] + 0.1 * random.normal(size=(240, 5))).add_prefix("m")
    frame = frame.assign(patient=[f"P{each}" for each in who], visit=random.permutation(240) % 9)
    frame = frame.assign(y=random.choice(["yes", "no"], 60)[who])
    frame.to_csv("visits.csv", index=False)
    return frame


@pytest.mark.slow
def test_what_a_search_found_is_said_stored_and_repeated(visits, monkeypatch, capsys):
    command("search --dataset visits.csv --target y --samples 1 --steps 8 --workers 1 --out run")
    said = capsys.readouterr()
    assert "Split by group: rows with one value of 'patient'" in said.err
    assert "It holds for rows with a new value of 'patient'." in said.out
    monkeypatch.delattr(SplitFinder, "complete")
    assert run_search(out="run", workers=1, group="Patient").best.assessment["samples"] == 40
    with pytest.raises(ValueError, match="group was patient and is now none"):
        run_search(out="run", workers=1, group="none")
    trained = train_model("run", epochs=2, threads=1, out="model")
    assert trained.result["holds_for"] == "rows with a new value of 'patient'"
    assert (trained.result["test_samples"], trained.result["seen_by_search"]) == (48, False)
    assert "It holds for rows with a new value of" in write_report("model").read_text(encoding="utf-8")
    assert "patient" in predict("model", visits).to_dataframe()
    assert plan_training("run", group="none", out="other").seen_by_search


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, ("patient", "none", "none")),
        ({"group": "NONE"}, ("none", "none", "none")),
        ({"group": "none", "time": "Visit"}, ("none", "visit", "none")),
        ({"new_groups": "patient"}, ("none", "none", "patient")),
        ({"new_groups": "patient", "time": "visit"}, ("none", "visit", "patient")),
        ({"new_groups": "visit", "time": "Visit"}, ("none", "visit", "none")),
    ],
)
def test_a_dry_run_reads_back_to_the_same_split(visits, flags, expected):
    plan = plan_search(dataset="visits.csv", **QUICK, **flags)
    assert (plan.spec.group, plan.spec.time, plan.spec.new_groups) == expected
    printed = {key.replace("-", "_"): value for key, value in tomllib.loads(plan.to_toml()).items()}
    assert plan_search(**printed).spec == plan.spec


@pytest.mark.slow
def test_new_groups_get_a_second_figure_that_leaves_the_model_as_it_is(visits, capsys):
    network = {"depth": 1, "thresholds": 0, "width": 64, "activation": "relu", "dropout": 0.0}
    network |= {"lr": 0.005, "weight_decay": 0.05}
    flags = "--space mlp --dataset visits.csv --target y --threads 1 --epochs 30 --new-groups patient --out both"
    command(f"train {json.dumps(network, separators=',:')} {flags}")
    said = capsys.readouterr().out
    assert said.index("with a known value of 'patient'") < said.index("with a new value of 'patient'")
    options = {"target": "y", "threads": 1, "epochs": 30}
    both = train_model(network, "mlp", "visits.csv", **options, out="both").result
    assert both["new_groups"]["quality"]["value"] < 0.7 < 0.85 < both["quality"]["value"]
    plain = train_model(network, "mlp", "visits.csv", **options, group="none", out="plain").result
    assert (plain["new_groups"], plain["epoch_losses"]) == (None, both["epoch_losses"])
    assert "a second training" in write_report("both").read_text(encoding="utf-8")


@pytest.mark.parametrize("given", [{}, {"time": "day"}])
def test_a_category_that_alone_fixes_the_target_gets_its_second_figure_beside_a_time(given):
    random = np.random.default_rng(0)
    opened = 1 + np.minimum(np.arange(600) // 30, 9) + 6 * (np.arange(600) >= 500)
    branch = random.integers(opened)
    days = pd.date_range("2020-01-01", periods=600).astype(str)
    rows = pd.DataFrame({"day": days, "m": random.normal(size=600), "branch": [f"b{each}" for each in branch]})
    rows["y"] = random.normal(size=16)[branch]
    network = {"depth": 0, "thresholds": 0, "lr": 0.01, "weight_decay": 0.1}
    plan = plan_training(network, "mlp", rows, target="y", **given)
    first, second = (task.holds_for(task.test) for task in (plan.task, plan.new_groups_task))
    assert first == "later rows, by 'day', but not for a new value of 'branch'"
    assert second == "rows with a new value of 'branch'"


@pytest.mark.slow
@pytest.mark.parametrize("as_file", [True, False])
def test_a_table_takes_its_own_test_rows_and_a_giveaway_comes_first(visits, as_file):
    visits["left_on"] = np.where(visits.y == "yes", "2024-03-01", "")
    test = visits[190:].drop(columns="patient")
    test.to_csv("test.csv", index=False, sep=";", decimal=",")
    result = run_search(dataset=visits[:200], test="test.csv" if as_file else test, **QUICK)
    trained = train_model(result, epochs=2, threads=1, out="model")
    for notices in (result.notices, trained.result["notices"]):
        assert notices[0].startswith("The column 'left_on' alone gives the target away")
    assert (trained.result["train_samples"], trained.result["tested_on"]) == (200, "test")
    assert trained.result["test_samples"] == 40
    with pytest.raises(ValueError, match="every row of `test` is a copy"):
        plan_training(result, test=visits[:50])
    if not as_file:
        with pytest.raises(ValueError, match="give `test` again"):
            plan_training("run", dataset=visits[:200])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"dataset": "digits", "target": None, "time": "day"}, "`time` cannot apply, since the data is no table"),
        ({"dataset": "digits", "target": None, "test": "visits.csv"}, "digits is not a table"),
        ({"test": "visits.csv", "holdout": 0.1}, "replaces `holdout`"),
        ({"test": "missing.csv"}, "cannot read missing.csv"),
        ({"test": "visits.csv"}, "every row of `test` is a copy"),
        ({"test": (1, 2)}, "a file or a data frame"),
        ({"group": [1, 2]}, "the name of a column"),
        ({"group": "patient", "new_groups": "visit"}, "`new_groups` cannot apply"),
    ],
)
def test_a_flag_of_the_split_that_cannot_apply_is_refused(visits, flags, message):
    with pytest.raises(ValueError, match=message):
        plan_search(**QUICK | {"dataset": "visits.csv"} | flags)
