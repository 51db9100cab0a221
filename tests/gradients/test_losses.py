"""The per-sample gradients are those of the loss as its user wrote it."""

import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from gene_nas import GeneTracker, gene_score, gradient_moments, gradient_paths
from gene_nas.errors import UserError
from gene_nas.gradients import plan
from gene_nas.gradients.losses import batch_loss
from gene_nas.theory import (
    GradientFlow,
    kernel_machine,
    loss_path_kernel,
    loss_tangent_kernel,
    neural_tangent_kernel,
    single_run_bound,
)
from tests.gradients.blocks import Block
from tests.oracle import assert_moments_match, batch_gradients, gradients, kernel, u_sgd

SAMPLES = 10
WEIGHTS = torch.tensor([1.0, 20.0, 3.0], dtype=torch.float64)


def classes(ignored=-100, *positions):
    """The samples on which a plan is checked have no label."""
    targets = torch.randint(3, (SAMPLES, *positions))
    targets[torch.rand(targets.shape) < 0.2] = targets[[0, 1, 2, 4, 9]] = ignored
    return targets


def values():
    return torch.randn(SAMPLES, 3, dtype=torch.float64)


def rmse(outputs, targets):
    return F.mse_loss(outputs, targets).sqrt()


def contrastive(outputs, targets):
    return F.cross_entropy(outputs @ targets.T, torch.arange(len(targets)))


LOSSES = {
    "default": (None, classes),
    "weights": (nn.CrossEntropyLoss(WEIGHTS), classes),
    "weights in a lambda": (lambda y, t: F.cross_entropy(y, t, WEIGHTS, ignore_index=7), partial(classes, 7)),
    "likelihood": (lambda y, t: F.nll_loss(y.log_softmax(1), t, WEIGHTS), classes),
    "unreduced": (nn.CrossEntropyLoss(WEIGHTS, reduction="none"), classes),
    "own mask": (lambda y, t: F.cross_entropy(y[t >= 0], t[t >= 0]), classes),
    "root": (rmse, values),
    "contrastive": (contrastive, values),
}


def network(activation=nn.Tanh, head=None):
    head = head or (nn.Flatten(), nn.Linear(20, 3))
    return nn.Sequential(nn.Conv1d(2, 4, 1), nn.BatchNorm1d(4), activation(), *head).double()


def series():
    return torch.randn(SAMPLES, 2, 5, dtype=torch.float64)


@pytest.fixture(params=["rule", "vmap", "model loop"])
def on_path(request, monkeypatch):
    """Builds a network whose slowest path is each in turn, and whose chunks are smaller than the samples."""
    monkeypatch.setattr(plan, "_LARGEST_CHUNK", 4)

    def build(head=None):
        model = network(nn.PReLU if request.param == "vmap" else nn.Tanh, head)
        return Block(lambda m, x: m.a(x + 0 * x.sum().item()), a=model) if request.param == "model loop" else model

    build.path = request.param
    return build


@pytest.mark.parametrize("name", LOSSES)
def test_the_gradients_and_the_loss_are_those_of_the_batch(name, on_path):
    (loss_fn, make_targets), model, inputs = LOSSES[name], on_path(), series()
    targets, written = make_targets(), loss_fn or F.cross_entropy
    rows = batch_gradients(model, inputs, targets, written)
    assert_moments_match(gradient_moments(model, inputs, targets, loss_fn), rows @ rows.T)
    assert on_path.path in gradient_paths(model, inputs, targets, loss_fn).values()
    torch.testing.assert_close(loss_tangent_kernel(model, (inputs, targets), loss_fn=loss_fn), rows @ rows.T)
    train_loss = GeneTracker(model, inputs, targets, 100, loss_fn).score().train_loss
    assert train_loss == pytest.approx(written(model(inputs), targets).mean().item(), rel=1e-12)


@pytest.mark.parametrize("loss_fn", [None, nn.CrossEntropyLoss(WEIGHTS)])
def test_every_token_with_a_label_counts_alike(loss_fn, on_path):
    model, inputs, targets = on_path([nn.Conv1d(4, 3, 1)]), series(), classes(-100, 5)
    rows = batch_gradients(model, inputs, targets, loss_fn or F.cross_entropy)
    assert_moments_match(gradient_moments(model, inputs, targets, loss_fn), rows @ rows.T)


@pytest.mark.parametrize("order", [(0, 2, 1), (2, 0, 1)], ids=["samples first", "positions first"])
@pytest.mark.parametrize("folded", [True, False])
def test_tokens_in_any_layout(order, folded):
    def loss_fn(outputs, targets):
        return F.cross_entropy(outputs.reshape(-1, 3), (targets.T if order[0] else targets).flatten(), WEIGHTS)

    model, inputs, targets = network(head=[nn.Conv1d(4, 3, 1)]), series(), classes(-100, 5)
    rows = batch_gradients(model, inputs, targets, nn.CrossEntropyLoss(WEIGHTS))
    laid_out = Block(lambda m, x: m.a(x).permute(order).flatten(0, int(folded)), a=model)
    assert_moments_match(gradient_moments(laid_out, inputs, targets, loss_fn), rows @ rows.T)


def test_weights_count_beside_a_penalty_and_an_extra_output():
    model, inputs, targets = Block(lambda m, x: (y := m.a(x), y.square().mean()), a=network()), series(), classes()

    def loss_fn(outputs, targets):
        return F.cross_entropy(outputs[0], targets, WEIGHTS) + outputs[1] + model.a[0].weight.square().sum()

    rows = batch_gradients(model.a, inputs, targets, lambda y, t: F.cross_entropy(y, t, WEIGHTS) + y.square().mean())
    rows[:, :8] += 2 * model.a[0].weight.detach().flatten()
    assert_moments_match(gradient_moments(model, inputs, targets, loss_fn), rows @ rows.T)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("extra", [lambda y: 0, lambda y: y.square().mean()])
def test_a_cross_entropy_that_the_model_computes(weights, extra, on_path):
    def run(m, pair):
        outputs = m.a(pair[0])
        return outputs, F.cross_entropy(outputs, pair[1], weights)

    model, inputs, targets = on_path([nn.Conv1d(4, 3, 1)]), series(), classes(-100, 5)
    rows = batch_gradients(model, inputs, targets, lambda y, t: F.cross_entropy(y, t, weights) + extra(y))
    arguments = Block(run, a=model), [(inputs, targets)], targets, lambda y, _: y[1] + extra(y[0])
    assert_moments_match(gradient_moments(*arguments), rows @ rows.T)
    assert on_path.path == "model loop" or "model loop" not in gradient_paths(*arguments).values()


def test_a_penalty_that_is_switched_on_later():
    model, inputs, targets, penalties = network(), series(), values(), []

    def loss_fn(outputs, targets):
        return rmse(outputs, targets) + sum(weight.square().sum() for weight in penalties)

    tracker = GeneTracker(model, inputs, targets, 100, loss_fn, batch_norm="alone")
    tracker.step(1)
    penalties.append(model[0].weight)
    tracker.step(1)
    rows = batch_gradients(model, inputs, targets, rmse)
    penalised = rows + F.pad(2 * model[0].weight.detach().flatten(), (0, rows.shape[1] - 8))
    assert tracker.score().u_sgd == pytest.approx(u_sgd([rows @ rows.T, penalised @ penalised.T], [1, 1], 100))


@pytest.mark.slow
def test_a_model_that_draws_numbers_draws_the_same_for_its_loss_and_its_gradients():
    model = Block(lambda m, x: m.scale * torch.randn_like(x), scale=nn.Parameter(torch.ones(())))
    with pytest.warns(UserWarning, match="draws random numbers"):
        moments = gradient_moments(model, torch.zeros(2000, 1), torch.zeros(2000, 1), nn.MSELoss())
    assert moments.mean_grad_sq == pytest.approx(4, rel=0.3)


def test_outputs_that_differ_in_shape_need_a_loss_that_adds_up():
    model, inputs = Block(lambda m, x: m.a(x[x[..., 0] > 0]), a=nn.Linear(5, 1)).double(), series()
    inputs[..., 0], inputs[5, 0, 0], inputs[5, 1, 1:] = 1, -1, 50
    expected = kernel(model, inputs, values(), lambda y, _: y.square().sum())
    assert_moments_match(gradient_moments(model, inputs, values(), lambda y, _: y.square().sum()), expected)
    with pytest.raises(UserError, match="outputs cannot be cut into samples"):
        gradient_moments(model, inputs, values(), lambda y, _: y.square().mean())


@pytest.mark.parametrize("labelled", [1, 2, 3], ids="{} at first".format)
def test_outputs_for_the_labelled_positions_alone(labelled):
    model, inputs, targets = network(head=[nn.Conv1d(4, 3, 1)]), series(), classes(-100, 5)
    targets[:3, :labelled] = targets[0, 4] = 1
    rows = batch_gradients(model, inputs, targets, nn.CrossEntropyLoss(WEIGHTS))
    selecting = Block(lambda m, pair: m.a(pair[0]).mT[pair[1] >= 0], a=model)
    moments = gradient_moments(
        selecting, [(inputs, targets)], targets, lambda y, t: F.cross_entropy(y, t[t >= 0], WEIGHTS)
    )
    assert_moments_match(moments, rows @ rows.T)


def test_cross_entropies_of_two_heads_and_of_the_weights_inside_the_model():
    def heads(y, t):
        return F.cross_entropy(y, t[:, 0], WEIGHTS) + F.cross_entropy(-y, t[:, 1], WEIGHTS)

    def penalty(layer):
        return F.cross_entropy(layer.weight, torch.arange(3), WEIGHTS)

    layer, inputs, targets = nn.Linear(3, 3).double(), values(), classes(-100, 2)
    rows = batch_gradients(layer, inputs, targets, heads)
    rows[:, :9] += torch.autograd.grad(penalty(layer), layer.weight)[0].flatten()
    model = Block(lambda m, pair: heads(m.a(pair[0]), pair[1]) + penalty(m.a), a=layer)
    assert_moments_match(gradient_moments(model, [(inputs, targets)], targets, lambda y, _: y), rows @ rows.T)


def test_a_contrastive_loss_inside_the_model_is_refused_rather_than_zero():
    model = Block(lambda m, pair: contrastive(m.a(pair[0]), pair[1]), a=network())
    with pytest.raises(UserError, match="and 0 on its samples alone"):
        gradient_moments(model, [(series(), values())], values(), lambda y, _: y)


def test_a_sum_leaves_each_sample_its_own_term_and_lengthens_the_steps():
    model, inputs, targets = network(), series(), classes()
    loss_fn = nn.CrossEntropyLoss(WEIGHTS, reduction="sum")
    rows = gradients(model, inputs, targets, loss_fn)
    assert_moments_match(gradient_moments(model, inputs, targets, loss_fn), rows @ rows.T)
    tracker = GeneTracker(model, inputs, targets, 100, loss_fn, batch_size=4, batch_norm="alone")
    tracker.step(1)
    tracker.step(1)
    assert tracker.score().train_loss == pytest.approx(loss_fn(model(inputs), targets).item() / SAMPLES)
    assert tracker.score().u_sgd == pytest.approx(4 * rows.mean(0).norm() * rows.norm() / math.sqrt(SAMPLES * 100))
    with pytest.raises(UserError, match="batch_size="):
        GeneTracker(model, inputs, targets, 100, loss_fn, optimizer=torch.optim.Adam(model.parameters())).step()


def test_adam_scores_a_sum_as_it_does_the_mean():
    score = partial(gene_score, network(), (series(), values()), optimizer=partial(torch.optim.Adam, eps=1e-30))
    summed = score(loss_fn=lambda y, t: F.mse_loss(y, t, reduction="sum") / 3, steps=5, batch_size=5)
    assert vars(summed) == pytest.approx(vars(score(loss_fn=F.mse_loss, steps=5, batch_size=5)), rel=1e-4)


def test_a_loss_is_called_once_for_a_measurement():
    sizes = []
    tracker = GeneTracker(network(), series(), values(), 100, lambda y, t: sizes.append(len(t)) or rmse(y, t))
    tracker.step(0.1)
    sizes.clear()
    tracker.step(0.1)
    assert sizes == [SAMPLES]


def test_a_model_that_takes_only_one_sample():
    model, inputs, targets = Block(lambda m, x: m.a(x).mean(0)[None], a=network()), series(), values()

    def loss_fn(outputs, targets):
        return (outputs - targets).square().mean()

    assert_moments_match(gradient_moments(model, inputs, targets, loss_fn), kernel(model, inputs, targets, loss_fn))
    alone = torch.stack([loss_fn(model(x[None]), y) for x, y in zip(inputs, targets, strict=True)])
    assert GeneTracker(model, inputs, targets, 100, loss_fn).score().train_loss == pytest.approx(alone.mean().item())


def test_a_loss_that_takes_only_one_sample():
    def loss_fn(outputs, targets):
        return -outputs[0].log_softmax(0)[targets.item()]

    model, inputs, targets = nn.Linear(3, 3).double(), values(), torch.randint(3, (SAMPLES,))
    assert_moments_match(gradient_moments(model, inputs, targets, loss_fn), kernel(model, inputs, targets))
    train_loss = GeneTracker(model, inputs, targets, 100, loss_fn).score().train_loss
    assert train_loss == pytest.approx(F.cross_entropy(model(inputs), targets).item())


@pytest.mark.parametrize(
    "loss_fn",
    [
        nn.MSELoss(),
        lambda y, t: (t - y) ** 2,
        lambda y, t: F.mse_loss(y.squeeze(), target=t),
        lambda y, t: y * y - 2 * t * y + (t + 0 * y) ** 2,
    ],
)
@pytest.mark.parametrize(("of_outputs", "of_targets"), [((-1, 1), (-1,)), ((-1,), (-1, 1))])
def test_a_column_is_paired_with_a_vector_row_by_row(loss_fn, of_outputs, of_targets):
    outputs, targets = torch.randn(2, SAMPLES)
    loss = batch_loss(outputs.view(of_outputs), targets.view(of_targets), loss_fn)
    torch.testing.assert_close(loss, F.mse_loss(outputs, targets))


def test_a_loss_over_pairs_of_samples_stays_as_written():
    def ranking(y, t):
        return (F.softplus(y[:, None] - y) * (t[:, None] < t)).mean()

    outputs, targets = torch.randn(2, SAMPLES)
    assert batch_loss(outputs, targets, ranking) == ranking(outputs, targets)


@pytest.mark.parametrize("loss_fn", [None, nn.CrossEntropyLoss(WEIGHTS), lambda y, t: 2 * F.nll_loss(y, t)])
def test_a_batch_with_no_label_has_no_loss(loss_fn):
    outputs = values().requires_grad_()
    loss = batch_loss(outputs, torch.full((SAMPLES,), -100), loss_fn)
    loss.backward()
    assert loss == 0 and not outputs.grad.any()


@pytest.mark.parametrize(
    ("first", "second", "make_targets"),
    [(nn.CrossEntropyLoss(WEIGHTS), nn.CrossEntropyLoss(), classes), (rmse, F.l1_loss, lambda: values()[:, :1])],
)
def test_unlike_losses_give_unlike_scores(first, second, make_targets):
    targets = make_targets()
    model = nn.Linear(3, 1 if targets.ndim == 2 else 3).double()
    score = partial(gene_score, model, (values(), targets), steps=8, batch_size=2)
    assert score(loss_fn=first).gene != pytest.approx(score(loss_fn=second).gene, rel=0.01)


def test_the_theory_refuses_a_loss_that_is_not_additive():
    samples = values(), values()
    with pytest.raises(UserError, match="mean or the sum of each sample's own loss"):
        kernel_machine(nn.Linear(3, 3).double(), samples, samples, GradientFlow(1), loss_fn=rmse)


def test_a_capped_loss_does_not_lose_its_class_weights():
    model, train = nn.Linear(3, 3).double(), (values(), torch.arange(SAMPLES) % 3)
    bound = partial(single_run_bound, model, train, GradientFlow(0.01), max_loss=1000)
    with pytest.raises(UserError, match='reduction="none"'):
        bound(loss_fn=nn.CrossEntropyLoss(WEIGHTS))
    assert bound(loss_fn=nn.CrossEntropyLoss(WEIGHTS, reduction="none")).bound[-1] > 2 * bound().bound[-1]


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("sparse", [torch.Tensor.to_sparse, torch.Tensor.to_sparse_csr])
def test_sparse_inputs_count_as_dense_ones(sparse):
    model, inputs, targets = nn.Linear(3, 3).double(), values().relu(), torch.randint(3, (SAMPLES,))
    assert_moments_match(gradient_moments(model, sparse(inputs), targets), kernel(model, inputs, targets))
    assert gene_score(model, (sparse(inputs), targets), steps=2) == gene_score(model, (inputs, targets), steps=2)


@pytest.mark.parametrize("loss_fn", [None, nn.CrossEntropyLoss(WEIGHTS), lambda y, t: F.nll_loss(y.log_softmax(1), t)])
def test_integer_one_hot_targets_are_named(loss_fn):
    samples = series(), F.one_hot(torch.arange(SAMPLES) % 3)
    with pytest.raises(UserError, match=r"one-hot, give targets\.argmax"):
        gradient_moments(network(), *samples, loss_fn)
    with pytest.raises(UserError, match=r"one-hot, give targets\.argmax"):
        gene_score(network(), samples, loss_fn=loss_fn, steps=2)


def test_a_nan_in_the_inputs_is_named_unless_the_model_fills_it_in():
    model, inputs, targets = network(), series(), torch.randint(3, (SAMPLES,))
    inputs[7, 0, 0], clean = math.nan, (series(), targets)
    for measure in (
        lambda: gradient_moments(model, inputs, targets),
        lambda: GeneTracker(model, inputs, targets, 100, gradient_samples=4).step(0.1),
        lambda: gene_score(model, (inputs, targets), steps=2),
        lambda: loss_tangent_kernel(model, clean, (inputs, targets)),
        lambda: neural_tangent_kernel(model, inputs),
        lambda: loss_path_kernel(model, clean, GradientFlow(0.1, step=0.1), (inputs, targets)),
        lambda: kernel_machine(model, clean, (inputs, targets), GradientFlow(0.1)),
    ):
        with pytest.raises(UserError, match="inputs hold NaN in 1 of 10 samples"):
            measure()
    filling = Block(lambda m, x: m.a(x.nan_to_num()), a=model)
    assert math.isfinite(gene_score(filling, (inputs, targets), steps=2).gene)
