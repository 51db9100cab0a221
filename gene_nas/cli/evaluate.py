"""`gene-nas evaluate`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from gene_nas.cli.options import Json, Truth, dataset_name


def evaluate(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Run folders.")],
    truth: Truth = None,
    epoch: Annotated[int | None, Option(metavar="K", help="Judge the choice by Gene after epoch K.")] = None,
    dataset: Annotated[
        str | None,
        Option(
            metavar="cifar10|cifar100|imagenet16-120",
            callback=dataset_name,
            help="Whose accuracies to use. [default: the run's]",
        ),
    ] = None,
    json: Json = False,
) -> None:
    """Look up the true accuracy of the cell that a run selected."""
    from gene_nas.cli import display
    from gene_nas.evaluation import regret

    report = regret.evaluate(runs, truth, epoch, dataset)
    if json:
        display.print_json(report)
    else:
        _print_evaluation(report)


def _print_evaluation(report: dict[str, Any]) -> None:
    from gene_nas.cli.display import label, print_table

    truth, runs = report["truth"], report["runs"]
    print(f"Truth: {truth['dataset']} {truth['split']} accuracy after {truth['epochs']} epochs ({truth['source']})")
    print(f"Selected by {report['selected_by']}" + (f" after epoch {report['epoch']}\n" if report["epoch"] else "\n"))
    figures = ("selected_accuracy", "pool_best_accuracy", "regret")
    rows = [
        (run["run"], *(f"{run[name]:.2f}" for name in figures), run["selected_index"],
         f"{run['selected_rank']} of {run['cells_judged']}")
        for run in runs
    ]  # fmt: skip
    if "aggregate" in report:
        for statistic in ("mean", "deviation", "best"):
            rows.append((statistic, *(f"{report['aggregate'][name][statistic]:.2f}" for name in figures)))
    print_table(("run", "accuracy", "pool's best", "regret", "selected cell", "true rank"), rows, text="run")
    print("\nSpearman / Kendall correlation with accuracy, over the cells scored in full; 1 is a perfect ranking")
    scores = list(dict.fromkeys(score for run in runs for score in run["correlations"]))
    rows = [
        (run["run"], run["cells_scored"], *(_pair(run["correlations"].get(score, {})) for score in scores))
        for run in runs
    ]
    print_table(("run", "cells", *(label(score) for score in scores)), rows, text="run")
    for run in runs:
        if run["cells_judged"] < run["pool_size"] or not run["finished"]:
            cause = "the rest have no accuracy, or took no part" if run["finished"] else "the run is unfinished"
            print(f"\n{run['run']}: these figures cover {run['cells_judged']} of {run['pool_size']} cells; {cause}.")


def _pair(correlations: dict[str, float | None]) -> str:
    return " / ".join("undefined" if value is None else f"{value:.2f}" for value in correlations.values())
