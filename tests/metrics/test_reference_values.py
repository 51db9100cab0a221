"""Six short runs whose values the method's authors' network and kernel give in float64."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from gene_nas import GeneTracker, gradient_moments
from search_spaces import NasBench201, NetworkShape

CASES = json.loads(Path(__file__).with_name("reference_values.json").read_text())


def build(case):
    shape = NetworkShape(**{name: case[name] for name in ("classes", "resolution", "channels", "cells_per_stage")})
    model = NasBench201().build(case["arch"], shape).double()
    for k, (name, parameter) in enumerate(model.named_parameters()):
        z = torch.from_numpy(np.random.RandomState(case["seed"] + k).standard_normal(parameter.shape))
        value = z * math.sqrt(2 / (len(z) * z.shape[2:].numel())) if z.ndim > 1 else 0.1 * z + name.endswith("weight")
        parameter.detach().copy_(value)
    return model


def batch(case, offset, count, device):
    random, side = np.random.RandomState(case["seed"] + offset), case["resolution"]
    arrays = random.standard_normal((count, 3, side, side)), random.randint(0, case["classes"], count)
    return torch.from_numpy(arrays[0]).to(device), torch.from_numpy(arrays[1]).long().to(device)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["note"])
def test_gene_matches(case, device):
    def close(name):
        return pytest.approx(case[name], rel=1e-9, abs=0)

    model, probe = build(case).to(device), batch(case, 5000, 12, device)
    assert sum(parameter.numel() for parameter in model.parameters()) == case["parameters"]
    assert gradient_moments(model, *probe).sample_grad_sq.tolist() == close("initial_kernel_diagonal")
    optimiser = torch.optim.SGD(model.parameters(), case["lr"], momentum=0.9, weight_decay=5e-4, nesterov=True)
    tracker, moments = GeneTracker(model, *probe, train_size=50_000), []
    for step in range(6):
        moments.append(gradient_moments(model, *probe))
        tracker.step(case["lr"])
        inputs, targets = batch(case, 6000 + step, 16, device)
        optimiser.zero_grad()
        F.cross_entropy(model(inputs), targets).backward()
        optimiser.step()
    score = tracker.score()
    assert [each.mean_grad_sq for each in moments] == close("a")
    assert [each.sample_grad_sq.mean().item() for each in moments] == close("b")
    assert (score.u_sgd, score.train_loss, score.gene) == (close("u_sgd"), close("train_loss"), close("gene"))
