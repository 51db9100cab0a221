"""The two moments of the per-sample gradients that Gene is built from."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gene_nas.devices import widest_float
from gene_nas.gradients.batch_objective import BatchObjective
from gene_nas.gradients.driver import Gradients
from gene_nas.gradients.isolation import measuring
from gene_nas.gradients.losses import LossFn
from gene_nas.gradients.reductions import SAMPLE_MOMENTS
from gene_nas.gradients.samples import Samples, require_finite, samples_for, tensors
from gene_nas.gradients.tape import UNUSED
from gene_nas.gradients.unformed import widened


@dataclass(frozen=True)
class GradientMoments:
    """The moments of per-sample gradients g_i.

    Attributes:
        mean_grad_sq: |mean_i g_i|^2, the mean entry of the loss tangent kernel.
        sample_grad_sq: |g_i|^2 for each sample, the kernel's diagonal.
    """

    mean_grad_sq: float
    sample_grad_sq: Tensor


def gradient_moments(
    model: nn.Module, inputs: Samples, targets: Samples, loss_fn: LossFn | None = None
) -> GradientMoments:
    """Compute the moments of the per-sample gradients over all trainable parameters.

    Each sample passes through the model alone, in training mode, without dropout. g_i is its part in the gradient of
    the loss on all the samples: the mean of the g_i is that gradient, or their sum if the loss sums over the batch.

    Args:
        model: Any model. Its weights, buffers, mode and `.grad`, and the random state, are left as they were.
        inputs: A tensor, a tuple of positional arguments or a dict of keyword arguments, with the samples first.
        targets: A tensor, or tensors in a tuple or dict, with the samples first.
        loss_fn: `loss_fn(outputs, targets)` for a batch. The default is cross-entropy, of the outputs' `logits` or
            first element if they are not a tensor.

    Returns:
        |mean_i g_i|^2, and |g_i|^2 for each sample.

    Raises:
        UserError: If the samples do not fit the loss, or if a NaN among them reaches the gradients.

    >>> model = nn.Linear(2, 1, bias=False)
    >>> inputs = torch.tensor([[1.0, 0.0], [0.0, 2.0], [2.0, 1.0]])
    >>> gradient_moments(model, inputs, torch.zeros(3), lambda outputs, targets: outputs.sum())
    GradientMoments(mean_grad_sq=2.0, sample_grad_sq=tensor([1., 4., 5.]))
    """
    inputs, targets = samples_for(model, inputs, targets)
    with measuring(model, tensors(inputs)[0].device):
        gradients = BatchObjective(model, inputs, targets, loss_fn).gradients_to_reduce()
        mean_grad_sq, sample_grad_sq = moment_tensors(gradients)
    moments = GradientMoments(mean_grad_sq.item(), sample_grad_sq)
    if not math.isfinite(moments.mean_grad_sq):
        require_finite(inputs, targets)
    return moments


def gradient_paths(
    model: nn.Module, inputs: Samples, targets: Samples, loss_fn: LossFn | None = None
) -> dict[str, str]:
    """Say how `gradient_moments`, whose arguments and errors these are, measures each trainable parameter.

    All paths are exact. The logger `gene_nas.gradients` says at level INFO why a faster one was given up.

    Returns:
        Each parameter's name, with `"unused"` if the loss does not depend on it, or else its path. From the fastest:

        - `"rule"`, and `"registered"` for a rule of the user's;
        - `"vmap"`: the operations that use it are vectorised over a copy of it for each sample;
        - `"layer loop"`: its layer runs one sample at a time, and the rest of the model does not;
        - `"model loop"`: the whole model runs one sample at a time.

    >>> model = nn.Sequential(nn.Linear(2, 3, bias=False), nn.PReLU())
    >>> gradient_paths(model, torch.randn(8, 2), torch.randint(3, (8,)))
    {'0.weight': 'rule', '1.weight': 'vmap'}
    """
    inputs, targets = samples_for(model, inputs, targets)
    with measuring(model, tensors(inputs)[0].device):
        gradients = BatchObjective(model, inputs, targets, loss_fn).gradients()
    paths = gradients.plan.paths
    return {name: paths.get(name, UNUSED) for name in gradients.objective.parameters}


def moment_tensors(gradients: Gradients, weights: Mapping[str, float] | None = None) -> tuple[Tensor, Tensor]:
    """The moments |mean_i g_i|^2 and each |g_i|^2, left on the device so that nothing waits for it.

    With `weights`, each parameter's part is multiplied by its weight, which is 1 if it has none.
    """
    size, zero = len(gradients), widened(next(iter(gradients.objective.parameters.values())).new_zeros(()))
    # Sums of floats depend on their order, and stored scores were made with the formed gradients first.
    moments = dict(sorted(gradients.reduce(SAMPLE_MOMENTS).items(), key=lambda item: not item[1].was_formed))
    totals = {name: each.total.square().sum(dtype=widest_float(zero.device)) for name, each in moments.items()}
    squares = {name: each.squares for name, each in moments.items()}
    for name, weight in (weights or {}).items():
        if name in moments and weight != 1:
            totals[name], squares[name] = weight * totals[name], weight * squares[name]
    return sum(totals.values(), zero) / size**2, torch.stack([*squares.values()] or [zero.new_zeros(size)]).sum(0)
