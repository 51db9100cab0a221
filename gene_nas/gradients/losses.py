"""A loss as its user wrote it, on a batch, and the loss of each sample alone."""

from collections.abc import Callable, Hashable, Mapping
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gene_nas.errors import UserError
from gene_nas.gradients.divisors import Divisors, UsingDivisors
from gene_nas.gradients.samples import Samples, count, refilled, take, tensors

LossFn = Callable[[Any, Any], Tensor]

IGNORED_CLASS = -100  # cross-entropy's default

_PROBABILITY_TOLERANCE = 0.02  # admits probabilities that were rounded, or stored in half precision
_ADVICE = "pass loss_fn(outputs, targets) to say how the loss is computed"
_PAIRING = """add radd sub rsub subtract mul rmul multiply div rdiv divide truediv rtruediv pow eq ne lt le gt ge
    maximum minimum where xlogy mse_loss l1_loss smooth_l1_loss huber_loss poisson_nll_loss gaussian_nll_loss kl_div
    soft_margin_loss hinge_embedding_loss binary_cross_entropy binary_cross_entropy_with_logits""".split()  # noqa: SIM905


def batch_loss(outputs: Any, targets: Samples, loss_fn: LossFn | None) -> Tensor:
    """The loss of a batch, from one call of `loss_fn(outputs, targets)`. The default is cross-entropy.

    Torch's own losses get the logits, and any other function the whole output. An unreduced result is averaged.
    A column of outputs is paired with a vector of targets row by row, and a batch whose labels are all ignored has
    loss zero. Raises `UserError` if the default loss does not fit the outputs and targets.

    >>> batch_loss(torch.tensor([[1.0], [2.0]]), torch.tensor([1.0, 4.0]), lambda y, t: (y - t) ** 2)
    tensor(2.)
    """
    if loss_fn is None:
        return _unless_all_ignored(F.cross_entropy(_class_logits(outputs, targets), targets), targets, IGNORED_CLASS)
    outputs = loss_input(outputs, loss_fn)
    with _Pitfalls(tensors(outputs)):
        loss = loss_fn(outputs, targets)
    if not isinstance(loss, Tensor):
        raise UserError(f"`loss_fn` must return a tensor, not a {type(loss).__name__}")
    return loss.mean() if loss.ndim else loss


def logits(outputs: Any) -> Tensor:
    """The logits among a model's outputs: the tensor itself, an entry or attribute `logits`, or the first element.

    Raises `UserError` if there are none.
    """
    if isinstance(outputs, Tensor):
        return outputs
    scores = outputs.get("logits") if isinstance(outputs, Mapping) else getattr(outputs, "logits", None)
    if scores is None and isinstance(outputs, tuple | list) and outputs:
        scores = outputs[0]
    if not (isinstance(scores, Tensor) and scores.ndim):
        raise UserError(f"the model returned a {type(outputs).__name__} with no tensor of logits: {_ADVICE}")
    return scores


def loss_input(outputs: Any, loss_fn: LossFn | None) -> Any:
    """The part of the outputs that the loss is given: torch's own losses take only the logits."""
    is_torch_s = getattr(loss_fn, "__module__", None) in ("torch.nn.functional", "torch.nn.modules.loss")
    return logits(outputs) if is_torch_s else outputs


def require_loss_for(targets: Samples, loss_fn: LossFn | None) -> None:
    """Refuse the targets of a regression under the default loss, which would take them for probabilities."""
    if loss_fn is not None or not (isinstance(targets, Tensor) and targets.is_floating_point()):
        return
    unnormalised = targets.ndim > 1 and ((targets.sum(1) - 1).abs() > _PROBABILITY_TOLERANCE).any()
    if unnormalised or ((targets < 0) | (targets > 1)).any():
        raise UserError(f"the targets are neither class numbers nor probabilities that sum to 1: {_ADVICE}")


class SampleLoss(NamedTuple):
    """What the driver differentiates: `compute(outputs, targets)` gives one loss for each sample of a chunk."""

    compute: Callable[[Any, Samples], Any]
    key: Hashable  # equal for losses that may share a plan
    takes_vmap: bool = True


def own_losses(loss_fn: LossFn | None, divisors: Divisors | None = None) -> SampleLoss:
    """The loss that each sample has as a batch of one. The cross-entropies in `loss_fn` divide by any `divisors`."""
    if loss_fn is None:
        return SampleLoss(cross_entropies, None)
    key: Any = getattr(loss_fn, "__code__", type(loss_fn))  # a lambda may be made anew for each call
    return SampleLoss(_EachAlone(loss_fn, divisors), key, takes_vmap=False)


def cross_entropies(outputs: Any, targets: Tensor, labels: Tensor | None = None) -> Tensor:
    """Each sample's cross-entropy, summed over its positions and divided by `labels`: by default, its own number."""
    losses = F.cross_entropy(_class_logits(outputs, targets), targets, reduction="none").reshape(len(targets), -1)
    if targets.is_floating_point():
        return losses.mean(1)
    if labels is None:
        labels = (targets != IGNORED_CLASS).reshape(len(targets), -1).sum(1).clamp_min(1)
    return losses.sum(1) / labels


class _EachAlone:
    """Calls a loss on batches of one: on all at once through `vmap`, unless it branches on its data, for example."""

    def __init__(self, loss_fn: LossFn, divisors: Divisors | None) -> None:
        self._loss_fn, self._divisors, self._takes_vmap = loss_fn, divisors, True

    def __call__(self, outputs: Any, targets: Samples) -> Tensor:
        size = count(targets)
        if size == 1:
            return self._one(outputs, targets)[None]
        if self._takes_vmap and isinstance(outputs, Tensor) and isinstance(targets, Tensor) and len(outputs) == size:
            try:
                return torch.vmap(self._one)(outputs[:, None], targets[:, None])
            except RuntimeError:
                self._takes_vmap = False
        rows = [t.split(1) if t.shape[:1] == (size,) else (t,) * size for t in tensors(outputs)]
        each = (refilled(outputs, (row[i] for row in rows)) for i in range(size))
        return torch.stack([self._one(own, take(targets, slice(i, i + 1))) for i, own in enumerate(each)])

    def _one(self, outputs: Any, targets: Samples) -> Tensor:
        with UsingDivisors(self._divisors) if self._divisors else nullcontext():
            return self._loss_fn(loss_input(outputs, self._loss_fn), targets).mean()


class _Pitfalls(TorchFunctionMode):
    """Mends two things that torch does to a loss on a batch, and that nobody means.

    Outputs of shape (N, 1) broadcast against targets of shape (N,), or the other way round, and so compare every
    sample with every other. And the mean over no labels is NaN. Pairs of outputs, or of targets, are left alone.
    """

    def __init__(self, outputs: list[Tensor]) -> None:
        super().__init__()
        self._from_outputs = set(outputs)

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        operands = tensors([*args, *kwargs.values()])
        own = next((operand for operand in operands if operand in self._from_outputs), None)
        if own is None:
            return func(*args, **kwargs)
        if len(operands) > 1 and getattr(func, "__name__", "").strip("_") in _PAIRING:
            args, kwargs = refilled((args, kwargs), [self._paired(operand, own) for operand in operands])
        is_cross_entropy = func in (F.cross_entropy, F.nll_loss)
        if is_cross_entropy:
            _require_not_one_hot(*args[:2])
        result = func(*args, **kwargs)
        if is_cross_entropy and kwargs["reduction"] == "mean":
            result = _unless_all_ignored(result, args[1], kwargs["ignore_index"])
        if isinstance(result, Tensor | tuple | list):
            self._from_outputs.update(tensors(result))
        return result

    def _paired(self, operand: Tensor, output: Tensor) -> Tensor:
        is_mismatched = {operand.shape, output.shape} == {(output.numel(),), (output.numel(), 1)}
        return operand.reshape(output.shape) if is_mismatched and operand not in self._from_outputs else operand


def _unless_all_ignored(loss: Tensor, targets: Tensor, ignored: int) -> Tensor:
    if loss.is_cpu and not loss.isnan():  # another device is not waited for
        return loss
    return loss.where((targets != ignored).any(), 0)


def _require_not_one_hot(scores: Tensor, targets: Tensor) -> None:
    if scores.ndim > 1 and scores.shape[1] > 1 and targets.shape == scores.shape and not targets.is_floating_point():
        raise UserError(
            "the targets are integers with the shape of the outputs, which cross-entropy does not take: if they are "
            "one-hot, give targets.argmax(1), and if a sample may have several classes, give another `loss_fn`"
        )


def _class_logits(outputs: Any, targets: Samples) -> Tensor:
    """The logits, checked to fit cross-entropy with these targets."""
    scores = logits(outputs)
    if not isinstance(targets, Tensor):
        raise UserError(f"the targets are a {type(targets).__name__}, not a tensor of classes: {_ADVICE}")
    if scores.ndim == 1 and len(targets) == 1:  # a model that ends in squeeze()
        scores = scores[None]
    _require_not_one_hot(scores, targets)
    fitting = scores.shape if targets.is_floating_point() else scores.shape[:1] + scores.shape[2:]
    if scores.ndim < 2 or scores.shape[1] < 2 or targets.shape != fitting:
        raise UserError(
            f"cross-entropy needs two or more classes in the second dimension, and outputs of shape "
            f"{tuple(scores.shape)} do not fit targets of shape {tuple(targets.shape)}: {_ADVICE}"
        )
    return scores
