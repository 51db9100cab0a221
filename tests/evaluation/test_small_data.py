"""The small-data benchmark measures once, judges rightly, and refuses bad input."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from gene_nas import run_small_data_benchmark
from gene_nas.cli import main
from gene_nas.evaluation.small_data import curves, run
from gene_nas.evaluation.small_data.curves import Search, measure_search
from gene_nas.evaluation.small_data.datasets import DATASETS
from gene_nas.evaluation.small_data.estimates import ESTIMATES, Trainings, trainings_of
from gene_nas.evaluation.small_data.folder import SmallDataFolder
from gene_nas.evaluation.small_data.judging import judge
from gene_nas.evaluation.small_data.networks import DESIGNS
from gene_nas.tasks.images.cifar import CIFARS
from tests.tasks.files import write_cifar


@pytest.fixture
def quick(monkeypatch, tmp_path):
    """Three candidates of six steps, on 25 samples and under the usual optimisers."""
    recipe = curves.search_recipe
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(curves, "DESIGNS", DESIGNS[:3])
    monkeypatch.setattr(curves, "search_recipe", lambda *given: recipe(*given).override(steps=6, warmup_steps=0))
    monkeypatch.setattr(run, "LEARNING_RATES", {name: curves.LEARNING_RATES[name] for name in curves.USUAL_OPTIMIZERS})
    for name, dataset in DATASETS.items():
        monkeypatch.setitem(DATASETS, name, replace(dataset, sizes=(25,)))


def write_npz(task, inputs, targets=None):
    targets = np.arange(len(inputs)) % 3 if targets is None else targets
    Path("data", task).mkdir(parents=True, exist_ok=True)
    np.savez(f"data/{task}/data", x_train=inputs[:30], y_train=targets[:30], x_test=inputs[30:], y_test=targets[30:])


def command(line):
    with pytest.raises(SystemExit) as stop:
        main(["benchmark", *line.split()])
    return stop.value.code


@pytest.mark.slow
def test_it_skips_what_is_absent_resumes_and_reloads(quick, monkeypatch, capsys):
    measured = []

    def measure(search, *given):
        measured.append(search)
        if len(measured) == 2:
            raise KeyboardInterrupt
        return measure_search(search, *given)

    monkeypatch.setattr(run, "measure_search", measure)
    monkeypatch.setattr(run, "draw_estimates", lambda _: b"")
    line = "small-data --tasks diabetes,letter --splits 1 --json"
    assert command(line) == 130
    assert "Skipped letter: it needs letter/" in capsys.readouterr().err
    assert command(line) == 0
    resumed = json.loads(capsys.readouterr().out)
    assert command(line) == 0
    assert json.loads(capsys.readouterr().out) == resumed
    assert [search.optimizer for search in measured] == ["sgd", "adamw", "adamw"]
    assert len(resumed["skipped"]) == 1
    unbroken = run_small_data_benchmark("diabetes", splits=1, out="unbroken")
    assert unbroken.tables[0].rows == resumed["tables"][0]["rows"]


@pytest.mark.slow
def test_the_tables_and_the_figure_follow_from_the_stored_curves(quick, monkeypatch):
    measured = run_small_data_benchmark("wine", splits=1, out="measured")
    shutil.copytree("measured", "copy", ignore=shutil.ignore_patterns("*.md", "*.png"))
    monkeypatch.setattr(run, "measure_search", lambda search, *_: pytest.fail(f"{search} is not stored"))
    reloaded = run_small_data_benchmark("wine", splits=1, out="copy")
    assert Path("copy/tables.md").read_bytes() == Path("measured/tables.md").read_bytes()
    with Image.open(reloaded.figure) as again, Image.open(measured.figure) as first:
        assert again.tobytes() == first.tobytes()


@pytest.mark.parametrize("task", ["banking77", "spoken-digits", "cifar10"])
def test_each_kind_of_data_trains(quick, task):
    random = np.random.default_rng(0)
    write_npz("banking77", random.integers(20, size=(40, 6), dtype=np.uint16))
    write_npz("spoken-digits", random.normal(size=(40, 4, 16)).astype(np.float16))
    write_cifar(Path("data"), CIFARS["cifar10"])
    rows = measure_search(Search(task, 25, "adamw", 0), DATASETS[task], DATASETS[task].load(Path("data")))
    ends = [row for row in rows if row["step"] == 6]
    assert [row["held"] for row in ends] == [0, 0, 0, 5, 5, 5]
    assert all(row["u_sgd"] > 0 and row["test_loss"] > 0 for row in ends)
    assert ends[1]["u_share"] != ends[1]["u_sgd"]


def test_the_test_rows_are_not_trained_on_and_do_not_set_the_scale():
    dataset = DATASETS["breast-cancer"]
    (inputs, _), (test_inputs, _) = dataset.draw(dataset.load(None), 100, 0)
    assert len(np.unique(np.concatenate([inputs, test_inputs]), axis=0)) == 569
    assert np.median(abs(inputs.mean(0))) < 1e-5 < np.median(abs(test_inputs.mean(0)))


def test_the_figures_of_a_search_by_hand():
    test = np.array([[2, 0.5, 0.9], [2, 0.8, 0.6], [2, 1.5, 1.2]])
    whole = {
        "test_loss": test,
        "test_error": test / 10,
        "train_loss": np.array([[2, 0.3, 0.1], [2, 0.6, 0.4], [2, 1.3, 1.0]]),
        "u_sgd": np.array([[0, 0.1, 0.4], [0, 0.1, 0.1], [0, 0.1, 0.1]]),
    }
    part = {
        "test_loss": test + 0.1,
        "test_error": test / 10,
        "held_out_loss": np.array([[3, 2, 3], [3, 2, 2], [3, 2, 1]]),
    }
    figures = {
        name: list(judge(ESTIMATES[name], Trainings("sgd", [0, 1, 2], whole, part)).values())
        for name in ("Gene, alone", "L_S", "held-out fifth", "fifth, not retrained")
    }
    assert figures["Gene, alone"] == pytest.approx([1, 0, 0, 0])
    assert figures["L_S"] == pytest.approx([0.5, 0.3, 3, 0.4 / 3])
    assert figures["held-out fifth"] == pytest.approx([-0.5, 0.6, 6, 0.2 / 3])
    assert figures["fifth, not retrained"] == pytest.approx([-0.5, 0.7, 6, 0.1 + 0.2 / 3])


def test_a_folder_without_shares_gains_them_and_keeps_its_other_trainings(quick, monkeypatch):
    monkeypatch.setattr(run, "draw_estimates", lambda _: b"")
    path = Path("runs/small-data/curves/wine.csv.gz")
    tables = run_small_data_benchmark("wine", splits=1).tables
    pd.read_csv(path).drop(columns=list(curves.OF_RULE["share"])).assign(u_fixed=1, few_loss=7).to_csv(path)
    assert run_small_data_benchmark("wine", splits=1).tables[0] == tables[0]
    assert (pd.read_csv(path).eval("few_loss == 7") == pd.read_csv(path)["u_share"].isna()).all()


def test_a_candidate_that_diverges_is_left_out(quick, monkeypatch):
    monkeypatch.setattr(curves, "DESIGNS", (*DESIGNS[:2], DESIGNS[2]._replace(rate=1e12)))
    search, dataset, folder = Search("diabetes", 25, "sgd", 0), DATASETS["diabetes"], SmallDataFolder(Path())
    folder.add(search, measure_search(search, dataset, dataset.load(None)))
    assert trainings_of("sgd", folder.read_curves()).candidates == [0, 1]


@pytest.mark.slow
def test_other_data_and_a_damaged_file_are_refused(quick, monkeypatch):
    monkeypatch.setattr(run, "draw_estimates", lambda _: b"")
    write_npz("letter", inputs := np.random.default_rng(0).normal(size=(40, 3)))
    run_small_data_benchmark("letter", data_dir="data", splits=1)
    write_npz("letter", inputs + 1)
    with pytest.raises(ValueError, match="measured letter on other data"):
        run_small_data_benchmark("letter", data_dir="data", splits=2)
    Path("runs/small-data/curves/letter.csv.gz").write_text("cut")
    with pytest.raises(ValueError, match=r"letter\.csv\.gz is not a table of curves"):
        run_small_data_benchmark("letter", data_dir="data", splits=1)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("small-data --tasks iris", "unknown task 'iris'"),
        ("small-data --splits 0", "splits must be"),
        ("small-data --data-dir nowhere", "--data-dir is nowhere"),
        ("small-data --tasks letter", "no task has its data"),
        ("small-data --tasks letter --data-dir data", "must be finite numbers"),
        ("small-data --tasks banking77 --data-dir data", "must be word ids"),
        ("small-data --tasks spoken-digits --data-dir data", "one class for each sample"),
        ("small-data --out data", "is not a small-data benchmark"),
        ("small-data --lr 0.1", "does not take --lr"),
        ("small-data regret", "without the other comparisons"),
        ("regret --splits 2", "--splits is only for"),
    ],
)
def test_a_mistake_is_named(quick, line, cause):
    write_npz("letter", np.full((40, 3), np.nan))
    write_npz("banking77", np.ones((40, 3)))
    write_npz("spoken-digits", np.ones((40, 3, 4)), np.linspace(0, 1, 40))
    assert cause in command(line)
