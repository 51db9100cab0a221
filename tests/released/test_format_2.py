"""What commit f1e45ed stored opens, resumes, trains, reports, predicts and exports. Never write `format-2/` again."""

import json
import shutil
import sys
from pathlib import Path

import onnxruntime
import pytest
import torch
from safetensors.torch import load_file

from gene_nas import export_model, predict, run_benchmark, run_bound_experiment, run_search, train_model, write_report
from gene_nas.tasks.images.cifar import CIFARS
from tests.released.format_2_problem import write_data
from tests.tasks.files import write_cifar

HERE = Path(__file__).parent
RUNS = ["table", "images", "own", "tpe", "bred", "cells"]
NEW_SAMPLES = {"table": "new-visits.csv", "images": "new-shades.npy", "own": "new-points.npy"}
OWN_SPACES = {"own": "problem.py:build"}
written_by_this_python = pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the scores' digests are of 3.11")


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(HERE / "format-2", tmp_path / "stored"))
    shutil.copy(HERE / "format_2_problem.py", "problem.py")
    write_data(Path())


def read(path):
    return json.loads(Path(path).read_text())


def journal(run):
    return [json.loads(line) for line in Path(run, "trials.jsonl").read_text().splitlines()]


def course(run):
    return [(line["arch"], line["stage"], line["status"]) for line in journal(run)]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:No .* does better than a constant")
@pytest.mark.parametrize("run", RUNS)
def test_a_cut_run_resumes_from_its_folder_alone_to_the_release_s_result(run):
    before = journal(f"{run}-cut")
    result = run_search(out=f"{run}-cut", workers=1, device="cpu")
    best = read(f"{run}/summary.json")["best"]
    assert journal(f"{run}-cut")[: len(before)] == before
    assert course(f"{run}-cut") == course(run)
    assert result.best.arch == best["arch"]
    assert result.best.score == pytest.approx(best["score"], rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("run", "options"),
    [
        ("table", {"dataset": "visits.csv", "target": "bought", "samples": 6, "halvings": 1, "max_params": 1000}),
        ("images", {"dataset": "shades", "samples": 3, "steps": 12, "max_params": 7000, "no_stages": True}),
        ("own", {"space": "problem.py:build", "dataset": "problem.py:task", "score": "problem.py:worst_error"}),
    ],
)
def test_the_release_s_call_finds_its_run_finished(run, options):
    before = journal(run)
    result = run_search(out=run, workers=1, **options)
    assert result.best.arch == read(HERE / "format-2" / run / "summary.json")["best"]["arch"]
    assert journal(run) == before


def test_a_score_that_another_python_described_is_accepted_with_a_warning(caplog):
    Path("own/run.json").write_text(Path("own/run.json").read_text().replace('"3.11:', '"3.10:'))
    assert len(run_search(out="own", workers=1)) == 3
    assert "a change to worst_error would go unnoticed" in caplog.text


@written_by_this_python
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "old", "new"), [("spread", ".std()", ".var()"), ("worst_error", ".abs().max()", ".abs().mean()")]
)
def test_a_changed_score_is_noticed(name, old, new):
    Path("problem.py").write_text(Path("problem.py").read_text().replace(old, new))
    with pytest.raises(ValueError, match=f"{name} has changed"):
        run_search(out="own", workers=1)


@pytest.mark.slow
@pytest.mark.parametrize("run", NEW_SAMPLES)
@pytest.mark.parametrize("out", ["{}-trained-cut", "new"])
def test_a_cut_or_a_new_training_ends_with_the_release_s_weights_and_figure(run, out):
    as_then = {"ensemble": 1, "refit": False} if out == "new" else {}
    trained = train_model(run, epochs=3, threads=1, device="cpu", out=out.format(run), **as_then)
    weights = load_file(trained.path / "model.safetensors")
    torch.testing.assert_close(weights, load_file(f"{run}-trained/model.safetensors"), rtol=1e-2, atol=1e-4)
    before = read(f"{run}-trained/training.json")["result"]
    assert trained.result["test_samples"] == before["test_samples"]
    assert trained.result["quality"]["value"] == pytest.approx(before["quality"]["value"], rel=1e-3)


@pytest.mark.slow
def test_a_finished_training_is_kept():
    weights = Path("table-trained/model.safetensors").read_bytes()
    before = read("table-trained/training.json")["result"]
    assert before.items() <= train_model("table", epochs=3, threads=1, out="table-trained").result.items()
    assert Path("table-trained/model.safetensors").read_bytes() == weights


@pytest.mark.parametrize("run", NEW_SAMPLES)
def test_a_trained_model_predicts_as_before(run):
    frame = predict(f"{run}-trained", NEW_SAMPLES[run], space=OWN_SPACES.get(run)).to_dataframe()
    for name, values in read("predictions.json")[run].items():
        assert frame[name].tolist() == pytest.approx(values, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("run", NEW_SAMPLES)
def test_a_trained_model_is_exported(run):
    """The export itself checks that the file gives the model's outputs."""
    export_model(f"{run}-trained", "model.onnx", space=OWN_SPACES.get(run))
    outputs = onnxruntime.InferenceSession("model.onnx").get_outputs()[0].shape[-1]
    assert outputs == len(read(f"{run}-trained/training.json")["result"]["class_names"] or ["a number"])


@pytest.mark.parametrize("run", NEW_SAMPLES)
def test_a_run_and_its_training_are_reported(run):
    write_report(run, out="run.html")
    write_report(f"{run}-trained", out="training.html")
    score = read(f"{run}/summary.json")["score"]
    parameters = read(f"{run}-trained/training.json")["result"]["parameters"]
    assert f"{abs(score):.5g}" in Path("run.html").read_text(encoding="utf-8")
    assert f">{parameters:,}<" in Path("training.html").read_text(encoding="utf-8")


@written_by_this_python
@pytest.mark.slow
def test_a_benchmark_s_scores_are_not_measured_again():
    write_cifar(Path("cifar"), CIFARS["cifar10"])
    Path("truth.csv").write_text("index,cifar10_test\n" + "".join(f"{i},{50 + i % 41}\n" for i in range(15_625)))
    options = {"truth": "truth.csv", "data_dir": "cifar", "cells": 101, "preset": "smoke", "probe_size": 8}
    before = {path: path.read_bytes() for path in Path("benchmark").glob("scores/*/*.jsonl")}
    (table,) = run_benchmark(
        "training-free", against=["params", "problem.py:spread"], out="benchmark", workers=1, **options
    )
    assert {row["score"]: round(row["spearman"], 2) for row in table.rows} == {"params": -0.33, "spread": 0.08}
    assert {path: path.read_bytes() for path in Path("benchmark").glob("scores/*/*.jsonl")} == before


def test_a_bound_is_not_computed_again():
    before = read("bound/bound.json")
    report = run_bound_experiment(train_size=10, sets=2, time=5, width=4, out="bound", on_progress=pytest.fail)
    assert before.items() <= report.items()
