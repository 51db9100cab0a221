"""`gene-nas evaluate`."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from gene_nas.cli.options import Json, dataset_name

_BOTH_HALVES = "selected_accuracy_all_test_images"


def evaluate(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Folders of searches or trainings.")],
    truth: Annotated[
        Path | None,
        Option(metavar="PATH", help="A NATS-Bench folder, a CSV or file.py:name. [default: fetch the public table]"),
    ] = None,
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
    """Look up the true accuracy of the candidate that a search selected."""
    from gene_nas import evaluate_runs
    from gene_nas.cli.display import print_json, say
    from gene_nas.evaluation.truth import Truth

    figures = evaluate_runs(runs, truth, epoch=epoch, dataset=dataset)
    if json:
        print_json(figures)
        return
    source = Truth(accuracies={}, **figures["truth"])
    say(f"Truth: {source.describe()}")
    if figures["runs"]:
        _print_regrets(figures, source.text)
        if figures.get("half_of_test_images"):
            _print_both_halves(figures)
        _print_correlations(figures["runs"])
        _print_coverage(figures["runs"])
    for training in figures.get("trainings", ()):
        _print_training(training, source.text)
    command = ["gene-nas", "report", *map(str, runs)]
    if truth:
        command += ["--truth", str(truth)]
    if dataset:
        command += ["--dataset", dataset]
    print(f"\nNext: {shlex.join(command)}")


def _print_training(training: dict[str, Any], text: Callable[[float], str]) -> None:
    from gene_nas.cli.display import say

    line = f"\n{training['training']}: the true accuracy of {training['arch']} is {text(training['true_accuracy'])}"
    if training["test_accuracy"] is not None:
        line += f", and its own test gave {training['test_accuracy']:.2f}%"
    say(line)


def _print_regrets(figures: dict[str, Any], text: Callable[[float], str]) -> None:
    from gene_nas.cli.display import print_table, say

    say(f"Selected by {figures['selected_by']}" + (f" after epoch {figures['epoch']}\n" if figures["epoch"] else "\n"))
    names = ("selected_accuracy", "pool_best_accuracy", "regret")
    rows = []
    for run in figures["runs"]:
        selected = run["selected_index" if figures["truth"]["dataset"] else "selected_arch"]
        true_rank = f"{run['selected_rank']} of {run['cells_judged']}"
        rows.append([run["run"], *(text(run[name]) for name in names), selected, true_rank])
    if "aggregate" in figures:
        for statistic in ("mean", "deviation", "best"):
            rows.append([statistic, *(text(figures["aggregate"][name][statistic]) for name in names)])
    print_table(("run", "accuracy", "best drawn", "regret", "selected", "true rank"), rows, text="run")
    within = " within the limits" if any(run["limits"] for run in figures["runs"]) else ""
    say(f"The regret is how far the selected candidate's true accuracy lies below that of the best one drawn{within}.")


def _print_both_halves(figures: dict[str, Any]) -> None:
    """Give the accuracy by which a CIFAR-100 search compares with the paper's, or say that the truth lacks it."""
    from gene_nas.cli.display import say

    say("\nThese accuracies are on half of the test images, and those of Gene's paper are on all 10,000.")
    if _BOTH_HALVES in figures:
        say(f"On all of them, the selected cell has {figures[_BOTH_HALVES]:.2f}.")
    elif spread := figures.get("aggregate", {}).get(_BOTH_HALVES):
        say(
            "On all of them, the mean is {mean:.2f}, the deviation {deviation:.2f} and the best {best:.2f}.".format(
                **spread
            )
        )
    else:
        say("To compare, give --truth a NATS-Bench folder, or a table with cifar100_valid and cifar100_test.")


def _print_correlations(runs: list[dict[str, Any]]) -> None:
    from gene_nas.cli.display import print_table, say
    from gene_nas.report.evidence import correlation_caveat
    from gene_nas.report.wording import label

    if all(pair["spearman"] is None for run in runs for pair in run["correlations"].values()):
        say("\nThere is no rank correlation: too few candidates were scored in full, or they all tie.")
        return
    say(
        "\nHow well each score ranks the candidates that were scored in full: 1 is perfect, 0 is chance.",
        "The two figures are Spearman's and Kendall's correlation with the true accuracy.",
    )
    scores = list(dict.fromkeys(score for run in runs for score in run["correlations"]))
    rows = [
        (run["run"], run["cells_scored"], *(_pair(run["correlations"].get(score, {})) for score in scores))
        for run in runs
    ]
    print_table(("run", "scored", *(label(score) for score in scores)), rows, text="run")
    if caveat := correlation_caveat(min(run["cells_scored"] for run in runs)):
        say(caveat)


def _print_coverage(runs: list[dict[str, Any]]) -> None:
    from gene_nas.cli.display import say

    for run in runs:
        if run["cells_judged"] + run["cells_over_limit"] < run["pool_size"] or not run["finished"]:
            cause = (
                "the rest have no accuracy in this truth, or took no part"
                if run["finished"]
                else "the run is unfinished"
            )
            say(f"\n{run['run']}: these figures cover {run['cells_judged']} of {run['pool_size']} candidates; {cause}.")


def _pair(correlations: dict[str, float | None]) -> str:
    return " / ".join("undefined" if value is None else f"{value:.2f}" for value in correlations.values())
