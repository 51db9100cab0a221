"""Turning the user's functions, metrics and samplers into the names that a run stores."""

import copy
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from types import FunctionType, ModuleType
from typing import Any

from gene_nas.errors import UserError, require_choice
from gene_nas.metrics.metric import FunctionMetric, Metric
from gene_nas.planning.code_state import state_digest
from gene_nas.planning.flags import Flags
from gene_nas.planning.user_code import blamed, load_object, names_code, require_findable, source_of
from gene_nas.scores import SCORES, Score
from gene_nas.search.catalogue import MEASUREMENTS, metrics_for
from gene_nas.search.samplers import Sampler
from gene_nas.spec import NO_SCREEN, Strategy
from gene_nas.spec.strategy import SAMPLERS
from gene_nas.trial import Trial

ScoreLike = str | Callable[[Any, Any, Any], Any] | Metric | Score

_RESERVED = {*SCORES, *MEASUREMENTS, *Trial.__dataclass_fields__, NO_SCREEN, "run", "rank", "value", "to_dict"}


@dataclass
class OwnMetrics:
    """The user's metrics by name, each with the description that the run stores."""

    metrics: dict[str, Metric] = field(default_factory=dict)
    scores: dict[str, Score] = field(default_factory=dict)

    def add(self, given: ScoreLike, role: str, after_training: bool) -> str:
        """Return the name under which a search knows `given`. A built-in name is itself.

        A function measures the trained model if `after_training`, and else an untrained one. A metric says which.
        """
        source = None
        if isinstance(given, str):
            if not names_code(given):
                return given
            source, given = given, _instance(load_object(given, "score", _looks_like_metric), given)
        if isinstance(given, Score):
            metrics_for(given.weights)
            for name in given.margins:
                require_choice("measurement in `margins`", name, tuple(given.weights))
            name, score = (
                _formula(given),
                replace(given, weights=dict(given.weights), margins=dict(given.margins), source=source),
            )
            while name in _RESERVED or self.scores.setdefault(name, score) != score:
                name = f"own {name}"
            return name
        if isinstance(given, Metric):
            metric, wish = copy.copy(given), given.name or type(given).__name__
        elif callable(given) and not isinstance(given, type):
            metric, wish = FunctionMetric(given, after_training), getattr(getattr(given, "func", given), "__name__", "")
        else:
            raise UserError(
                f"`{role}` is a {type(given).__name__}: give a name, a function(model, inputs, targets) or a Metric"
            )
        name = wish if re.fullmatch(r"\w[\w .-]*", wish) else f"own_{role}"
        score = Score({}, trained=metric.needs_training or metric.watches, source=source, digest=state_digest(given))
        while name in _RESERVED or (name in self.scores and replace(self.scores[name], weights={}) != score):
            name = f"{name}_{role}"
        metric.name = name
        self.metrics[name], self.scores[name] = (
            metric,
            replace(score, weights={name: 1 if metric.higher_is_better else -1}),
        )
        return name

    def restore(self, stored: dict[str, Score], name: str, role: str) -> None:
        """Load a metric that a run has and this call does not give, from the file that it came from."""
        if name in stored and name not in self.scores:
            score = stored[name]
            if score.digest is None:  # a sum of built-in measurements
                self.scores[name] = score
            else:
                self.add(require_findable(score.source or "", role), role, score.trained)


def _formula(score: Score) -> str:
    """Return a score's sum in writing, which serves as its name.

    >>> _formula(Score({"validation_loss": -1, "parameters": -1e-6}))
    'validation_loss + 1e-06 parameters'
    >>> _formula(Score({"naswot": 1, "macs": -0.5}, "logarithms"))
    'log(naswot) - 0.5 log(macs)'
    """
    form = {"values": "{}", "logarithms": "log({})", "ranks": "rank({})", "log ranks": "log(rank({}))"}[score.over]
    terms = []
    for name, weight in score.weights.items():
        factor = "" if abs(weight) == 1 else f"{abs(weight):g} "
        terms.append(f"{'-' if score.sign * weight < 0 else '+'} {factor}{form.format(name)}")
    return " ".join(terms).removeprefix("+ ")


def _looks_like_metric(value: Any, module: ModuleType) -> bool:
    if isinstance(value, FunctionType):
        return value.__module__ == module.__name__ and value.__code__.co_argcount == 3
    return isinstance(value, Metric | Score) or (
        isinstance(value, type) and issubclass(value, Metric) and value.__module__ == module.__name__
    )


def _instance(value: Any, source: str) -> Any:
    with blamed(f"{source}, called with no arguments,"):
        return value() if isinstance(value, type) else value


def find_sampler(given: str | Sampler) -> tuple[str, Sampler | None]:
    """Return a sampler's name for the run's record, and the object if it is the user's own."""
    if isinstance(given, str) and not names_code(given):
        require_choice("sampler", given, SAMPLERS)
        return given, None
    name = given if isinstance(given, str) else source_of(given)
    if isinstance(given, str):
        given = load_object(given, "sampler", lambda value, _: value is not Sampler and hasattr(value, "propose"))
    if not callable(getattr(sampler := _instance(given, name), "propose", None)):
        raise UserError(
            f"`sampler` is a {type(sampler).__name__} with no method propose(search): "
            f"subclass Sampler, or name one of {', '.join(SAMPLERS)}"
        )
    return name, sampler


def named_own_code(flags: Flags, before: Strategy | None) -> tuple[OwnMetrics, Sampler | None]:
    """Return the user's metrics and sampler, and leave their names in the flags.

    Those that the stored strategy `before` has and the flags do not are loaded from where they came from.
    """
    own = OwnMetrics()
    for role in ("screen", "score"):
        if role in flags:
            flags.rename(role, own.add(flags.get(role), role, after_training=role == "score"))
        elif before:
            own.restore(before.own, getattr(before, role), role)
    if "limits" in flags:
        limits = flags.get("limits").items()
        flags.rename("limits", {own.add(each, "limits", after_training=False): float(most) for each, most in limits})
    elif before:
        for name in before.limits:
            own.restore(before.own, name, "limits")
    if "front" in flags:
        flags.rename("front", own.add(flags.get("front"), "front", after_training=False))
    elif before and before.front:
        own.restore(before.own, before.front, "front")
    sampler = None
    if "sampler" in flags:
        name, sampler = find_sampler(flags.get("sampler"))
        flags.rename("sampler", name)
    elif before:
        _, sampler = find_sampler(require_findable(before.sampler, "sampler"))
    Strategy(**flags.fields(Strategy), own=own.scores)  # a mistake shows before the data is loaded
    return own, sampler
