"""Scores from the gradients on a few samples: the first gradient's length, and label-gradient alignment."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from gene_nas.devices import float64_device, in_float64, sound_numerics
from gene_nas.errors import UserError
from gene_nas.gradients.losses import LossFn, batch_loss, require_loss_for
from gene_nas.gradients.samples import Samples, apply, call, count, take, tensors
from gene_nas.metrics.baselines import operations
from gene_nas.metrics.metric import Candidate
from gene_nas.metrics.new_networks import collector_paused
from gene_nas.metrics.outputs import predictions

_FIRST_GRADIENT_SAMPLES, _FIRST_GRADIENT_SIDE = 16, 16
_LGA_SAMPLES = 256
_PROBABILITY_TOLERANCE = 0.02


@collector_paused()
def gradient_norm(candidate: Candidate) -> dict[str, float]:
    """Measure `gradient_norm`, the length of the first gradient at full depth.

    It is the spike that opens U_sgd, at the price of one small batch. Networks whose signal explodes or collapses
    with depth have a long one, which a shallow network does not show.
    """
    with candidate.borrowed_network() as model:
        inputs, targets = candidate.samples(_FIRST_GRADIENT_SAMPLES, _FIRST_GRADIENT_SIDE)
        return {"gradient_norm": loss_gradient_norm(model, inputs, targets, candidate.loss_fn)}


def lga(candidate: Candidate) -> dict[str, float]:
    """Measure `lga`, the label-gradient alignment (Mok et al., 2022) of the network as the recipe trained it.

    Its authors train at a rate of 0.025 in batches of 1,024. The gradients take 1 kB for each parameter.
    """
    assert candidate.trained is not None
    inputs, targets = candidate.samples(_LGA_SAMPLES, candidate.recipe.resolution)
    return {"lga": alignment(candidate.trained, inputs, targets)}


@torch.enable_grad()
def loss_gradient_norm(model: nn.Module, inputs: Samples, targets: Samples, loss_fn: LossFn | None = None) -> float:
    """Compute the length of the gradient of a batch's loss, which is cross-entropy unless `loss_fn` is given."""
    require_loss_for(targets, loss_fn)
    parameters = _trainable(model)
    gradients = torch.autograd.grad(batch_loss(call(model, inputs), targets, loss_fn), parameters, allow_unused=True)
    return _length([each.to_dense() for each in gradients if each is not None])


def _length(parts: list[Tensor]) -> float:
    """Compute a vector's length from its parts, in float64 since squares overflow, with one wait for the device."""
    if parts and float64_device(parts[0].device) != parts[0].device:
        parts = [torch.cat([part.flatten() for part in parts])]
    return torch.nn.utils.get_total_norm([in_float64(part) for part in parts]).item()


@torch.enable_grad()
def alignment(model: nn.Module, inputs: Samples, targets: Samples) -> float:
    """Compute the cosine between J J' and the matrix of +1 for equal labels and -1 for others, each less its mean.

    J_i is the gradient of sample i's summed logits in evaluation mode, without the classifier. That is the last
    linear map or convolution to run, and a softmax or sigmoid after it is left out.

    Raises:
        UserError: The targets are not classes or are all alike, or the classifier is all that is trained.
    """
    operations.require_visible_operations(model, "LGA")
    same, parameters = in_float64(_equal_labels(targets)).flatten(), _trainable(model.eval())
    jacobian = parameters[0].new_empty(count(inputs), sum(each.numel() for each in parameters))
    with torch.no_grad(), _FixedClassifier(None) as counting:
        call(model, apply(torch.clone, take(inputs, slice(1))))
    with sound_numerics(jacobian.device):
        for index, row in enumerate(jacobian):
            total = _summed_logits(model, take(inputs, slice(index, index + 1)), counting.layers)
            row.copy_(flat_gradient(total, parameters))
    kernel = in_float64(jacobian @ jacobian.T).flatten()
    return F.cosine_similarity(kernel - kernel.mean(), same - same.mean(), dim=0).item()


def flat_gradient(value: Tensor, parameters: Sequence[Tensor], retain_graph: bool = False) -> Tensor:
    """Differentiate a number for the parameters, into one dense vector."""
    gradients = torch.autograd.grad(value, parameters, retain_graph=retain_graph, materialize_grads=True)
    return torch.cat([each.to_dense().flatten() for each in gradients])


def _trainable(model: nn.Module) -> list[Tensor]:
    parameters: list[Tensor] = [each for each in model.parameters() if each.requires_grad]
    if not parameters:
        raise UserError("the model has no trainable parameter, so it has no gradient to score")
    return parameters


def _equal_labels(targets: Samples) -> Tensor:
    """Compare class numbers, or rows of zeros and ones, or the likeliest classes of rows of probabilities."""
    if not isinstance(targets, Tensor):
        raise UserError(f"LGA compares the classes of samples, and the targets are a {type(targets).__name__}")
    rows = targets.reshape(len(targets), -1)
    if rows.is_floating_point() and not ((rows == 0) | (rows == 1)).all():
        if (rows < 0).any() or not ((rows.sum(1) - 1).abs() < _PROBABILITY_TOLERANCE).all():
            raise UserError("LGA compares the classes of samples, so it is not defined for a regression")
        rows = rows.argmax(1, keepdim=True)
    same = (rows[:, None] == rows).all(-1)
    if same.all() or same.sum() == len(same):
        raise UserError("LGA needs some samples of the same class and some of different classes")
    return same


def _summed_logits(model: nn.Module, sample: Samples, layers: int) -> Tensor:
    """Run a sample with the weights of the last of its `layers` held fixed. How many run is found by a first pass."""
    with _FixedClassifier(layers):
        total = predictions(call(model, apply(torch.clone, sample))).sum()
    if not total.requires_grad:
        raise UserError("LGA leaves out the classifier, and the model trains nothing else")
    return total


class _FixedClassifier(TorchFunctionMode):
    """Counts the layers that run. It detaches the weights of the `last`, and skips any softmax or sigmoid after it."""

    def __init__(self, last: int | None) -> None:
        super().__init__()
        self.last, self.layers = last, 0

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        name, _ = operations.name_of(func)
        args, kwargs = operations.input_first(args, kwargs)
        if name in operations.SQUASHES and self.layers == self.last:
            return args[0]
        if name in operations.LAYERS and "embedding" not in name:
            weights = tensors((args[operations.LAYERS[name] :], kwargs))
        elif name in operations.PRODUCTS:
            weights = [each for each in tensors(args) if isinstance(each._base, nn.Parameter)]
            weights += [each for each in tensors(args) if isinstance(each, nn.Parameter)]
        else:
            weights = []
        self.layers += bool(weights)
        if weights and self.layers == self.last:
            args, kwargs = apply(lambda t: t.detach() if any(t is w for w in weights) else t, (args, kwargs))
        return func(*args, **kwargs)
