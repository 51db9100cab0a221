"""NEAR (Husistein, Reiher and Eckhoff, 2025): the summed effective ranks of the layers' outputs.

Each layer with a weight and each activation gives a square matrix: as many rows of its output as it has channels or
units. A matrix's effective rank is the exponential of the entropy of its singular values, scaled to sum to 1.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from gene_nas.errors import UserError
from gene_nas.gradients.samples import Samples, count, take
from gene_nas.metrics.baselines import operations
from gene_nas.metrics.baselines.layer_outputs import spectra, visit_outputs
from gene_nas.metrics.metric import Candidate

_BATCH_SIZE = 32
_MOST_ROWS = 2048  # a layer with a unit for each word of a vocabulary would take hours


def near(candidate: Candidate) -> dict[str, float]:
    """Measure `near` of a new full-size network, on as many batches of 32 samples as its widest layers need."""
    model, side = candidate.network(literal=True), candidate.shape.resolution
    return {"near": effective_ranks(model, lambda size: candidate.samples(size, side)[0])}


def effective_ranks(model: nn.Module, first_samples: Callable[[int], Samples]) -> float:
    """Sum the effective ranks. `first_samples(n)` gives the first n inputs, or all if there are fewer.

    Raises:
        UserError: The model is TorchScript, or has neither a layer with a weight nor an activation.
    """
    operations.require_visible_operations(model, "NEAR")
    layers = [[rows] for rows in _rows(model, first_samples(_BATCH_SIZE))]
    if not layers:
        raise UserError("NEAR reads the outputs of layers with weights and of activations, and the model has neither")
    batches = max(math.ceil(_wanted(rows) / len(rows)) for (rows,) in layers)
    inputs = first_samples(batches * _BATCH_SIZE)
    for start in range(_BATCH_SIZE, count(inputs), _BATCH_SIZE):
        later = _rows(model, take(inputs, slice(start, start + _BATCH_SIZE)))
        for parts, rows in zip(layers, later, strict=False):  # the layers that run may depend on the samples
            if rows.size(1) == parts[0].size(1) and sum(map(len, parts)) < _wanted(rows):
                parts.append(rows)
    matrices = (torch.cat(parts)[: _wanted(parts[0])] for parts in layers)
    total = 0.0
    for eigenvalues in spectra([matrix @ matrix.T for matrix in _on_host(list(matrices))]):
        values = eigenvalues.sqrt()
        sums = values.sum(1, keepdim=True)
        total += torch.special.entr(values / sums).sum(1, keepdim=True).exp().where(sums != 0, 0).sum().item()
    return total


def _rows(model: nn.Module, inputs: Samples) -> list[Tensor]:
    """Keep consecutive rows of each output. They start a third of the way in, which is no edge of an image."""
    kept = []

    def keep(output: Tensor, _is_activation: bool) -> None:
        start = max(len(output) - _wanted(output), 0) // 3
        kept.append(output[start : start + _wanted(output)].clone())

    visit_outputs(model, inputs, keep)
    return kept


def _wanted(rows: Tensor) -> int:
    return min(rows.size(1), _MOST_ROWS)


def _on_host(matrices: list[Tensor]) -> list[Tensor]:
    """Move the matrices to the CPU in one copy. Their products need float64, since they square the small values."""
    parts = torch.cat([each.flatten() for each in matrices]).cpu().double().split([each.numel() for each in matrices])
    return [part.view(matrix.shape) for part, matrix in zip(parts, matrices, strict=True)]
