"""The settings under which float32 is true float32, and a result repeats."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.backends.cudnn.rnn

from gene_nas.devices.choosing import backend_of
from gene_nas.devices.repairs import repaired

_cudnn: Any = torch.backends.cudnn
_mkldnn: Any = torch.backends.mkldnn
_OPERATIONS = torch.backends.cuda.matmul, _cudnn.conv, _cudnn.rnn, _mkldnn.matmul, _mkldnn.conv, _mkldnn.rnn


@contextmanager
def sound_numerics(device: torch.device) -> Iterator[None]:
    """Run a block without TF32, which is off by 3% in a squared norm, and with the device's faulty kernels replaced."""
    backend = backend_of(device)
    with _true_float32(), repaired(backend.dispatch_key, backend.repairs):
        yield


@contextmanager
def reproducible(device: torch.device, threads: int) -> Iterator[None]:
    """Run a block with `sound_numerics`, a fixed thread count and deterministic convolutions.

    Torch's settings and generators are put back afterwards.
    """
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads)
        for name, value in (("enabled", True), ("benchmark", False), ("deterministic", True)):
            stack.callback(setattr, _cudnn, name, getattr(_cudnn, name))
            setattr(_cudnn, name, value)
        for generator in {torch.default_generator, backend_of(device).generator(device)}:
            stack.callback(generator.set_state, generator.get_state())
        with sound_numerics(device):
            yield


@contextmanager
def _true_float32() -> Iterator[None]:
    """Switch TF32 off in both of torch's sets of flags.

    Reading an older flag raises while it disagrees with the newer ones (pytorch/pytorch#179445), and parts of torch
    read them. So the two sets agree inside the block, whichever the user has set.
    """
    before = [each.fp32_precision for each in _OPERATIONS]
    _set_all("ieee")
    matmul = torch.get_float32_matmul_precision()
    try:
        allows_tf32 = _cudnn.allow_tf32
    except RuntimeError:  # it disagrees with "ieee"
        allows_tf32 = True
    torch.set_float32_matmul_precision("highest")
    _cudnn.allow_tf32 = False
    _set_all("ieee")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(matmul)
        _cudnn.allow_tf32 = allows_tf32
        for each, precision in zip(_OPERATIONS, before, strict=True):
            each.fp32_precision = "none"  # so that what it inherited stays inherited
            if each.fp32_precision != precision:
                each.fp32_precision = precision


def _set_all(precision: str) -> None:
    for each in _OPERATIONS:
        each.fp32_precision = precision
