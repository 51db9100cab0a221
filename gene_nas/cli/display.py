"""Results, on standard output."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rich.console import Console
from rich.table import Column, Table

from gene_nas.criteria import CRITERIA
from gene_nas.search.outcome import Outcome
from gene_nas.trial import Trial

_SHOWN_CELLS = 10
_UNWRAPPED_WIDTH = 1000  # a cell's string stays in one piece, to be copied
_SCORE_NAMES = {"gene": "Gene", "train_loss": "L_S", "u_sgd": "U_sgd"}
_FATES = {
    "scored": "scored",
    "screened": "screened out",
    "stopped": "stopped early",
    "over_limit": "over a limit",
    "failed": "failed",
    "disconnected": "disconnected and never selected",
}


class Wording(NamedTuple):
    """A built-in space has numbered cells, and the user's own has named models."""

    by_name: bool

    @property
    def noun(self) -> str:
        return "model" if self.by_name else "cell"

    @property
    def plural(self) -> str:
        return f"{self.noun}s"

    def counted(self, number: int) -> str:
        return f"{number:,} {self.noun if number == 1 else self.plural}"

    def name(self, trial: Trial, capital: bool = False) -> str:
        return f"{self.noun.capitalize() if capital else self.noun} {trial.arch if self.by_name else trial.index}"


CELLS = Wording(by_name=False)


def print_json(value: dict[str, Any]) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def measured(trial: Trial, names: Iterable[str]) -> str:
    return ", ".join(f"{_SCORE_NAMES.get(name, name)} {_number(trial.value(name))}" for name in names)


def print_search(ranking: Sequence[Trial], outcome: Outcome, out: Path, wording: Wording, whole: bool) -> None:
    """Unless `whole`, the table has only the best and the front."""
    summary = outcome.summary()
    criterion, on_front = CRITERIA[summary["selected_by"]], summary["front"]["parameters"]
    names = list(dict.fromkeys([*(_SCORE_NAMES if criterion.needs_training else ()), *criterion.weights, "parameters"]))
    repeated = any(trial.repeats for trial in ranking)
    header = "rank", "index", *(_SCORE_NAMES.get(name, name) for name in names), ""
    rows = (
        (place, t.index, *(_number(t.value(name)) for name in names), "*" * (t.index in on_front),
         *_noise(t, place) * repeated, t.arch)
        for place, t in enumerate(ranking, start=1)
        if whole or place <= _SHOWN_CELLS or t.index in on_front
    )  # fmt: skip
    _print_table((*header, *("deviation", "against the best") * repeated, wording.noun), rows, text=wording.noun)
    print(f"* has fewer parameters than every {wording.noun} above it: the front of score against size")
    fates = ", ".join(f"{summary[count]:,} {words}" for count, words in _FATES.items() if summary[count])
    untried = outcome.pool_size - len(outcome.trials)
    stored = f", {untried:,} not yet tried. The others" if untried > 0 else ". All"
    print(f"\nOf {wording.counted(summary['pool_size'])}: {fates}{stored} are in {out / 'trials.jsonl'}")
    if not summary["finished"]:
        print("The time budget ended the search early. The same command goes on with it.")
    if repeated and len(ranking) > 1:
        print(_verdict(ranking, wording))
    screen = f", after a screen by {summary['screened_by']}" if summary["screened_by"] else ""
    print(f"Selected by {summary['selected_by']}{screen}: {wording.name(ranking[0])}")
    if not wording.by_name:
        print(ranking[0].arch)


def print_trial(trial: Trial, wording: Wording) -> None:
    print(f"{wording.noun.capitalize()} {trial.index}: {trial.arch}")
    print(f"{trial.parameters:,} parameters and {trial.macs:,} multiply-adds at full size")
    print(f"Measured in {trial.seconds:.1f} s on {trial.device}")
    if trial.measures:
        print(measured(trial, trial.measures))
    for epoch, score in enumerate(trial.epochs, start=1):
        print(f"Gene after epoch {epoch}: {score.gene:.4f}")
    if trial.gene is not None:
        print(f"Gene {trial.gene:.4f} = L_S {trial.train_loss:.4f} + 2 x U_sgd {trial.u_sgd:.4f}")
    if not trial.connected:
        print("This cell is disconnected: its output does not depend on its input, and no search selects it.")


def print_evaluation(report: dict[str, Any]) -> None:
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
    _print_table(("run", "accuracy", "pool's best", "regret", "selected cell", "true rank"), rows, text="run")
    print("\nSpearman / Kendall correlation with accuracy, over the cells scored in full; 1 is a perfect ranking")
    scores = list(dict.fromkeys(score for run in runs for score in run["correlations"]))
    rows = [
        (run["run"], run["cells_scored"], *(_pair(run["correlations"].get(score, {})) for score in scores))
        for run in runs
    ]
    _print_table(("run", "cells", *(_SCORE_NAMES.get(score, score) for score in scores)), rows, text="run")
    for run in runs:
        if run["cells_judged"] < run["pool_size"] or not run["finished"]:
            cause = "the rest have no accuracy, or took no part" if run["finished"] else "the run is unfinished"
            print(f"\n{run['run']}: these figures cover {run['cells_judged']} of {run['pool_size']} cells; {cause}.")


def _noise(trial: Trial, place: int) -> tuple[str, str]:
    if not trial.repeats:
        return "", "not repeated"
    return _number(trial.deviation), "" if place == 1 else "within noise" if trial.within_noise else "worse"


def _verdict(ranking: Sequence[Trial], wording: Wording) -> str:
    seeds = min(len(trial.repeats) for trial in ranking if trial.repeats)
    test, close = f"paired t-test over {seeds} seeds, at 95%", sum(bool(trial.within_noise) for trial in ranking[1:])
    if not close:
        return f"The best {wording.noun}'s lead over every other exceeds the noise ({test})."
    return (
        f"The best {wording.noun}'s lead is within the noise for {close} of the {len(ranking) - 1} others ({test}). "
        "More --repeats may tell them apart."
    )


def _number(value: float | None) -> str:
    if value is None:
        return "not finite"
    return f"{value:,}" if isinstance(value, int) else f"{value:#.5g}"


def _pair(correlations: dict[str, float | None]) -> str:
    return " / ".join("undefined" if value is None else f"{value:.2f}" for value in correlations.values())


def _print_table(header: Sequence[str], rows: Iterable[Sequence[object]], text: str) -> None:
    columns = (Column(name, justify="left" if name == text else "right") for name in header)
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(str, row))
    Console(width=_UNWRAPPED_WIDTH, highlight=False, markup=False, emoji=False).print(table)
