"""What the paper's own search selected, beside the paper's figures and our default search of the same pool.

It reads the three run folders in results/paper, and prints their tables and draws Gene against the true error:

    python -m benchmarks.paper_search --truth TABLES/nb201/table.csv > results/paper/tables.md
"""

import argparse
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from benchmarks.bench import Table
from gene_nas.evaluation.benchmark.paper import PUBLISHED
from gene_nas.evaluation.regret import correlations, judge, read_run, search_pool
from gene_nas.evaluation.truth import Truth, truths_for
from gene_nas.scores import SCORES
from gene_nas.search.result import RunState

_FOLDER = Path("results/paper")
_SEARCH, _EXACT, _DEFAULT = (_FOLDER / name for name in ("search", "exact", "default"))
_EPOCHS = 1, 2


def selections(truth: Truth) -> Table:
    """The cell that each score selects. All are judged against the whole pool, which the default search measured."""
    default = judge(read_run(_DEFAULT), truth)
    best = default["pool_best_accuracy"]

    def row(name: str, index: int, published: str = "") -> list[Any]:
        accuracy = truth.accuracies[index]
        return [name, index, f"{accuracy:.2f}", f"{best - accuracy:.2f}", published]

    rows = []
    for epoch, (mean, deviation, _) in zip(_EPOCHS, _published_genes(), strict=True):
        ranking = read_run(_SEARCH, epoch).ranking()
        rows.append(row(f"Gene_{epoch}", ranking[0].index, f"{mean:.2f} ± {deviation:.2f}"))
        rows.append(row(f"L_S alone, after epoch {epoch}", min(ranking, key=lambda t: t.train_loss or 0).index))
    rows.append(row(f"The default search, `{default['selected_by']}`", default["selected_index"]))
    largest = max(read_run(_SEARCH).ranking(), key=lambda trial: trial.macs or 0)
    rows.append(row("The most multiply-adds", largest.index))
    rows.append(row("The pool's best", default["pool_best_index"]))
    return Table("The selected cell", ["by", "cell", "accuracy", "regret", "the paper's mean of four runs"], rows)


def _published_genes() -> list[tuple[Any, ...]]:
    return [PUBLISHED[name]["cifar10"] for name in ("Gene, 1 epoch", "Gene, 2 epochs")]


def orderings(truth: Truth) -> Table:
    """How well Gene and its parts order the trained cells, beside their size, which needs no training."""
    judged = [judge(read_run(_SEARCH, epoch), truth) for epoch in _EPOCHS]
    rows = [
        [label, *(f"{run['correlations'][name][test]:.2f}" for run in judged for test in ("spearman", "kendall"))]
        for name, label in (("gene", "Gene"), ("train_loss", "L_S"), ("u_sgd", "U_sgd"))
    ]
    by_size = correlations(list(read_run(_SEARCH).trials.values()), SCORES["flops"], truth.accuracies)
    rows.append(["Multiply-adds", *(f"{by_size[test]:.2f}" for _ in _EPOCHS for test in ("spearman", "kendall"))])
    header = ["", *(f"{test}, epoch {epoch}" for epoch in _EPOCHS for test in ("Spearman", "Kendall"))]
    return Table(f"Rank correlation with the accuracy, over {judged[0]['cells_scored']} cells", header, rows)


def probe_errors() -> Table:
    """Sparse probes against exact ones. The two values of L_S show whether the trainings were the same."""
    sparse, rows = RunState.read(_SEARCH).trials, []
    for exact in RunState.read(_EXACT).ranking():
        both = sparse[exact.index].epochs, exact.epochs
        errors = (f"{found.u_sgd / true.u_sgd - 1:+.1%}" for found, true in zip(*both, strict=True))
        losses, genes = ([f"{getattr(each[-1], name):.4f}" for each in both] for name in ("train_loss", "gene"))
        rows.append([exact.index, *losses, *genes, *errors])
    errors_at = (f"error of U_sgd, epoch {epoch}" for epoch in _EPOCHS)
    header = ["cell", "L_S, sparse", "L_S, exact", "Gene_2, sparse", "Gene_2, exact", *errors_at]
    return Table("Sparse probes against a probe at every step", header, rows)


def plot(truth: Truth, path: Path) -> None:
    """Draw each cell's true error against its Gene, and against L_S alone, after the last epoch."""
    ranking = read_run(_SEARCH).ranking()
    errors = [100 - truth.accuracies[trial.index] for trial in ranking]
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, (name, label) in zip(panels, (("gene", "Gene_2"), ("train_loss", "L_S alone")), strict=True):
        values = [trial.value(name) or 0 for trial in ranking]
        lowest = values.index(min(values))
        axes.scatter(values, errors, s=16, alpha=0.7, label="a cell")
        axes.scatter(values[lowest], errors[lowest], s=110, fc="none", ec="crimson", lw=1.5, label="the selected one")
        axes.set_xlabel(label)
    panels[0].set(xscale="log", yscale="log", ylabel="test error after 200 epochs, %")
    for axis in (panels[0].xaxis, panels[0].yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 5, 7)))
        axis.set_major_formatter("{x:g}")
    panels[0].minorticks_off()
    panels[0].legend(frameon=False)
    with rc_context({"svg.hashsalt": "gene-nas", "svg.fonttype": "none"}):  # the same run gives the same file
        figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.paper_search", description=__doc__)
    parser.add_argument("--truth", type=Path, required=True, help="the accuracies of NAS-Bench-201")
    (truth,) = truths_for([search_pool(read_run(_DEFAULT))], parser.parse_args().truth, None)
    search = RunState.read(_SEARCH)
    print(f"# The paper's search on CIFAR-10, seed {search.settings.seed}\n")
    if not search.finished:
        print(f"**The search is unfinished: {len(search.trials)} of {search.pool_size} cells are done.**\n")
    print(selections(truth), orderings(truth), probe_errors(), sep="\n")
    plot(truth, _FOLDER / "gene.svg")
    print("![The true error of each cell, against its Gene and against L_S alone](gene.svg)")


if __name__ == "__main__":
    main()
