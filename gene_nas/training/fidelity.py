"""Making sure that the model which is reported and saved is the function that was trained."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from gene_nas.errors import UserError
from gene_nas.gradients.isolation import WithoutDropout, default_generator, restoring_generators
from gene_nas.gradients.samples import Samples, apply, call, tensors
from gene_nas.metrics.fast_paths import without_fast_paths
from gene_nas.metrics.outputs import agree, predictions
from search_spaces.copying import copied


def require_trained_function(model: nn.Module, inputs: Samples) -> None:
    """Check that a model in evaluation mode, without autograd, computes the function that was trained.

    A layer may differ between the modes if in training it draws random numbers, as dropout does, or updates its own
    buffers, as BatchNorm does. Any other difference in the predictions is a fault.

    Args:
        model: The trained model, in any mode. The passes run on copies, and the random generators are put back.
        inputs: A batch of at least two samples, on the model's device.

    Raises:
        UserError: The model predicts otherwise than it trained. The message names the cause, and the layer if any.

    >>> require_trained_function(nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout()), torch.randn(5, 3))
    """
    device = tensors(inputs)[0].device
    with restoring_generators(device), torch.inference_mode(False), torch.autocast(device.type, enabled=False):
        deployed = copied(model).eval()
        predicted = _inference(deployed, inputs)
        if not agree(_inference(deployed, inputs), predicted):
            raise UserError(_why_unrepeatable(deployed, inputs))
        exempt = _random_or_updating_layers(copied(model).train(), inputs)
        trained = _training_pass(_in_training(model, exempt), inputs)
        if not agree(predicted, trained):
            cause = _why_different(model, inputs, exempt, trained)
            raise UserError(f"in inference the model is not the function that was trained: {cause}")
        if not predicted.isfinite().all():
            _require_finite_statistics(model)


@torch.no_grad()
def _inference(model: nn.Module, inputs: Samples) -> Tensor:
    with without_fast_paths():  # as every saved model runs
        return predictions(call(model, apply(Tensor.clone, inputs))).clone()


def _training_pass(model: nn.Module, inputs: Samples) -> Tensor:
    with torch.enable_grad(), without_fast_paths(), WithoutDropout():
        return predictions(call(model, apply(Tensor.clone, inputs))).detach()


def _in_training(model: nn.Module, exempt: set[str]) -> nn.Module:
    """Copy a model into training mode, but for the exempt layers. Their children still train."""
    twin = copied(model).train()
    for name, layer in twin.named_modules():
        if name in exempt:
            layer.training = False
    return twin


def _random_or_updating_layers(model: nn.Module, inputs: Samples) -> set[str]:
    """Name the layers that draw random numbers or change their own buffers in a training pass."""
    before = {name: buffer.clone() for name, buffer in model.named_buffers(remove_duplicate=False)}
    with _drawing_layers(model, tensors(inputs)[0].device) as names:
        _training_pass(model, inputs)
    for name, buffer in model.named_buffers(remove_duplicate=False):
        if name not in before or not torch.equal(buffer, before[name]):
            names.add(name.rpartition(".")[0])
    # No hook runs inside TorchScript, so there every layer is given the benefit of the doubt.
    return names | {name for name, layer in model.named_modules() if isinstance(layer, torch.jit.ScriptModule)}


@contextmanager
def _drawing_layers(model: nn.Module, device: torch.device) -> Iterator[set[str]]:
    """Collect the names of the layers whose own code draws random numbers. The hooks stay on the model."""

    def random_state() -> tuple:
        generators = (default_generator(device), torch.default_generator)
        numpy_state: tuple = np.random.get_state()  # type: ignore[assignment]
        states = (each.get_state().numpy().tobytes() for each in generators)
        return *states, random.getstate(), numpy_state[1].tobytes(), numpy_state[2:]

    names: set[str] = set()
    running, last = [""], random_state()

    def cross(entered: str | None) -> None:
        nonlocal last
        if (state := random_state()) != last:
            names.add(running[-1])
        last = state
        if entered is None:
            running.pop()
        else:
            running.append(entered)

    for name, layer in _hookable_layers(model):
        layer.register_forward_pre_hook(lambda *_, name=name: cross(name))
        layer.register_forward_hook(lambda *_: cross(None))
    yield names


def _why_unrepeatable(deployed: nn.Module, inputs: Samples) -> str:
    with _drawing_layers(deployed, tensors(inputs)[0].device) as names:
        _inference(deployed, inputs)
    start = "in evaluation mode the model gives another answer each time"
    if not names:
        return f"{start}: it keeps state from one call to the next"
    advice = "Draw them only in training, as in F.dropout(x, training=self.training)"
    return f"{start}: {_described(deployed, min(names))} draws random numbers. {advice}"


def _why_different(model: nn.Module, inputs: Samples, exempt: set[str], trained: Tensor) -> str:
    evaluating, training = copied(model).eval(), _in_training(model, exempt)
    seen, expected = _recorded_outputs(evaluating), _recorded_outputs(training)
    _inference(evaluating, inputs)
    _training_pass(training, inputs)
    name = next((name for name in seen if name in expected and not agree(seen[name], expected[name])), "")
    if agree(_training_pass(copied(model).eval(), inputs), trained):
        return f"{_described(model, name)} computes something else without autograd"
    return f"{_described(model, name)} computes something else in evaluation mode, and is not dropout or normalisation"


def _recorded_outputs(model: nn.Module) -> dict[str, Tensor]:
    """Make a table that the next pass fills with each layer's first output, in the order in which the layers end."""
    outputs: dict[str, Tensor] = {}

    def record(name: str, output: Samples) -> None:
        for tensor in tensors(output)[:1]:
            outputs.setdefault(name, tensor.detach().clone())

    for name, layer in _hookable_layers(model):
        layer.register_forward_hook(lambda _, __, output, name=name: record(name, output))
    return outputs


def _require_finite_statistics(model: nn.Module) -> None:
    for name, buffer in model.named_buffers():
        layer, _, statistic = name.rpartition(".")
        if statistic.startswith("running_") and not buffer.isfinite().all():
            raise UserError(f"the model cannot predict: the {statistic} of {_described(model, layer)} is not finite")


def _hookable_layers(model: nn.Module) -> list[tuple[str, nn.Module]]:
    return [(name, layer) for name, layer in model.named_modules() if not isinstance(layer, torch.jit.ScriptModule)]


def _described(model: nn.Module, name: str) -> str:
    kind = type(model.get_submodule(name)).__name__
    return f"the layer {name} ({kind})" if name else f"the forward pass of {kind}"
