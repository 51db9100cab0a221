"""A whole search in one call, and the score of one candidate. The commands add only their flags and their display."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from gene_nas.executors.protocol import InProcess
from gene_nas.planning.datasets import DataLike
from gene_nas.planning.own_metrics import ScoreLike
from gene_nas.planning.search import SearchPlan, plan_search
from gene_nas.planning.spaces import PathLike, SpaceLike
from gene_nas.search.cell_list import Cells
from gene_nas.search.pool import settle_precision
from gene_nas.search.ranking import with_scores
from gene_nas.search.result import SearchResult
from gene_nas.search.runner import StageProgress
from gene_nas.search.samplers import Sampler
from gene_nas.search.worker import Worker
from gene_nas.trial import Trial


def run_search(
    space: SpaceLike | None = None,
    dataset: DataLike | None = None,
    *,
    data_dir: PathLike | None = None,
    target: str | None = None,
    out: PathLike | None = None,
    preset: str | None = None,
    samples: int | None = None,
    cells: Cells | None = None,
    seed: int | None = None,
    train_seed: int | None = None,
    score: ScoreLike | None = None,
    screen: ScoreLike | None = None,
    metric: str | None = None,
    finalists: int | None = None,
    halvings: int | None = None,
    no_stages: bool | None = None,
    repeats: int | None = None,
    sampler: str | Sampler | None = None,
    generations: int | None = None,
    population: int | None = None,
    max_params: int | None = None,
    max_macs: int | None = None,
    max_latency_ms: float | None = None,
    limits: Mapping[Any, float] | None = None,
    holdout: float | None = None,
    validation_share: float | None = None,
    time_budget: float | None = None,
    workers: int | None = None,
    device: str | None = None,
    threads: int | None = None,
    workers_per_gpu: int | None = None,
    ray_address: str | None = None,
    timeout: float | None = None,
    resolution: int | None = None,
    channels: int | None = None,
    cells_per_stage: int | None = None,
    init: str | None = None,
    epochs: int | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    augment: bool | None = None,
    flip: bool | None = None,
    lr: float | None = None,
    warmup_steps: int | None = None,
    decay: str | None = None,
    momentum: float | None = None,
    weight_decay: float | None = None,
    precision: str | None = None,
    class_weights: bool | None = None,
    probe_size: int | None = None,
    probe_gradients: int | None = None,
    probe_schedule: str | None = None,
    probe_growth: float | None = None,
    probe_tolerance: float | None = None,
    on_trial: Callable[[Trial], object] | None = None,
) -> SearchResult:
    """Draw candidates from a space, train them on a task, and rank them. The same call resumes.

    Every argument is a flag of `gene-nas search`, which docs/reference/cli.md describes. One that is left out is taken
    from the run in `out` if there is one, and else from the preset, fitted to the data. It warns if no candidate does
    better than a constant prediction, or if most of the trained ones failed.

    Args:
        space: A function `build(trial)` or `build(trial, task)` that returns a model or `(model, optimiser)`; a mapping
            from names to factories; a `SearchSpace`; a built-in name; or `file.py:name`.
        dataset: A `Task`; a data frame, with `target`; a pair of inputs and targets; a `Dataset` or a `DataLoader`; a
            built-in name; a path; or `file.py:name`.
        score: What selects: a name, a `Metric`, a `Score`, or `function(model, inputs, targets)` of the trained model,
            where higher is better.
        screen: What picks the finalists before any training, in the same forms.
        sampler: A name, or a `Sampler`.
        limits: The most that a candidate may have of any measurements, each given as a name, a function or a `Metric`.
        cells: A file, or a list of strings, numbers or mappings of choices, to train exactly these. With `samples`,
            so many are drawn from them, and searched with the preset's stages.
        on_trial: A function that is given each new trial as it ends a stage, failed ones too.

    Returns:
        A list of the trials that were scored in full, best first, with the others as attributes.

    Raises:
        ValueError: If an argument is mistaken, or no candidate can be selected. The message names the cause.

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
    options = dict(locals())
    del options["on_trial"]

    def watch(trials: Iterable[Trial], _: StageProgress) -> Iterator[Trial]:
        for trial in trials:
            yield trial
            if on_trial:
                on_trial(replace(trial, checkpoint=None))

    state = plan_search(options).run(watch)
    result = SearchResult(state, space, dataset)
    for alarm in state.alarms():
        warnings.warn(alarm, stacklevel=2)
    return result


def score_candidate(
    candidate: str | int | Mapping[str, Any],
    space: SpaceLike | None = None,
    dataset: DataLike | None = None,
    *,
    score: ScoreLike = "gene",
    **options: Any,
) -> Trial:
    """Measure one candidate as a search would if it passed every stage. Nothing is written.

    Args:
        candidate: Its string, its number, or a mapping of its choices.
        space: As for `run_search`.
        dataset: As for `run_search`.
        score: As for `run_search`.
        options: The arguments of `run_search` for the data, the recipe, the seed and the device.

    Returns:
        Its trial. If it failed, that has the `reason` and no `score`.

    >>> score_candidate(6111, score="params").score
    1073466
    """
    return measure_candidate(plan_candidate(candidate, options | {"space": space, "dataset": dataset, "score": score}))


def plan_candidate(candidate: str | int | Mapping[str, Any], options: Mapping[str, Any]) -> SearchPlan:
    """Plan a search of this one candidate, which no run folder affects."""
    return plan_search({**options, "cells": [candidate]}, resumes=False)


def measure_candidate(plan: SearchPlan) -> Trial:
    """Measure the plan's one candidate in this process."""
    problem, settings, placement = plan.problem, plan.settings, plan.placement
    settings.recipe.require_probe_fits(len(problem.task.train))
    executor = InProcess(partial(Worker, problem.space, problem.task, placement.device, placement.threads))
    recipe = replace(settings.recipe, precision=settle_precision(settings.recipe.precision, executor.workers))
    arch, score = problem.space.canonical(settings.cells[0]), settings.strategy.score_named(settings.strategy.score)
    candidate = Trial(index=problem.space.index(arch) or 0, arch=arch, status="ok")
    job = problem.job(replace(settings, recipe=recipe), candidate, score.weights, None if score.needs_training else 0)
    (trial,) = executor.run([replace(job, takes_fingerprint=False)])
    return trial if score.sums_ranks else with_scores([trial], score)[0]
