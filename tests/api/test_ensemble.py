"""The average of a run's finalists, and the refit on all rows."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from gene_nas import export_model, load_model, plan_training, predict, run_search, train_model, write_report
from gene_nas.search import ensemble_limits, training_resume, winner
from gene_nas.search.held_out import Validation
from gene_nas.storage.model_file import Member
from gene_nas.training.trainer import Trainer
from tests.cli.test_train import failing, weights

pytestmark = pytest.mark.slow

ROWS = 200
QUICK = {"epochs": 4, "threads": 1, "device": "cpu"}


def wide(trial, task):
    """Networks of 29 or more parameters, whose errors differ enough for an average to gain."""
    width = trial.suggest_categorical("width", [4, 5, 6, 7])
    network = nn.Sequential(nn.Linear(task.input_shape[0], width), nn.Tanh(), nn.Linear(width, task.outputs))
    return network, torch.optim.Adam(network.parameters(), 0.1)


def table():
    """The shop `new` opens in the last tenth of the days, and sells far more."""
    random = np.random.default_rng(0)
    shop = np.where((np.arange(ROWS) >= 0.9 * ROWS), "new", random.choice(["a", "b"], ROWS))
    x = random.normal(size=(2, ROWS))
    sales = 2 * x[0] + x[0] * x[1] + 20 * (shop == "new") + random.normal(size=ROWS)
    return pd.DataFrame({"day": np.arange(ROWS), "shop": shop, "u": x[0], "v": x[1], "sales": sales})


def searched(out, space=wide, **flags):
    flags = {"samples": 4, "epochs": 4, "time": "day", "time_as_input": False, "group": "none", "workers": 1} | flags
    flags["folds"] = 1
    return run_search(space, table(), target="sales", out=out, threads=1, device="cpu", **flags)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return searched(tmp_path_factory.mktemp("search") / "run")


@pytest.fixture
def quick(monkeypatch):
    """Exporting and boosting are slow, and have their own tests."""
    monkeypatch.setattr(winner, "export_program", lambda *_: b"")
    monkeypatch.setattr("gene_nas.training.judging.assess_baselines", lambda *_: {})


@pytest.fixture
def always_gains(monkeypatch):
    monkeypatch.setattr("gene_nas.search.ensemble._lack_of_gain", lambda *_: None)


def test_the_average_is_one_model_in_every_form(run, tmp_path, always_gains):
    trained = train_model(run, out=tmp_path / "model", **QUICK)
    assert [member["arch"] for member in trained.result["members"]] == [trial.arch for trial in run]
    model = load_model(trained.path, wide)
    rows = model.encode(table())
    mean, deviation = model.interface.target_scale
    each = torch.stack([member(model.features(rows)) for member in model.network.members])
    torch.testing.assert_close(model(rows), each.mean(0) * deviation + mean)
    torch.testing.assert_close(torch.export.load(trained.path / "model.pt2").module()(rows), model(rows))
    np.testing.assert_allclose(predict(trained, table()).predictions, model(rows).detach()[:, 0], atol=1e-4)
    assert export_model(trained, tmp_path / "model.onnx").path.is_file()  # which has checked its outputs
    write_report([trained.path], tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "the average of 4 finalists" in page
    assert f"trained again on all {ROWS} rows" in page


def test_the_saved_model_learns_the_held_out_rows_after_their_test(run, tmp_path, quick):
    refitted, tested = (
        train_model(run, ensemble=1, refit=refit, out=tmp_path / str(refit), **QUICK | {"epochs": 20})
        for refit in (True, False)
    )
    assert refitted.result["quality"] == tested.result["quality"]
    assert (refitted.result["refit_samples"], tested.result["refit_samples"]) == (ROWS, None)
    assert isinstance(refitted.model.network, nn.Sequential)
    latest = table().tail(10)
    assert np.mean(predict(refitted, latest).predictions) > 15
    assert np.mean(predict(tested, latest).predictions) < 5


def test_given_test_rows_are_never_trained_on(tmp_path, quick):
    rows = table()
    run = run_search(
        wide, rows[:180], target="sales", test=rows[180:], samples=2, epochs=2, workers=1, out=tmp_path / "r"
    )
    result = train_model(run, out=tmp_path / "model", **QUICK).result
    assert (result["train_samples"], result["test_samples"], result["refit_samples"]) == (180, 20, None)


def test_with_no_test_the_preparation_learns_from_the_validation_rows_too(tmp_path, quick):
    trained = train_model(searched(tmp_path / "run", holdout=0, samples=1), out=tmp_path / "model", **QUICK)
    assert trained.result["train_samples"] == ROWS
    assert not predict(trained, table().tail(3)).notices


def test_a_model_of_a_fixed_width_keeps_its_inputs(run, tmp_path, quick):
    width = train_model(run, ensemble=1, refit=False, out=tmp_path / "a", **QUICK).model.network[0].in_features
    fixed = searched(tmp_path / "run", {"linear": lambda outputs: nn.Linear(width, outputs)}, samples=1)
    assert train_model(fixed, out=tmp_path / "b", **QUICK).result["refit_samples"] == ROWS


def test_only_an_average_that_beats_the_winner_on_validation_rows_is_kept(run, tmp_path, quick, monkeypatch):
    evaluation = Validation.evaluation
    losses = {1: 1.0, 2: 0.8, 3: 0.9, 4: 1.1}
    monkeypatch.setattr(Validation, "evaluation", lambda self, m: replace(evaluation(self, m), loss=losses[len(m)]))
    result = train_model(run, out=tmp_path / "model", **QUICK).result
    assert len(result["members"]) == 3
    assert "an average of 4 has no lower validation loss" in result["why_no_more_members"]


def test_the_run_keeps_the_outputs_that_gave_its_validation_losses(run, tmp_path, quick):
    validation = Validation(plan_training(run, out=tmp_path), trainer=None)
    for trial in run:
        assert validation.evaluation([Member(arch=trial.arch)]).loss == pytest.approx(trial.score, 1e-5)


def test_the_average_keeps_the_limits(run, tmp_path, quick, always_gains, monkeypatch):
    most = run[0].parameters + run[1].parameters
    result = train_model(run, max_params=most, out=tmp_path / "small", **QUICK).result
    assert result["parameters"] <= most
    result = train_model(run, max_params=most, refit=False, out=tmp_path / "pair", **QUICK).result
    assert (len(result["members"]), result["parameters"]) == (2, most)

    def by_size(candidate):
        network, _ = candidate.build(candidate.recipe)
        return {"latency_ms": len(getattr(network, "members", "1"))}

    monkeypatch.setattr(ensemble_limits, "latency", by_size)
    shutil.copytree(run.path, tmp_path / "timed")
    record = json.loads((tmp_path / "timed/run.json").read_text())
    record["settings"]["strategy"]["max_latency_ms"] = 2.5
    (tmp_path / "timed/run.json").write_text(json.dumps(record))
    result = train_model(tmp_path / "timed", wide, table(), out=tmp_path / "quick", **QUICK).result
    assert len(result["members"]) == 2
    assert "the limit is 2.5" in result["why_no_more_members"]


@pytest.mark.parametrize("share", [0.2, 0.5, 0.9])  # in a training for validation, for the test, and on all rows
def test_an_interrupted_average_resumes_to_the_same_weights(run, tmp_path, quick, monkeypatch, share):
    shutil.copytree(run.path, tmp_path / "run", ignore=shutil.ignore_patterns("validation"))
    monkeypatch.setattr(training_resume, "_TRAINING_PER_SAVING", 0)

    def train(out):
        return train_model(tmp_path / "run", wide, table(), ensemble=2, out=tmp_path / out, **QUICK | {"epochs": 2})

    with monkeypatch.context() as counting:
        total = failing(counting, Trainer, "take_step", 0, None)
        train("whole")
    steps = failing(monkeypatch, Trainer, "take_step", int(share * len(total)), KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        train("broken")
    train("broken")
    train("broken")
    assert weights(tmp_path / "broken") == weights(tmp_path / "whole")
    assert len(steps) <= len(total) + 7  # an epoch is repeated
    assert not list((tmp_path / "broken").glob("checkpoint*"))


def test_one_candidate_has_no_finalists(run, tmp_path):
    with pytest.raises(ValueError, match="averages a run's finalists"):
        train_model(run.best.arch, wide, table(), target="sales", time="day", group="none", ensemble=2, out=tmp_path)


def test_images_are_averaged_only_when_asked(tmp_path, quick, always_gains):
    light = np.arange(60) % 2
    images = (np.random.default_rng(0).integers(0, 100, (60, 8, 8)) + 120 * light[:, None, None]).astype(np.uint8)
    models = {
        "linear": lambda classes: nn.Sequential(nn.Flatten(), nn.Linear(64, classes)),
        "convolution": lambda classes: nn.Sequential(nn.Conv2d(1, classes, 8), nn.Flatten()),
    }
    run = run_search(models, (images, light), steps=20, workers=1, device="cpu", out=tmp_path / "run")
    alone = train_model(run, out=tmp_path / "alone", **QUICK).result
    assert (len(alone["members"]), alone["refit_samples"]) == (1, None)
    trained = train_model(run, ensemble=2, out=tmp_path / "both", **QUICK)
    assert len(trained.result["members"]) == 2
    pixels = torch.from_numpy(images[:, None])
    torch.testing.assert_close(load_model(trained.path, models)(pixels), trained.model(pixels))


@pytest.fixture(scope="module")
def steps_run(tmp_path_factory):
    """Trees learn these classes at once, and a perceptron does not in two epochs."""
    x = np.random.default_rng(0).normal(size=(2, 300))
    frame = pd.DataFrame({"u": x[0], "v": x[1], "side": np.where((abs(x[0]) < 0.5) == (x[1] > -1), "in", "out")})
    flags = {"samples": 2, "epochs": 2, "folds": 2, "workers": 1, "device": "cpu"}
    return run_search("mlp", frame, target="side", out=tmp_path_factory.mktemp("steps") / "run", **flags), frame


def test_boosted_trees_join_a_tables_average_and_are_saved_and_exported_with_it(steps_run, tmp_path):
    run, frame = steps_run
    trained = train_model(run, ensemble=2, out=tmp_path / "model", **QUICK | {"epochs": 2})
    assert len(trained.result["members"]) == 1
    assert trained.result["trees"]["weight"] == pytest.approx(0.75)
    assert trained.result["quality"]["value"] > 0.9
    assert trained.result["export_error"] is None
    assert np.mean(predict(trained.path, frame).predictions == frame["side"]) > 0.95
    assert export_model(trained.path, tmp_path / "model.onnx").path.is_file()  # which has checked its outputs


@pytest.mark.parametrize("flags", [{"ensemble": 1}, {"trees": False}, {"max_params": "the winner's"}])
def test_trees_stay_out_if_they_are_unwanted_or_too_large(steps_run, tmp_path, quick, flags):
    run, _ = steps_run
    if "max_params" in flags:
        flags = {"max_params": run.best.parameters + 10}
    assert train_model(run, out=tmp_path / "model", refit=False, **QUICK | flags).result["trees"] is None


def test_a_users_own_networks_get_trees_only_when_asked(run, tmp_path):
    assert not plan_training(run, out=tmp_path).spec.trees
    assert plan_training(run, trees=True, out=tmp_path).spec.trees
    with pytest.raises(ValueError, match="one network alone"):
        plan_training(run, trees=True, ensemble=1, out=tmp_path)


def test_a_fault_in_judging_an_average_of_built_in_networks_is_not_taken_for_a_limit(steps_run, tmp_path, monkeypatch):
    monkeypatch.setattr(ensemble_limits, "count_size", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train_model(steps_run[0], out=tmp_path, **QUICK)


def test_an_average_with_trees_is_trained_on_a_gpu(steps_run, tmp_path, gpu):
    run, frame = steps_run
    flags = {"class_weights": True, "metric": "f1", "ensemble": 2, "epochs": 1, "threads": 1}
    trained = train_model(run, device=str(gpu), out=tmp_path, **flags)
    assert trained.result["trees"] and trained.result["importances"]
    assert predict(tmp_path, frame, device=str(gpu)).predictions == predict(tmp_path, frame, device="cpu").predictions
