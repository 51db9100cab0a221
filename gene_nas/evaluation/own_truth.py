"""A user's own ground truth: the true accuracy of a candidate of any space, looked up by its string."""

import math
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol

from gene_nas.errors import UserError
from gene_nas.planning.user_code import blamed, load_object


class GroundTruth(Protocol):
    """An object that knows how good candidates really are."""

    def accuracy(self, arch: str) -> float | None:
        """Return a candidate's true accuracy, of which more is better, or None if that is not known."""


OwnTruth = GroundTruth | Mapping[str, float] | Callable[[str], float | None]
TruthLike = OwnTruth | str | Path


def load_own_truth(text: str) -> Any:
    """Return the ground truth that `file.py:name` or `package.module:name` names. A class is instantiated."""
    truth = load_object(text, "truth", _is_truth)
    if isinstance(truth, type):
        with blamed(text):
            return truth()
    return truth


def _is_truth(value: Any, module: ModuleType) -> bool:
    is_defined_here = getattr(value, "__module__", None) == module.__name__
    return isinstance(value, Mapping) or (is_defined_here and (callable(value) or hasattr(value, "accuracy")))


def look_up(truth: Any, archs: Iterable[str]) -> dict[str, float]:
    """Return the accuracies that the truth knows of these candidates. None, NaN and `KeyError` mean unknown."""
    ask = truth.__getitem__ if isinstance(truth, Mapping) else getattr(truth, "accuracy", truth)
    if not callable(ask):
        raise UserError(
            "`truth` must be a path, a mapping or a function from a candidate's string to its accuracy, "
            f"or an object with a method accuracy(arch), not {type(truth).__name__}"
        )
    accuracies = {}
    for arch in archs:
        try:
            answer = ask(arch)
            accuracy = math.nan if answer is None else float(answer)
        except KeyError:
            continue
        except Exception as error:
            raise UserError(f"`truth` gave no number for {arch!r}: {type(error).__name__}: {error}") from error
        if math.isinf(accuracy):
            raise UserError(f"`truth` gave {accuracy} for {arch!r}: give a finite number, or None if there is none")
        if not math.isnan(accuracy):
            accuracies[arch] = accuracy
    return accuracies
