"""Each sample's share of the true gradient of its batch, for a model with BatchNorm.

Give each sample a copy of the weights, and let BatchNorm take its statistics over all the samples of the batch. A
sample's share is the gradient of the batch's loss for its copy, times the size of the batch. The mean of the shares is
the batch's gradient. Without batch statistics, a share is the sample's own gradient.
"""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gene_nas.gradients.batch_objective import BatchObjective
from gene_nas.gradients.chunks import spans
from gene_nas.gradients.isolation import restoring_generators
from gene_nas.gradients.losses import own_losses
from gene_nas.gradients.passes import Objective, differentiate, require_visible_graph
from gene_nas.gradients.reductions import GradMoments, Index, Reduction
from gene_nas.gradients.statistics import NotingStatistics, Statistics
from gene_nas.gradients.weights import restoring_weights

_TOLERANCE = 0.05  # of the shares' sum. In float32 a deep network can amplify rounding to a percent


class Shares:
    """The shares of the first `size` samples of a loss, not yet computed. For use inside `measuring`.

    The samples form the fewest batches of nearly equal length that hold at most `batch_size`. The shares depend on
    those batches, so nothing else may choose them: a batch that does not fit in memory is an error. Samples that are
    not shuffled may be sorted by class, so they are dealt to the batches in a fixed random order.
    """

    def __init__(self, loss: BatchObjective, size: int, batch_size: int, is_shuffled: bool) -> None:
        self._loss, self._size = loss, size
        batches = _batch_spans(size, batch_size)
        self._batches: Sequence[Index] = batches
        if not is_shuffled and len(batches) > 1:
            order = torch.from_numpy(np.random.RandomState(0).permutation(size))
            self._batches = [order[span] for span in batches]

    def __len__(self) -> int:
        return self._size

    @property
    def objective(self) -> Objective:
        return Objective(self._loss.model, own_losses(None))

    @property
    def are_own_gradients(self) -> bool:
        """Whether the model uses no batch statistics, in the modes that its layers now have."""
        if not self._loss.form.takes_batches:
            return True
        norms = [layer for layer in self._loss.model.modules() if _is_batch_norm(layer)]
        if not norms:
            return not self._calls_batch_norm
        return not any(norm.training or norm.running_mean is None for norm in norms)

    def reduce(self, reduction: Reduction) -> dict[str, Any]:
        """Compute the shares, and return their moments for each parameter that the loss uses."""
        return reduction.join(((batch, self._of_batch(batch, reduction)) for batch in self._batches), self._size)

    @cached_property
    def _calls_batch_norm(self) -> bool:
        """Whether a model without BatchNorm layers calls torch's function itself."""
        with self._noting() as statistics, torch.no_grad():
            self._loss.total_loss(slice(2))
        return bool(statistics)

    def _of_batch(self, batch: Index, reduction: Reduction) -> dict[str, Any]:
        whole = self._loss.as_one_batch(batch)
        if whole and (results := whole.in_one_pass(reduction, together=True)):
            return results
        parameters = self.objective.parameters
        with self._noting() as statistics:
            loss = self._loss.total_loss(batch)
            require_visible_graph(loss)
            true = dict(zip(parameters, differentiate(loss, list(parameters.values())), strict=True))
        results = self._loss.gradients(batch, statistics).reduce(reduction)
        _warn_unless_adding_up(results, true)
        return results

    @contextmanager
    def _noting(self) -> Iterator[Statistics]:
        """Note the statistics of an ordinary pass. The next pass has the same weights and random numbers."""
        weights = self._loss.model.parameters()
        with restoring_generators(self.objective.device), restoring_weights(weights), NotingStatistics() as noting:
            yield noting.statistics


def _batch_spans(size: int, batch_size: int) -> list[slice]:
    """Pairs can leave one sample over. It joins the last pair, since alone it may give BatchNorm no statistics."""
    if batch_size == 2 and size > 1 and size % 2:
        *pairs, last = spans(size - 1, batch_size)
        return [*pairs, slice(last.start, size)]
    return spans(size, batch_size)


def _is_batch_norm(layer: nn.Module) -> bool:
    name_in_torchscript = getattr(layer, "original_name", "")
    return isinstance(layer, nn.modules.batchnorm._BatchNorm) or name_in_torchscript.startswith("BatchNorm")


def _warn_unless_adding_up(shares: dict[str, GradMoments], true: dict[str, Tensor | None]) -> None:
    error = scale = torch.zeros(())
    for name, moments in shares.items():
        gradient = true[name]
        error = error + (moments.total if gradient is None else moments.total - gradient).norm() ** 2
        scale = scale + moments.total.norm() ** 2 + moments.squares.sum()
    if error > _TOLERANCE**2 * scale:
        warnings.warn(
            "the samples' shares do not add up to their batch's gradient, so this model's U_sgd is not comparable with "
            "others': its BatchNorm is out of sight, as in TorchScript, or it mixes its samples in another way too",
            stacklevel=1,
        )
