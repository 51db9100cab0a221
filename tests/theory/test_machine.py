import copy
import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from gene_nas.theory import GradientFlow, kernel_machine, loss_path_kernel
from gene_nas.theory.flow import segments
from tests.theory.problems import LeastSquares, classes, classifier, half_square, linear_model, regression

STOCHASTIC = {"batch_size": 4, "interval": 0.3}


def test_a_linear_model_has_its_closed_form(device):
    model, train, test = linear_model(), regression(10), regression(4)
    exact, flow = LeastSquares(model.weight, train), GradientFlow(3, tolerance=1e-7, records=2)
    model.to(device)
    assert_close = partial(torch.testing.assert_close, rtol=1e-6, atol=1e-6)
    assert_close(loss_path_kernel(model, train, flow, loss_fn=half_square), exact.kernel(train, train, 3))
    assert_close(loss_path_kernel(model, train, flow, train, test, loss_fn=half_square), exact.kernel(train, test, 3))
    machine = kernel_machine(model, train, test, flow, loss_fn=half_square)
    assert machine.times.tolist() == [0, 1.5, 3]
    assert_close(machine.kernel, exact.kernel(test, train, 3))
    assert_close(machine.predictions, torch.stack([exact.losses(test, t) for t in (0, 1.5, 3)]))
    assert_close(machine.train_loss[-1], exact.losses(train, 3).mean())
    assert_close(machine.weights["weight"][0].cpu(), exact.weights(3))


@pytest.mark.parametrize(("options", "dtype"), [({}, torch.float32), (STOCHASTIC, torch.float64)])
def test_the_machine_is_the_network(options, dtype, device):
    model = classifier().to(device, dtype)
    train, (x, y) = ((x.to(dtype), y) for x, y in (classes(12), classes(5)))
    machine = kernel_machine(model, train, (x, y), GradientFlow(2, records=2, **options))
    assert (machine.predictions - machine.losses).abs().max() < 1e-4
    assert (machine.losses[-1] - machine.losses[0]).abs().max() > 0.2
    model.load_state_dict(machine.weights)
    trained = F.cross_entropy(model.cpu()(x), y, reduction="none").double()
    torch.testing.assert_close(machine.losses[0] - machine.kernel.mean(1), trained, rtol=0, atol=1e-4)


@pytest.mark.parametrize("options", [{}, STOCHASTIC])
@pytest.mark.parametrize(("solver", "order"), [("Euler", 1), ("RK23", 3), ("RK45", 5)])
def test_the_error_shrinks_at_the_order_of_the_solver(solver, order, options):
    problem = classifier(), classes(12), classes(5)
    coarse, fine = (
        kernel_machine(*problem, GradientFlow(0.6, solver=solver, step=step, **options)).error for step in (0.1, 0.05)
    )
    assert order - 0.3 < math.log2(coarse / fine) < order + 0.7


@pytest.mark.parametrize("options", [{}, {"batch_size": 4, "interval": 0.3}])
def test_euler_is_gradient_descent(options):
    model, (x, y) = classifier(), classes(12)
    flow = GradientFlow(2.1, solver="Euler", step=0.3, records=3, **options)
    machine = kernel_machine(model, (x, y), classes(3), flow)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.3)
    for batch in [segment.batch for segment in segments(flow, 12)] if options else [slice(None)] * 7:
        optimiser.zero_grad()
        F.cross_entropy(model(x[batch]), y[batch]).backward()
        optimiser.step()
    torch.testing.assert_close(machine.weights, model.state_dict())
    assert machine.times.tolist() == pytest.approx([0, 0.9, 1.5, 2.1])


def test_batch_norm_and_dropout_do_not_break_the_identity_or_the_model():
    layers = nn.Conv2d(1, 2, 2), nn.BatchNorm2d(2), nn.Tanh(), nn.Dropout(), nn.Flatten(), nn.Linear(8, 2)
    model = nn.Sequential(*layers).double().eval()
    model[0].bias.requires_grad_(False)
    model[0].weight.grad = gradient = torch.ones_like(model[0].weight)
    before = copy.deepcopy(model.state_dict())
    train, test = ((torch.randn(count, 1, 3, 3).double(), torch.randint(2, (count,))) for count in (8, 3))
    assert kernel_machine(model, train, test, GradientFlow(0.5)).error < 1e-4
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model[0].weight.grad is gradient
    assert not model.training


def test_a_loss_may_read_the_weights():
    model = classifier()

    def penalised(outputs, targets):
        return F.cross_entropy(outputs, targets) + 0.1 * model[0].weight.square().sum()

    machine = kernel_machine(model, classes(6), classes(3), GradientFlow(2), loss_fn=penalised)
    assert machine.error < 1e-4
    assert machine.weights["0.weight"].norm() < 0.9 * model[0].weight.norm()


def test_a_twin_lowers_a_loss_most_and_a_mislabelled_twin_raises_it_most():
    x, y = torch.eye(6).double()[[0, 1, 2, 3, 2, 2, 4]], torch.tensor([0, 1, 0, 1, 1, 0, 1])
    x[5] /= 2
    machine = kernel_machine(nn.Linear(6, 2, bias=False).double(), (x, y), (x[2:3], y[2:3]), GradientFlow(3))
    assert machine.most_influential(0) == ([2, 5], [4])
    assert machine.most_influential(0, count=1) == ([2], [4])
    torch.testing.assert_close(machine.influence.sum(1), machine.losses[-1] - machine.losses[0], rtol=0, atol=1e-5)


def test_data_that_is_not_finite_is_reported_and_the_model_survives():
    model, (x, y) = classifier(), classes(6)
    before = copy.deepcopy(model.state_dict())
    x[2, 0] = math.nan
    with pytest.raises(ValueError, match="not finite"):
        kernel_machine(model, (x, y), classes(3), GradientFlow(1))
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": 0}, "time"),
        ({"solver": "RK4"}, "choose from RK45"),
        ({"solver": "Euler"}, "learning rate"),
        ({"batch_size": 2}, "interval"),
        ({"batch_size": 2, "interval": 0.1, "step": 0.2}, "step must be between"),
        ({"batch_size": 7, "interval": 1}, "only 6 samples"),
        ({"records": 0}, "records"),
        ({"records": 2.5}, "must be an integer"),
    ],
)
def test_bad_flows_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        kernel_machine(classifier(), classes(6), classes(3), GradientFlow(**{"time": 1} | options))


@pytest.mark.slow
@pytest.mark.parametrize("normalised", [nn.utils.parametrizations.spectral_norm, nn.utils.spectral_norm])
@pytest.mark.parametrize("layer", [lambda: nn.Conv1d(2, 4, 2), lambda: nn.ConvTranspose1d(2, 4, 2, padding=1)])
def test_spectral_norm_follows_the_training(normalised, layer):
    model = nn.Sequential(normalised(layer()), nn.Tanh(), nn.Flatten(), nn.Linear(8, 3)).double()
    train, test = ((torch.randn(count, 2, 3, dtype=torch.float64), torch.randint(3, (count,))) for count in (12, 5))
    before = {name: value.clone() for name, value in model.state_dict().items()}
    machine = kernel_machine(model, train, test, GradientFlow(1, tolerance=1e-8))
    assert machine.error < 1e-6
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    model.load_state_dict(machine.weights)
    losses = nn.functional.cross_entropy(model.eval()(test[0]), test[1], reduction="none")
    torch.testing.assert_close(losses.detach(), machine.losses[-1])


def test_the_weights_give_the_losses_under_batch_norm_of_each_sample_alone():
    model = nn.Sequential(nn.Conv1d(2, 4, 2), nn.BatchNorm1d(4), nn.Tanh(), nn.Flatten(), nn.Linear(16, 3)).double()
    train, test = ((torch.randn(count, 2, 5, dtype=torch.float64), torch.randint(3, (count,))) for count in (12, 5))
    machine = kernel_machine(model, train, test, GradientFlow(0.5, step=0.25))
    model.load_state_dict(machine.weights)
    losses = nn.functional.cross_entropy(torch.cat([model(x[None]) for x in test[0]]), test[1], reduction="none")
    torch.testing.assert_close(losses.detach(), machine.losses[-1])
