"""The user's own rules, each for a class of layer."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from torch import Tensor, nn

from gene_nas.errors import UserError
from gene_nas.gradients.tape import Tape

LayerRule = Callable[[Any, tuple, Tensor], Mapping[str, Tensor]]

LAYER_RULES: dict[type, LayerRule] = {}


def register_rule(layer_class: type[nn.Module], rule: LayerRule) -> None:
    """Say how layers of exactly this class get their per-sample gradients.

    Args:
        layer_class: A subclass of `nn.Module`.
        rule: `rule(layer, inputs, output_gradient)` is given the positional arguments of one call and the gradient of
            its output, with the samples in the first dimension. It returns, under each name in
            `layer.named_parameters()`, a tensor of shape (samples, *parameter shape). A rule that disagrees with
            batches of one gives a warning, and is not used.

    Raises:
        UserError: If the arguments are not a class of layer and a function.

    >>> import torch
    >>> from gene_nas import gradient_paths
    >>> class Gain(nn.Module):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.gain = nn.Parameter(torch.ones(3))
    ...     def forward(self, x):
    ...         return x * self.gain
    >>> register_rule(Gain, lambda layer, inputs, output_gradient: {"gain": inputs[0] * output_gradient})
    >>> gradient_paths(Gain(), torch.randn(8, 3), torch.randint(3, (8,)))
    {'gain': 'registered'}
    """
    if not (isinstance(layer_class, type) and issubclass(layer_class, nn.Module) and callable(rule)):
        raise UserError(f"expected a subclass of nn.Module and a function, got {layer_class!r} and {rule!r}")
    LAYER_RULES[layer_class] = rule


def by_registered_rule(tape: Tape, layer: nn.Module, forward: Callable, inputs: tuple) -> Tensor:
    """Run a layer's `forward`, and put on the tape that its registered rule gives its parameters' gradients."""
    parameters = {name: parameter for name, parameter in layer.named_parameters() if tape.owns(parameter)}
    seen = tuple(each.detach().clone() if isinstance(each, Tensor) else each for each in inputs)
    with _frozen(list(parameters.values())):
        output = forward(*inputs)
    if not (isinstance(output, Tensor) and output.shape[:1] == (tape.size,)):
        raise UserError("the layer does not return one tensor with a row per sample")
    gradients = cache(lambda g: dict(LAYER_RULES[type(layer)](layer, seen, g)))  # every tap is given the same g
    for name, parameter in parameters.items():
        output = tape.tap(output, tape.anchor, parameter, partial(_one_parameter, gradients, name, parameter.shape))
    return output


def _one_parameter(gradients: Callable, name: str, shape: tuple[int, ...], g: Tensor, _: Tensor) -> Tensor:
    own = gradients(g).pop(name, None)
    if not (isinstance(own, Tensor) and own.shape == (len(g), *shape)):
        raise UserError(f"the rule gave no tensor of shape {(len(g), *shape)} for {name!r}")
    return own


@contextmanager
def _frozen(parameters: list[nn.Parameter]) -> Iterator[None]:
    try:
        for parameter in parameters:
            parameter.requires_grad_(False)
        yield
    finally:
        for parameter in parameters:
            parameter.requires_grad_(True)
