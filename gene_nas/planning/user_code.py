"""Loading what the user names as `file.py:name` or `package.module:name`, and knowing a function's code again."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from gene_nas.errors import UserError
from gene_nas.executors.own_code import is_installed

_loaded: dict[Path, tuple[bytes, ModuleType]] = {}


def names_code(text: object) -> bool:
    """Return whether a value is text of the form `file.py`, `file.py:name` or `package.module:name`.

    >>> [names_code(text) for text in ("nets.py", "zoo.nets:build", "gene", "C:/photos")]
    [True, True, False, False]
    """
    source, name = _split(str(text))
    is_module = name and all(part.isidentifier() for part in source.split("."))
    return isinstance(text, str | Path) and bool(source.endswith(".py") or (is_module and not Path(text).exists()))


def _split(text: str) -> tuple[str, str]:
    source, _, name = text.rpartition(":")
    return (source, name) if source and name.isidentifier() else (text, "")


def load_object(text: str, kind: str, fits: Callable[[Any, ModuleType], bool], hint: str = "") -> Any:
    """Return the named object of the user's module.

    With no name, it is the one called `kind`, or else the only one that `fits(value, module)`. `hint` names the
    built-in alternatives, for the error about a module that does not exist.
    """
    source, name = _split(text)
    module = _run_file(Path(source).expanduser(), kind) if source.endswith(".py") else _import(source, kind, hint)
    fitting = [key for key, value in vars(module).items() if key[0] != "_" and fits(value, module)]
    if name and not hasattr(module, name):
        raise UserError(f"{source} has no {name!r}" + (f": it has {', '.join(fitting)}" if fitting else ""))
    if not name:
        chosen = [key for key in fitting if key.lower() == kind] or fitting
        if len(chosen) != 1:
            held = f"several {kind}s ({', '.join(fitting)})" if fitting else f"no {kind}"
            raise UserError(
                f"{source} has {held}: say which to use, as in {source}:{fitting[0] if fitting else 'NAME'}"
            )
        name = chosen[0]
    return getattr(module, name)


def source_of(value: Any) -> str:
    """Return `module:name` of a function or a class, or of an object's class."""
    named = value if hasattr(value, "__qualname__") else type(value)
    return f"{named.__module__}:{named.__qualname__}"


def is_from_python(source: str) -> bool:
    """Return whether what a run recorded stands for an object of the calling program, which no command can load."""
    return source in ("models", "arrays", "task", "") or _split(source)[0] == "__main__" or "<" in source


def require_findable(source: str, argument: str) -> str:
    """Return what a run recorded of the user's code, if that can be loaded from here."""
    path = _split(source)[0]
    if is_from_python(source):
        raise UserError(
            f"the search was given its {argument} in Python: give `{argument}` again, as an object or a file"
        )
    if path.endswith(".py") and not Path(path).expanduser().exists():
        raise UserError(f"the run's {argument} {path} is not found from here: say where it is in `{argument}`")
    return source


def _run_file(path: Path, kind: str) -> ModuleType:
    """Run a file as a module of its name, beside which its own imports are found. Workers import it by that name."""
    if not path.is_file():
        raise UserError(f"the {kind}'s file {path} does not exist")
    taken = getattr(sys.modules.get(path.stem), "__file__", None)
    reserved = path.stem in ("gene_nas", "search_spaces", "__init__", "__main__", *sys.stdlib_module_names)
    if "." in path.stem or reserved or (taken and is_installed(Path(taken)) and not path.samefile(taken)):
        raise UserError(f"{path} cannot be imported as {path.stem!r}: rename it, or give it as package.module:name")
    path, code = path.resolve(), path.read_bytes()
    _search_first(path.parent)
    if _loaded.get(path) == (code, sys.modules.get(path.stem)):  # one file may hold the space, the task and a score
        return sys.modules[path.stem]
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    with blamed(str(path)):
        exec(compile(code, path, "exec"), vars(module))  # cached bytecode can miss a recent edit
    _loaded[path] = code, module
    return module


def _import(name: str, kind: str, hint: str) -> ModuleType:
    _search_first(Path.cwd())
    with blamed(name):
        try:
            if all(part.isidentifier() for part in name.split(".")):
                return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
    raise UserError(f"unknown {kind} {name!r}: {hint}give package.module:name or file.py:name")


def _search_first(folder: Path) -> None:
    if sys.path[:1] != [str(folder)]:
        sys.path.insert(0, str(folder))
    importlib.invalidate_caches()


@contextmanager
def blamed(source: str) -> Iterator[None]:
    """Turn an error in the user's code into a `UserError` that names its line."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if Path(f.filename).is_file()]
        own = [f for f in frames if f.filename != __file__ and not is_installed(Path(f.filename))]
        place = f" at {own[-1].filename}, line {own[-1].lineno}" if own else ""
        raise UserError(f"{source} could not be loaded{place}: {type(error).__name__}: {error}") from error
