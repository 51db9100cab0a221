"""Finding the source of latencies that `latency` names."""

import os
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from gene_nas.errors import UserError
from gene_nas.planning.flags import Flags
from gene_nas.planning.user_code import load_object, names_code, require_findable, source_of
from gene_nas.search.latency_sources import LatencyFunction, LatencySource, read_latencies
from gene_nas.spec import Strategy
from search_spaces import Space


def named_latency(flags: Flags, before: Strategy | None) -> Path | LatencyFunction | None:
    """Return the table's path or the function, as given or else as stored, and leave its name in the flags."""
    if "latency" in flags:
        given = flags.get("latency")
    elif before and before.latency:
        given = require_findable(before.latency, "latency")
    else:
        return None
    if "latency" in flags:
        flags.rename("latency", _name(given))
    return find_latency(given)


def find_latency(given: Any) -> Path | LatencyFunction:
    """Return the table's path, or the function."""
    if callable(given):
        return given
    name = _name(given)
    if not names_code(name):
        return Path(name).expanduser()
    function = load_object(name, "latency", _looks_like_timer)
    if not callable(function):
        raise UserError(f"{name} is a {type(function).__name__}: `latency` takes a function(onnx_path, candidate)")
    return function


def loaded_latency(source: Path | LatencyFunction | None, space: Space) -> LatencySource | None:
    """Return a table's content, or the function as it is."""
    return read_latencies(source, space) if isinstance(source, Path) else source


def _name(given: Any) -> str:
    if callable(given):
        return source_of(given)
    if not isinstance(given, str | os.PathLike):
        raise UserError(f"`latency` is a {type(given).__name__}: give a CSV file, or a function(onnx_path, candidate)")
    return os.fspath(given)


def _looks_like_timer(value: Any, module: ModuleType) -> bool:
    return isinstance(value, FunctionType) and value.__module__ == module.__name__ and value.__code__.co_argcount == 2
