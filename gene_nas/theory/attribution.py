"""Dividing a sample's change in loss under an optimiser among the training samples and weight decay.

The change is the sum over updates of <gradient averaged along the update, update>, and every update is linear in
earlier gradients. Going through the updates backwards keeps one vector per test sample, not one per training sample.
"""

import torch
from torch import Tensor

from gene_nas.gradients.chunks import spans
from gene_nas.gradients.per_sample import SampleSet
from gene_nas.theory.learner import Learner, Progress, gauss_legendre
from gene_nas.theory.updates import Update


def attribute(
    learner: Learner, path: list[Update], train: SampleSet, test: SampleSet, nodes: int, progress: Progress
) -> tuple[Tensor, Tensor]:
    """The change in each test loss that is due to each training sample, and to weight decay."""
    chunk, sizes = learner.formed_at_once, learner.sizes
    by_sample = learner.zero.new_zeros(len(test), len(train), dtype=torch.float64)
    by_decay = by_sample.new_zeros(len(test))
    for rows in spans(len(test), chunk):
        some = test[rows]
        to_momentum = learner.zero.new_zeros(len(some), learner.entries)  # the loss's later fall per unit of m
        for done, update in enumerate(reversed(path), start=1):
            to_gradient = _along(learner, update, some, nodes)  # becomes the loss's whole fall per unit of u
            parts = to_gradient.split(sizes, 1), to_momentum.split(sizes, 1), update.before.split(sizes)
            for rule, fall, later, weights in zip(update.rules, *parts, strict=True):
                by_decay[rows] -= rule.decoupled * (fall @ weights.to(fall))
                later.add_(fall.mul_(rule.rate), alpha=rule.through)
                fall.mul_(rule.direct).add_(later, alpha=rule.take)
                later.mul_(rule.keep)
                by_decay[rows] -= rule.coupled * (fall @ weights.to(fall))
            learner.move_to(update.before)
            for members in update.batch.split(chunk):
                by_sample[rows, members] -= to_gradient @ learner.gradient_rows(train[members]).T / len(update.batch)
            progress((rows.start + len(some) * done / len(path)) / len(test))
    return by_sample, by_decay


def _along(learner: Learner, update: Update, samples: SampleSet, nodes: int) -> Tensor:
    """Each sample's gradient, averaged over the straight line of the update."""
    total = learner.zero
    for node, weight in gauss_legendre(nodes):
        learner.move_to(torch.lerp(update.before, update.after, node))
        total = learner.gradient_rows(samples).mul_(weight).add_(total)
    return total
