"""Each rival against its definition, written out on the textbook network."""

import csv
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import spearmanr
from torch import nn

from benchmarks.textbook import copy_weights, textbook_network
from gene_nas.metrics.baselines.az_nas import entropy, isometry
from gene_nas.metrics.baselines.gradient_scores import alignment, loss_gradient_norm
from gene_nas.metrics.baselines.naswot import agreements
from gene_nas.metrics.baselines.synflow import flows
from gene_nas.metrics.baselines.te_nas import linear_regions, ntk_condition
from gene_nas.scores import OF_PRETRAINED, SCORES
from gene_nas.search.catalogue import metrics_for
from gene_nas.search.worker import Worker
from gene_nas.spec.presets import preset_recipe
from gene_nas.tasks.images.datasets import load_dataset
from gene_nas.tasks.images.task import ImageTask
from gene_nas.trial import Job
from search_spaces import NasBench201, NetworkShape, NumberedSpace

SPACE = NasBench201()
WITH_DEAD_EDGE = "|nor_conv_3x3~0|+|nor_conv_1x1~0|avg_pool_3x3~1|+|nor_conv_3x3~0|skip_connect~1|none~2|"
RECIPE = preset_recipe("smoke", "digits").override(steps=2, channels=2)


def pair(literal=False):
    plain = textbook_network(WITH_DEAD_EDGE, 10, 4, 1).double()
    own = SPACE.build(WITH_DEAD_EDGE, NetworkShape(channels=4, cells_per_stage=1, literal=literal)).double()
    return plain, copy_weights(plain, own)


def images(count):
    return torch.randn(count, 3, 8, 8, dtype=torch.float64)


def jacobian(model, outputs, wanted):
    rows = []
    for output in outputs():
        model.zero_grad()
        output.backward(retain_graph=True)
        used = [p.grad for name, p in model.named_parameters() if wanted(name, p) and p.grad is not None]
        rows.append(torch.cat([gradient.flatten() for gradient in used]))
    return torch.stack(rows).numpy()


def test_naswot_and_regions_count_every_relu_of_the_definition():
    (plain, own), inputs, codes = pair(literal=True), images(6), []
    inputs[5] = inputs[0]
    for module in plain.modules():
        if isinstance(module, nn.ReLU):
            module.register_forward_hook(lambda _, __, output: codes.append(output.flatten(1) > 0))
    torch.testing.assert_close(own(inputs), plain(inputs))
    code = torch.cat(codes, 1)
    assert agreements(own, inputs).tolist() == [[(a == b).sum().item() for a in code] for b in code]
    assert linear_regions(own, inputs) == 5


def test_synflow_of_two_layers():
    first, second = nn.Linear(2, 2, bias=False), nn.Linear(2, 1, bias=False)
    first.weight.data, second.weight.data = torch.tensor([[1.0, -2], [3, 4]]), torch.tensor([[-5.0, 6]])
    found = flows(nn.Sequential(first, nn.BatchNorm1d(2), nn.ReLU(), second), torch.ones(1, 2))
    damped = 3 * math.log(6) + 7 * math.log(7) + 5 * math.log(4) + 6 * math.log(8)
    assert found == pytest.approx({"synflow": 2 * (5 * 3 + 6 * 7), "logsynflow": damped})


def test_the_ntk_s_condition_number():
    (plain, own), inputs = pair(), images(5)
    j = jacobian(plain, lambda: plain(inputs).sum(1), lambda name, _: "weight" in name)
    assert ntk_condition(own, inputs) == pytest.approx(np.linalg.cond(j @ j.T), rel=1e-8)


def test_label_gradient_alignment():
    (plain, own), inputs, labels = pair(), images(6), torch.tensor([0, 1, 0, 2, 1, 0])
    head = {id(p) for p in list(plain.eval().parameters())[-2:]}
    j = jacobian(plain, lambda: (plain(x[None]).sum() for x in inputs), lambda _, p: id(p) not in head)
    signs = np.where(labels[:, None] == labels, 1, -1)
    assert alignment(own, inputs, labels) == pytest.approx(np.corrcoef((j @ j.T).ravel(), signs.ravel())[0, 1])


def test_the_first_gradient_s_length():
    (plain, own), inputs, labels = pair(), images(4), torch.tensor([0, 1, 0, 2])
    gradient = jacobian(plain, lambda: [nn.functional.cross_entropy(plain(inputs), labels)], lambda *_: True)
    assert loss_gradient_norm(own, inputs, labels) == pytest.approx(np.linalg.norm(gradient))


def test_entropy_counts_independent_channels():
    free = torch.randn(2000, 4, 2, 2)
    assert entropy(free) == pytest.approx(math.log(4), abs=0.01)
    assert entropy(free[:, :1].expand(-1, 4, -1, -1)) == pytest.approx(0, abs=1e-4)
    assert entropy(free * 0) == 0


def test_trainability_is_best_for_a_block_that_keeps_lengths():
    x, v = torch.randn(4000, 2, 2, 2, requires_grad=True) * 1, torch.randn(4000, 2, 2, 2).sign()
    assert isometry(x, x.flip(1), v) == pytest.approx(0, abs=0.01)
    assert isometry(x, 4 * x, v) == pytest.approx(2 - 4 - 1 / 4, abs=0.05)
    assert isometry(x, 3 * x[..., :1, :1], v[..., :1, :1]) == pytest.approx(2 - 3 - 1 / 3, abs=0.1)
    assert isometry(x, x, v) == isometry(x, torch.zeros_like(x), v) == -math.inf


@pytest.mark.parametrize(
    "name", [name for name, score in SCORES.items() if not score.needs_validation and name not in OF_PRETRAINED]
)
def test_a_worker_measures_what_a_score_reads(name, digits, device, monkeypatch):
    monkeypatch.setattr("gene_nas.metrics.baselines.gradient_scores._LGA_SAMPLES", 32)
    criterion, worker = SCORES[name], Worker(NumberedSpace(SPACE), ImageTask(digits), device.type, 1)
    stop = None if criterion.needs_training else 0
    trial = worker.run(Job(0, SPACE.arch(0), RECIPE, 0, metrics_for(criterion.weights), stop))
    assert all(math.isfinite(trial.value(measure)) for measure in criterion.weights)
    assert (trial.gene is not None) == criterion.needs_training


@pytest.mark.slow
def test_a_cell_with_no_edges_can_be_measured(digits):
    arch = "|none~0|+|none~0|none~1|+|none~0|none~1|none~2|"
    instruments = metrics_for(
        name for key, score in SCORES.items() if key not in OF_PRETRAINED for name in score.weights
    )
    trial = Worker(NumberedSpace(SPACE), ImageTask(digits), "cpu", 1).run(
        Job(SPACE.index(arch), arch, RECIPE, 0, instruments)
    )
    assert (trial.status, trial.measures["trainability"]) == ("ok", None)


@pytest.mark.slow
def test_agreement_with_the_published_columns(real_cifar, real_benchmark):
    worker = Worker(NumberedSpace(SPACE), ImageTask(load_dataset("cifar10", real_cifar)), "cpu", 1)
    with (real_benchmark / "table.csv").open() as file:
        rows = list(csv.DictReader(file))[1:80:5]
    job = Job(0, "", RECIPE, 0, metrics_for(["naswot", "synflow"]), 0)
    trials = [worker.run(replace(job, index=int(row["index"]), arch=row["arch"])) for row in rows]
    for name in ("naswot", "synflow", "logsynflow"):
        published = [float(row[f"cifar10_{name}"]) for row in rows]
        assert spearmanr([trial.measures[name] or 0 for trial in trials], published).statistic >= 0.95
