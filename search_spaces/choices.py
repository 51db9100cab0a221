"""A space written as ordinary code, as for Optuna: a function that asks for its choices and builds a model."""

from __future__ import annotations

import inspect
import json
import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from search_spaces.protocol import ArchitectureError, NetworkShape, TaskShape
from search_spaces.space import Space

if TYPE_CHECKING:
    from numpy.random import RandomState

    from search_spaces.space import Built

Option = TypeVar("Option")

_MUTATIONS = 5  # each of which runs the user's function
_MUTATION_WIDTH = 0.25  # of a number's range


@dataclass(frozen=True)
class Interval:
    """The numbers from `low` to `high`: all of them, or every `step`. With `log`, each decade is equally likely."""

    low: float
    high: float
    step: float | None
    log: bool
    whole: bool

    def __contains__(self, value: Any) -> bool:
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        return is_number and self.low <= value <= self.high and math.isclose(self._nearest(value), value)

    def sample(self, random: RandomState, near: Any = None) -> float:
        """Draw a number, uniformly or else near a given one."""
        margin, scale = (self.step or 0) / 2, math.log if self.log else float
        low, high = scale(self.low - margin), scale(self._nearest(self.high) + margin)
        drawn = (
            random.uniform(low, high) if near is None else random.normal(scale(near), _MUTATION_WIDTH * (high - low))
        )
        if not low <= drawn <= high:
            drawn = random.uniform(low, high)
        return self._nearest(math.exp(drawn) if self.log else drawn)

    def _nearest(self, value: float) -> float:
        if self.step:
            last = math.floor((self.high - self.low) / self.step + 1e-9)
            value = float(f"{self.low + self.step * min(round((value - self.low) / self.step), last):.15g}")
        value = min(max(value, self.low), self.high)
        return round(value) if self.whole else float(value)


@dataclass(frozen=True)
class Categories:
    """The labels of a categorical choice's options."""

    labels: tuple[Any, ...]

    def __contains__(self, value: Any) -> bool:
        return value in self.labels

    def sample(self, random: RandomState, near: Any = None) -> Any:
        return self.labels[random.randint(len(self.labels))]


Distribution = Interval | Categories
Decide = Callable[[str, Distribution], Any]


class Choices:
    """The `trial` that a space's function is given. Its methods have the signatures of Optuna's.

    `params` holds the choices made so far. A name that is asked for twice gets the same value.
    """

    def __init__(self, decide: Decide) -> None:
        self._decide = decide
        self.params: dict[str, Any] = {}

    def suggest_int(self, name: str, low: int, high: int, *, step: int = 1, log: bool = False) -> int:
        """Choose a whole number from `low` to `high`, both included."""
        low, high, step = map(operator.index, (low, high, step))
        return int(self._number(name, Interval(low, high, step, log, whole=True)))

    def suggest_float(
        self, name: str, low: float, high: float, *, step: float | None = None, log: bool = False
    ) -> float:
        """Choose a number from `low` to `high`, both included."""
        return float(self._number(name, Interval(low, high, step, log, whole=False)))

    def suggest_categorical(self, name: str, choices: Sequence[Option]) -> Option:
        """Choose one of the options. One that is not a number, a string or None is recorded by its name."""
        options = list(choices)
        if not options:
            raise ArchitectureError(f"the choice {name!r} has no options")
        labels = [_label(option) for option in options]
        labels = [f"{label} ({place})" if label in labels[:place] else label for place, label in enumerate(labels)]
        return options[labels.index(self._choose(name, Categories(tuple(labels))))]

    def _number(self, name: str, interval: Interval) -> float:
        if not -math.inf < interval.low <= interval.high < math.inf or (interval.step or 0) < 0 or interval.step == 0:
            raise ArchitectureError(f"the choice {name!r} needs finite bounds with low <= high, and a step above 0")
        if interval.log and (interval.low <= 0 or interval.step != (1 if interval.whole else None)):
            raise ArchitectureError(f"the logarithmic choice {name!r} needs a low above 0, and no step")
        return self._choose(name, interval)

    def _choose(self, name: str, distribution: Distribution) -> Any:
        if name not in self.params:
            self.params[name] = self._decide(name, distribution)
        return self.params[name]


def _label(option: Any) -> Any:
    """Return the option itself if JSON can hold it, and else a name that is the same in every process."""
    if getattr(option, "ndim", None) == 0:  # a NumPy scalar
        option = option.item()
    if option is None or isinstance(option, int | str) or (isinstance(option, float) and math.isfinite(option)):
        return option
    return getattr(option, "__name__", None) or re.sub(r" at 0x[0-9a-fA-F]+", "", " ".join(repr(option).split()))


class ChoiceSpace(Space):
    """The models that `function(trial)` or `function(trial, task)` can return. A string is its choices, as JSON.

    Which choices exist can depend on earlier ones, so drawing a candidate runs the function once.

    >>> from numpy.random import RandomState
    >>> space = ChoiceSpace(lambda trial: trial.suggest_int("depth", 1, 4), TaskShape((8,), 2))
    >>> space.sample(RandomState(0))
    '{"depth": 3}'
    """

    full_epochs = None
    input_needs = None

    def __init__(self, function: Callable[..., Built], task: TaskShape) -> None:
        parameters = list(inspect.signature(function).parameters.values())[1:2]
        takes_task = any(
            each.name == "task" or (each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD)
            for each in parameters
        )
        self._function, self._arguments = function, (task,) if takes_task else ()

    def draw(self, decide: Decide) -> str:
        """Return the candidate whose choices `decide(name, distribution)` makes.

        If the function raises, the candidate is its choices so far. Building it raises the same error.
        """
        import torch

        trial = Choices(decide)
        with torch.random.fork_rng([]), suppress(Exception):
            self._function(trial, *self._arguments)
        return json.dumps(trial.params, ensure_ascii=False)

    def sample(self, random: RandomState) -> str:
        return self.draw(lambda _, distribution: distribution.sample(random))

    def mutations(self, arch: str, random: RandomState) -> Iterator[str]:
        """Yield a few candidates that differ from `arch` in one choice.

        One choice is drawn again, a number near its old value. So is any choice that this opens or invalidates.
        """
        params = self.params(arch)

        def decide(name: str, distribution: Distribution) -> Any:
            if name not in params or params[name] not in distribution:
                return distribution.sample(random)
            return distribution.sample(random, near=params[name]) if name == changed else params[name]

        for _ in range(_MUTATIONS if params else 0):
            changed = list(params)[random.randint(len(params))]
            yield self.draw(decide)

    def build(self, arch: str, shape: NetworkShape) -> Built:
        trial = Choices(self._replay(self.params(arch)))
        built = self._function(trial, *self._arguments)
        if unused := self.params(arch).keys() - trial.params.keys():
            raise ArchitectureError(f"the space does not ask for the choice {min(unused)!r}")
        return built

    def canonical(self, arch: Any) -> str:
        """Return the one spelling of a candidate.

        `arch` may also be a mapping of choices. Those that the function does not ask for are left out.
        """
        params = (
            {name: _label(value) for name, value in arch.items()} if isinstance(arch, Mapping) else self.params(arch)
        )
        replay, mistakes = self._replay(params), []

        def decide(name: str, distribution: Distribution) -> Any:
            try:
                return replay(name, distribution)
            except ArchitectureError as error:
                mistakes.append(error)
                raise

        spelling = self.draw(decide)
        if mistakes:
            raise mistakes[0]
        return spelling

    def params(self, arch: str) -> dict[str, Any]:
        with suppress(ValueError, TypeError):
            if isinstance(params := json.loads(arch), dict):
                return params
        raise ArchitectureError(f'malformed candidate {arch!r}: expected its choices as JSON, as in {{"depth": 2}}')

    @staticmethod
    def _replay(params: Mapping[str, Any]) -> Decide:
        def decide(name: str, distribution: Distribution) -> Any:
            if name not in params:
                raise ArchitectureError(f"the space asks for the choice {name!r}, which the candidate lacks")
            if params[name] not in distribution:
                raise ArchitectureError(f"the space does not offer {params[name]!r} for the choice {name!r}")
            return params[name]

        return decide
