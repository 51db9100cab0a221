"""Working through samples in chunks, which are halved when memory runs out."""

import logging
import math
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import TypeVar

from gene_nas.devices import is_out_of_memory

Result = TypeVar("Result")

logger = logging.getLogger(__name__)


def spans(size: int, largest: int, start: int = 0) -> list[slice]:
    """The fewest slices of nearly equal length that cover `size` items from `start` on, the longest first."""
    parts = math.ceil(size / largest)
    length, longer = divmod(size, parts)
    return [slice(*ends) for ends in pairwise(start + i * length + min(i, longer) for i in range(parts + 1))]


def in_chunks(work: Callable[[slice], Result], size: int, largest: int) -> Iterator[tuple[slice, Result]]:
    """Each chunk's slice in order, with what `work` makes of it. Only a single sample that does not fit is an error."""
    waiting = spans(size, largest)[::-1]
    while waiting:
        span = waiting.pop()
        length = span.stop - span.start
        if length > largest:
            waiting += spans(length, largest, span.start)[::-1]
            continue
        try:
            result = work(span)
        except Exception as error:
            if length == 1 or not is_out_of_memory(error):
                raise
            largest = math.ceil(length / 2)
            logger.info("%d samples at once ran out of memory, so chunks now hold %d", length, largest)
            waiting.append(span)
        else:
            yield span, result
