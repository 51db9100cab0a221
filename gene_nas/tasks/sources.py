"""A user's tensors, Dataset or DataLoader, as batches that depend on a seed alone."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, default_collate

from gene_nas.errors import UserError
from gene_nas.gradients.samples import count, take

Pair = tuple[Any, Any]

_TARGET_KEYS = ("labels", "label")
_STREAM_SAMPLES = 10_000


@dataclass(frozen=True)
class Source:
    """`indices` are those of the training samples. `read` gives the inputs and targets for each list of indices."""

    indices: np.ndarray
    read: Callable[[Iterable[list[int]]], Iterator[Pair]]
    batch_size: int | None = None


def open_source(data: Any) -> Source:
    if isinstance(data, DataLoader):
        return _from_loader(data)
    if isinstance(data, IterableDataset):
        return _from_dataset(list(islice(data, _STREAM_SAMPLES)))
    if isinstance(data, tuple | Mapping) or (isinstance(data, list) and len(data) == 2 and hasattr(data[0], "shape")):
        return _from_tensors(*_split(_as_tensors(data)))
    if (
        hasattr(data, "__len__")
        and hasattr(data, "__getitem__")
        and not (hasattr(data, "shape") or isinstance(data, str))
    ):
        return _from_dataset(data)
    raise UserError(f"data must be a Dataset, a DataLoader or (inputs, targets), not a {type(data).__name__}")


def _as_tensors(data: Any) -> Any:
    """Arrays, data frames and lists of numbers become tensors. The nest around them stays."""
    if isinstance(data, Mapping):
        return {name: _as_tensors(part) for name, part in data.items()}
    if isinstance(data, tuple) or (isinstance(data, list) and any(np.ndim(p) for p in data[:1] if hasattr(p, "shape"))):
        return tuple(map(_as_tensors, data))
    if isinstance(data, torch.Tensor) or not (isinstance(data, list) or hasattr(data, "__array__")):
        return data
    try:
        return torch.from_numpy(np.require(data, requirements=["C", "W"]))
    except (TypeError, ValueError) as error:
        raise UserError(f"the data must be numbers of one shape, so encode text and labels first: {error}") from error


def _from_tensors(inputs: Any, targets: Any) -> Source:
    if count(inputs) != count(targets):
        raise UserError(f"expected one target per input, got {count(inputs)} inputs and {count(targets)} targets")

    return Source(np.arange(count(inputs)), partial(map, lambda rows: take((inputs, targets), torch.tensor(rows))))


def _from_dataset(dataset: Any) -> Source:
    return Source(np.arange(len(dataset)), partial(_read, dataset, collate_fn=default_collate))


def _from_loader(loader: DataLoader) -> Source:
    """Its sampler says which samples are for training, as that of a split does. Its order is not used."""
    if loader.batch_sampler is None:
        raise UserError("the DataLoader does not form batches: give it a batch_size")
    dataset: Any = loader.dataset
    if isinstance(dataset, IterableDataset):
        dataset = list(islice(dataset, _STREAM_SAMPLES))
        batches: Sequence[Sequence[int]] = [range(len(dataset))]
    elif loader.batch_size:
        batches = [list(loader.sampler)]  # with those that `drop_last` would drop at random
    else:
        batches = list(loader.batch_sampler)
    options = {name: getattr(loader, name) for name in ("collate_fn", "num_workers", "worker_init_fn")}
    return Source(
        np.sort([int(index) for batch in batches for index in batch]),
        partial(_read, dataset, **options),
        loader.batch_size or max(map(len, batches), default=None),
    )


def _read(dataset: Any, batches: Iterable[list[int]], **options: Any) -> Iterator[Pair]:
    return map(_split, DataLoader(dataset, batch_sampler=batches, **options))


def _split(batch: Any) -> Pair:
    if isinstance(batch, Mapping):
        for key in _TARGET_KEYS:
            if key in batch:
                return {name: value for name, value in batch.items() if name != key}, batch[key]
    elif isinstance(batch, tuple | list) and len(batch) >= 2:
        return batch[0] if len(batch) == 2 else tuple(batch[:-1]), batch[-1]
    raise UserError("the data has no targets: expected (inputs, targets), or a mapping with the key 'labels'")


class SeededFeed:
    """A random probe, and full batches from one shuffled epoch after another. Steps must be asked for in order."""

    def __init__(
        self, source: Source, batch_size: int, probe_size: int, seed: int, place: Callable[[Any, Any], Pair]
    ) -> None:
        random = np.random.default_rng(seed)
        self._place = place
        self._probe = place(*next(source.read([random.permutation(source.indices)[:probe_size].tolist()])))
        self._batches = source.read(_endless(source.indices, batch_size, random))

    def probe(self) -> Pair:
        return self._probe

    def batch(self, step: int) -> Pair:
        return self._place(*next(self._batches))


def _endless(indices: np.ndarray, size: int, random: np.random.Generator) -> Iterator[list[int]]:
    waiting = indices[:0]
    while True:
        if len(waiting) < size:
            waiting = np.concatenate([waiting, random.permutation(indices)])
        yield waiting[:size].tolist()
        waiting = waiting[size:]
