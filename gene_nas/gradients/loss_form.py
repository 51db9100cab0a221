"""What a few trial batches show of a user's loss: how the outputs hold the samples, and whether it sums over them."""

import logging
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gene_nas.devices import is_out_of_memory
from gene_nas.errors import UserError
from gene_nas.gradients.isolation import WithoutDropout, scratch_buffers
from gene_nas.gradients.losses import LossFn, batch_loss, loss_input
from gene_nas.gradients.passes import graph_leaves
from gene_nas.gradients.samples import Samples, apply, call, count, refilled, take, tensors

_TRIAL_SAMPLES = 3
_TOLERANCE = 1e-2

logger = logging.getLogger(__name__)


class Layout(NamedTuple):
    """How one output holds its samples. In memory it is (outer, samples, inner), and `shape` has -1 where they are."""

    shape: tuple[int, ...]
    outer: int
    inner: int

    def rows(self, tensor: Tensor) -> Tensor:
        """A batch's output as one flat row for each sample."""
        return tensor.reshape(self.outer, -1, self.inner).transpose(0, 1).flatten(1)

    def batch(self, rows: Tensor) -> Tensor:
        """The inverse of `rows`."""
        return rows.reshape(-1, self.outer, self.inner).transpose(0, 1).reshape(self.shape)


class LossForm(NamedTuple):
    """The form of a loss on a model's outputs. Tensors are numbered as `tensors(outputs)` lists them."""

    outputs: Any = None  # of a trial batch, for their nesting
    layouts: dict[int, Layout] = {}  # of the tensors that can be cut into samples  # noqa: RUF012
    differentiated: tuple[int, ...] = ()  # those of them that the loss has a gradient for
    reads_model: bool = False  # it also depends on the model in another way, as a penalty on the weights does
    is_sum: bool = False
    takes_batches: bool = True


def find_form(model: nn.Module, inputs: Samples, targets: Samples, loss_fn: LossFn) -> LossForm:
    """Try the loss on a few samples, and on each of them twice.

    A sum shows only where the loss is not zero, so samples with ignored labels, for example, are passed over.
    """
    size = count(inputs)
    for start in range(0, size, _TRIAL_SAMPLES):
        picks = torch.arange(start, start + _TRIAL_SAMPLES) % size
        once, twice = take((inputs, targets), picks), take((inputs, targets), picks.repeat_interleave(2))
        try:
            form, loss = _try(model, once, twice, loss_fn)
        except Exception as error:  # if batches of one fail too, the error comes again
            if is_out_of_memory(error) or isinstance(error, UserError):
                raise
            logger.info("the loss is called on one sample at a time, since a batch raised %r", error)
            return LossForm(takes_batches=False)
        if loss != 0 and not math.isnan(loss):
            break
    return form


def _try(model: nn.Module, once: tuple, twice: tuple, loss_fn: LossFn) -> tuple[LossForm, float]:
    forward = partial(batch_outputs, model, loss_fn)
    doubled, outputs = forward(twice[0]), forward(once[0])
    given = tensors(outputs)
    pairs = zip(given, tensors(doubled), strict=True) if len(given) == len(tensors(doubled)) else ()
    layouts = {k: layout for k, pair in enumerate(pairs) if (layout := _layout(*pair))}
    if given and not layouts and all(each.ndim > 1 and len(each) == 1 for each in (*given, *tensors(doubled))):
        raise ValueError("the model returns one row for a batch of any size")
    cut = {k: given[k].detach() for k in layouts}

    def loss_of(nest: Any, replacements: dict[int, Tensor], targets: Samples) -> Tensor:
        return batch_loss(replaced(nest, replacements), apply(torch.clone, targets), loss_fn)

    loss, gradients = loss_gradients(lambda leaves: loss_of(outputs, leaves, once[1]), cut)
    value, reads_model = loss.item(), reaches(loss, model)
    doubled = forward(twice[0])  # again, for a loss that reads what the model kept of its last batch
    repeated = {k: layouts[k].batch(layouts[k].rows(tensor).repeat_interleave(2, 0)) for k, tensor in cut.items()}
    is_sum = math.isclose(loss_of(doubled, repeated, twice[1]).item(), 2 * value, rel_tol=_TOLERANCE)
    try:
        reads_model = reads_model or abs(loss_of(outputs, cut, once[1]).item() - value) > 0
    except (RuntimeError, ValueError, IndexError):  # what the model kept has another batch's shape now
        reads_model = True
    form = LossForm(apply(Tensor.detach, outputs), layouts, tuple(gradients), reads_model, is_sum and value != 0)
    return form, value


def batch_outputs(model: nn.Module, loss_fn: LossFn | None, inputs: Samples) -> Any:
    """What the loss is given when the samples pass through the model as one batch, without dropout."""
    inputs = apply(torch.clone, inputs)  # the model may work in place
    with scratch_buffers(model), WithoutDropout():
        outputs = call(model, inputs)
    return loss_input(outputs, loss_fn)


def reaches(loss: Tensor, model: nn.Module) -> bool:
    """Whether the loss is computed from any of the model's parameters."""
    return not set(graph_leaves([loss])).isdisjoint(model.parameters())


def replaced(outputs: Any, replacements: dict[int, Tensor]) -> Any:
    """The outputs with copies of the replacements at their numbers. A loss may work in place."""
    return refilled(outputs, [replacements.get(k, tensor).clone() for k, tensor in enumerate(tensors(outputs))])


def loss_gradients(
    loss_of: Callable[[dict[int, Tensor]], Tensor], values: dict[int, Tensor]
) -> tuple[Tensor, dict[int, Tensor]]:
    """The loss of some numbered tensors, and its gradient for each one that it has a gradient for."""
    leaves = {k: tensor.detach().requires_grad_() for k, tensor in values.items() if _is_continuous(tensor)}
    loss = loss_of(values | leaves)
    if not (leaves and loss.requires_grad):
        return loss, {}
    gradients = torch.autograd.grad(loss, list(leaves.values()), allow_unused=True, retain_graph=True)
    return loss, {k: gradient for k, gradient in zip(leaves, gradients, strict=True) if gradient is not None}


def _is_continuous(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _layout(once: Tensor, twice: Tensor) -> Layout | None:
    """The layout of an output that doubles with the batch. One shape alone may be as long as the batch by chance."""
    if once.ndim != twice.ndim or twice.numel() != 2 * once.numel() or not once.numel():
        return None
    dim = next(dim for dim in range(once.ndim) if once.shape[dim] != twice.shape[dim])
    positions, spare = divmod(once.shape[dim], _TRIAL_SAMPLES)
    if spare:
        return None
    shape, before, after = (*once.shape[:dim], -1, *once.shape[dim + 1 :]), once.shape[:dim], once.shape[dim + 1 :]
    samples_first = Layout(shape, before.numel(), positions * after.numel())
    if positions == 1:
        return samples_first
    # Positions are folded into the batch, in the order that puts the two copies of each sample side by side.
    for layout in (samples_first, Layout(shape, before.numel() * positions, after.numel())):
        rows = layout.rows(twice.detach())
        if torch.allclose(rows[0::2], rows[1::2], _TOLERANCE, _TOLERANCE**2):
            return layout
    return None
