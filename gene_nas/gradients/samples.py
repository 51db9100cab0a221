"""Samples as models take and return them: a tensor, or tensors nested in tuples, lists, mappings and records."""

import copy
import dataclasses
from collections import UserDict
from collections.abc import Callable, Iterable, Mapping
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from gene_nas.errors import UnmeasurableError, UserError

Samples = Any

_CONSTANTS = (bool, int, float, str, type(None))


def call(model: Callable, inputs: Samples) -> Any:
    """Call the model. A mapping gives keyword arguments, a tuple or list positional ones, and anything else one."""
    if isinstance(inputs, Mapping):
        return model(**inputs)
    return model(*inputs) if isinstance(inputs, tuple | list) else model(inputs)


def count(samples: Samples) -> int:
    """The number of samples: the first dimension, which all the tensors must share.

    >>> count({"tokens": torch.zeros(5, 9), "mask": torch.ones(5, 9), "use_cache": False})
    5
    """
    _require_tensors(samples)
    sizes = {tensor.shape[:1] for tensor in tensors(samples)}
    if len(sizes) != 1 or () in sizes:
        shapes = ", ".join(str(tuple(tensor.shape)) for tensor in tensors(samples)) or "no tensor"
        raise UserError(f"expected tensors whose first dimension counts the samples, got {shapes}")
    return sizes.pop()[0]


def apply(function: Callable[[Tensor], Any], samples: Samples) -> Samples:
    """The same nest, with `function(tensor)` for each tensor."""
    if isinstance(samples, Tensor):
        return function(samples)
    if isinstance(samples, tuple | list):
        parts = [apply(function, part) for part in samples]
        return type(samples)(*parts) if hasattr(samples, "_fields") else type(samples)(parts)
    if isinstance(samples, Mapping):
        mapping = copy.copy(samples) if isinstance(samples, dict | UserDict) else {}
        for key, part in samples.items():
            mapping[key] = apply(function, part)
        return mapping
    if fields := _fields(samples):
        samples = copy.copy(samples)
        for name, part in fields.items():
            object.__setattr__(samples, name, apply(function, part))
    return samples


def tensors(samples: Samples) -> list[Tensor]:
    """The tensors in the nest, in the order in which `apply` visits them."""
    return [samples] if isinstance(samples, Tensor) else [t for part in _parts(samples) for t in tensors(part)]


def refilled(samples: Samples, replacements: Iterable) -> Samples:
    """The same nest with other tensors, given in the order of `tensors`."""
    remaining = iter(replacements)
    return apply(lambda _: next(remaining), samples)


def take(samples: Samples, index: slice | Tensor) -> Samples:
    """Some of the samples. Those of a sparse tensor come as a dense one."""
    return apply(lambda tensor: tensor[index] if tensor.layout == torch.strided else _dense(tensor, index), samples)


def samples_for(model: nn.Module, inputs: Samples, targets: Samples) -> tuple[Samples, Samples]:
    """Check that the model can be measured on these samples, and put them on its device as dense tensors."""
    if count(inputs) != count(targets) or count(inputs) == 0:
        raise UserError(
            f"expected one target per input and at least one, got {count(inputs)} inputs and {count(targets)} targets"
        )
    first = next((parameter for parameter in model.parameters() if parameter.requires_grad), None)
    if first is None:
        raise UserError("the model has no trainable parameters")
    for name, parameter in model.named_parameters():
        if parameter.requires_grad and parameter.is_complex():
            raise UnmeasurableError(
                f"the parameter {name} is complex, and only real ones can be measured: "
                "store it as torch.view_as_real gives it, and call torch.view_as_complex in the forward pass"
            )
    return apply(lambda tensor: tensor.detach().to(first.device).to_dense(), (inputs, targets))


def require_finite(inputs: Samples, targets: Samples) -> None:
    """Raise a `UserError` that names a NaN or an infinity among the samples.

    Call it only once a result is not finite, since a model may fill in missing values, and a loss may skip them.
    """
    for kind, test in (("NaN", torch.isnan), ("an infinite value", torch.isinf)):
        for name, samples in (("inputs", inputs), ("targets", targets)):
            for tensor in tensors(samples):
                if (rows := test(tensor).reshape(len(tensor), -1).any(1)).any():
                    raise UserError(
                        f"the {name} hold {kind} in {int(rows.sum()):,} of {len(rows):,} samples: "
                        "fill in those values, or leave those samples out"
                    )


def _dense(sparse: Tensor, index: slice | Tensor) -> Tensor:
    rows = torch.arange(len(sparse), device=sparse.device)[index]
    return sparse.to_sparse_coo().index_select(0, rows).to_dense()


def _parts(samples: Samples) -> Iterable:
    if isinstance(samples, tuple | list):
        return samples
    return samples.values() if isinstance(samples, Mapping) else _fields(samples).values()


def _fields(record: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(record) and not isinstance(record, type):
        return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    if isinstance(record, SimpleNamespace) or hasattr(record, "logits"):
        return getattr(record, "__dict__", {})
    return {}


def _require_tensors(samples: Samples) -> None:
    """Refuse an array or a list of numbers, which could not be cut into samples: each would get the whole of it."""
    if isinstance(samples, (Tensor, *_CONSTANTS)):
        return
    if not tensors(samples):
        raise UserError(
            f"expected tensors whose first dimension counts the samples, got a value of type {type(samples).__name__}"
        )
    for part in _parts(samples):
        _require_tensors(part)
