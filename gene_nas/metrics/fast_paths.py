"""Switching off torch's inference fast path for attention, which is not the function that training computes."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_lock = threading.Lock()
_settings_to_restore: list[bool] = []  # one for each open `without_fast_paths`, of any thread


@contextmanager
def without_fast_paths() -> Iterator[None]:
    """Make torch's attention layers compute in inference what they compute in training.

    Their fast path takes an additive attention bias for a boolean mask, and gives zeros at padded positions. The
    context may be entered in a `forward` that is exported. The setting is put back when the last thread has left.

    >>> with without_fast_paths():
    ...     torch.backends.mha.get_fastpath_enabled()
    False
    """
    if torch.compiler.is_dynamo_compiling():  # which can trace neither a lock nor the setter
        before = torch.backends.mha.get_fastpath_enabled()
        torch.backends.mha._is_fastpath_enabled = False
        try:
            yield
        finally:
            torch.backends.mha._is_fastpath_enabled = before
        return
    with _lock:
        _settings_to_restore.append(torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        with _lock:
            torch.backends.mha.set_fastpath_enabled(_settings_to_restore.pop())
