"""How good a search's choice was, by a ground truth."""

import os
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import scipy  # its `stats` loads on first use, which takes over a second

from gene_nas import scores
from gene_nas.errors import UserError, require_range
from gene_nas.evaluation.own_truth import TruthLike
from gene_nas.evaluation.truth import Pool, Truth, stored_benchmark, truths_for
from gene_nas.scores import Score
from gene_nas.search.ranking import at_epoch, expected, merits
from gene_nas.search.result import RunState
from gene_nas.spec import Strategy
from gene_nas.storage.training_folder import TrainingFolder, TrainingRecord
from gene_nas.trial import Trial
from search_spaces import SearchSpace

GENE_PARTS = {name: Score({name: -1}) for name in scores.GENE_PARTS}
BESTS = {"selected_accuracy": max, "pool_best_accuracy": max, "regret": min}
BOTH_HALVES = "selected_accuracy_all_test_images"  # the paper's measure on CIFAR-100

_FEWEST_FOR_CORRELATION = 3


class Result(Protocol):
    """A `SearchResult` or a `TrainingResult`."""

    @property
    def path(self) -> Path:
        """Its folder."""


RunLike = str | os.PathLike[str] | Result


def evaluate_runs(
    runs: RunLike | Iterable[RunLike],
    truth: TruthLike | None = None,
    *,
    epoch: int | None = None,
    dataset: str | None = None,
) -> dict[str, Any]:
    """Judge what searches selected by the true accuracies of their candidates.

    Args:
        runs: One or several folders, or results of `run_search` or `train_model`. One named twice counts once.
        truth: A mapping or a function from a candidate's string to its true accuracy, of which more is better; an
            object with `accuracy(arch)`; `file.py:name` of one of these; a CSV file; or a NATS-Bench folder. The
            default fetches the benchmark's public table.
        epoch: Judge the choice that Gene would have made after this epoch.
        dataset: Whose accuracies to take from a benchmark. The default is the runs' own data set.

    Returns:
        What `gene-nas evaluate --json` prints. Each search's figures are under `runs`. Those of a single search are
        also at the top, and several have an `aggregate`. Each training's true accuracy is under `trainings`.

    Raises:
        ValueError: If a run has nothing to select, or the truth cannot be read or lacks a selected candidate.

    >>> figures = evaluate_runs("run", {"small": 91.0, "large": 93.5})  # doctest: +SKIP
    >>> figures["selected_arch"], figures["regret"]  # doctest: +SKIP
    ('small', 2.5)
    """
    paths = list(distinct_folders(runs))
    trainings = {path: TrainingFolder(path).read_record() for path in paths if TrainingFolder(path).is_started}
    searches = [read_run(path, epoch) for path in paths if path not in trainings]
    pools = [*map(search_pool, searches), *(training_pool(path, record) for path, record in trainings.items())]
    truths = dict(zip((pool.path for pool in pools), truths_for(pools, truth, dataset), strict=True))
    judged, first = [judge(run, truths[run.path]) for run in searches], truths[paths[0]]
    figures: dict[str, Any] = {
        "truth": {"dataset": first.dataset, "split": first.split, "epochs": first.epochs, "source": first.source},
        "selected_by": ", ".join(dict.fromkeys(run["selected_by"] for run in judged)),
        "epoch": epoch,
        "runs": judged,
    }
    if first.is_half:
        figures["half_of_test_images"] = True
    if trainings:
        figures["trainings"] = [judge_training(path, record, truths[path]) for path, record in trainings.items()]
    if len(judged) > 1:
        figures["aggregate"] = {name: spread([run[name] for run in judged], best) for name, best in BESTS.items()}
        if all(BOTH_HALVES in run for run in judged):
            figures["aggregate"][BOTH_HALVES] = spread([run[BOTH_HALVES] for run in judged], max)
    return judged[0] | figures if len(judged) == 1 else figures


def distinct_folders(runs: Any) -> dict[Path, Any]:
    """Return each folder once, as it was first spelt, with the argument that named it."""
    is_one = isinstance(runs, str | os.PathLike) or hasattr(runs, "path") or not isinstance(runs, Iterable)
    folders: dict[Path, tuple[Path, Any]] = {}
    for run in [runs] if is_one else runs:
        if not (isinstance(run, str | os.PathLike) or hasattr(run, "path")):
            raise UserError(f"`runs` takes folders and results of run_search or train_model, not {type(run).__name__}")
        path = Path(getattr(run, "path", run)).expanduser()
        folders.setdefault(path.resolve(), (path, run))
    if not folders:
        raise UserError("`runs` is empty: give a folder, or a result of run_search or train_model")
    return dict(folders.values())


def read_run(path: Path, epoch: int | None = None) -> RunState:
    """Read a run that has a candidate to select. With `epoch`, it is ranked by Gene after that epoch."""
    run = RunState.read(path)
    if not run.ranking():
        cause = run.why_none() if run.finished else "it is unfinished, and has scored none in full"
        raise UserError(f"{path} has no {run.noun} to select: {cause}")
    if epoch is None:
        return run
    require_range("epoch", epoch, 1)
    trained = min(len(trial.epochs) for trial in run.trials.values() if trial.status == "ok")
    if epoch > trained:
        raise UserError(f"{path} has no score for epoch {epoch}: it measured Gene after {trained} whole epochs")
    record = replace(run.record, settings=replace(run.settings, strategy=replace(run.strategy, score="gene")))
    return RunState(path, record, (at_epoch(trial, epoch) for trial in run.trials.values()), run.planned, run.finished)


def search_pool(run: RunState) -> Pool:
    """Return the candidates of a search, as a ground truth is asked about them."""
    archs = {index: trial.arch for index, trial in run.trials.items()}
    return Pool(run.path, run.settings.space, run.settings.dataset, archs)


def training_pool(path: Path, record: TrainingRecord) -> Pool:
    """Return the one candidate of a training, as a ground truth is asked about it."""
    space = record.settings["space"] or "your own space"
    arch = record.settings["arch"]
    benchmark = stored_benchmark(space)
    index = benchmark.index(arch) if benchmark else 0
    return Pool(path, space, record.settings["dataset"] or "your own data", {index: arch})


def judge(run: RunState, truth: Truth) -> dict[str, Any]:
    """Return the accuracy, regret and rank correlations of a run that has a candidate to select."""
    selected, accuracy = run.ranking()[0], truth.accuracies
    if selected.index not in accuracy:
        spelling = "" if selected.arch in run.name(selected) else f" ({selected.arch})"
        covered = sum(index in accuracy for index in run.trials)
        raise UserError(
            f"the ground truth has no accuracy for {run.name(selected)}, which {run.path} selected{spelling}. It "
            f"covers {covered:,} of that run's {len(run.trials):,} {run.noun}s. Give a fuller `truth`, or draw a new "
            "search's pool from its table, with that file as `cells` and a number of `samples`"
        )
    known = [t for index, t in sorted(run.trials.items()) if index in accuracy and _fits(t, run.strategy)]
    best = max(known, key=lambda trial: accuracy[trial.index])
    scored = [trial for trial in known if trial.status == "ok"]
    compared = ({} if selected.gene is None else GENE_PARTS) | {run.strategy.score: run.score}
    return {
        "run": str(run.path),
        "selected_by": run.strategy.score,
        "selected_index": selected.index,
        "selected_arch": selected.arch,
        "selected_accuracy": accuracy[selected.index],
        **({BOTH_HALVES: truth.both_halves[selected.index]} if selected.index in truth.both_halves else {}),
        "selected_rank": 1 + sum(accuracy[trial.index] > accuracy[selected.index] for trial in known),
        "pool_best_index": best.index,
        "pool_best_accuracy": accuracy[best.index],
        "regret": accuracy[best.index] - accuracy[selected.index],
        "correlations": {name: correlations(scored, score, accuracy) for name, score in compared.items()},
        "limits": run.strategy.all_limits,
        "cells_over_limit": sum(not _fits(trial, run.strategy) for trial in run.trials.values()),
        "pool_size": run.pool_size,
        "cells_judged": len(known),
        "cells_scored": len(scored),
        "finished": run.finished,
    }


def _fits(trial: Trial, strategy: Strategy) -> bool:
    """Return whether a candidate is within a search's limits, as far as its measurements and estimates tell."""
    if trial.status == "over_limit":
        return False
    for name, most in strategy.all_limits.items():
        value = expected(trial, name)
        if value is None and trial.status == "failed":
            return False
        if value is not None and value > most:
            return False
    return True


def judge_training(path: Path, record: TrainingRecord, truth: Truth) -> dict[str, Any]:
    """Return a trained candidate's true accuracy, beside the one that its own test gave."""
    ((index, arch),) = training_pool(path, record).archs.items()
    if index not in truth.accuracies:
        raise UserError(f"the ground truth has no accuracy for {arch}, which {path} trained")
    tested = (record.result or {}).get("accuracy")
    return {"training": str(path), "arch": arch, "true_accuracy": truth.accuracies[index], "test_accuracy": tested}


def reachable(space: SearchSpace, cells: Iterable[int]) -> list[int]:
    """Return those cells that published rank correlations cover: all, unless the space has `is_reachable`.

    >>> len(reachable(stored_benchmark("nb201"), range(15_625)))
    9445
    """
    is_reachable = getattr(space, "is_reachable", None)
    return [index for index in cells if is_reachable is None or is_reachable(space.arch(index))]


def spread(values: Sequence[float], best: Callable[[Sequence[float]], float]) -> dict[str, float]:
    """Return the mean, the sample deviation and the best of two or more values."""
    return {"mean": statistics.fmean(values), "deviation": statistics.stdev(values), "best": best(values)}


def correlations(trials: Sequence[Trial], score: Score, accuracy: Mapping[int, float]) -> dict[str, float | None]:
    """Return a score's rank correlations with the accuracy. 1 is a perfect ranking, whichever way the score points."""
    values, accuracies = merits(trials, score), [accuracy[trial.index] for trial in trials]
    defined = len(trials) >= _FEWEST_FOR_CORRELATION and len(set(values)) > 1 and len(set(accuracies)) > 1
    tests = {"spearman": scipy.stats.spearmanr, "kendall": scipy.stats.kendalltau}
    return {name: float(test(values, accuracies).statistic) if defined else None for name, test in tests.items()}
