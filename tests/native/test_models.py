"""The compiled operations and the rule of precision, as training and the gradient rules use them."""

import copy

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from gene_nas import Task, gradient_moments, gradient_paths
from gene_nas.gradients.kernels import loss_tangent_kernel
from gene_nas.native.library import SWITCH
from gene_nas.spec import Recipe
from gene_nas.training.forward import ForwardPass
from gene_nas.training.trainer import Trainer
from search_spaces import NasBench201, NetworkShape

CPU = torch.device("cpu")


def network():
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.Tanh()),
        *(nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16), nn.SiLU(inplace=True)),
        *(nn.AvgPool2d(3, 1, 1, count_include_pad=False), nn.Conv2d(16, 32, 1)),
        *(nn.Conv2d(32, 32, 5, 2, 2, groups=32, bias=False), nn.BatchNorm2d(32), nn.Tanh()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 4)),
    )


def data():
    return torch.randn(6, 3, 11, 12).contiguous(memory_format=torch.channels_last), torch.randint(4, (6,))


def trained(model, inputs, targets, precision="float32"):
    model, recipe = copy.deepcopy(model).to(inputs.dtype), Recipe(lr=0.1, batch_size=6, precision=precision)
    trainer = Trainer(model, None, None, Task((inputs, targets)).batches(recipe, 0, inputs), recipe, seed=0)
    for _ in range(3):
        trainer.take_step(inputs, targets)
    return model.state_dict()


def test_training_agrees_with_float64_and_repeats_exactly(calls):
    model, (inputs, targets) = network(), data()
    weights = trained(model, inputs, targets)
    assert {"convolve", "convolve_depthwise_backward", "normalise_backward"} <= set(calls)
    torch.testing.assert_close(weights, trained(model, inputs, targets), rtol=0, atol=0)
    torch.testing.assert_close(weights, trained(model, inputs.double(), targets), rtol=0, atol=1e-5, check_dtype=False)


def test_a_model_with_activation_checkpoints_trains(calls):
    class Checkpointed(nn.Sequential):
        def forward(self, x):
            return checkpoint(super().forward, x, use_reentrant=False)

    layers, (inputs, targets) = network(), data()
    model = nn.Sequential(Checkpointed(layers[:6]), layers[6:])
    expected = trained(model, inputs.double(), targets)
    torch.testing.assert_close(trained(model, inputs, targets), expected, rtol=0, atol=1e-5, check_dtype=False)
    assert "convolve_depthwise" in calls and calls.count("normalise") == calls.count("convolve_depthwise")


def test_the_compiled_operations_keep_a_model_on_the_rules(calls):
    assert set(gradient_paths(network(), *data()).values()) == {"rule"}
    assert "normalise" in calls


def test_moments_agree_with_float64(calls):
    model, (inputs, targets) = network(), data()
    gradient_moments(model, inputs, targets)
    calls.clear()  # of the check, which would have given way to torch if it had failed
    found = gradient_moments(model, inputs, targets)
    assert {"convolve", "convolve_depthwise_backward", "normalise_backward", "sum_terms"} <= set(calls)
    expected = gradient_moments(model.double(), inputs.double(), targets)
    torch.testing.assert_close(vars(found), vars(expected), rtol=1e-4, atol=0, check_dtype=False)


def test_a_cell_network_agrees_with_float64_in_its_moments_and_kernel(calls):
    arch = "|nor_conv_1x1~0|+|skip_connect~0|nor_conv_3x3~1|+|nor_conv_1x1~0|avg_pool_3x3~1|nor_conv_3x3~2|"
    model = NasBench201().build(arch, NetworkShape(cells_per_stage=1))
    inputs, targets = torch.randn(4, 3, 32, 32), torch.arange(4)

    def measures(model, inputs):
        return vars(gradient_moments(model, inputs, targets)), loss_tangent_kernel(model, (inputs, targets)).sum(1)

    found = measures(model, inputs)
    assert set(gradient_paths(model, inputs, targets).values()) == {"rule"} and "convolve" in calls
    torch.testing.assert_close(found, measures(model.double(), inputs.double()), rtol=5e-3, atol=0, check_dtype=False)


def precision_of(layer, x):
    model = nn.ModuleList([layer, nn.Conv1d(1, 1, 1)])
    with ForwardPass(model, CPU, "bfloat16")():
        output = layer(x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x)
        assert torch.is_autocast_enabled("cpu")
    return output.dtype


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("switch", ["0", "1"])
def test_depthwise_convolutions_never_take_bfloat16(monkeypatch, switch, dtype):
    monkeypatch.setenv(SWITCH, switch)
    assert precision_of(nn.Conv2d(16, 16, 5, 2, groups=16), torch.randn(2, 16, 8, 8, dtype=dtype)) == torch.float32
    assert precision_of(nn.Conv1d(6, 6, 5, groups=6), torch.randn(2, 6, 8, dtype=dtype)) == torch.float32


def test_only_large_products_are_converted_to_bfloat16(calls):
    assert precision_of(nn.Linear(256, 256), torch.randn(256, 256)) == torch.bfloat16
    assert precision_of(nn.Linear(256, 256), torch.randn(32, 256)) == torch.float32
    assert precision_of(nn.Linear(256, 256), torch.randn(32, 256).bfloat16()) == torch.bfloat16
    assert precision_of(nn.Conv2d(256, 256, 2), torch.randn(4, 256, 8, 8)) == torch.bfloat16
    assert precision_of(nn.Conv2d(16, 32, 2), torch.randn(4, 16, 8, 8)) == torch.float32
    assert precision_of(nn.Conv2d(16, 16, 3, padding=1), torch.randn(4, 16, 8, 8).bfloat16()) == torch.float32


def test_without_compiled_operations_dense_convolutions_take_bfloat16(monkeypatch):
    monkeypatch.setenv(SWITCH, "0")
    assert precision_of(nn.Conv2d(16, 16, 3, padding=1), torch.randn(4, 16, 8, 8)) == torch.bfloat16


def test_small_models_train_exactly_as_in_float32(calls):
    mlp = nn.Sequential(nn.Flatten(), nn.Linear(396, 64), nn.ReLU(), nn.Linear(64, 4))
    for model, batch in ((mlp, data()), (network(), data())):
        torch.testing.assert_close(trained(model, *batch, "bfloat16"), trained(model, *batch), rtol=0, atol=0)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_torch_compile_traces_the_operations_of_torch(calls, precision):
    model, batch = (
        torch.compile(
            network()[:6].extend([nn.AdaptiveAvgPool2d(1), nn.Flatten()]), backend="aot_eager", fullgraph=True
        ),
        data(),
    )
    with ForwardPass(model, CPU, precision)():
        model(batch[0]).sum().backward()
    assert not calls
    assert all(parameter.grad is not None for parameter in model.parameters())
