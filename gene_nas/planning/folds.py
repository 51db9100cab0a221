"""The folds on which a search cross-validates its finalists."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np

from gene_nas.errors import UserError
from gene_nas.planning.flags import Flags
from gene_nas.planning.strategies import is_unstaged
from gene_nas.spec import SearchSpec
from gene_nas.spec.presets import PRESETS
from gene_nas.tasks.task import Task

_FOLDS = 5
_ROUNDING = 1e-9


def choose_folds(flags: Flags, spec: SearchSpec, whole: Task, task: Task) -> tuple[Task, ...]:
    """Return the further folds of a new search, whose first is `task`."""
    races = PRESETS[spec.preset].races and not is_unstaged(flags)
    size = len(task.train) + len(task.validation or ())
    wanted = 1
    if races and spec.strategy.validates and size <= task.cross_validated_up_to:
        wanted = _FOLDS
    folds = further_folds(spec, flags.get("folds", wanted), whole, task)
    found = len(folds) + 1
    given = flags.choose("folds", found, f"for {size:,} {task.noun}s")
    if given > found and spec.validation:  # with none, the flag does not apply
        raise UserError(
            f"the {size:,} {task.noun}s give only {found} of {given} folds, if each is to validate on a share of "
            f"{spec.validation:.2g} that is not of one class alone: lower `folds`"
        )
    return folds


def further_folds(spec: SearchSpec, most: int, whole: Task, task: Task) -> tuple[Task, ...]:
    """Return the folds after `task`, so that there are at most so many in all."""
    if not (spec.validation and task.validation):
        return ()
    return tuple(islice(filter(_can_be_judged, _folds(spec, whole, task)), most - 1))


def _folds(spec: SearchSpec, whole: Task, task: Task) -> Iterator[Task]:
    for number in range(1, math.floor(1 / spec.validation + _ROUNDING)):
        fold = whole.split(spec.holdout or 0, spec.validation, fitted=task, fold=number)
        fold.test = None  # no search may see it
        yield fold


def _can_be_judged(fold: Task) -> bool:
    """A metric such as AUC has no value on one class alone, and nor would the mean over the folds have."""
    if not fold.validation:
        return False
    targets = fold.own_targets(fold.validation)
    return not fold.has_classes or targets is None or len(np.unique(targets)) > 1
