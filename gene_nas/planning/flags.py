"""The flags that a user gave, and the record of where every other value came from."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from gene_nas.errors import UserError
from gene_nas.spec.data import NO_COLUMN
from gene_nas.spec.flags import Facts, Option, Part, options_of

GIVEN = "given"
STORED = "from the stored run"


class _Default(NamedTuple):
    value: Any
    origin: str


class Flags:
    """The given flags, each checked against its declaration. A value of None counts as not given.

    Planning takes each value from here: the flag if it was given, and else a default, whose origin is recorded.

    Attributes:
        options: The command's declared flags, by their Python names.
        left_open: For each flag whose value is settled only during the work, how.
    """

    def __init__(self, options: Mapping[str, Option], given: Mapping[str, Any]) -> None:
        self.options = options
        self.left_open: dict[str, str] = {}
        self._given: dict[str, Any] = {}
        self._defaults: dict[str, _Default] = {}
        for name, value in given.items():
            if name not in options:
                raise TypeError(f"unexpected keyword argument {name!r}")
            if value is not None:
                self.give(name, value)

    def give(self, name: str, value: Any) -> None:
        """Take a value as the user's."""
        if isinstance(value, np.generic):
            value = value.item()
        option = self.options[name]
        value = option.spelled(option.typed(value))
        option.check(value)
        self._given[name] = value

    def rename(self, name: str, stored_as: Any) -> None:
        """Replace a given object by the name that the spec knows it by."""
        self._given[name] = stored_as

    def __contains__(self, name: str) -> bool:
        return name in self._given

    def get(self, name: str, default: Any = None) -> Any:
        return self._given.get(name, default)

    @property
    def sets_length(self) -> bool:
        """Whether the length of the training was given."""
        return "steps" in self or "epochs" in self

    def choose(self, name: str, default: Any, origin: str) -> Any:
        """Return the flag's value, or else the default."""
        self._defaults[name] = _Default(default, origin)
        return self.get(name, default)

    def departs(self, name: str) -> bool:
        """Return whether a flag was given with another value than the default that was chosen for it."""
        return name in self and self._given[name] != self._defaults[name].value

    def fields(self, part: type[Part]) -> dict[str, Any]:
        """Return the given values of a part's flags, by field."""
        return {option.field: self._given[name] for name, option in options_of(part).items() if name in self}

    def note(self, defaults: Part, origin: str) -> None:
        """Record the origin of a part's values. One that an earlier default already had keeps that origin."""
        for name, option in options_of(type(defaults)).items():
            value = getattr(defaults, option.field)
            if origin == STORED or name not in self._defaults or self._defaults[name].value != value:
                self._defaults[name] = _Default(value, origin)

    def origin(self, name: str) -> str:
        """Say where a flag's value came from."""
        if name in self:
            return GIVEN
        if name not in self._defaults:
            return "default"
        origin = self._defaults[name].origin
        return origin if origin == STORED else f"default: {origin}"

    def inapplicable(self, facts: Facts) -> Iterator[str]:
        """Yield a sentence for each flag that would do nothing.

        One may switch off what is absent, or repeat a stored value.
        """
        for name, value in self._given.items():
            obstacle = self.options[name].obstacle(facts)
            if obstacle and not (_switches_off(value) or self._repeats_stored(name)):
                yield f"`{name}` cannot apply, since {obstacle}"

    def require_applicable(self, facts: Facts) -> None:
        if sentence := next(self.inapplicable(facts), None):
            raise UserError(sentence)

    def _repeats_stored(self, name: str) -> bool:
        default = self._defaults.get(name)
        return default is not None and default.origin == STORED and default.value == self._given[name]


def _switches_off(value: Any) -> bool:
    return value is False or (isinstance(value, str) and value == NO_COLUMN)
