"""The two moments of the per-sample gradients that Gene is built from."""

from collections.abc import Collection
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gene_nas.errors import UserError
from gene_nas.gradients.chunks import in_chunks, is_out_of_memory
from gene_nas.gradients.isolation import WithoutDropout, measuring, scratch_buffers
from gene_nas.gradients.lockstep.groups import in_lockstep
from gene_nas.gradients.losses import LossFn, batch_loss, require_loss_for, sample_dims
from gene_nas.gradients.passes import Objective, one_by_one, one_pass
from gene_nas.gradients.paths import UNUSED
from gene_nas.gradients.plan import Plan, distrust, plan_for
from gene_nas.gradients.samples import Samples, apply, call, count, tensors
from gene_nas.gradients.shares import Share, widened


@dataclass(frozen=True)
class GradientMoments:
    """With g_i the gradient of sample i's loss: |mean_i g_i|^2, and |g_i|^2 for each sample."""

    mean_grad_sq: float
    sample_grad_sq: Tensor


def gradient_moments(
    model: nn.Module, inputs: Samples, targets: Samples, loss_fn: LossFn | None = None
) -> GradientMoments:
    """The moments of the per-sample gradients over all trainable parameters.

    g_i is what the model gives when sample i passes through it alone, in training mode, without dropout.
    `inputs` is a tensor, a tuple of positional arguments or a dict of keyword arguments. `loss_fn(outputs, targets)`
    defaults to cross-entropy, of the outputs' `logits` or first element if they are not a tensor. The model's
    weights, buffers, mode and `.grad`, and the random state, are left as they were.

    >>> model = nn.Linear(2, 1, bias=False)
    >>> inputs = torch.tensor([[1.0, 0.0], [0.0, 2.0], [2.0, 1.0]])
    >>> gradient_moments(model, inputs, torch.zeros(3), lambda outputs, targets: outputs.sum())
    GradientMoments(mean_grad_sq=2.0, sample_grad_sq=tensor([1., 4., 5.]))
    """
    mean_grad_sq, sample_grad_sq = moment_tensors(model, inputs, targets, loss_fn)
    return GradientMoments(mean_grad_sq.item(), sample_grad_sq)


def gradient_paths(
    model: nn.Module, inputs: Samples, targets: Samples, loss_fn: LossFn | None = None
) -> dict[str, str]:
    """How `gradient_moments` measures each trainable parameter. All paths are exact. From the fastest to the slowest:

    - `"rule"`, and `"registered"` for a rule of the user's;
    - `"vmap"`: the operations that use it are vectorised over a copy of it for each sample;
    - `"layer loop"`: its layer runs one sample at a time, and the rest of the model does not;
    - `"model loop"`: the whole model runs one sample at a time.

    A parameter that the loss does not depend on is `"unused"`.

    >>> model = nn.Sequential(nn.Linear(2, 3, bias=False), nn.PReLU())
    >>> gradient_paths(model, torch.randn(8, 2), torch.randint(3, (8,)))
    {'0.weight': 'rule', '1.weight': 'vmap'}
    """
    inputs, targets = samples_for(model, inputs, targets)
    require_loss_for(targets, loss_fn)
    objective = Objective(model, loss_fn)
    with measuring(model, objective.device):
        paths = plan_for(objective, inputs, apply(torch.clone, targets)).paths
    return {name: paths.get(name, UNUSED) for name in objective.parameters}


def samples_for(model: nn.Module, inputs: Samples, targets: Samples) -> tuple[Samples, Samples]:
    """Check that the model can be measured on these samples, and put them on its device."""
    if count(inputs) != count(targets) or count(inputs) == 0:
        raise UserError(
            f"expected one target per input and at least one, got {count(inputs)} inputs and {count(targets)} targets"
        )
    first = next((parameter for parameter in model.parameters() if parameter.requires_grad), None)
    if first is None:
        raise UserError("the model has no trainable parameters")
    for name, parameter in model.named_parameters():
        if parameter.requires_grad and parameter.is_complex():
            raise UserError(
                f"the parameter {name} is complex, and only real ones can be measured: "
                "store it as torch.view_as_real gives it, and call torch.view_as_complex in the forward pass"
            )
    return apply(lambda tensor: tensor.detach().to(first.device), (inputs, targets))


def moment_tensors(
    model: nn.Module,
    inputs: Samples,
    targets: Samples,
    loss_fn: LossFn | None,
    frozen: Collection[nn.Module] | None = None,
) -> tuple[Tensor, Tensor]:
    """`gradient_moments` with both results left on the device, so that nothing waits for it."""
    inputs, targets = samples_for(model, inputs, targets)
    require_loss_for(targets, loss_fn)
    objective, size = Objective(model, loss_fn), count(inputs)
    zero = widened(next(iter(objective.parameters.values())).new_zeros(()))
    totals: dict[str, Tensor] = {}
    with measuring(model, objective.device, frozen):
        squares = zero.new_zeros(size)
        targets = apply(torch.clone, targets)  # autograd refuses inference mode's tensors
        plan = plan_for(objective, inputs, targets)
        found = in_chunks(
            lambda chunk: _chunk_shares(objective, chunk[0], chunk[1], plan),
            (inputs, targets, squares),
            (plan.lockstep or plan).chunk_size,
        )
        for (_, _, chunk_squares), shares in found:
            if shares:
                chunk_squares.copy_(torch.stack([share.squares for share in shares.values()]).sum(0))
            for name, share in shares.items():
                totals[name] = totals[name].add_(share.total) if name in totals else share.total
    total_square = sum((total.square().sum(dtype=torch.float64) for total in totals.values()), zero)
    return total_square / size**2, squares


def mean_loss(
    model: nn.Module,
    inputs: Samples,
    targets: Samples,
    loss_fn: LossFn | None,
    frozen: Collection[nn.Module] | None = None,
) -> float:
    """The mean loss of the samples in one batch, in training mode, leaving no trace on the model."""
    inputs, targets = samples_for(model, inputs, targets)
    require_loss_for(targets, loss_fn)
    with measuring(model, tensors(inputs)[0].device, frozen), scratch_buffers(model), torch.no_grad():
        size = count(inputs)
        other_size = 3 if size == 2 else 2
        few = None if loss_fn is None else _outputs_of_copies(model, inputs, other_size)
        inputs = apply(torch.clone, inputs)
        with WithoutDropout():
            outputs = call(model, inputs)
        return batch_loss(outputs, targets, loss_fn, sample_dims(outputs, size, few, other_size)).item()


def _outputs_of_copies(model: nn.Module, inputs: Samples, size: int) -> Samples:
    """For a batch of `size` copies of the first sample."""
    copies = apply(lambda tensor: tensor[[0] * size], inputs)
    with scratch_buffers(model), WithoutDropout():
        return call(model, copies)


def _chunk_shares(objective: Objective, inputs: Samples, targets: Samples, plan: Plan) -> dict[str, Share]:
    if not (plan.lockstep or plan.ruled):
        return one_by_one(objective, inputs, targets, objective.parameters)
    try:
        if plan.lockstep:
            found, _ = in_lockstep(objective, inputs, targets, plan.lockstep)
            if not found.missed:
                return found.shares
        else:
            found = one_pass(objective, inputs, targets, plan.ruled, plan.channels_last)
            if plan.covers(found, count(inputs)):
                return found.shares | one_by_one(objective, inputs, targets, found.missed)
    except Exception as error:  # an error of the model's own comes again below
        if is_out_of_memory(error):
            raise
    # The model took a path that the plan never checked, as a supernet does. The next call makes a new plan.
    shares = one_by_one(objective, inputs, targets, objective.parameters)
    distrust(objective.model)
    return shares
