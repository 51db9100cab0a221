"""Finding the space that `--space` names, and checking one that the user gives."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn

from gene_nas.errors import UserError
from gene_nas.executors.own_code import is_installed
from search_spaces import BUILT_IN, SearchSpace
from search_spaces.family import Factory

Factories = Mapping[str, Factory]

_METHODS = ("__len__", "arch", "index", "build", "size", "neighbours", "is_connected")
_PREFERRED_NAME = "space"


def find_space(given: Any) -> tuple[str, SearchSpace | Factories]:
    """A name for the run's record, and the space or the factories.

    `given` is one of those, a built-in name, `package.module:name`, `file.py:name`, or either without the name.
    """
    if isinstance(given, str) and given.lower() in BUILT_IN:
        given = BUILT_IN[given.lower()]()
    if isinstance(given, str | Path):
        name, found = str(given), _checked(_load(str(given)), str(given))
    else:
        found = _checked(given, "the space")
        name = "models" if isinstance(found, Mapping) else f"{type(found).__module__}:{type(found).__qualname__}"
    return next((key for key, kind in BUILT_IN.items() if type(found) is kind), name), found


def _load(text: str) -> Any:
    source, _, name = text.rpartition(":")
    if not (source and name.isidentifier()):
        source, name = text, ""
    module = _run_file(Path(source).expanduser()) if source.endswith(".py") else _import(source)
    found = [key for key, value in vars(module).items() if key[0] != "_" and _looks_like_space(value, module)]
    if name and not hasattr(module, name):
        raise UserError(f"{source} has no {name!r}" + (f": it has {', '.join(found)}" if found else ""))
    if not name:
        chosen = [key for key in vars(module) if key.lower() == _PREFERRED_NAME and key in found] or found
        if len(chosen) != 1:
            held = f"several spaces ({', '.join(found)})" if found else "no mapping of factories and no search space"
            raise UserError(f"{source} has {held}: say which to use, as in {source}:{found[0] if found else 'NAME'}")
        name = chosen[0]
    return getattr(module, name)


def _run_file(path: Path) -> ModuleType:
    """As a module of the file's name, beside which its own imports are found. Workers import it by that name."""
    if not path.is_file():
        raise UserError(f"the space's file {path} does not exist")
    taken = getattr(sys.modules.get(path.stem), "__file__", None)
    reserved = path.stem in ("gene_nas", "search_spaces", "__init__", "__main__", *sys.stdlib_module_names)
    if "." in path.stem or reserved or (taken and is_installed(Path(taken)) and not path.samefile(taken)):
        raise UserError(f"{path} cannot be imported as {path.stem!r}: rename it, or give it as package.module:name")
    path = path.resolve()
    _search_first(path.parent)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    with _blamed(str(path)):
        exec(compile(path.read_bytes(), path, "exec"), vars(module))  # cached bytecode can miss a recent edit
    return module


def _import(name: str) -> ModuleType:
    _search_first(Path.cwd())
    with _blamed(name):
        try:
            if all(part.isidentifier() for part in name.split(".")):
                return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
    raise UserError(f"unknown space {name!r}: choose from {', '.join(BUILT_IN)}, or give package.module:name or a .py")


def _search_first(folder: Path) -> None:
    if sys.path[:1] != [str(folder)]:
        sys.path.insert(0, str(folder))
    importlib.invalidate_caches()


@contextmanager
def _blamed(source: str) -> Iterator[None]:
    """An error in the user's code, with its line."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if Path(f.filename).is_file()]
        own = [f for f in frames if f.filename != __file__ and not is_installed(Path(f.filename))]
        place = f" at {own[-1].filename}, line {own[-1].lineno}" if own else ""
        raise UserError(f"{source} could not be loaded{place}: {type(error).__name__}: {error}") from error


def _looks_like_space(value: Any, module: ModuleType) -> bool:
    if isinstance(value, Mapping):
        return bool(value) and all(map(callable, value.values()))
    if isinstance(value, type):  # an instance comes before its class
        is_used = any(type(each) is value for each in vars(module).values())
        return value.__module__ == module.__name__ and hasattr(value, "build") and not is_used
    return hasattr(type(value), "build") and hasattr(type(value), "arch")


def _checked(value: Any, source: str) -> SearchSpace | Factories:
    if isinstance(value, type) or (callable(value) and not isinstance(value, nn.Module) and not hasattr(value, "arch")):
        with _blamed(f"{source}, called with no arguments to give a space,"):
            value = value()
    if isinstance(value, Mapping):
        _check_factories(value, source)
    elif missing := [name for name in _METHODS if not callable(getattr(value, name, None))]:
        raise UserError(
            f"{source} is a {type(value).__name__}: neither a mapping from names to factories, nor a search space, "
            f"for which it lacks {', '.join(missing)}"
        )
    if not 0 < (size := value.__len__()) <= sys.maxsize:
        raise UserError(f"{source} is " + (f"too large: it may number {sys.maxsize:.1e}" if size > 0 else "empty"))
    return value


def _check_factories(factories: Mapping[Any, Any], source: str) -> None:
    for name, factory in factories.items():
        if not (isinstance(name, str) and name.strip() and name.isprintable()):
            raise UserError(f"{source} has the name {name!r}: a model's name is one line of text")
        if isinstance(factory, nn.Module) or not callable(factory):
            raise UserError(
                f"{name!r} in {source} is a {type(factory).__name__}: "
                "give a function that takes the number of classes and returns a new model"
            )
