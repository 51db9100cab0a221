"""Whole pieces of work on a GPU give the CPU's results, and seldom make the host wait."""

import json
from dataclasses import replace

import pytest
import torch
from torch import nn

from gene_nas import Task, gene_score, run_search, train_model
from gene_nas.cli import main
from gene_nas.devices import backend_of, reproducible
from gene_nas.devices.recurrent import RECURRENT_LAYERS
from gene_nas.diagnosis import device_checks
from gene_nas.gradients.check import SelfCheck
from gene_nas.metrics.gene.metric import GeneMetric
from gene_nas.search.catalogue import metrics_for
from gene_nas.search.worker import Worker
from gene_nas.spec.presets import preset_recipe
from gene_nas.tasks.images.task import ImageTask
from gene_nas.tasks.task import reference_tensor
from gene_nas.training.trainer import Trainer
from gene_nas.trial import Job
from search_spaces import NasBench201, NumberedSpace
from tests.devices.cards import describe_cards

SPACE = NumberedSpace(NasBench201())
CELL = "|nor_conv_3x3~0|+|nor_conv_1x1~0|avg_pool_3x3~1|+|skip_connect~0|none~1|nor_conv_3x3~2|"
TINY = preset_recipe("smoke", "digits").override(channels=2, batch_size=8, probe_size=8, probe_gradients=8)
ROWS = torch.randn(60, 4, generator=torch.Generator().manual_seed(0))
DATA = ROWS, (ROWS[:, 0] > 0).long()


def mlp(classes=2):
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, classes))


@pytest.mark.filterwarnings("ignore:No cell does better")
def test_a_staged_search_selects_the_cpu_s_cell(gpu, tmp_path):
    options = {"preset": "smoke", "samples": 3, "screen": "stable-flow", "finalists": 2, "halvings": 1, "steps": 4}
    options |= {"channels": 4, "probe_size": 8, "lr": 0.01, "workers": 1}
    actual, expected = (run_search(**options, device=name, out=tmp_path / name) for name in (gpu.type, "cpu"))
    assert (actual.best.index, actual.best.device) == (expected.best.index, str(gpu))
    assert actual.best.gene == pytest.approx(expected.best.gene, rel=1e-2)
    for own, trial in zip(actual.trials, expected.trials, strict=True):
        assert (own.index, own.status, own.stage) == (trial.index, trial.status, trial.stage)
        assert own.measures == pytest.approx(trial.measures, rel=1e-2)


def test_a_winner_is_trained_and_saved(gpu, tmp_path):
    actual, expected = (
        train_model("mlp", {"mlp": mlp}, DATA, epochs=8, batch_size=16, device=name, out=tmp_path / name)
        for name in (gpu.type, "cpu")
    )
    assert (actual.result["hardware"]["device"], actual.result["export_error"]) == (str(gpu), None)
    assert actual.result["epoch_losses"] == pytest.approx(expected.result["epoch_losses"], rel=1e-3)
    torch.testing.assert_close(actual.model(ROWS), expected.model(ROWS), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("options", [{}, {"optimizer": torch.optim.AdamW, "loss_fn": nn.CrossEntropyLoss()}])
def test_gene_score_gives_the_cpu_s(gpu, options):
    model = mlp()
    actual, expected = (gene_score(model, DATA, steps=20, device=name, **options) for name in (gpu, "cpu"))
    assert vars(actual) == pytest.approx(vars(expected), rel=1e-3)


def test_a_checkpoint_goes_on_on_another_kind_of_device(gpu, digits):
    workers = [Worker(SPACE, ImageTask(digits), name, 1) for name in (gpu.type, "cpu")]
    job = Job(0, CELL, TINY.override(steps=2, channels=4, lr=0.01), 0)
    whole = workers[1].run(job)
    for first, second in (workers, workers[::-1]):
        continued = second.run(replace(job, checkpoint=first.run(replace(job, stop=1)).checkpoint))
        assert continued.gene == pytest.approx(whole.gene, rel=1e-2)


@pytest.mark.parametrize("graphs", ["0", "1"])
@pytest.mark.parametrize("kind", ["images", "rows"])
def test_a_training_step_never_waits_for_the_host(fake, digits, monkeypatch, kind, graphs):
    monkeypatch.setenv("GENE_NAS_CUDA_GRAPHS", graphs)
    recipe = TINY.override(augment=True)
    task = ImageTask(digits.part(slice(32))) if kind == "images" else Task(DATA, loss_fn=nn.CrossEntropyLoss())
    model = (SPACE.build(CELL, recipe.network_shape(10)) if kind == "images" else mlp()).to(fake.DEVICE)
    with reproducible(fake.DEVICE, 1):
        batches = task.batches(recipe, 0, reference_tensor(model))
        trainer = Trainer(model, None, task.loss_fn, batches, recipe, 0, [GeneMetric(by_epoch=False)])
        trainer.train_until(4)  # the plan of the probes and the graph are checked
        fake.reset("cuda")
        trainer.train_until(9)  # with a probe, and into a new epoch
    assert (dict(fake.waits), fake.kernels["replay"]) == ({}, 5 * int(graphs))
    assert len(trainer.losses) == 9
    assert fake.waits.total() == 1


@pytest.mark.parametrize("guise", ["cuda", "mps"])
def test_a_screened_cell_waits_fewer_than_ten_times(fake, digits, guise):
    worker = Worker(SPACE, ImageTask(digits), "fake", 1)
    worker.task.batches(TINY, 0, torch.empty(0, device=fake.DEVICE))  # the images are sent once for all cells
    fake.reset(guise)
    trial = worker.run(Job(0, CELL, TINY, 0, metrics_for(["gradient_norm", "logsynflow"]), stop=0))
    assert trial.status == "ok"
    assert 0 < fake.waits.total() < 10, fake.waits


@pytest.fixture
def short_step(monkeypatch):
    monkeypatch.setattr(device_checks, "TIMED_RECIPE", TINY)
    monkeypatch.setattr(device_checks, "_TIMED_STEPS", 1)


def test_the_doctor_passes_a_sound_gpu(gpu, short_step, capsys, monkeypatch):
    monkeypatch.setenv("GENE_NAS_CUDA_GRAPHS", "1")
    with pytest.raises(SystemExit) as ending:
        main(["doctor", "--device", gpu.type, "--json"])
    report = json.loads(capsys.readouterr().out)
    assert (ending.value.code, report["passed"]) == (0, True), report["checks"]
    assert [check["name"] for check in report["checks"]] == ["reference values", "moments", "layers", "step"]
    assert ("as a graph" in report["checks"][-1]["detail"]) == backend_of(gpu).has_graphs
    assert {"torch", "ray", "system", str(gpu)} <= report["facts"].keys()


def test_the_doctor_finds_a_faulty_kernel(fake, monkeypatch):
    monkeypatch.setattr(backend_of(fake.DEVICE), "repairs", RECURRENT_LAYERS)
    with reproducible(fake.DEVICE, 1):
        assert not device_checks.check_layers(fake.DEVICE)[0]


@pytest.mark.slow
def test_the_doctor_fails_on_wrong_sums_an_error_and_an_unusable_card(monkeypatch, capsys):
    describe_cards(monkeypatch, (7, 0))
    monkeypatch.setattr(device_checks, "TIMED_RECIPE", None)
    monkeypatch.setattr(torch.linalg, "vector_norm", lambda x, dim: 1.02 * x.square().sum(dim).sqrt())
    monkeypatch.setattr(SelfCheck, "accepts", lambda *_: True)
    with pytest.raises(SystemExit, match=r"reference values on cpu, moments on cpu, .*step on cpu, usable on cuda:0"):
        main(["doctor"])
    assert "FAILED  torch" in capsys.readouterr().out
