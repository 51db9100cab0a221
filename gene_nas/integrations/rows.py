"""Which rows of its data set a loader trains on, and a random draw from them."""

import copy
import random
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import distributed
from torch.utils.data import DataLoader, IterableDataset

from gene_nas.gradients.isolation import restoring_generators


def training_rows(loader: DataLoader, batches: int | None = None) -> np.ndarray:
    """Return the rows that a loader trains on over all processes, if each epoch takes so many `batches` of it.

    Rows count as left out if two epochs leave out the same ones: the end of an unshuffled loader, say, or a validation
    set that its sampler skips. The loader stays as it was.
    """
    dataset: Any = loader.dataset
    size = len(dataset)
    batch_sampler = copy.deepcopy(loader.batch_sampler, {id(dataset): dataset})
    *_, row_sampler = _nested_samplers(batch_sampler)
    with seeded():
        for sampler, draws in ((batch_sampler, batches or size), (row_sampler, size)):
            first, second = (_epoch_mask(sampler, epoch, draws, size) for epoch in (0, 1))
            if np.array_equal(first, second):
                return np.flatnonzero(first)
    return np.arange(size)


def _nested_samplers(sampler: Any) -> Iterator[Any]:
    """Yield a sampler, the one that it wraps, and so on."""
    while sampler is not None:
        yield sampler
        sampler = getattr(sampler, "batch_sampler", getattr(sampler, "sampler", None))


def _epoch_mask(sampler: Any, epoch: int, draws: int, size: int) -> np.ndarray:
    """Mark the rows of a sampler's first `draws` in an epoch, in any process. A draw is a row or a batch of them."""
    for each in _nested_samplers(sampler):
        if hasattr(each, "set_epoch"):
            each.set_epoch(epoch)
    mask = np.zeros(size, bool)
    for rows in islice(sampler, draws):
        mask[np.asarray(rows)] = True
    if not is_distributed():
        return mask
    masks = [mask] * distributed.get_world_size()
    distributed.all_gather_object(masks, mask)
    return np.any(masks, axis=0)


def is_distributed() -> bool:
    """Tell whether several processes share the training."""
    return distributed.is_available() and distributed.is_initialized()


def is_stream(dataset: Any) -> bool:
    """Tell whether a data set can only be read from its start."""
    return isinstance(dataset, IterableDataset) or not hasattr(dataset, "__len__")


def draw(dataset: Any, rows: np.ndarray | range, size: int) -> list[Any]:
    """Read up to `size` of the `rows` of a data set, chosen at random, but alike in every process and every run."""
    with seeded():
        places = random.sample(range(len(rows)), min(size, len(rows)))
        return [dataset[int(rows[place])] for place in places]


@contextmanager
def seeded() -> Iterator[None]:
    """Fix what augmentation and masking draw, without disturbing the random numbers of the training."""
    with restoring_generators(torch.device("cpu")):
        random.seed(0)
        np.random.seed(0)
        torch.default_generator.manual_seed(0)
        yield
