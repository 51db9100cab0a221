"""ZiCo (Li et al., 2023): how large each weight's gradient is beside its deviation from batch to batch.

The score is the sum over layers of log sum_w mean|g_w| / deviation(g_w). For two batches with gradients a and b, that
ratio is (|a| + |b|) / |a - b|.
"""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from gene_nas.errors import UserError
from gene_nas.gradients.losses import LossFn, batch_loss, require_loss_for
from gene_nas.gradients.samples import Samples, apply, call, count, take
from gene_nas.metrics.baselines import operations
from gene_nas.metrics.metric import Candidate

_BATCH_SIZE = 32


def zico(candidate: Candidate) -> dict[str, float]:
    """Measure `zico` of a new full-size network, on two batches of 32 samples."""
    inputs, targets = candidate.samples(2 * _BATCH_SIZE, candidate.shape.resolution)
    return {"zico": gradient_consistency(candidate.network(), inputs, targets, candidate.loss_fn)}


def gradient_consistency(model: nn.Module, inputs: Samples, targets: Samples, loss_fn: LossFn | None = None) -> float:
    """Compute the score on the two halves of the samples. A weight with one gradient on both is left out.

    Raises:
        UserError: The model is TorchScript or trains no convolution or linear map, or there is only one sample.
    """
    operations.require_visible_operations(model, "ZiCo")
    require_loss_for(targets, loss_fn)
    if not (half := count(inputs) // 2):
        raise UserError("ZiCo compares the gradients of two batches, and the data has only one sample")
    first, second = (
        _weight_gradients(model, take(inputs, part), take(targets, part), loss_fn)
        for part in (slice(half), slice(half, 2 * half))
    )
    sums = []
    for key, gradient in (first | second).items():
        a, b = (each[key] if key in each else torch.zeros_like(gradient) for each in (first, second))
        sums.append(((a.abs() + b.abs()) / (a - b).abs()).masked_fill_(a == b, 0).sum())
    layers = torch.stack(sums).cpu().double()
    return layers[layers != 0].log().sum().item()


@torch.enable_grad()
def _weight_gradients(
    model: nn.Module, inputs: Samples, targets: Samples, loss_fn: LossFn | None
) -> dict[Hashable, Tensor]:
    with _AppliedWeights() as applied:
        outputs = call(model, apply(torch.clone, inputs))
    if not applied.weights:
        raise UserError("ZiCo reads the gradients of convolutions and linear maps, and the model trains none")
    gradients = torch.autograd.grad(batch_loss(outputs, targets, loss_fn), applied.weights, materialize_grads=True)
    return {key: each.to_dense().to(torch.promote_types(each.dtype, torch.float32)) for key, each in gradients.items()}


class _AppliedWeights(TorchFunctionMode):
    """Collects the trained weights of the layers that run, under keys that hold from one pass to the next."""

    def __init__(self) -> None:
        super().__init__()
        self.weights: dict[Any, Tensor] = {}

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        args, kwargs = operations.input_first(args, kwargs)
        for weight in operations.weights_of(operations.name_of(func)[0], args, kwargs):
            stored = weight._base if isinstance(weight._base, nn.Parameter) else weight
            if stored.requires_grad and not any(stored is each for each in self.weights.values()):
                is_computed = not isinstance(stored, nn.Parameter)  # anew in each pass, as by weight normalisation
                self.weights[(len(self.weights), stored.shape) if is_computed else id(stored)] = stored
        return func(*args, **kwargs)
