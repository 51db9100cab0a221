"""The table behind the weight of `consensus`. It reads stored scores alone."""

import argparse
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.bench import Table
from benchmarks.cells import NUMBERED, SPACE
from gene_nas.errors import UserError
from gene_nas.evaluation.benchmark.pools import resample
from gene_nas.evaluation.regret import correlations
from gene_nas.evaluation.truth import load_truth
from gene_nas.scores import SCORES, Score
from gene_nas.search.catalogue import metrics_for
from gene_nas.search.ranking import merits
from gene_nas.search.worker import unmeasured
from gene_nas.storage.score_folder import JobKind, ScoreFolder
from gene_nas.trial import Trial

_GROUPS, _POOL = 4000, 100
_CONSENSUS_WEIGHTS = (0, 0.25, 0.5, 0.75, 1, 1.5)
_DATASETS = ("cifar10", "cifar100")
_CONSENSUS = SCORES["consensus"]


def _even_trials(folder: ScoreFolder, *kinds: JobKind) -> list[Trial]:
    """Return the even cells that all these journals have. Where two measure the same, the last one's value is kept."""
    journals = [folder.trials(kind) for kind in kinds]
    cells = [index for index in sorted(journals[0]) if index % 2 == 0 and all(index in each for each in journals)]
    merged = {i: {name: value for each in journals for name, value in each[i].measures.items()} for i in cells}
    return [replace(journals[-1][index], measures=measures) for index, measures in merged.items()]


def _regret(trials: list[Trial], truth: Mapping[int, float], score: Score, size: int) -> str:
    """Return the mean regret within random groups of `size`."""
    groups = resample(range(len(trials)), size, _GROUPS)
    accuracy = np.array([truth[trial.index] for trial in trials])[groups]
    first = np.argsort(-merits(trials, score)[groups], axis=1, kind="stable")[:, :1]
    return f"{(accuracy.max(1) - np.take_along_axis(accuracy, first, 1).max(1)).mean():.2f}"


def _weighted(name: str, weight: float, base: Score) -> Score:
    return replace(base, weights={k: w for k, w in {**base.weights, name: -weight}.items() if w})


def consensus_table(scores: Path, truth_path: Path | None) -> Table:
    """Compare the weights of `consensus`, measured on CIFAR-10 and judged by both data sets' accuracies."""
    measured = _even_trials(
        ScoreFolder(scores / "cifar10"), *(JobKind(0, metric.name) for metric in metrics_for(_CONSENSUS.weights))
    )
    trials = [
        replace(trial, macs=unmeasured(NUMBERED, trial.index, SPACE.arch(trial.index), 10, None).macs)
        for trial in measured
    ]
    criteria = [*(_weighted("gradient_norm", w, _CONSENSUS) for w in _CONSENSUS_WEIGHTS), SCORES["az-nas"]]
    rows = []
    for dataset in _DATASETS:
        truth = load_truth(truth_path, dataset, SPACE, {trial.index for trial in trials}).accuracies
        rows.append([dataset, "spearman", *(f"{correlations(trials, c, truth)['spearman']:.3f}" for c in criteria)])
        rows.append([dataset, "regret", *(_regret(trials, truth, c, _POOL) for c in criteria)])
    title = f"consensus on {len(trials)} even cells, by the gradient norm's weight"
    return Table(title, ["judged by", "figure", *map(str, _CONSENSUS_WEIGHTS), "az-nas"], rows)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.consensus", description=__doc__)
    parser.add_argument("--scores", type=Path, default=Path("results/tuning/consensus"))
    parser.add_argument("--truth", type=Path, help="as for gene-nas evaluate")
    options = parser.parse_args()
    try:
        print(consensus_table(options.scores, options.truth))
    except UserError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
