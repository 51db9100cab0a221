"""Keeping the memory of one training step for the next."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # of glibc's malloc.h
_KEPT_BYTES = 2**31 - 1  # the most that `mallopt` takes
_LARGEST_BLOCK_BYTES = 2**25  # to which glibc would raise its threshold anyway


def keep_freed_memory() -> None:
    """Have glibc keep the memory that this process frees, up to a bound, unless the user has tuned it.

    By default it gives a step's activations back to the system, and the next step faults every page in again.
    """
    is_tuned = "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", "") or any(
        name in os.environ for name in ("MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_", "MALLOC_TOP_PAD_")
    )
    if platform.libc_ver()[0] == "glibc" and not is_tuned:
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_BLOCK_BYTES)
        mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
