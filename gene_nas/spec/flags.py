"""Flags: how a field of the spec is declared, and what follows from its declaration."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import cache, partial
from numbers import Real
from types import UnionType
from typing import Any, NamedTuple, Protocol, TypeVar, Union, get_args, get_origin, get_type_hints

from gene_nas.errors import UserError, require_choice, require_range

Check = Callable[[str, Any], None]
Function = TypeVar("Function", bound=Callable[..., Any])


class Facts(Protocol):
    """What is known once a search or a training is planned, for a `Need` to read."""

    @property
    def spec(self) -> Any:
        """The `SearchSpec` or the `TrainingSpec`."""

    @property
    def task(self) -> Any:
        """The `Task`, with its splits made."""

    @property
    def space(self) -> Any:
        """The `Space`."""

    @property
    def brings_optimizer(self) -> bool:
        """Whether the task or the space's models replace the recipe's SGD."""

    @property
    def takes_steps(self) -> bool:
        """Whether anything is trained by the recipe. A frozen backbone is not."""

    @property
    def trains(self) -> bool:
        """Whether this is anything but a search that is free of training."""

    @property
    def hands_on_optimisation(self) -> bool:
        """Whether a search's winner will be trained with the optimiser and the batches that the search was given."""


class Need(NamedTuple):
    """A condition without which a flag would do nothing. `otherwise` ends the sentence "It cannot apply, since"."""

    is_met: Callable[[Facts], bool]
    otherwise: str


@dataclass(frozen=True)
class Flag:
    """The annotation that lets users set a field, as in `steps: Annotated[int, Flag("The length.")] = 100`.

    Attributes:
        help: A sentence for `--help` and the reference.
        default: The default in words, where users should know it before a dry run.
        metavar: What stands for the value in `--help`.
        choices: The only values allowed, in lower case.
        check: Raises a `UserError` for a value out of range.
        spell: Gives the one spelling of what users type.
        needs: The conditions under which the flag applies. Where one fails, giving the flag is an error.
        name: The Python argument, if that is not the field's name.
        for_train: Whether `train` has the flag too, if it shares the part with `search`.
        repeats: Whether the flag is given once for each of a tuple's strings.
        entry: For a mapping, reads one `NAME=VALUE` of the command line as its key and its value.
    """

    help: str
    default: str | None = None
    metavar: str | None = None
    choices: tuple[str, ...] = ()
    check: Check | None = None
    spell: Callable[[str], str] | None = None
    needs: tuple[Need, ...] = ()
    name: str | None = None
    for_train: bool = True
    repeats: bool = False
    entry: Callable[[str], tuple[str, Any]] | None = None


class Option(NamedTuple):
    """A declared flag: its Python argument, the field that it sets, that field's types and its part's heading."""

    name: str
    field: str
    kinds: tuple[type, ...]
    section: str
    flag: Flag

    @property
    def kind(self) -> type:
        """The type that the command line reads."""
        return self.kinds[0]

    @property
    def key(self) -> str:
        """Its name on the command line and in a TOML file, where a mapping is given an entry at a time."""
        singular = self.name.removesuffix("s") if self.kind is dict or self.flag.repeats else self.name
        return singular.replace("_", "-")

    def spelled(self, value: Any) -> Any:
        """Return a value as the spec holds it."""
        if isinstance(value, Mapping) and self.flag.spell:
            return {str(key): self.flag.spell(str(each)) for key, each in value.items()}
        if not isinstance(value, str):
            return value
        if self.flag.spell:
            return self.flag.spell(value)
        return value.lower() if self.flag.choices else value

    def typed(self, value: Any) -> Any:
        """Return a Python argument in its field's type. Raises `UserError` if it is of another kind."""
        if self.kind is bool and value not in (True, False):
            raise UserError(f"{self.name} must be True or False, not {value!r}")
        if self.kind is dict and not isinstance(value, Mapping):
            raise UserError(f"{self.name} must be a mapping, not {value!r}")
        if self.kind in (int, float) and not isinstance(value, Real):
            raise UserError(f"{self.name} must be a number, not {value!r}")
        if self.kind is int and float not in self.kinds:
            if value % 1:
                raise UserError(f"{self.name} must be a whole number, not {value!r}")
            return int(value)
        return bool(value) if self.kind is bool else value

    def check(self, value: Any) -> None:
        """Raise a `UserError` if the value is out of the flag's range."""
        if self.flag.choices:
            require_choice(self.name, value, self.flag.choices)
        if self.flag.check:
            self.flag.check(self.name, value)

    def obstacle(self, facts: Facts) -> str | None:
        """Return why the flag cannot apply, or None if it can."""
        unmet = (need.otherwise for need in self.flag.needs if not need.is_met(facts))
        return next(unmet, None)


@dataclass(frozen=True)
class Part:
    """A part of the spec. It checks its flags' values as it is made."""

    def __post_init__(self) -> None:
        for option in options_of(type(self)).values():
            value = getattr(self, option.field)
            if value is not None:
                option.check(value)


def options_of(part: type) -> dict[str, Option]:
    """Return a part's flags by their Python names, in the order of its fields."""
    return _declared_options(part)


@cache
def _declared_options(part: type) -> dict[str, Option]:
    hints = get_type_hints(part, include_extras=True)
    options = {}
    for field in fields(part):
        hint = hints[field.name]
        for flag in getattr(hint, "__metadata__", ()):
            name = flag.name or field.name
            options[name] = Option(name, field.name, _plain_types(hint.__origin__), _section(part, field.name), flag)
    return options


def _plain_types(hint: Any) -> tuple[type, ...]:
    """Return the members of a union, with `dict` for `dict[str, float]`."""
    members = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    return tuple(get_origin(member) or member for member in members)


def _section(part: Any, field: str) -> str:
    """Return the heading of the class that declares a field."""
    declaring = (each for each in part.__mro__ if field in getattr(each, "__annotations__", ()))
    return next(declaring).heading


def between(low: float, high: float = math.inf) -> Check:
    """Return the check that a number lies in a range, both ends included."""
    return partial(require_range, low=low, high=high)


def takes_flags(options: Mapping[str, Option]) -> Callable[[Function], Function]:
    """Name the options in place of `**flags` in a function's signature, for `help` and for completion."""

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        *own, _ = signature.parameters.values()
        names = [name for name in options if name not in signature.parameters]
        added = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in names]
        function.__signature__ = signature.replace(parameters=[*own, *added])  # type: ignore[attr-defined]
        return function

    return decorate
