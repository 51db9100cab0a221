"""A pretrained candidate's frozen features, and the screen that fits a head to them.

One pass of a backbone gives its features at all depths. They are kept in the user's cache, for every process to read.
"""

from collections.abc import Callable
from typing import Any

import joblib
import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from gene_nas.gradients.samples import tensors
from gene_nas.metrics.heads import left_out_loss
from gene_nas.metrics.metric import Candidate
from gene_nas.tasks.download import cache_dir
from gene_nas.tasks.seeding import CPU

SEARCHED_SAMPLES = 2000  # at most, to which a search fits a head

_AT_ONCE = 16
_MOST_CACHED_BYTES = 1_000_000_000
_LOCKS = 64


def head_loss(candidate: Candidate) -> dict[str, float]:
    """Return the left-out loss of a head on the frozen features. A network from scratch has none."""
    if candidate.space.transfer(candidate.arch) is None:
        return {"head_loss": np.nan}
    samples = at_most(candidate.task.train, SEARCHED_SAMPLES)
    return {"head_loss": left_out_loss(frozen_features(candidate, samples), *head_targets(candidate, samples))}


def at_most(samples: Any, count: int | None) -> Any:
    """Return a fixed random part of a set, in its own order."""
    if count is None or len(samples) <= count:
        return samples
    return samples.part(np.sort(np.random.RandomState(0).permutation(len(samples))[:count]))


def head_targets(candidate: Candidate, samples: Any) -> tuple[Tensor, int | None, Tensor | None]:
    """Return a set's targets, the number of classes if they are classes, and the weights of those in the loss."""
    task = candidate.task
    targets = torch.tensor(samples.labels)
    if not task.has_classes:
        return targets, None, None
    return targets.long(), task.outputs, getattr(task.loss(candidate.recipe, CPU), "weight", None)


def frozen_features(candidate: Candidate, samples: Any) -> Tensor:
    """Return the features that the candidate's untouched backbone gives for one of the task's sets."""
    transfer = candidate.space.transfer(candidate.arch)
    assert transfer
    if len(samples) > SEARCHED_SAMPLES:  # no other candidate reads these, and all depths would fill the memory
        encoder = transfer.encoder().to(candidate.device)
        return encoded(lambda *inputs: [encoder(*inputs)[transfer.place]], candidate, samples)[0]
    preparation = candidate.space.preparation(candidate.arch)
    key = joblib.hash((transfer.key, preparation, samples.fingerprint(), candidate.device.type))

    def compute() -> list[np.ndarray]:
        return [each.numpy() for each in encoded(transfer.encoder().to(candidate.device), candidate, samples)]

    folder = cache_dir() / "features"
    memory = joblib.Memory(folder, verbose=0)
    with FileLock(folder / f"{int(key, 16) % _LOCKS}.lock"):  # another worker may be at the same pass
        features = memory.cache(_computed, ignore=["compute"])(key, compute)
        memory.reduce_size(bytes_limit=_MOST_CACHED_BYTES)
    return torch.from_numpy(features[transfer.place])


def _computed(key: str, compute: Callable[[], list[np.ndarray]]) -> list[np.ndarray]:
    return compute()


@torch.no_grad()
def encoded(encoder: Callable[..., list[Tensor]], candidate: Candidate, samples: Any) -> list[Tensor]:
    """Return each of an encoder's outputs for a whole set, on the CPU."""
    like = torch.empty(0, device=candidate.device)
    outputs: list[Tensor] = []
    for number, (inputs, _) in enumerate(candidate.task.chunks(samples, candidate.recipe, like, _AT_ONCE)):
        chunks = encoder(*tensors(inputs))
        outputs = outputs or [torch.empty(len(samples), chunk.shape[1]) for chunk in chunks]
        for whole, chunk in zip(outputs, chunks, strict=True):
            whole[number * _AT_ONCE :][: len(chunk)] = chunk
    return outputs
