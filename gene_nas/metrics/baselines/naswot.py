"""NASWOT (Mellor et al., 2021): log |det K|, where K_ij counts the units that agree on samples i and j.

A unit is one entry of an activation function's input, and is on if that is positive. For a ReLU this is the paper's
definition. A recurrent layer's units are the entries of its states.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from gene_nas.devices import in_float64
from gene_nas.errors import UserError
from gene_nas.gradients.isolation import WithoutDropout, measuring, scratch_buffers
from gene_nas.gradients.samples import Samples, apply, call, count, take, tensors
from gene_nas.metrics.baselines import operations
from gene_nas.metrics.metric import Candidate

_SAMPLES = 128
_LEAST_EIGENVALUE = 1e-3  # far below one unit's difference, and far above the rounding errors


def naswot(candidate: Candidate) -> dict[str, float]:
    """Measure `naswot` of a new full-size network, on the distinct ones among 128 samples."""
    inputs, _ = candidate.samples(_SAMPLES, candidate.shape.resolution)
    return {"naswot": log_determinant(agreements(candidate.network(literal=True), distinct(inputs)))}


def distinct(inputs: Samples) -> Samples:
    """Drop the repeats of a sample, which no model can tell apart.

    >>> distinct(torch.tensor([[1.0, torch.nan], [2, 3], [1, torch.nan]]))
    tensor([[1., nan],
            [2., 3.]])
    """
    columns, first = [each.cpu().double().numpy() for each in tensors(inputs)], dict[bytes, int]()
    for index in range(count(inputs)):
        first.setdefault(b"".join(column[index].tobytes() for column in columns), index)
    return inputs if len(first) == count(inputs) else take(inputs, torch.tensor(list(first.values())))


def log_determinant(kernel: Tensor) -> float:
    """Compute log |det K|, or minus infinity if no two samples are told apart.

    A network with fewer units than samples has a singular K. Each missing dimension then costs a fixed amount, so
    that such networks still rank among themselves.
    """
    if (kernel == kernel[0, 0]).all():
        return -math.inf
    return torch.linalg.eigvalsh(kernel).clamp_min(_LEAST_EIGENVALUE).log().sum().item()


def agreements(model: nn.Module, inputs: Samples) -> Tensor:
    """Count, for each pair of samples, the units that are on for both or off for both."""
    kernel = in_float64(tensors(inputs)[0].new_zeros(count(inputs), count(inputs)))

    def add(active: Tensor) -> None:
        signs = active.float().mul_(2).sub_(1)
        kernel.add_(((signs @ signs.T + signs.shape[1]) / 2).to(kernel.device))

    visit_units(model, inputs, add)
    return kernel


def visit_units(model: nn.Module, inputs: Samples, visit: Callable[[Tensor], object]) -> None:
    """Give `visit` a boolean matrix of samples by units for each activation of a training pass without dropout.

    Raises:
        UserError: The model is TorchScript or has no activation, or there are fewer than two samples.
    """
    operations.require_visible_operations(model, "a score of activation patterns")
    size, visits = count(inputs), 0
    if size < 2:
        raise UserError("activation patterns tell samples apart, and the data has fewer than two distinct samples")
    # A pass of a few samples, with the first and the third alike, shows where each activation keeps its samples.
    picks, probes = torch.tensor([0, 1, 0, 1][: 4 if size == 3 else 3]), list[Tensor]()
    _watch(model, take(inputs, picks), lambda values: probes.append(values.clone()))

    def visit_by_sample(values: Tensor) -> None:
        nonlocal visits
        active = _by_sample(values > 0, size, probes.pop(0) if probes else None, len(picks))
        if active is not None:
            visits += 1
            visit(active)

    _watch(model, inputs, visit_by_sample)
    if not visits:
        raise UserError("the model has no activation function, such as ReLU, GELU or tanh, so it has no patterns")


def _by_sample(active: Tensor, size: int, probe: Tensor | None, probe_size: int) -> Tensor | None:
    """Arrange an activation as samples by units. The result is None if it does not belong to the samples."""
    if probe is None or probe.ndim != active.ndim:
        dims = [dim for dim, length in enumerate(active.shape) if length == size]
    else:
        dims = [dim for dim in range(active.ndim) if active.size(dim) * probe_size == probe.size(dim) * size]
    if not dims or active.size(dims[0]) % size or not active.numel():
        return None
    dim, outer = dims[0], 1
    if probe is not None and (folded := active.size(dim) // size) > 1:  # such as samples and positions in one dimension
        rows = probe.movedim(dim, 0)

        def mismatch(outer: int) -> float:
            first, other, alike = rows.reshape(outer, probe_size, -1).unbind(1)[:3]
            return ((first - alike).norm() / (first - other).norm()).nan_to_num(math.inf).item()

        outer = min((divisor for divisor in range(1, folded + 1) if folded % divisor == 0), key=mismatch)
    elif dim == 0 and active.ndim > 1:
        return active.movedim(1, -1).flatten(1)  # which copies nothing if the channels are last in memory
    return active.movedim(dim, 0).reshape(outer, size, -1).transpose(0, 1).flatten(1)


def _watch(model: nn.Module, inputs: Samples, visit: Callable[[Tensor], object]) -> None:
    with measuring(model, tensors(inputs)[0].device), scratch_buffers(model), torch.no_grad(), _Activations(visit):
        call(model, apply(torch.clone, inputs))


class _Activations(WithoutDropout):
    """Shows `visit` the values whose signs say which units are on."""

    def __init__(self, visit: Callable[[Tensor], object]) -> None:
        super().__init__()
        self.visit = visit

    def call(self, func: Callable, args: tuple, kwargs: dict) -> Any:
        name, _ = operations.name_of(func)
        args, kwargs = operations.input_first(args, kwargs)
        if name in operations.ACTIVATIONS or _is_activation_by_hand(name, args, kwargs):
            self.visit(args[0])
        output = func(*args, **kwargs)
        if name in operations.RECURRENT:
            self.visit(tensors(output)[operations.is_packed(args)])  # packed ones have only their last states in common
        return output


def _is_activation_by_hand(name: str, args: tuple, kwargs: dict) -> bool:
    """Say whether real numbers are cut off at zero or compared with it, or enter the `erf` of a GELU."""
    if name in ("gt", "ge"):
        return operations.meets_zero(name, args, kwargs)
    return name == "erf" or operations.is_cut_at_zero(name, args, kwargs)
