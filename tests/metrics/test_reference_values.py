"""Six short runs whose values the method's authors' network and kernel give in float64."""

import json
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from gene_nas import GeneTracker, gradient_moments
from gene_nas.diagnosis.device_checks import REFERENCE, reference_batch, reference_network

pytestmark = pytest.mark.slow

CASES = json.loads(Path(__file__).with_name("reference_values.json").read_text())


def test_the_doctor_s_run_is_one_of_them():
    assert any(REFERENCE.items() <= case.items() for case in CASES)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["note"])
def test_gene_matches(case, device):
    def close(name):
        return pytest.approx(case[name], rel=1e-9, abs=0)

    if device.type == "fake" and case["resolution"] > 16:
        pytest.skip("too slow for a simulated device")
    like = torch.empty(0, dtype=torch.float64, device=device)
    model = reference_network(case).to(device)
    probe = reference_batch(case, 5000, 12, like)
    assert sum(parameter.numel() for parameter in model.parameters()) == case["parameters"]
    assert gradient_moments(model, *probe).sample_grad_sq.tolist() == close("initial_kernel_diagonal")
    optimiser = torch.optim.SGD(model.parameters(), case["lr"], momentum=0.9, weight_decay=5e-4, nesterov=True)
    tracker, moments = GeneTracker(model, *probe, train_size=50_000, batch_norm="alone"), []
    for step in range(6):
        moments.append(gradient_moments(model, *probe))
        tracker.step(case["lr"])
        inputs, targets = reference_batch(case, 6000 + step, 16, like)
        optimiser.zero_grad()
        F.cross_entropy(model(inputs), targets).backward()
        optimiser.step()
    score = tracker.score()
    assert [each.mean_grad_sq for each in moments] == close("a")
    assert [each.sample_grad_sq.mean().item() for each in moments] == close("b")
    assert (score.u_sgd, score.train_loss, score.gene) == (close("u_sgd"), close("train_loss"), close("gene"))
