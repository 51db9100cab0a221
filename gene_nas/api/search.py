"""A whole search in one call, its plan, and the score of one candidate."""

from collections.abc import Callable, Mapping
from typing import Any

from gene_nas.planning import search
from gene_nas.planning.data import DataLike
from gene_nas.planning.flags import Flags
from gene_nas.planning.own_metrics import ScoreLike
from gene_nas.planning.search_plan import SearchPlan
from gene_nas.planning.spaces import SpaceLike
from gene_nas.search.result import SearchResult
from gene_nas.spec.flags import takes_flags
from gene_nas.spec.search import SEARCH_OPTIONS
from gene_nas.trial import Trial


@takes_flags(SEARCH_OPTIONS)
def run_search(
    space: SpaceLike | None = None,
    dataset: DataLike | None = None,
    *,
    on_trial: Callable[[Trial], object] | None = None,
    **flags: Any,
) -> SearchResult:
    """Draw candidates from a space, train them on a task, and rank them. The same call resumes.

    It warns if no candidate does better than a constant prediction, or if most of the trained ones failed.

    Args:
        space: A function `build(trial)` or `build(trial, task)` that returns a model or `(model, optimiser)`; a mapping
            from names to factories; a `SearchSpace`; a built-in name; or `file.py:name`.
        dataset: A `Task`; a data frame, with `target`; a pair of inputs and targets; a `Dataset` or a `DataLoader`; a
            built-in name; a path; or `file.py:name`.
        on_trial: A function that is given each new trial as it ends a stage, failed ones too.
        flags: Any flag of `gene-nas search` in docs/reference/cli.md, with underscores, as in `max_params=60000`. One
            that is left out is taken from the run in `out` if there is one, and else from the preset, fitted to the
            data. Those below also take objects.

    Keyword Args:
        test: A table's own test rows, as a file or a data frame.
        score: What selects: a name, a `Metric`, a `Score`, or `function(model, inputs, targets)` of the trained model,
            where higher is better.
        screen: What picks the finalists before any training, in the same forms.
        sampler: A name, or a `Sampler`.
        limits: The most that a candidate may have of any measurements, each given as a name, a function or a `Metric`.
        front: A measurement in the same forms, whose whole trade-off with the score is searched for.
        latency: A CSV file, `file.py:name`, or a `function(onnx_path, candidate)` that returns milliseconds.
        cells: A file, or a list of strings, numbers or mappings of choices, to train exactly these. With `samples`,
            so many are drawn from them, and searched with the preset's stages.

    Returns:
        A list of the trials that were scored in full, best first, with the others as attributes.

    Raises:
        ValueError: If an argument is mistaken or cannot apply, or no candidate can be selected. The message names the
            cause.

    >>> import tempfile, torch
    >>> inputs = torch.randn(200, 4)
    >>> def build(trial):
    ...     width = trial.suggest_categorical("width", [4, 16])
    ...     return torch.nn.Sequential(torch.nn.Linear(4, width), torch.nn.ReLU(), torch.nn.Linear(width, 2))
    >>> with tempfile.TemporaryDirectory() as out:
    ...     result = run_search(build, (inputs, inputs[:, 0] > 0), steps=50, workers=1, out=out)
    >>> sorted(trial.params["width"] for trial in result)
    [4, 16]
    """
    return plan_search(space, dataset, **flags).run(on_trial)


@takes_flags(SEARCH_OPTIONS)
def plan_search(space: SpaceLike | None = None, dataset: DataLike | None = None, **flags: Any) -> SearchPlan:
    """Load and check all that `run_search` would with these arguments, and write nothing.

    >>> plan = plan_search(samples=8)
    >>> plan.spec.space, plan.spec.strategy.score, plan.spec.holdout
    ('convnet', 'validation-loss', 0.2)
    """
    return search.plan(Flags(SEARCH_OPTIONS, flags | {"space": space, "dataset": dataset}))


def score_candidate(
    candidate: str | int | Mapping[str, Any],
    space: SpaceLike | None = None,
    dataset: DataLike | None = None,
    *,
    score: ScoreLike = "gene",
    on_plan: Callable[[SearchPlan], object] | None = None,
    **options: Any,
) -> Trial:
    """Measure one candidate as a search would if it passed every stage. Nothing is written.

    Args:
        candidate: Its string, its number, or a mapping of its choices.
        space: As for `run_search`, but on images the default is `nb201`.
        dataset: As for `run_search`.
        score: As for `run_search`.
        on_plan: A function that is given the plan of that search, before the measurement.
        options: The arguments of `run_search` for the data, the recipe, the seed and the device.

    Returns:
        Its trial. If it failed, that has the `reason` and no `score`.

    >>> score_candidate(6111, score="params").score
    1073466
    """
    given = options | {"space": space, "dataset": dataset, "score": score, "cells": [candidate]}
    plan = search.plan_one(Flags(SEARCH_OPTIONS, given))
    if on_plan:
        on_plan(plan)
    return plan.measure_first()
