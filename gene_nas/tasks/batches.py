"""The probe and the batches of a training. A batch follows from the seed and the step alone."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from itertools import count
from typing import Any, Protocol

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from gene_nas.tasks.seeding import seeded, step_seed
from gene_nas.tasks.sources import Pair, Source

_READING = 1  # sets the seed of a batch's augmentation apart from that of the step's dropout


class Batches(Protocol):
    """Inputs and targets, on the device and as the network takes them."""

    def __len__(self) -> int:
        """Return the number of training samples."""

    def batch(self, step: int) -> Pair: ...

    def probe(self, size: int) -> Pair:
        """Return the first samples of a fixed random order."""


class _Steps(Dataset):
    """The full batches of one shuffled epoch after another, by step."""

    _order: np.ndarray
    _start: int

    def __init__(self, source: Source, batch_size: int, seed: int) -> None:
        self._source, self._batch_size, self._seed = source, min(batch_size, len(source)), seed
        self._rewind()

    def __getitem__(self, step: int) -> Pair:
        start = step * self._batch_size
        if start < self._start:
            self._rewind()
        while self._start + len(self._order) < start + self._batch_size:
            dropped = min(start - self._start, len(self._order))
            self._order = np.concatenate([self._order[dropped:], self._random.permutation(len(self._source))])
            self._start += dropped
        with seeded(step_seed(self._seed, step, _READING)) if self._source.may_draw else nullcontext():
            return self._source.read(self._order[start - self._start :][: self._batch_size])

    def _rewind(self) -> None:
        self._random = np.random.default_rng(self._seed)
        self.probe_order = self._random.permutation(len(self._source))
        self._order, self._start = self.probe_order[:0], 0


class SourceBatches:
    """The batches of any `Source`, which `place` brings to the device. The probe has one fixed augmentation."""

    def __init__(self, source: Source, batch_size: int, seed: int, place: Callable[[Pair], Pair]) -> None:
        self._source, self._seed, self._place = source, seed, place
        self._steps = _Steps(source, batch_size, seed)
        self._prefetched: Iterator[Pair] = iter(())
        self._next_step: int | None = None

    def __len__(self) -> int:
        return len(self._source)

    def probe(self, size: int) -> Pair:
        with seeded(self._seed):
            return self._place(self._source.read(self._steps.probe_order[:size]))

    def batch(self, step: int) -> Pair:
        if not self._source.loader_options:
            return self._place(self._steps[step])
        if step != self._next_step:
            options: dict[str, Any] = self._source.loader_options | {
                "collate_fn": tuple,
                "generator": torch.Generator(),
            }
            self._prefetched = iter(DataLoader(self._steps, None, sampler=count(step), **options))
        self._next_step = step + 1
        return self._place(next(self._prefetched))
