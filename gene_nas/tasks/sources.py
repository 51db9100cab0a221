"""A user's tensors, Dataset, DataLoader or stream, as samples that can be read in any order."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from random import Random
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, default_collate

from gene_nas.errors import UserError
from gene_nas.gradients.samples import count, take, tensors
from gene_nas.tasks.copies import sample_keys
from gene_nas.tasks.seeding import seeded

Pair = tuple[Any, Any]

_TARGET_KEYS = ("labels", "label")
_SCANNED_AT_ONCE = 1024
_MOST_STREAM_SAMPLES, _MOST_STREAM_BYTES = 200_000, 2**31
_READ_PER_KEPT, _READ_PER_KEPT_WITH_LENGTH = 5, 50
_STREAM_DRIFT = 5  # standard errors between the targets at the two ends of a stream that is in no order


@dataclass(frozen=True)
class _Tensors:
    inputs: Any
    targets: Any

    def __call__(self, indices: np.ndarray) -> Pair:
        return take((self.inputs, self.targets), torch.as_tensor(indices))


@dataclass(frozen=True)
class _Collated:
    dataset: Any
    collate_fn: Callable[[list[Any]], Any] = default_collate

    def __call__(self, indices: np.ndarray) -> Pair:
        read_many = getattr(self.dataset, "__getitems__", None)
        samples = read_many(indices.tolist()) if read_many else [self.dataset[index] for index in indices.tolist()]
        return _split(self.collate_fn(samples))


class _Scan(NamedTuple):
    """What one pass over a set of samples learns."""

    digest: str
    labels: np.ndarray | None
    highest_target: float
    keys: np.ndarray


@dataclass(frozen=True, eq=False)
class Source:
    """A set of samples. `reader` gives the inputs and targets of any of its `indices`, as one batch.

    `groups` has a number for each sample, which the samples that belong together share.
    """

    indices: np.ndarray
    reader: _Tensors | _Collated
    batch_size: int | None = None
    loader_options: dict[str, Any] = field(default_factory=dict)  # the workers of the user's DataLoader
    groups: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def may_draw(self) -> bool:
        """Whether reading may draw random numbers, as a Dataset that augments does."""
        return isinstance(self.reader, _Collated)

    def read(self, positions: np.ndarray | slice) -> Pair:
        return self.reader(self.indices[positions])

    def part(self, positions: np.ndarray | slice) -> "Source":
        groups = None if self.groups is None else self.groups[positions]
        return replace(self, indices=self.indices[positions], groups=groups)

    def with_groups(self, groups: Any) -> "Source":
        """Return the set with the user's groups, of which there is one for each sample that the reader has."""
        names = np.asarray(groups)
        size = len(self.reader.dataset) if isinstance(self.reader, _Collated) else len(self)
        if names.shape != (size,):
            raise UserError(
                f"groups must name one group for each of the {size:,} samples, not have the shape {names.shape}"
            )
        numbers = pd.factorize(names)[0]
        if (numbers < 0).any():
            raise UserError(f"groups has no value for sample {numbers.argmin()}: give it a group of its own")
        if numbers.max() == 0:
            raise UserError("groups has only one value, so no group can be set aside")
        return replace(self, groups=numbers[self.indices])

    def fingerprint(self) -> str:
        """Return a SHA-256 of the samples, under one fixed draw of any augmentation."""
        return self._scan.digest

    @property
    def labels(self) -> np.ndarray | None:
        """The targets, if they are one tensor of one shape."""
        return self._scan.labels

    @property
    def highest_target(self) -> float:
        return self._scan.highest_target

    @property
    def keys(self) -> np.ndarray:
        """A number for each sample, which those with equal inputs share."""
        return self._scan.keys

    @cached_property
    def _scan(self) -> _Scan:
        digest = hashlib.sha256()
        parts = []
        keys = self.indices.astype(np.uint64)
        with seeded(0):
            for start in range(0, len(self), _SCANNED_AT_ONCE):
                chunk = slice(start, start + _SCANNED_AT_ONCE)
                inputs, targets = self.read(chunk)
                keys[chunk] = _input_keys(inputs, keys[chunk])
                for tensor in tensors((inputs, targets)):
                    digest.update(_as_bytes(tensor).data)
                if isinstance(targets, Tensor):
                    parts.append(_as_array(targets))
        is_regular = len({part.shape[1:] for part in parts}) == 1
        highest = max((float(part.max()) for part in parts if part.size), default=0.0)
        return _Scan(digest.hexdigest(), np.concatenate(parts) if is_regular else None, highest, keys)


def _input_keys(inputs: Any, otherwise: np.ndarray) -> np.ndarray:
    """Hash each sample of a batch, or return `otherwise` if its tensors do not have one row a sample."""
    size = len(otherwise)
    parts = tensors(inputs)
    if not parts or any(part.shape[:1] != (size,) for part in parts):
        return otherwise
    return np.sum([sample_keys(_as_bytes(part).reshape(size, -1), seed) for seed, part in enumerate(parts)], axis=0)


def _as_bytes(tensor: Tensor) -> np.ndarray:
    return tensor.detach().to_dense().cpu().flatten().contiguous().view(torch.uint8).numpy()


def _as_array(tensor: Tensor) -> np.ndarray:
    tensor = tensor.detach().cpu()
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()


def open_source(data: Any) -> Source:
    """Return the samples of `(inputs, targets)`, a Dataset or a DataLoader. Raises `UserError` for anything else."""
    with seeded(0):  # a sampler or a stream may draw
        if isinstance(data, DataLoader):
            return _from_loader(data)
        if isinstance(data, IterableDataset):
            data = _read_stream(data, default_collate)
        elif isinstance(data, tuple | Mapping) or (
            isinstance(data, list) and len(data) == 2 and hasattr(data[0], "shape")
        ):
            return _from_tensors(*_split(_as_tensors(data)))
    is_dataset = hasattr(data, "__len__") and hasattr(data, "__getitem__")
    if not is_dataset or hasattr(data, "shape") or isinstance(data, str):
        raise UserError(f"data must be a Dataset, a DataLoader or (inputs, targets), not a {type(data).__name__}")
    return Source(np.arange(len(data)), _Collated(data))


def made_dense(data: Any) -> Any:
    """Return a sparse matrix of torch or SciPy with all its entries, and anything else as it is."""
    if isinstance(data, Tensor):
        return data.detach().to_dense()
    return data.toarray() if hasattr(data, "tocsr") else data


def _as_tensors(data: Any) -> Any:
    """Turn arrays, data frames and lists of numbers into tensors. The nest around them stays."""
    if isinstance(data, Mapping):
        return {name: _as_tensors(part) for name, part in data.items()}
    if isinstance(data, tuple) or (isinstance(data, list) and any(np.ndim(p) for p in data[:1] if hasattr(p, "shape"))):
        return tuple(map(_as_tensors, data))
    if isinstance(data := made_dense(data), Tensor):
        return data
    if not (isinstance(data, list) or hasattr(data, "__array__")):
        return data
    try:
        return torch.from_numpy(np.require(data, requirements=["C", "W"]))
    except (TypeError, ValueError) as error:
        advice = "so encode text and labels first"
        if isinstance(data, pd.DataFrame):
            advice += ", or give the data frame itself as `dataset`, with `target` and any `test`"
        raise UserError(f"the data must be numbers of one shape, {advice}: {error}") from error


def _from_tensors(inputs: Any, targets: Any) -> Source:
    if count(inputs) != count(targets):
        raise UserError(f"expected one target per input, got {count(inputs)} inputs and {count(targets)} targets")
    return Source(np.arange(count(inputs)), _Tensors(inputs, targets))


def _from_loader(loader: DataLoader) -> Source:
    """Its sampler says which samples are for training, as that of a split does. Its order is not used."""
    if loader.batch_sampler is None:
        raise UserError("the DataLoader does not form batches: give it a batch_size")
    dataset: Any = loader.dataset
    batches: list[Any]
    if isinstance(dataset, IterableDataset):
        dataset = _read_stream(dataset, loader.collate_fn)
        batches = [range(len(dataset))]
    elif loader.batch_size:
        batches = [list(loader.sampler)]  # with those that `drop_last` would drop at random
    else:
        batches = list(loader.batch_sampler)
    return Source(
        np.sort([int(index) for batch in batches for index in batch]),
        _Collated(dataset, loader.collate_fn),
        loader.batch_size or max(map(len, batches), default=None),
        {name: getattr(loader, name) for name in ("num_workers", "worker_init_fn")} if loader.num_workers else {},
    )


def _read_stream(stream: Iterable[Any], collate_fn: Callable[[list[Any]], Any]) -> list[Any]:
    """Read a stream to its end, and keep all its samples in their order, or a random choice of as many as fit.

    A stream may be endless, so it is read only so far. If it goes on from there, it must be in no order.
    """
    remaining: Iterator[Any] = iter(stream)
    samples = list(islice(remaining, 1))
    size = sum(tensor.nbytes for tensor in tensors(collate_fn(samples))) if samples else 0
    most = min(_MOST_STREAM_SAMPLES, _MOST_STREAM_BYTES // max(size, 1))
    samples += islice(remaining, most - 1)
    furthest = most * (_READ_PER_KEPT_WITH_LENGTH if isinstance(stream, Sized) else _READ_PER_KEPT)
    kept, random = list(enumerate(samples)), Random(0)
    samples.clear()
    for place, sample in zip(range(most, furthest), remaining, strict=False):
        if (slot := random.randrange(place + 1)) < most:
            kept[slot] = place, sample
    samples = [sample for _, sample in sorted(kept, key=lambda each: each[0])]
    if next(remaining, None) is not None and _is_sorted(samples, collate_fn):
        raise UserError(
            f"the stream has more than {furthest:,} samples, and those are sorted by their targets, so they "
            "do not stand for the rest: shuffle it, or give a Dataset that can be indexed"
        )
    return samples


def _is_sorted(samples: list[Any], collate_fn: Callable[[list[Any]], Any]) -> bool:
    """Say whether the targets never vary, or any of them differs between the two ends by more than chance."""
    size = max(min(1000, len(samples) // 2), 1)
    targets = tensors(_split(collate_fn(samples[:size] + samples[-size:]))[1])[0].double().reshape(2, size, -1)
    drift, spread = (targets[0].mean(0) - targets[1].mean(0)).abs(), targets.flatten(0, 1).std(0)
    return not spread.any() or bool((drift > _STREAM_DRIFT * spread * (2 / size) ** 0.5).any())


def _split(batch: Any) -> Pair:
    if isinstance(batch, Mapping):
        for key in _TARGET_KEYS:
            if key in batch:
                return {name: value for name, value in batch.items() if name != key}, batch[key]
    elif isinstance(batch, tuple | list) and len(batch) >= 2:
        return batch[0] if len(batch) == 2 else tuple(batch[:-1]), batch[-1]
    raise UserError("the data has no targets: expected (inputs, targets), or a mapping with the key 'labels'")
