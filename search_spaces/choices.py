"""A space written as ordinary code, as for Optuna: a function that asks for its choices and builds a model."""

from __future__ import annotations

import inspect
import json
import math
import operator
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING, Any, TypeVar

from search_spaces.protocol import ArchitectureError, NetworkShape, TaskShape
from search_spaces.space import Space

if TYPE_CHECKING:
    from numpy.random import RandomState

    from search_spaces.space import Built

Option = TypeVar("Option")

_MUTATIONS = 5  # each of which runs the user's function
_MUTATION_WIDTH = 0.25  # of a number's range
_DIGITS = 15  # that a float holds exactly
_ROUNDING = 1e-9  # of a step


@dataclass(frozen=True)
class Interval:
    """The numbers from `low` to `high`: all of them, or every `step`. With `log`, each decade is equally likely."""

    low: float
    high: float
    step: float | None
    log: bool
    whole: bool

    def __contains__(self, value: Any) -> bool:
        if isinstance(value, bool) or not isinstance(value, int | float):
            return False
        if not self.low <= value <= self.high:
            return False
        return math.isclose(self.nearest(value), value, abs_tol=_ROUNDING * (self.step or 0))

    def sample(self, random: RandomState, near: Any = None) -> float:
        """Draw a number, uniformly or else near a given one."""
        scale = math.log if self.log else float
        margin = (self.step or 0) / 2
        low = scale(self.low - margin)
        high = scale(self.nearest(self.high) + margin)
        if near is None:
            drawn = random.uniform(low, high)
        else:
            drawn = random.normal(scale(near), _MUTATION_WIDTH * (high - low))
        if not low <= drawn <= high:
            drawn = random.uniform(low, high)
        return self.nearest(math.exp(drawn) if self.log else drawn)

    def nearest(self, value: float) -> float:
        """Return the nearest number of the interval, as a person would write it.

        >>> Interval(-0.3, 0.3, 0.1, log=False, whole=False).nearest(-0.3 + 3 * 0.1)
        0.0
        """
        if self.step:
            last = math.floor((self.high - self.low) / self.step + _ROUNDING)
            value = self.low + self.step * min(round((value - self.low) / self.step), last)
            # A sum is only as exact as its largest term, so the digits are counted from that.
            first_digit = Decimal(float(max(abs(self.low), abs(value)))).adjusted()
            value = round(float(value), _DIGITS - 1 - first_digit) + 0.0  # the zero turns -0.0 into 0.0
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

    def nearest(self, value: Any) -> Any:
        return value


Distribution = Interval | Categories
Decide = Callable[[str, Distribution], Any]


class Choices:
    """The `trial` that a space's function is given. Its `suggest` methods have the signatures of Optuna's.

    `params` holds the choices made so far. A name that is asked for twice gets the same value.
    """

    def __init__(self, decide: Decide, given: Collection[str] | None = None) -> None:
        self._decide = decide
        self._given = given
        self.params: dict[str, Any] = {}

    def lacks(self, name: str) -> bool:
        """Return whether this is a written candidate without that choice. One that is being drawn lacks none."""
        return self._given is not None and name not in self._given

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


def _is_pruning(error: BaseException) -> bool:
    optuna = sys.modules.get("optuna")  # a space that raises its exception has imported it
    return optuna is not None and isinstance(error, optuna.TrialPruned)


def _rounded(params: Mapping[str, Any]) -> str:
    """Return a key that is the same for choices whose numbers differ only by rounding."""
    return repr({name: round(value, 9) + 0.0 if isinstance(value, float) else value for name, value in params.items()})


class ChoiceSpace(Space):
    """The models that `function(trial)` or `function(trial, task)` can return. A string is its choices, as JSON.

    Which choices exist can depend on earlier ones, so drawing a candidate runs the function once. It may raise
    `optuna.TrialPruned` to rule its choices out, and the search then draws others.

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
        self._function = function
        self._arguments = (task,) if takes_task else ()
        self._pruned: set[str] = set()
        self._kept_spellings: dict[str, list[str]] = defaultdict(list)

    def draw(self, decide: Decide, given: Collection[str] | None = None) -> str:
        """Return the candidate whose choices `decide(name, distribution)` makes.

        `given` names the choices of a candidate that was written out, and is None for one that is drawn anew.
        If the function raises, the candidate is its choices so far. Building it raises the same error.
        An error of `decide` is raised here, even if the function catches it.
        """
        import torch

        distributions: dict[str, Distribution] = {}
        mistakes: list[Exception] = []

        def record(name: str, distribution: Distribution) -> Any:
            distributions[name] = distribution
            try:
                return decide(name, distribution)
            except Exception as error:
                mistakes.append(error)
                raise

        trial = Choices(record, given)
        is_pruned = False
        try:
            with torch.random.fork_rng([]):
                self._function(trial, *self._arguments)
        except (Exception, SystemExit) as error:
            is_pruned = _is_pruning(error)
        if mistakes:
            raise mistakes[0]
        arch = self._spelling(trial.params, distributions)
        if is_pruned:
            self._pruned.add(arch)
        return arch

    def is_pruned(self, arch: str) -> bool:
        return arch in self._pruned

    def keep_spellings(self, archs: Iterable[str]) -> None:
        for arch in archs:
            self._kept_spellings[_rounded(self.params(arch))].append(arch)

    def _spelling(self, params: Mapping[str, Any], distributions: Mapping[str, Distribution]) -> str:
        """Return the choices as JSON, or a kept string that differs from that only in how a step was rounded."""

        def exact(choices: Mapping[str, Any]) -> list[Any]:
            return [distributions[name].nearest(value) for name, value in choices.items()]

        arch = json.dumps(params, ensure_ascii=False)
        kept = self._kept_spellings.get(_rounded(params), [])
        if arch in kept:
            return arch
        return next((each for each in kept if exact(self.params(each)) == exact(params)), arch)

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
        params = self.params(arch)
        trial = Choices(self._replay(params), params)
        built = self._function(trial, *self._arguments)
        if unused := params.keys() - trial.params.keys():
            raise ArchitectureError(f"the space does not ask for the choice {min(unused)!r}")
        return built

    def canonical(self, arch: Any) -> str:
        """Return the one spelling of a candidate.

        `arch` may also be a mapping of choices. Those that the function does not ask for are left out.
        """
        if isinstance(arch, Mapping):
            params = {name: _label(value) for name, value in arch.items()}
        else:
            params = self.params(arch)
        return self.draw(self._replay(params), params)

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
