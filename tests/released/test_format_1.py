"""What commit 217f919 stored opens, resumes and reports. The folders in `format-1/` must never be written again."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from gene_nas import load_model, run_search, train_model, write_report
from gene_nas.cli import main
from gene_nas.search.result import RunState
from tests.released.problem import write_images

HERE = Path(__file__).parent


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(HERE / "format-1", tmp_path / "stored"))
    shutil.copy(HERE / "problem.py", ".")
    write_images("shades.npz")


def journal(run):
    return [json.loads(line) for line in Path(run, "trials.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("run", ["halved", "bred", "own", "oldest-cut"])
def test_a_run_opens_whole(run):
    state = RunState.read(Path(run))
    for line, trial in zip(journal(run), state.lines, strict=True):
        assert line.items() <= json.loads(json.dumps(trial.to_dict())).items()
    if best := json.loads(Path(run, "summary.json").read_text())["best"]:
        assert state.ranking()[0].arch == best["arch"]


@pytest.mark.slow
@pytest.mark.parametrize("run", ["halved", "bred", "own"])
def test_a_cut_run_resumes_from_its_folder_alone_to_the_release_s_result(run):
    Path(f"{run}-cut/.at-work").unlink()  # with it the worker is a child process, which only takes longer
    before = journal(f"{run}-cut")
    result, whole = run_search(out=f"{run}-cut", workers=1), journal(run)
    lines = journal(f"{run}-cut")
    assert lines[: len(before)] == before
    assert [(t["arch"], t["stage"], t["status"]) for t in lines if not t["reason"]] == [
        (t["arch"], t["stage"], t["status"]) for t in whole if not t["reason"]
    ]
    best = json.loads(Path(run, "summary.json").read_text())["best"]
    has_dropout = run == "own"  # whose draws are now seeded anew at each step
    assert (result.best.arch, result.best.gene) == (
        best["arch"],
        pytest.approx(best["gene"], rel=0.3 if has_dropout else 1e-3),
    )
    assert (
        run_search(out=f"{run}-cut", workers=1, on_trial=lambda t: t.reason or pytest.fail("measured again")) == result
    )


def test_a_run_from_before_strategies_had_repeats_resumes():
    before = journal("oldest-cut")
    assert len(run_search(out="oldest-cut", workers=1, device="cpu")) == 2
    assert journal("oldest-cut")[:-1] == before


def test_the_release_s_command_resumes_and_a_changed_model_is_noticed():
    assert len(run_search("problem.py", "shades.npz", steps=8, repeats=2, workers=1, out="own")) == 2
    Path("problem.py").write_text(Path("problem.py").read_text().replace("nn.ReLU()", "nn.Tanh()"))
    with pytest.raises(ValueError, match="'conv' has other layers"):
        run_search(out="own", workers=1)


@pytest.mark.parametrize("strategy", [{"score": "flow-loss"}, {"max_macs": 200}])
def test_what_the_release_measured_wrongly_is_taken_again_before_it_is_ranked(strategy):
    """The stored run gets another strategy, and its cut copy gets values as wrong as the release's could be."""
    Path("own-cut/.at-work").unlink()
    record = json.loads(Path("own-cut/run.json").read_text())
    record["settings"]["strategy"] |= strategy
    Path("own-cut/run.json").write_text(json.dumps(record))
    shutil.copytree("own-cut", "fresh", ignore=shutil.ignore_patterns("*.jsonl"))
    fresh, lines = {trial.arch: trial for trial in run_search(out="fresh", workers=1).trials}, journal("own-cut")
    for line in (line for line in lines if line["status"] == "ok"):
        line["macs"] = 1
        for values in (line["measures"], *line["repeats"]):
            values |= {"logsynflow": 1e9, "gradient_norm": 1.0}
    Path("own-cut/trials.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))

    trained = []
    result = run_search(out="own-cut", workers=1, on_trial=lambda t: t.reason or trained.append((t.arch, t.stage)))
    assert set(trained) <= {("conv", 1)}
    name = "macs" if "max_macs" in strategy else "logsynflow"
    for trials in (result.trials, RunState.read(Path("own-cut")).everyone()):
        assert {t.arch: (t.status, t.value(name)) for t in trials} == {
            arch: (t.status, t.value(name)) for arch, t in fresh.items()
        }


@pytest.mark.slow
def test_te_nas_by_the_release_s_procedure_opens_and_is_taken_again_once():
    record, lines = json.loads(Path("bred/run.json").read_text()), journal("bred")[:3]
    record["settings"] |= {"samples": 3, "strategy": {"score": "te-nas"}, "cells": [line["index"] for line in lines]}
    Path("bred/run.json").write_text(json.dumps(record))
    shutil.copytree("bred", "fresh", ignore=shutil.ignore_patterns("*.jsonl"))
    old = {"status": "ok", "stage": 0, "measures": {"ntk_condition": 2.0, "linear_regions": 1}}
    Path("bred/trials.jsonl").write_text("".join(json.dumps(line | old) + "\n" for line in lines[:2]))
    assert [trial.measures for trial in RunState.read(Path("bred")).lines] == [old["measures"]] * 2
    resumed, fresh = (run_search(out=out, workers=1).trials for out in ("bred", "fresh"))
    assert [trial.measures for trial in resumed] == [trial.measures for trial in fresh]
    assert not RunState.read(Path("bred")).record.outdated


@pytest.mark.slow
def test_a_cut_training_ends_with_the_release_s_weights_and_a_finished_one_is_kept():
    def train(out):
        return train_model("conv", "problem.py", "shades.npz", epochs=3, threads=1, out=out).result

    weights, result = Path("training/model.safetensors").read_bytes(), train("training-cut")
    torch.testing.assert_close(
        *(load_file(f"{out}/model.safetensors") for out in ("training", "training-cut")), rtol=1e-3, atol=1e-5
    )
    stored = json.loads(Path("training/training.json").read_text())["result"]
    assert (result["accuracy"], result["epoch_losses"]) == (
        stored["accuracy"],
        pytest.approx(stored["epoch_losses"], rel=1e-3),
    )
    assert stored.items() <= train("training").items()
    assert Path("training/model.safetensors").read_bytes() == weights
    assert load_model("training", "problem.py").class_names == ["dark", "light"]


def test_a_training_that_only_counted_right_answers_is_reported_with_an_interval(capsys):
    assert "accuracy: 100.0% (95% interval 75.8% to 100.0%), on 12 images" in write_report("training").read_text()
    with pytest.raises(SystemExit, match="0"):
        main(["train", "conv", "--space", "problem.py", "--dataset", "shades.npz", "--out", "training"])
    assert "95% interval 75.8% to 100.0%" in capsys.readouterr().out


def test_the_winner_of_a_run_that_held_nothing_out_is_trained_and_its_accuracy_qualified():
    assert train_model("own", epochs=2, threads=1, out="new").result["seen_by_search"]


@pytest.mark.slow
def test_a_training_that_is_done_again_still_reads_its_images_as_the_release_did():
    Path("training/model.safetensors").unlink()
    for _ in range(2):
        train_model("conv", "problem.py", "shades.npz", epochs=3, threads=1, out="training")
        assert json.loads(Path("training/training.json").read_text())["image_reader"] == "format-1"
