import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from gene_nas import GeneTracker
from gene_nas.bound_experiment.setup import WideNetwork, logistic_loss
from gene_nas.theory import (
    GradientFlow,
    arora_bound,
    cao_gu_bound,
    generalisation_bound,
    kernel_machine,
    loss_path_kernel,
    neural_tangent_kernel,
    norm_bound,
    single_run_bound,
    ultra_wide_bound,
    vc_bound,
)
from gene_nas.theory.flow import segments
from tests.theory.problems import LeastSquares, classes, classifier, half_square, linear_model, regression


def u1_of(kernels, own_kernels):
    size = len(kernels[0])
    entries = [[[kernel[i, j].item() for kernel in kernels] for j in range(size)] for i in range(size)]
    deltas = sum((max(entries[i][j]) - min(entries[i][j])) / 2 for i in range(size) for j in range(size) if i != j)
    b = max(kernel.mean().sqrt().item() for kernel in own_kernels)
    return b / size * math.sqrt(max(kernel.trace().item() for kernel in kernels) + deltas)


def u2_of(losses):
    return max((first - second).abs().mean().item() for first in losses for second in losses)


def test_a_linear_model_has_its_closed_form(device):
    model, fixed, sets = linear_model(), regression(8), [regression(8) for _ in range(3)]
    runs = [LeastSquares(model.weight, each) for each in sets]
    flow = GradientFlow(0.6, records=2)
    bound = generalisation_bound(model.to(device), fixed, sets, flow, loss_fn=half_square)
    for record, time in enumerate((0, 0.3, 0.6)):
        own = [run.kernel(each, each, time) for run, each in zip(runs, sets, strict=True)]
        u1, u2 = u1_of([r.kernel(fixed, fixed, time) for r in runs], own), u2_of([r.losses(fixed, time) for r in runs])
        found = [series[record].item() for series in (bound.u1, bound.u2, bound.bound)]
        assert found == pytest.approx([u1, u2, 2 * min(u1, u2)], rel=1e-5)


def test_a_stochastic_flow_sums_over_its_intervals():
    model, fixed, sets = linear_model(), regression(8), [regression(8) for _ in range(3)]
    flow = GradientFlow(0.4, batch_size=5, interval=0.2)
    bound = generalisation_bound(model, fixed, sets, flow, loss_fn=half_square)
    weights, u1 = [model.weight] * 3, 0
    for segment in segments(flow, 8):
        batches = [(x[segment.batch], y[segment.batch]) for x, y in sets]
        runs = list(map(LeastSquares, weights, batches))
        own = [run.kernel(batch, batch, 0.2) for run, batch in zip(runs, batches, strict=True)]
        u1 += u1_of([run.kernel(fixed, fixed, 0.2) for run in runs], own)
        weights = [run.weights(0.2) for run in runs]
    assert bound.u1.tolist() == pytest.approx([0, u1], rel=1e-5)
    assert bound.u2.tolist() == pytest.approx([0, u2_of([run.losses(fixed, 0.2) for run in runs])], rel=1e-5)


def test_one_kernel_gives_the_classical_bound(device):
    model, train, flow = classifier().to(device), classes(10), GradientFlow(0.6, records=2)
    kernel = loss_path_kernel(model, train, flow)
    classical = (kernel.mean() * kernel.trace()).sqrt().item() / 10
    repeated, single = generalisation_bound(model, train, [train, train], flow), single_run_bound(model, train, flow)
    assert repeated.u1[-1].item() == pytest.approx(classical, rel=1e-5)
    assert single.bound[-1].item() == pytest.approx(2 * classical, rel=1e-5)
    assert not repeated.u2.any()
    assert single.u2 is None


def test_a_probe_estimates_the_trace():
    model, train, flow = classifier(), classes(400), GradientFlow(1, step=1)
    whole, probed = (single_run_bound(model, train, flow, probe_size=size).bound[-1].item() for size in (None, 100))
    assert probed != whole
    assert probed == pytest.approx(whole, rel=0.1)


def test_one_stochastic_run_is_u_sgd():
    model, (x, y) = classifier(), classes(10)
    bound = single_run_bound(model, (x, y), GradientFlow(0.5, batch_size=10, interval=0.02, solver="Euler", step=0.02))
    tracker, optimiser = GeneTracker(model, x, y, train_size=10), torch.optim.SGD(model.parameters(), lr=0.02)
    for _ in range(26):
        tracker.step(0.02)
        optimiser.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimiser.step()
    assert bound.u1[-1].item() == pytest.approx(tracker.score().u_sgd, rel=0.005)
    assert "only approximates" in str(bound)


def test_the_output_says_what_it_assumes():
    def capped(outputs, targets):
        return 2 * torch.tanh(half_square(outputs, targets))

    model, sets, flow = linear_model(), [regression(8) for _ in range(3)], GradientFlow(0.1, step=0.1)
    unbounded = generalisation_bound(model, sets[0], sets, flow, loss_fn=half_square)
    assert "3 sampled training sets" in str(unbounded)
    assert "unbounded" in str(unbounded)
    assert unbounded.confidence == pytest.approx(3 * math.sqrt(math.log(40) / 16))
    bounded = single_run_bound(model, sets[0], flow, loss_fn=capped, max_loss=2, delta=0.1)
    assert "single run" in str(bounded)
    assert "unbounded" not in str(bounded)
    assert bounded.confidence == pytest.approx(6 * math.sqrt(math.log(20) / 16))


def bound_of_two_runs(model, train, flow, **options):
    return generalisation_bound(model, train, [train, train], flow, **options)


@pytest.mark.parametrize("estimate", [single_run_bound, bound_of_two_runs])
@pytest.mark.parametrize(("start", "largest"), [(2, 2), (-1, 4.5)])
def test_max_loss_is_checked_at_the_start_and_between_records(estimate, start, largest):
    """The weight goes 2, 0, 0, or -1, 3, 0. Only the end is recorded."""

    def lopsided(outputs, _):
        return torch.where(outputs < 0, outputs**4, outputs**2 / 2).mean()

    model, train = nn.Linear(1, 1, bias=False), (torch.ones(2, 1), torch.zeros(2))
    nn.init.constant_(model.weight, start)
    flow = GradientFlow(2, batch_size=2, interval=1, solver="Euler", step=1)
    with pytest.raises(ValueError, match=rf"max_loss is 1\.5, but losses ran from {largest} to {largest}"):
        estimate(model, train, flow, loss_fn=lopsided, max_loss=1.5)


@pytest.mark.parametrize("value", [math.nan, math.inf])  # Tanh gives infinity a finite loss, but no gradient
def test_samples_that_are_not_finite_are_refused(value):
    x, y = classes(4)
    x[1, 0] = value
    with pytest.raises(ValueError, match="not finite"):
        generalisation_bound(classifier(), (x, y), [classes(4), classes(4)], GradientFlow(0.1, step=0.1))


def test_what_has_no_bound_is_refused():
    model, train, flow = linear_model(), regression(8), GradientFlow(1)
    with pytest.raises(ValueError, match="single_run_bound"):
        generalisation_bound(model, train, [train], flow)
    with pytest.raises(ValueError, match="as many samples"):
        generalisation_bound(model, train, [train, regression(9)], flow)
    with pytest.raises(ValueError, match="delta"):
        single_run_bound(model, train, flow, delta=1)


def test_steps_that_raise_the_loss_still_give_the_classical_bound():
    model, train, flow = linear_model(), regression(8), GradientFlow(6, solver="Euler", step=3)
    assert kernel_machine(model, train, train, flow, loss_fn=half_square).train_loss.diff() > 0
    kernel = loss_path_kernel(model, train, flow, loss_fn=half_square)
    bound = single_run_bound(model, train, flow, loss_fn=half_square)
    assert bound.u1[-1].item() == pytest.approx((kernel.mean() * kernel.trace()).sqrt().item() / 8)


def test_the_ultra_wide_bound_covers_u1_of_a_constant_kernel():
    x, flow = torch.randn(12, 3).double(), GradientFlow(2, step=1)
    model, sets = linear_model(), [(x, torch.randn(12, 1).sign().double()) for _ in range(3)]
    bound = generalisation_bound(model, sets[0], sets, flow, loss_fn=logistic_loss)
    wide = ultra_wide_bound(neural_tangent_kernel(model, x), 2, bound.b[-1])
    assert wide == pytest.approx((bound.b[-1] * (2 * (x @ x.T).abs().sum()).sqrt() / 12).item())
    assert bound.u1[-1] < wide


def test_vc_and_norm_bounds():
    assert vc_bound(WideNetwork(784), 1000) == pytest.approx(32.9, abs=0.05)
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1))
    model[0].weight.data, model[1].weight.data = torch.ones(2, 2), torch.tensor([[3.0, 4.0]])
    assert norm_bound(model, 25) == pytest.approx(2)


def test_arora_bound_is_that_of_a_very_wide_first_layer():
    x, y = torch.randn(5, 6).double(), torch.tensor([1, -1, 1, 1, -1]).double()
    active = (x @ torch.randn(6, 100_000).double() > 0).double()
    kernel = F.normalize(x) @ F.normalize(x).T * (active @ active.T) / 100_000
    assert arora_bound(x, y) == pytest.approx(math.sqrt(2 * y @ kernel.inverse() @ y / 5), rel=0.02)


def test_cao_and_gu_bound_counts_the_layers():
    model, x, y = WideNetwork(6, 4).double(), torch.randn(5, 6).double(), torch.tensor([1, -1, 1, 1, -1]).double()
    expected = 2 * math.sqrt(2 * y @ neural_tangent_kernel(model, x).inverse() @ y / 5)
    assert cao_gu_bound(model, x, y) == pytest.approx(expected)


def test_repeats_are_merged_and_labels_that_cannot_be_fitted_give_no_bound():
    model, x, y = nn.Linear(6, 1).double(), torch.randn(5, 6).double(), torch.tensor([1, -1, 1, 1, -1]).double()
    expected = math.sqrt(2 * y @ (x @ x.T + 1).inverse() @ y / 5)
    assert cao_gu_bound(model, x, y) == pytest.approx(expected)
    assert cao_gu_bound(nn.Sequential(model), x.repeat(4, 1), y.repeat(4)) == pytest.approx(expected / 2)
    assert arora_bound(x.repeat(4, 1), y.repeat(4)) == pytest.approx(arora_bound(x, y) / 2)
    assert arora_bound(x.repeat(2, 1), torch.cat([y, -y])) == math.inf
    assert cao_gu_bound(model, torch.randn(20, 6).double(), y.repeat(4)) == math.inf
    with pytest.raises(ValueError, match="-1 or 1"):
        arora_bound(x, y.relu())
    with pytest.raises(ValueError, match="one output"):
        cao_gu_bound(nn.Linear(6, 2).double(), x, y)
