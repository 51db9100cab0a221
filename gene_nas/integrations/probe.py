"""A framework's own loss on a probe, in the form that `GeneTracker` takes."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from gene_nas.errors import UserError
from gene_nas.gradients.isolation import WithoutDropout, measuring, restoring_generators, scratch_buffers
from gene_nas.gradients.losses import IGNORED_CLASS
from gene_nas.gradients.samples import Samples, apply, count, take, tensors
from gene_nas.integrations.rows import seeded

BatchLoss = Callable[[Any, Any], Tensor]  # the mean loss of a model on a batch

_MODULE_ATTRIBUTES = frozenset(vars(nn.Module()))
_CHECKED_SAMPLES = 4


class ProbeLoss(nn.Module):
    """A model together with its training loss: called on some rows of `inputs`, it returns their mean loss.

    `collate` makes a batch of a list of `samples`. About `batch_size` are collated at a time, so that memory and
    padding are as in training. Within `for_gradients`, the rows are one batch instead, cut from the first
    `gradient_samples`, which were collated beforehand and stand in for any later row.

    Raises `UserError` if the loss of a batch is not a mean over its samples.
    """

    def __init__(
        self,
        model: nn.Module,
        loss: BatchLoss,
        samples: list[Any],
        collate: Callable[[list], Any],
        batch_size: int,
        gradient_samples: int,
    ) -> None:
        super().__init__()
        self.model = model
        # Functions, so that a copy of this module does not copy the framework's trainer.
        self._loss = lambda model, batch: loss(model, batch)
        self._collate = lambda rows: _collated(collate, [samples[row] for row in rows.tolist()])
        has_batch_norm = any(isinstance(layer, nn.modules.batchnorm._BatchNorm) for layer in model.modules())
        self.batch_size = batch_size
        self._piece_size = len(samples) if has_batch_norm else batch_size  # L_S uses the whole probe's statistics
        rows = torch.arange(len(samples))
        self._few, first = rows[:_CHECKED_SAMPLES], rows[:gradient_samples]
        batch = self._collate(first)
        self.inputs = (rows, take(batch, rows % len(first)) if _has_rows(batch, len(first)) else None)
        self._is_for_gradients = False
        self._require_mean()

    def forward(self, rows: Tensor, batch: Samples) -> Tensor:
        if self._is_for_gradients:
            return self._mean_loss(self._collate(rows) if batch is None else batch)
        total, terms = torch.zeros(()), 0
        for piece in rows.tensor_split(max(1, len(rows) // self._piece_size)):
            batch = self._collate(piece)
            if weight := _terms(batch, len(piece)):
                total, terms = total + weight * self._mean_loss(batch), terms + weight
        return total / terms

    @contextmanager
    def for_gradients(self) -> Iterator[None]:
        """Take each call as one batch, from which the tracker can read what the loss divides by."""
        self._is_for_gradients = True
        try:
            yield
        finally:
            self._is_for_gradients = False

    def on_few_samples(self, loss: BatchLoss) -> float:
        """Return another loss of the model on the probe's first few samples, and leave no trace."""
        with self._evaluating():
            return self._mean_loss(self._collate(self._few), loss).item()

    def as_in_training(self, batch: Any) -> float:
        """Return the loss of a training batch, with the dropout that the training will draw, and leave no trace."""
        with restoring_generators(next(self.parameters()).device), scratch_buffers(self), torch.no_grad():
            return self._mean_loss(apply(torch.clone, batch)).item()

    def _mean_loss(self, batch: Any, loss: BatchLoss | None = None) -> Tensor:
        with _scratch_state(self.model):
            return (loss or self._loss)(self.model, batch).mean()

    def _require_mean(self) -> None:
        """A mean stays the same when every sample is given twice. A sum or a contrastive loss does not."""
        with self._evaluating():
            once, again, twice = (self._mean_loss(self._copies(number)).item() for number in (1, 1, 2))
        if once == again and abs(twice - once) > 0.05 * abs(once) + 1e-6:  # a random loss cannot be judged
            raise UserError(
                f"Gene needs a loss that is a mean over the samples of a batch, but this one is {once:.4g} for a few "
                f"samples and {twice:.4g} for two copies of them. If it is a sum, train on it divided by the batch size"
            )

    def _copies(self, number: int) -> Any:
        """Return a batch that holds each of a few samples `number` times. A collator may mask each copy otherwise."""
        batch, size = self._collate(self._few), len(self._few)
        if _has_rows(batch, size):
            return take(batch, self._few.repeat(number))
        return self._collate(self._few.repeat(number))

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        with measuring(self, next(self.parameters()).device), scratch_buffers(self), torch.no_grad(), WithoutDropout():
            yield


def fingerprint(collate: Callable[[list], Any], samples: list[Any]) -> str:
    """Return the sums of a few samples' tensors, by which one probe is told from another."""
    batch = _collated(collate, samples[:_CHECKED_SAMPLES])
    return str([tensor.sum().item() for tensor in tensors(batch)])


def _collated(collate: Callable[[list], Any], samples: list[Any]) -> Any:
    with seeded():
        return collate([copy.copy(sample) for sample in samples])  # a collator may take its samples apart


def _terms(batch: Any, size: int) -> int:
    """Return how many terms the mean loss of a batch has: its `labels` that are not ignored, or else its samples."""
    labels = batch.get("labels") if isinstance(batch, Mapping) else None
    if isinstance(labels, Tensor) and not labels.is_floating_point():
        return int((labels != IGNORED_CLASS).sum())
    return size


def _has_rows(batch: Any, size: int) -> bool:
    """Tell whether a batch can be cut into samples. One that holds file names or graphs is collated anew instead."""
    try:
        return count(batch) == size
    except UserError:
        return False


@contextmanager
def _scratch_state(model: nn.Module) -> Iterator[None]:
    """Undo what a training step records on its modules: counters, lists of outputs, and the totals of metrics."""
    originals = [
        (vars(module), {name: value for name, value in vars(module).items() if name not in _MODULE_ATTRIBUTES})
        for module in model.modules()
    ]
    try:
        for attributes, original in originals:
            attributes.update({name: _scratch_copy(value) for name, value in original.items()})
        yield
    finally:
        for attributes, original in originals:
            for name in attributes.keys() - original.keys() - _MODULE_ATTRIBUTES:
                del attributes[name]
            attributes.update(original)


def _scratch_copy(value: Any) -> Any:
    if isinstance(value, Tensor) and not value.requires_grad:
        return value.clone()
    if type(value) is list:
        return value.copy()
    if type(value) in (dict, defaultdict):
        duplicate = value.copy()
        duplicate.update({key: _scratch_copy(part) for key, part in value.items()})
        return duplicate
    return value
