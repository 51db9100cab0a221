"""Shares of a batch's gradient under BatchNorm equal their definition, on every path."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from gene_nas import GeneTracker, gradient_paths
from gene_nas.gradients import driver
from gene_nas.gradients.batch_objective import BatchObjective
from gene_nas.gradients.isolation import measuring
from gene_nas.gradients.moments import GradientMoments, moment_tensors
from gene_nas.gradients.shares import Shares
from tests import oracle

SIZE = 6


class Through(nn.Module):
    """A layer that is called as `function(layer, x)` says."""

    def __init__(self, layer, function):
        super().__init__()
        self.layer, self.function = layer, function

    def forward(self, x):
        return self.function(self.layer, x)


def network(*middle):
    layers = nn.Conv2d(2, 3, 3, padding=1), *middle, nn.Flatten(), nn.Linear(48, 4), nn.BatchNorm1d(4), nn.Linear(4, 3)
    return oracle.perturbed(nn.Sequential(*layers).double())


def unit():
    return nn.Sequential(nn.BatchNorm2d(3), nn.ReLU(inplace=True))


def as_function(layer, x):
    return F.batch_norm(layer(x), None, None, training=True).tanh()


MIDDLES = {
    "plain": (lambda: [unit()], "rule"),
    "frozen": (lambda: [unit().eval()], "rule"),
    "no weights": (lambda: [nn.BatchNorm2d(3, affine=False), nn.Tanh(), nn.PReLU()], "vmap"),
    "used twice": (lambda: [Through(unit(), lambda layer, x: layer(layer(x))), nn.PReLU()], "vmap"),
    "rows folded": (lambda: [Through(nn.BatchNorm1d(4), lambda bn, x: bn(x.reshape(-1, 4)).view(x.shape))], "vmap"),
}
LOSSES = {
    "default": None,
    "weighted": nn.CrossEntropyLoss(torch.tensor([1.0, 2.0, 5.0], dtype=torch.float64)),
    "root": lambda outputs, targets: F.cross_entropy(outputs, targets).sqrt(),
}


def batch(size=SIZE):
    return torch.randn(size, 2, 4, 4, dtype=torch.float64), torch.arange(size) % 3


def moments_of_shares(model, inputs, targets, loss_fn=None):
    with measuring(model, inputs.device):
        shares = Shares(BatchObjective(model, inputs, targets, loss_fn), len(inputs), SIZE, False)
        assert not shares.are_own_gradients
        a, squares = moment_tensors(shares)
    return GradientMoments(a.item(), squares)


def assert_shares_match(model, inputs, targets, loss_fn=None):
    rows = oracle.shares(model, inputs, targets, loss_fn or F.cross_entropy)
    oracle.assert_moments_match(moments_of_shares(model, inputs, targets, loss_fn), rows @ rows.T, 1e-8)


def test_the_mean_of_the_shares_is_the_gradient_of_an_ordinary_pass():
    model, (inputs, targets) = network(unit()), batch()
    true = torch.autograd.grad(F.cross_entropy(model(inputs), targets), model.parameters())
    torch.testing.assert_close(oracle.shares(model, inputs, targets).mean(0), nn.utils.parameters_to_vector(true))


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("middle", MIDDLES)
def test_shares_equal_their_definition(middle, loss):
    layers, path = MIDDLES[middle]
    model, samples = network(*layers()), batch()
    assert path in gradient_paths(model, *samples, LOSSES[loss]).values()
    assert_shares_match(model, *samples, LOSSES[loss])


def test_batch_norm_in_a_layer_that_is_looped_and_computed_again():
    model, samples = network(Through(unit(), lambda layer, x: layer(x))), batch()
    rows = oracle.shares(model, *samples)
    model[1].function = lambda layer, x: checkpoint(layer, x, use_reentrant=False)
    assert "layer loop" in gradient_paths(model, *samples).values()
    oracle.assert_moments_match(moments_of_shares(model, *samples), rows @ rows.T, 1e-8)


def test_images_that_are_large_enough_for_the_compiled_normalisation():
    layers = nn.Conv2d(2, 16, 3, padding=1), nn.BatchNorm2d(16), nn.Tanh(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    model, inputs, targets = oracle.perturbed(nn.Sequential(*layers)), torch.randn(4, 2, 64, 64), torch.arange(4)
    rows = oracle.shares(model, inputs, targets)
    oracle.assert_moments_match(moments_of_shares(model, inputs, targets), rows @ rows.T, 1e-3)


def test_two_samples_take_the_model_loop():
    model, samples = network(unit()), batch(2)
    assert set(gradient_paths(model, *samples).values()) == {"model loop"}
    assert_shares_match(model, *samples)


def test_batch_norm_that_is_no_layer_is_found():
    model = nn.Sequential(Through(nn.Conv2d(2, 3, 3), as_function), nn.Flatten(), nn.Linear(12, 3)).double()
    assert_shares_match(model, *batch())


def test_running_out_of_memory_changes_no_share(monkeypatch):
    vmap_pass = driver.vmap_pass

    def in_little_memory(objective, inputs, *others):
        if len(inputs) > 2:
            raise torch.OutOfMemoryError
        return vmap_pass(objective, inputs, *others)

    monkeypatch.setattr(driver, "vmap_pass", in_little_memory)
    assert_shares_match(network(unit(), nn.PReLU()), *batch())


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:The .grad attribute")
def test_batch_norm_out_of_sight_is_reported():
    with pytest.warns(UserWarning, match="do not add up"):
        moments_of_shares(network(torch.jit.script(nn.BatchNorm2d(3))), *batch())


@pytest.mark.parametrize(("kind", "is_shuffled"), [(torch.optim.SGD, True), (torch.optim.AdamW, False)])
def test_the_tracker_takes_shares_in_batches_of_the_stated_size(kind, is_shuffled, device):
    model, (inputs, targets) = network(unit()).to(device), batch(11)
    inputs, targets, optimizer = inputs.to(device), targets.to(device), kind(model.parameters(), lr=0.1)
    tracker = GeneTracker(model, inputs, targets, 100, optimizer=optimizer, batch_size=5, is_shuffled=is_shuffled)
    order = torch.arange(11) if is_shuffled else torch.from_numpy(np.random.RandomState(0).permutation(11))
    kernels = []
    for _ in range(2):
        tracker.step()
        rows = torch.cat([oracle.shares(model, inputs[each], targets[each]) for each in order.split(4)])
        kernels.append(rows * oracle.metric(model, optimizer, rows) @ rows.T)
        optimizer.zero_grad()
        F.cross_entropy(model(inputs), targets).backward()
        optimizer.step()
    assert tracker.score().u_sgd == pytest.approx(oracle.u_sgd(kernels, [1, 1], 100), rel=1e-7)


@pytest.mark.parametrize("sizes", [[3], [2, 2, 3]])
def test_a_sample_that_pairs_leave_over_joins_the_last(sizes):
    model, (inputs, targets) = network(unit()), batch(sum(sizes))
    with measuring(model, inputs.device):
        a, squares = moment_tensors(Shares(BatchObjective(model, inputs, targets, None), len(inputs), 2, True))
    rows = torch.cat(
        [oracle.shares(model, inputs[each], targets[each]) for each in torch.arange(len(inputs)).split(sizes)]
    )
    oracle.assert_moments_match(GradientMoments(a.item(), squares), rows @ rows.T, 1e-8)


def u_sgd(model, samples, rule, state=None):
    tracker = GeneTracker(model, *samples, 100, batch_size=4, batch_norm=rule)
    if state:
        tracker.load_state_dict(state)
    tracker.step(0.1)
    tracker.step(0.1)
    return tracker.score().u_sgd


@pytest.mark.parametrize("norm", [nn.LayerNorm(32), nn.BatchNorm1d(32).eval()])
def test_the_rules_are_one_without_batch_statistics(norm):
    model, samples = nn.Sequential(nn.Flatten(), norm, nn.Linear(32, 3)).double(), batch()
    assert u_sgd(model, samples, "share") == u_sgd(model, samples, "alone")


def test_a_saved_state_keeps_its_rule():
    model, samples = network(unit()), batch()
    state = GeneTracker(model, *samples, 100, batch_norm="share").state_dict()
    assert u_sgd(model, samples, "alone", state) == u_sgd(model, samples, "share")
    del state["batch_norm"]  # as release 0.2 saved it
    assert u_sgd(model, samples, "share", state) == u_sgd(model, samples, "alone") != u_sgd(model, samples, "share")
