"""Finding the space that an argument names, and checking one that the user gives."""

import inspect
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import FunctionType, ModuleType
from typing import Any

from torch import nn

from gene_nas.errors import UserError
from gene_nas.planning.user_code import blamed, load_object, source_of
from gene_nas.tasks.task import Task
from search_spaces import BUILT_IN, ChoiceSpace, NamedModels, NumberedSpace, SearchSpace, Space, TaskShape

PathLike = str | os.PathLike[str]
SpaceLike = PathLike | Callable[..., Any] | Mapping[str, Callable[[int], Any]] | SearchSpace | Space

_METHODS = ("__len__", "arch", "index", "build", "size", "neighbours", "is_connected")


@dataclass(frozen=True)
class SpaceSource:
    """A space before it meets its task. `name` is a built-in one's, or says where the user's own came from."""

    name: str
    definition: Any
    holds_own_modules: bool = False  # as backbones

    @property
    def is_own_code(self) -> bool:
        """Whether it is the user's code, which workers must be sent and which may change before a resume."""
        return self.name not in BUILT_IN or self.holds_own_modules

    @cached_property
    def traits(self) -> Space:
        """The space for no task in particular, to read its attributes."""
        return self.bind(TaskShape((), 0))

    def bind(self, task: TaskShape, resolution: int | None = None) -> Space:
        if _is_function_of_trial(self.definition):
            return ChoiceSpace(self.definition, task)
        if isinstance(self.definition, Space):
            return self.definition.for_task(task, resolution)
        if isinstance(self.definition, Mapping):
            return NamedModels(self.definition)
        return NumberedSpace(self.definition)


def find_space(given: SpaceLike) -> SpaceSource:
    """Return the space that a built-in name, `file.py:name`, `package.module:name` or an object stands for."""
    if isinstance(given, str) and given.lower() in BUILT_IN:
        given = BUILT_IN[given.lower()]
    if isinstance(given, str | os.PathLike):
        name = str(given)
        definition = _checked(
            load_object(name, "space", _looks_like_space, f"choose from {', '.join(BUILT_IN)}, or "), name
        )
    else:
        definition = _checked(given, "the space")
        name = "models" if isinstance(definition, Mapping) else source_of(definition)
    registered = (key for key, each in BUILT_IN.items() if each is definition or each is type(definition))
    return SpaceSource(next(registered, name), definition)


def _is_function_of_trial(value: Any) -> bool:
    if not callable(value) or isinstance(value, nn.Module | Space) or hasattr(value, "arch"):
        return False
    first = next(iter(inspect.signature(value).parameters.values()), None)
    return first is not None and first.default is first.empty and first.kind <= first.POSITIONAL_OR_KEYWORD


def _looks_like_space(value: Any, module: ModuleType) -> bool:
    if isinstance(value, Mapping):
        return bool(value) and all(map(callable, value.values()))
    if isinstance(value, FunctionType):
        return value.__module__ == module.__name__ and value.__code__.co_varnames[:1] == ("trial",)
    if isinstance(value, type):  # an instance comes before its class
        is_used = any(type(each) is value for each in vars(module).values())
        return value.__module__ == module.__name__ and hasattr(value, "build") and not is_used
    return hasattr(type(value), "build") and hasattr(type(value), "arch")


def _checked(value: Any, source: str) -> Any:
    if isinstance(value, Task):
        raise UserError(f"{source} is a Task: give it as `dataset`, which comes after the space")
    if _is_function_of_trial(value):
        return value
    if isinstance(value, type) or (callable(value) and not isinstance(value, nn.Module) and not hasattr(value, "arch")):
        with blamed(f"{source}, called with no arguments to give a space,"):
            value = value()
    if isinstance(value, Space) or _is_function_of_trial(value):
        return value
    if isinstance(value, Mapping):
        _check_factories(value, source)
    elif missing := [name for name in _METHODS if not callable(getattr(value, name, None))]:
        raise UserError(
            f"{source} is a {type(value).__name__}: neither a function of a trial, nor a mapping from names to "
            f"factories, nor a search space, for which it lacks {', '.join(missing)}"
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
