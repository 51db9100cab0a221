"""The ultra-wide limit of the bound, and the earlier bounds that the paper compares with, without their constants."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from gene_nas.errors import UserError, require_positive, require_range
from gene_nas.gradients.kernels import neural_tangent_kernel


def ultra_wide_bound(ntk: Tensor, time: float, b: float, lipschitz: float = 1.0) -> float:
    """The bound (lipschitz b sqrt(time) / n) sqrt(sum |Theta_ij|), for a network whose `ntk` stays constant.

    `b` is that of a `Bound`: the root of the fall in training loss.

    >>> ultra_wide_bound(torch.eye(4), time=9, b=0.5)
    0.75
    """
    if ntk.ndim not in (2, 4) or ntk.shape[0] != ntk.shape[1] or not len(ntk):
        raise UserError(f"ntk must be the kernel of a set with itself, but has the shape {tuple(ntk.shape)}")
    require_range("time", time, 0)
    require_range("b", b, 0)
    require_positive("lipschitz", lipschitz)
    return lipschitz * float(b) * math.sqrt(time * ntk.abs().sum(dtype=torch.float64).item()) / len(ntk)


def vc_bound(model: nn.Module, train_size: int) -> float:
    """The VC bound, sqrt(L P ln(n) / n), for a model of P parameters in L layers and n = `train_size`.

    >>> round(vc_bound(nn.Linear(9, 10), train_size=1000), 3)
    0.831
    """
    require_range("train_size", train_size, 1)
    entries = sum(parameter.numel() for parameter in model.parameters())
    return math.sqrt(len(_layers(model)) * entries * math.log(train_size) / train_size)


def norm_bound(model: nn.Module, train_size: int) -> float:
    """The norm-based bound: the product of the layers' Frobenius norms, as the model stores them, over sqrt(n).

    >>> layer = nn.Linear(2, 2)
    >>> layer.weight.data = torch.ones(2, 2)
    >>> norm_bound(layer, train_size=100)
    0.2
    """
    require_range("train_size", train_size, 1)
    return math.prod(layer.double().norm().item() for layer in _layers(model)) / math.sqrt(train_size)


def arora_bound(inputs: Tensor, labels: Tensor) -> float:
    """Arora's bound sqrt(2 y' H^-1 y / n), H being an infinitely wide ReLU layer's kernel on unit inputs.

    >>> round(arora_bound(torch.eye(2), torch.tensor([1, -1])), 6)
    2.0
    """
    _require_two_classes(inputs, labels)
    return _label_complexity(nn.functional.normalize(inputs.reshape(len(inputs), -1).double()), labels, _relu_kernel)


def cao_gu_bound(model: nn.Module, inputs: Tensor, labels: Tensor) -> float:
    """Cao and Gu's bound L sqrt(2 y' Theta^-1 y / n), for a model of one output, L layers and tangent kernel Theta.

    The `labels` y must be -1 and 1, or `UserError` is raised. The bound is infinite if the kernel cannot fit them.

    >>> round(cao_gu_bound(nn.Linear(2, 1, bias=False), torch.eye(2), torch.tensor([1, -1])), 3)
    1.414
    """
    _require_two_classes(inputs, labels)
    return len(_layers(model)) * _label_complexity(inputs, labels, partial(_single_output_kernel, model))


def _layers(model: nn.Module) -> list[Tensor]:
    layers = [parameter.detach() for parameter in model.parameters() if parameter.ndim > 1]
    if not layers:
        raise UserError("the model has no layer with a weight matrix")
    return layers


def _require_two_classes(inputs: Tensor, labels: Tensor) -> None:
    if labels.numel() != len(inputs) or not len(inputs) or not (labels.abs() == 1).all():
        raise UserError("this bound needs one label per input, each -1 or 1")


def _relu_kernel(directions: Tensor) -> Tensor:
    cosines = (directions @ directions.T).clamp(-1, 1).fill_diagonal_(1)
    return cosines * (math.pi - cosines.arccos()) / (2 * math.pi)


def _single_output_kernel(model: nn.Module, inputs: Tensor) -> Tensor:
    if neural_tangent_kernel(model, inputs[:1]).ndim != 2:
        raise UserError("this bound needs a model with one output")
    return neural_tangent_kernel(model, inputs)


def _label_complexity(inputs: Tensor, labels: Tensor, kernel_of: Callable[[Tensor], Tensor]) -> float:
    """How hard the labels are for the kernel, with repeated inputs merged. It is infinite if they cannot be fitted."""
    distinct, group = inputs.unique(dim=0, return_inverse=True)
    labels, group = labels.flatten().double().cpu(), group.cpu()
    y = labels.new_zeros(len(distinct)).index_put_((group,), labels)
    kernel = kernel_of(distinct).cpu()
    values, vectors = torch.linalg.eigh(kernel.double())
    precision, squares = torch.finfo(kernel.dtype).eps, (y @ vectors).square()
    resolved = values > precision * math.sqrt(len(y)) * values[-1]
    if not torch.equal(y[group], labels) or squares[~resolved].sum() > precision * len(y):
        return math.inf
    return math.sqrt(2 * (squares / values)[resolved].sum().item() / len(labels))
