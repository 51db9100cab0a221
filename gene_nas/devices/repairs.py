"""Replacements for kernels that are known to be wrong or unrepeatable on some device.

They stand in torch's dispatcher, so they reach every model, however it calls the operation, and cost the other
operations nothing. Each computes the same function as the kernel that it replaces.
"""

import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Repair(NamedTuple):
    """`replacement(kernel, *args)` takes the place of an ATen operation's `kernel(*args)`."""

    operation: str
    replacement: Callable[..., Any]
    above_autograd: bool = False


def on_contiguous(*operations: str) -> tuple[Repair, ...]:
    """Return repairs that hand these operations their tensors in the default memory layout."""
    return tuple(Repair(operation, _on_contiguous) for operation in operations)


def _on_contiguous(kernel: Callable[..., Any], *args: Any) -> Any:
    return kernel(*(each.contiguous() if isinstance(each, Tensor) else each for each in args))


def _index_add(kernel: Callable[..., Tensor], total: Tensor, dim: int, index: Tensor, terms: Tensor, **kw: Any) -> Any:
    """Add by `index_put_`, which sorts the indices, and not by atomic additions in whatever order they come."""
    if not (total.ndim and index.ndim):
        return kernel(total, dim, index, terms, **kw)
    terms = terms * kw["alpha"] if "alpha" in kw else terms
    total.movedim(dim, 0).index_put_((index,), terms.movedim(dim, 0), accumulate=True)
    return total


def _index_add_to_copy(kernel: Callable[..., Tensor], total: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return total.clone().index_add_(*args, **kwargs)


def _adaptive_average_backward(axes: int, kernel: Callable[..., Tensor], gradient: Tensor, pooled: Tensor) -> Tensor:
    """Spread the gradient by a matrix product for each axis, and not by atomic additions where the windows overlap."""
    dtype = torch.promote_types(gradient.dtype, torch.float32)
    spread = gradient.to(dtype)
    for axis in range(-axes, 0):
        windows = _windows(gradient.shape[axis], pooled.shape[axis], dtype, gradient.device)
        spread = (spread.movedim(axis, -1) @ windows).movedim(-1, axis)
    return spread.to(gradient.dtype).contiguous()


def _adaptive_maximum_backward(
    axes: int, kernel: Callable[..., Tensor], gradient: Tensor, pooled: Tensor, places: Tensor
) -> Tensor:
    """Add the gradient at the places of the maxima by `index_put_`, since two windows may share one."""
    planes = pooled.shape[:-axes].numel()
    total = gradient.new_zeros(planes, pooled.shape[-axes:].numel())
    plane = torch.arange(planes, device=gradient.device)[:, None]
    total.index_put_((plane, places.reshape(planes, -1)), gradient.reshape(planes, -1), accumulate=True)
    return total.view(pooled.shape)


def _windows(outputs: int, inputs: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return the matrix of adaptive average pooling along one axis."""
    output, place = torch.arange(outputs, device=device)[:, None], torch.arange(inputs, device=device)
    inside = (((place + 1) * outputs > output * inputs) & (place * outputs < (output + 1) * inputs)).to(dtype)
    return inside / inside.sum(1, keepdim=True)


ORDERED_SUMS = (
    Repair("index_add_", _index_add),
    Repair("index_add", _index_add_to_copy),
    Repair("_adaptive_avg_pool2d_backward", partial(_adaptive_average_backward, 2)),
    Repair("_adaptive_avg_pool3d_backward", partial(_adaptive_average_backward, 3)),
    Repair("adaptive_max_pool2d_backward", partial(_adaptive_maximum_backward, 2)),
    Repair("adaptive_max_pool3d_backward", partial(_adaptive_maximum_backward, 3)),
)

_lock = threading.Lock()
_libraries: dict[str, list[torch.library.Library]] = {}  # by dispatch key, once for each block that needs it


@contextmanager
def repaired(dispatch_key: str, repairs: Sequence[Repair]) -> Iterator[None]:
    """Replace a device's kernels for the length of a block. Blocks may nest, and may overlap in several threads."""
    if not repairs:
        yield
        return
    with _lock:
        held = _libraries.setdefault(dispatch_key, [])
        held.append(held[0] if held else _install(dispatch_key, repairs))
    try:
        yield
    finally:
        with _lock:
            library = held.pop()
            if not held:
                library._destroy()


def _install(dispatch_key: str, repairs: Sequence[Repair]) -> torch.library.Library:
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings(action="ignore"):  # that a kernel is overridden
        for operation, replacement, above_autograd in repairs:
            key = f"Autograd{dispatch_key}" if above_autograd else dispatch_key
            run = partial(_run, replacement, torch.library.get_kernel(f"aten::{operation}", key))
            library.impl(operation, run, key, with_keyset=True, allow_override=True)
    return library


def _run(replacement: Callable[..., Any], kernel: Any, keys: Any, *args: Any, **kwargs: Any) -> Any:
    with torch._C.DisableTorchFunction():  # a mode that watches the model must not see inside its operations
        return replacement(partial(kernel.call_boxed, keys), *args, **kwargs)
