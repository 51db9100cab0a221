"""Keeping the memory of one training step for the next, in pages that are quick to reach."""

import ctypes
import mmap
import os
import platform
import sys
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # of glibc's malloc.h
_KEPT_BYTES = 2**31 - 1  # the most that `mallopt` takes
_LARGEST_BLOCK_BYTES = 2**25  # to which glibc would raise its threshold anyway
_HUGE_PAGE_BYTES = 2**21


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def keep_freed_memory() -> None:
    """Have glibc keep the memory that this process frees, up to a bound, unless the user has tuned it.

    By default it gives a step's activations back to the system, and the next step faults every page in again.
    """
    is_tuned = "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", "") or any(
        name in os.environ for name in ("MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_", "MALLOC_TOP_PAD_")
    )
    if platform.libc_ver()[0] == "glibc" and not is_tuned:
        mallopt = _libc().mallopt
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_BLOCK_BYTES)
        mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)


def prefer_huge_pages(address: int, size: int) -> None:
    """Ask Linux to back a large block with huge pages, through which a core reads about a third faster."""
    if sys.platform == "linux" and size >= _HUGE_PAGE_BYTES:
        start = address - address % mmap.PAGESIZE
        _libc().madvise(ctypes.c_void_p(start), ctypes.c_size_t(address + size - start), mmap.MADV_HUGEPAGE)
