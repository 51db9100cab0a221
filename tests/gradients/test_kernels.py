import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from gene_nas.gradients import factors, kernels, plan
from gene_nas.gradients.isolation import measuring
from gene_nas.gradients.per_sample import PerSample, SampleSet
from gene_nas.theory import loss_tangent_kernel, neural_tangent_kernel
from search_spaces import NasBench201, NetworkShape
from tests import oracle


class Shared(nn.Module):
    """One weight used twice, one also used outside any rule, and one not at all."""

    def __init__(self):
        super().__init__()
        self.twice, self.outside, self.unused = nn.Linear(40, 40), nn.Linear(40, 3), nn.Linear(2, 2)

    def forward(self, x):
        return self.outside(self.twice(self.twice(x).tanh())) + x @ self.outside.weight.T


class Mixing(nn.Linear):
    def forward(self, x):
        return super().forward(x + x.mean(0))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.head = nn.GRU(4, 5, batch_first=True), nn.Linear(5, 3)

    def forward(self, x):
        return self.head(self.rnn(x)[0][:, -1])


class Words(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(90, 8, padding_idx=0), nn.Linear(8, 3)

    def forward(self, x, scale=1):
        return self.head(self.table((3 * x.abs()).long()).tanh().mean(1) * scale)


def dense():
    return nn.Sequential(nn.Linear(60, 70), nn.LayerNorm(70), nn.ReLU(inplace=True), nn.Linear(70, 3))


def positions():
    return nn.Sequential(nn.Linear(50, 40), nn.Tanh(), nn.Flatten(), nn.Linear(120, 3))


def convolutions():
    first = nn.Conv2d(2, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()
    return nn.Sequential(*first, nn.Conv2d(16, 32, 3, stride=2), nn.Flatten(), nn.Linear(128, 3))


def cell():
    space = NasBench201()
    return space.build(space.arch(6111), NetworkShape(classes=3, resolution=8, channels=2, cells_per_stage=1))


MODELS = {
    "dense": (dense, (60,)),
    "positions": (positions, (3, 50)),
    "convolutions": (convolutions, (2, 5, 5)),
    "cell": (cell, (3, 8, 8)),
    "words": (Words, (3,)),
    "shared": (Shared, (40,)),
    "mixing": (lambda: Mixing(4, 3), (4,)),
    "recurrent": (Recurrent, (3, 4)),
}


def problem(name, count=9):
    build, shape = MODELS[name]
    return oracle.perturbed(build().double()), torch.randn(count, *shape).double(), torch.randint(3, (count,))


@pytest.mark.parametrize("name", MODELS)
def test_loss_tangent_kernel_is_the_definition(name, device):
    model, x, y = problem(name)
    expected = oracle.kernel(model, x, y)
    model.to(device)
    torch.testing.assert_close(loss_tangent_kernel(model, (x, y)).cpu(), expected)
    torch.testing.assert_close(loss_tangent_kernel(model, (x[:4], y[:4]), (x[4:], y[4:])).cpu(), expected[:4, 4:])
    torch.testing.assert_close(loss_tangent_kernel(model, (x[1:], y[1:]), (x[:1], y[:1])).cpu(), expected[1:, :1])


@pytest.mark.parametrize("name", [name for name in MODELS if name != "cell"])
def test_losses_and_gradients_are_those_of_samples_alone(name):
    model, x, y = problem(name, 5)
    alone, per_sample, samples = copy.deepcopy(model), PerSample(model, None), SampleSet(x, y)
    losses = torch.stack([F.cross_entropy(alone(x[i : i + 1]), y[i : i + 1]) for i in range(5)])
    gradients = torch.autograd.grad(losses.mean(), list(alone.parameters()), materialize_grads=True)
    mean = torch.cat([gradient.flatten() for gradient in gradients])
    with measuring(model, x.device):
        torch.testing.assert_close(per_sample.losses(samples), losses)
        torch.testing.assert_close(per_sample.mean_gradient(samples), mean)
        torch.testing.assert_close(per_sample.gradient_rows(samples).mean(0), mean)
        torch.testing.assert_close(
            per_sample.mean_square(samples), per_sample.gradient_rows(samples).square().sum() / 5
        )


@pytest.mark.parametrize("memory_gb", [2e-5, 6e-5, 1])
def test_little_memory_changes_nothing(memory_gb, monkeypatch):
    monkeypatch.setattr(plan, "_LARGEST_CHUNK", 3)
    monkeypatch.setattr(kernels, "_PRODUCT_ENTRIES", 20)
    model, x, y = problem("positions", 13)
    expected = oracle.kernel(model, x, y)
    torch.testing.assert_close(loss_tangent_kernel(model, (x, y), memory_gb=memory_gb), expected)
    torch.testing.assert_close(loss_tangent_kernel(model, (x[:11], y[:11]), (x, y), memory_gb=memory_gb), expected[:11])


@pytest.mark.parametrize(
    ("name", "layer"), [("dense", "0"), ("positions", "0"), ("convolutions", "3"), ("words", "table")]
)
def test_wide_layers_form_no_gradients(name, layer, monkeypatch):
    model, x, y = problem(name)
    formed, dense = [], factors.formed
    monkeypatch.setattr(factors, "formed", lambda report: formed.append(dense(report)) or formed[-1])
    loss_tangent_kernel(model, (x[:1], y[:1]), (x, y))
    assert formed
    assert model.get_submodule(layer).weight.shape not in {gradients.shape[1:] for gradients in formed}


def test_remembered_products_follow_the_weights_and_the_data():
    model, x, y = problem("dense")
    kernel = kernels.TangentKernel(PerSample(model, None).gradients, remember=True)
    for inputs in (x, x, x.flip(0)):
        expected = oracle.kernel(oracle.perturbed(model), inputs, y)
        with measuring(model, x.device):
            torch.testing.assert_close(kernel(SampleSet(inputs, y)), expected)


def test_a_layer_that_only_some_chunks_use():
    model, x, y = problem("dense")
    per_sample, samples = PerSample(model, None), SampleSet(x, y)
    with measuring(model, x.device):
        first = per_sample.gradients(samples)[:4].reduce(factors.FACTORS)
        last = per_sample.gradients(samples)[7:].reduce(factors.FACTORS)
    whole = factors.FACTORS.join([(slice(0, 4), first), (slice(7, 9), last)], 9)
    used = torch.tensor([1, 1, 1, 1, 0, 0, 0, 1, 1])
    found = sum(factors.formed_products(each, each) for each in whole.values())
    torch.testing.assert_close(found, oracle.kernel(model, x, y) * used * used[:, None])


def test_nested_inputs():
    model, x, y = problem("words")
    nested = {"x": x, "scale": torch.ones(9, 1)}
    torch.testing.assert_close(loss_tangent_kernel(model, (nested, y)), oracle.kernel(model, x, y))
    torch.testing.assert_close(neural_tangent_kernel(model, nested), neural_tangent_kernel(model, x))


def test_a_model_that_starts_to_mix_its_batch_is_noticed():
    model, x, y = problem("dense")
    loss_tangent_kernel(model, (x, y))
    model.register_forward_pre_hook(lambda _, inputs: inputs[0] + inputs[0].mean(0))
    torch.testing.assert_close(loss_tangent_kernel(model, (x, y)), oracle.kernel(model, x, y))


def branching_loss(outputs, targets):
    return outputs.square().sum() if targets.item() else outputs.sum()


@pytest.mark.parametrize("loss_fn", [nn.CrossEntropyLoss(label_smoothing=0.2), branching_loss])
def test_any_loss(loss_fn):
    model, x, y = problem("dense")
    torch.testing.assert_close(loss_tangent_kernel(model, (x, y), loss_fn=loss_fn), oracle.kernel(model, x, y, loss_fn))


@pytest.mark.parametrize("name", ["dense", "convolutions", "recurrent"])
def test_neural_tangent_kernel_is_the_product_of_jacobians(name, device):
    model, x, _ = problem(name, 5)
    outputs = [output for sample in x.split(1) for output in model(sample)[0]]
    rows = [torch.autograd.grad(output, list(model.parameters()), retain_graph=True) for output in outputs]
    jacobian = torch.stack([torch.cat([g.flatten() for g in row]) for row in rows]).view(5, 3, -1)
    expected = torch.einsum("icp,jdp->ijcd", jacobian, jacobian)
    model.to(device)
    torch.testing.assert_close(neural_tangent_kernel(model, x).cpu(), expected)
    torch.testing.assert_close(neural_tangent_kernel(model, x[2:], x[:2]).cpu(), expected[2:, :2])


def test_one_output_gives_a_matrix():
    x = torch.randn(6, 4)
    torch.testing.assert_close(neural_tangent_kernel(nn.Linear(4, 1), x), x @ x.T + 1)


def test_the_model_is_left_as_it_was():
    model, x, y = problem("convolutions")
    before = copy.deepcopy(model.eval().state_dict())
    with torch.inference_mode():
        loss_tangent_kernel(model, (x.clone(), y.clone()))
        neural_tangent_kernel(model, x.clone())
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert not model.training
    assert all(parameter.grad is None for parameter in model.parameters())


def test_bad_arguments_are_named():
    model, x, y = problem("dense")
    with pytest.raises(ValueError, match="samples must be a pair"):
        loss_tangent_kernel(model, x, y)
    with pytest.raises(ValueError, match="one target per input"):
        loss_tangent_kernel(model, (x, y), (x, y[1:]))
    with pytest.raises(ValueError, match="memory_gb"):
        loss_tangent_kernel(model, (x, y), memory_gb=0)
    with pytest.raises(ValueError, match="returned a tuple"):
        neural_tangent_kernel(nn.GRU(60, 2).double(), x)
