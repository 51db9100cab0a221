"""Working through samples in chunks, which are halved when memory runs out."""

import math
from collections.abc import Callable, Iterator
from typing import TypeVar

import torch

from gene_nas.gradients.samples import Samples, count, refilled, tensors

Result = TypeVar("Result")

_CPU_MESSAGES = "can't allocate memory", "not enough memory", "std::bad_alloc", "could not create a primitive"


def is_out_of_memory(error: Exception) -> bool:
    """On a CPU, torch and oneDNN raise a plain RuntimeError."""
    is_said = isinstance(error, RuntimeError) and any(message in str(error) for message in _CPU_MESSAGES)
    return is_said or isinstance(error, torch.OutOfMemoryError | MemoryError)


def in_chunks(work: Callable[[Samples], Result], samples: Samples, largest: int) -> Iterator[tuple[Samples, Result]]:
    """Each chunk in order, with what `work` makes of it. Only a single sample that does not fit is an error."""
    waiting = _split(samples, largest)[::-1]
    while waiting:
        chunk = waiting.pop()
        if count(chunk) > largest:
            waiting += _split(chunk, largest)[::-1]
            continue
        try:
            result = work(chunk)
        except Exception as error:
            if count(chunk) == 1 or not is_out_of_memory(error):
                raise
            largest = math.ceil(count(chunk) / 2)
            waiting.append(chunk)
        else:
            yield chunk, result


def _split(samples: Samples, largest: int) -> list[Samples]:
    parts = (tensor.tensor_split(math.ceil(count(samples) / largest)) for tensor in tensors(samples))
    return [refilled(samples, chunk) for chunk in zip(*parts, strict=True)]
