"""Knowing the user's own space again by what it builds, wherever its code lies and however that is written."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np

from gene_nas.errors import UserError
from gene_nas.executors.protocol import Executor
from gene_nas.recipe import Recipe
from gene_nas.training.behaviour import Behaviour, Inspected
from gene_nas.trial import Job
from search_spaces import BUILT_IN, SearchSpace
from search_spaces.family import ModelFamily

Signature = dict[str, Any]

_MOST_NETWORKS = 32  # of a space that is not a family, which has all its models tried
_TOLERANCE = 1e-3  # another processor rounds differently


def is_built_in(space: SearchSpace) -> bool:
    return type(space) in BUILT_IN.values()


def space_signature(space: SearchSpace, recipe: Recipe, workers: Callable[[], Executor]) -> Signature | None:
    """The behaviour of each network tried, or None for one that fails. It may hang or crash, so workers run it."""
    if is_built_in(space):
        return None
    count = len(space) if isinstance(space, ModelFamily) else min(len(space), _MOST_NETWORKS)
    indices = sorted(random.Random(0).sample(range(len(space)), count))
    jobs = [Job(index, space.arch(index), recipe, 0, inspect=True) for index in indices]
    found = {trial.index: trial.behaviour for trial in workers().run(jobs) if isinstance(trial, Inspected)}
    return {"size": len(space), "networks": {job.arch: found.get(job.index) for job in jobs}}


def require_same_space(new: Signature | None, old: Signature | None) -> None:
    """A network that could not be built before may have been mended."""
    if new and old and (change := _change(new, old)):
        raise UserError(f"the run was started on another space: {change}. Restore it, or give a new --out")


def _change(new: Signature, old: Signature) -> str | None:
    if new["size"] != old["size"]:
        return f"it had {old['size']:,} architectures and now has {new['size']:,}"
    for (arch, now), (former, before) in zip(new["networks"].items(), old["networks"].items(), strict=False):
        if arch != former:
            return f"{arch!r} stands where {former!r} stood"
        if before and not now:
            return f"{arch!r} no longer runs"
        if before and differs(now, before):
            return f"{arch!r} has other layers, weights or outputs"
    return None


def differs(now: Behaviour, before: Behaviour) -> bool:
    return now["layers"] != before["layers"] or not _close(now["outputs"], before["outputs"])


def _close(now: list[float], before: list[float]) -> bool:
    return len(now) == len(before) and np.allclose(now, before, rtol=0, atol=_TOLERANCE * max(map(abs, before)))
