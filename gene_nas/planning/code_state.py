"""A digest of all that a user's function or metric computes with, under which its measurements can be kept."""

import hashlib
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import joblib
import torch

from gene_nas.executors.own_code import is_installed

_GENE_NAS = Path(__file__).parents[1]  # which an editable install leaves outside the Python installation
_BOOKKEEPING = ("__dict__", "__weakref__", "__doc__", "__firstlineno__", "__slotnames__", "_abc_impl", "__module__")


def state_digest(value: Any) -> str:
    """Return a digest of a function or an object, with the user's helpers, constants and data that it refers to.

    Comments and places in a file do not count. Installed libraries count by name, and files that the code reads do not.
    It begins with Python's version, since another version compiles the same code otherwise.

    >>> def scaled(weight):
    ...     return lambda model, inputs, targets: weight * model(inputs).std()
    >>> state_digest(scaled(1)) == state_digest(scaled(1)) != state_digest(scaled(2))
    True
    """
    digest = hashlib.sha256(repr(_Walk().state(value)).encode()).hexdigest()
    return f"{sys.version_info.major}.{sys.version_info.minor}:{digest}"


class _Walk:
    """Turns objects into plain values, and visits each object once."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[int, Any]] = {}  # it keeps the object, so that no other gets its id

    def state(self, value: Any) -> Any:
        if value is None or isinstance(value, int | float | str | bytes):
            return value
        if isinstance(value, tuple):
            return [self.state(each) for each in value]
        if isinstance(value, set | frozenset):
            return sorted(repr(_Walk().state(each)) for each in value)
        if id(value) in self._seen:
            return "seen", self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        return type(value).__name__, self.state(self._parts(value))

    def _parts(self, value: Any) -> Any:
        """Return what an object is made of, as a tuple or as text."""
        if isinstance(value, Mapping | list):
            return tuple(value.items() if isinstance(value, Mapping) else value)
        if isinstance(value, CodeType):
            return value.co_code, value.co_names, value.co_consts
        if isinstance(value, partial):
            return value.func, value.args, value.keywords
        if isinstance(value, MethodType):
            return value.__func__, value.__self__
        if isinstance(value, torch.Tensor):
            return joblib.hash(value.detach().cpu().to_dense().double().numpy())
        if isinstance(value, ModuleType):
            return (
                tuple(each for each in vars(value).items() if each[0][:2] != "__") if _is_own(value) else value.__name__
            )
        if isinstance(value, FunctionType):
            return _function_parts(value)
        if isinstance(value, type):
            if not _is_own(sys.modules.get(value.__module__)):
                return value.__module__, value.__qualname__
            return value.__bases__, *(each for each in vars(value).items() if each[0] not in _BOOKKEEPING)
        if isinstance(value, property):
            return (value.fget,)
        if hasattr(value, "__wrapped__"):
            return (value.__wrapped__,)
        if not (isinstance(value, torch.nn.Module) or _is_own(sys.modules.get(type(value).__module__))):
            with suppress(Exception):  # what cannot be pickled, such as an open file, counts by its type
                return joblib.hash(value)
        return type(value), getattr(value, "__dict__", None)


def _function_parts(function: FunctionType) -> tuple[Any, ...]:
    cells = tuple(cell.cell_contents for cell in function.__closure__ or ())
    if _is_library(Path(function.__code__.co_filename)):  # a decorator's closure holds the user's function
        return function.__module__, function.__qualname__, cells
    names = _names(function.__code__)
    used = tuple((name, function.__globals__[name]) for name in names if name in function.__globals__)
    return function.__code__, function.__defaults__, function.__kwdefaults__, cells, used


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _is_library(file: Path) -> bool:
    return is_installed(file) or file.is_relative_to(_GENE_NAS)


def _is_own(module: ModuleType | None) -> bool:
    file = getattr(module, "__file__", None)
    return not _is_library(Path(file)) if file else getattr(module, "__name__", "__main__") == "__main__"
