"""How good a search's choice was."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import scipy  # its `stats` loads on first use, which takes over a second

from gene_nas.errors import UserError, require_range
from gene_nas.evaluation.truth import Truth, load_truth
from gene_nas.scores import SCORES, Score
from gene_nas.search.outcome import Outcome
from gene_nas.search.ranking import at_epoch, merits
from gene_nas.storage.run_folder import RunFolder
from gene_nas.trial import Trial
from search_spaces import BUILT_IN

GENE_PARTS = {name: Score({name: -1}) for name in ("gene", "train_loss", "u_sgd")}
BESTS = {"selected_accuracy": max, "pool_best_accuracy": max, "regret": min}

_FEWEST_FOR_CORRELATION = 3


class Run(NamedTuple):
    path: Path
    space: str
    dataset: str
    outcome: Outcome


def evaluate(paths: Sequence[Path], truth_path: Path | None, epoch: int | None, dataset: str | None) -> dict[str, Any]:
    """The figures of each run under `runs`. Those of a single run are also at the top; several have an `aggregate`."""
    runs = [read_run(path, epoch) for path in paths]
    truth = truth_for(runs, truth_path, dataset)
    judged = [judge(run, truth) for run in runs]
    report = {
        "truth": {"dataset": truth.dataset, "split": truth.split, "epochs": truth.epochs, "source": truth.source},
        "selected_by": ", ".join(dict.fromkeys(run["selected_by"] for run in judged)),
        "epoch": epoch,
        "runs": judged,
    }
    if len(judged) == 1:
        return judged[0] | report
    return {"aggregate": {name: spread([run[name] for run in judged], best) for name, best in BESTS.items()}} | report


def spread(values: Sequence[float], best: Callable[[Sequence[float]], float]) -> dict[str, float]:
    """Of two runs or more."""
    return {"mean": statistics.fmean(values), "deviation": statistics.stdev(values), "best": best(values)}


def truth_for(runs: Sequence[Run], path: Path | None, dataset: str | None) -> Truth:
    """The accuracies of the runs' cells, on `dataset` or else on the runs' own."""
    for run in runs:
        _require_built_in(run.path, run.space)
    spaces, datasets = sorted({run.space for run in runs}), sorted({dataset or run.dataset for run in runs})
    for kind, names in (("spaces", spaces), ("data sets", datasets)):
        if len(names) > 1:
            raise UserError(f"the runs are on different {kind} ({', '.join(names)}): evaluate them apart")
    cells = {index for run in runs for index in run.outcome.trials}
    return load_truth(path, datasets[0], BUILT_IN[spaces[0]](), cells)


def _require_built_in(path: Path, space: str) -> None:
    if space not in BUILT_IN:
        raise UserError(f"{path} searched {space}, and only {' and '.join(BUILT_IN)} have known accuracies")


def read_run(path: Path, epoch: int | None = None) -> Run:
    folder = RunFolder(path)
    settings, summary = folder.read_record().settings, folder.read_summary()
    _require_built_in(path, settings.space)
    outcome = Outcome(settings.strategy, summary["pool_size"], folder.journal.lines(), summary["finished"])
    if not outcome.ranking():
        raise UserError(f"{path} has no scored, connected cell to select")
    if epoch is not None:
        require_range("epoch", epoch, 1)
        if epoch > (trained := len(outcome.ranking()[0].epochs)):
            raise UserError(f"{path} has no score for epoch {epoch}: it trained {trained} whole epochs")
        lines = [at_epoch(trial, epoch) for trial in outcome.lines]
        outcome = replace(outcome, strategy=replace(settings.strategy, score="gene"), lines=lines)
    return Run(path, settings.space, settings.dataset, outcome)


def judge(run: Run, truth: Truth) -> dict[str, Any]:
    """The run must have a cell to select."""
    selected, score, accuracy = run.outcome.ranking()[0], run.outcome.strategy.score, truth.accuracies
    if selected.index not in accuracy:
        raise UserError(f"the ground truth has no accuracy for cell {selected.index}, which {run.path} selected")
    known = [t for index, t in sorted(run.outcome.trials.items()) if index in accuracy and t.status != "over_limit"]
    best = max(known, key=lambda trial: accuracy[trial.index])
    scored = [trial for trial in known if trial.status == "ok"]
    criteria = (GENE_PARTS if SCORES[score].needs_training else {}) | {score: SCORES[score]}
    return {
        "run": str(run.path),
        "selected_by": score,
        "selected_index": selected.index,
        "selected_arch": selected.arch,
        "selected_accuracy": accuracy[selected.index],
        "selected_rank": 1 + sum(accuracy[trial.index] > accuracy[selected.index] for trial in known),
        "pool_best_index": best.index,
        "pool_best_accuracy": accuracy[best.index],
        "regret": accuracy[best.index] - accuracy[selected.index],
        "correlations": {name: correlations(scored, each, accuracy) for name, each in criteria.items()},
        "pool_size": run.outcome.pool_size,
        "cells_judged": len(known),
        "cells_scored": len(scored),
        "finished": run.outcome.finished,
    }


def correlations(trials: Sequence[Trial], criterion: Score, accuracy: Mapping[int, float]) -> dict[str, float | None]:
    """1 is a perfect ranking, whichever way the score points."""
    found, accuracies = merits(trials, criterion), [accuracy[trial.index] for trial in trials]
    defined = len(trials) >= _FEWEST_FOR_CORRELATION and len(set(found)) > 1 and len(set(accuracies)) > 1
    tests = {"spearman": scipy.stats.spearmanr, "kendall": scipy.stats.kendalltau}
    return {name: float(test(found, accuracies).statistic) if defined else None for name, test in tests.items()}
