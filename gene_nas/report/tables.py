"""The ranking and the failures, as columns for the page and as a CSV file."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from gene_nas.report.scale import LABELS
from gene_nas.report.standing import Standing

_FIELDS = ("deviation", "within_noise", "gene", "train_loss", "u_sgd", "steps", "parameters", "macs", "reason")
# Where a spreadsheet may begin a cell, under whichever separator it assumes, and would find a formula.
_FORMULA = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=[ \t\r\n"]{0,100}[=+\-@])""")


class Column(NamedTuple):
    title: str
    cells: list[str]
    kind: str = "number"  # or `text`, `code` or `prose`
    descending: bool = False  # at the first click


def number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,}" if isinstance(value, int) else f"{value:#.5g}".removesuffix(".")


def ranking_values(run: Standing) -> dict[str, list[Any]]:
    """A value for every candidate under each name, or None."""
    trials, accuracies = run.everyone, run.truth.accuracies if run.truth else {}
    ranks = {trial.index: place for place, trial in enumerate(run.ranking, start=1)}

    def column(by_index: dict[int, Any]) -> list[Any]:
        return [by_index.get(trial.index) for trial in trials]

    return {
        "run": [str(run.path)] * len(trials),
        "rank": column(ranks),
        **{name: [getattr(trial, name) for trial in trials] for name in ("index", "arch", "status", "connected")},
        "selected_by": [run.score.name] * len(trials),
        "score": column(run.scores),
        "screen_score": column(run.screen_scores),
        "accuracy": column(accuracies),
        **{name: [getattr(trial, name) for trial in trials] for name in _FIELDS},
        "seconds": column(run.seconds),
    }


def ranking_csv(runs: Sequence[Standing]) -> str:
    """Numbers keep every digit. Text that a spreadsheet would take for a formula gets an apostrophe."""
    file = io.StringIO()
    writer = csv.writer(file)
    measures = sorted({name for run in runs for trial in run.everyone for name in trial.measures})
    for place, run in enumerate(runs):
        columns = ranking_values(run)
        columns |= {name: [trial.measures.get(name) for trial in run.everyone] for name in measures}
        for name in ("run", "arch", "reason"):
            columns[name] = [text and _FORMULA.sub("'", text) for text in columns[name]]
        if not place:
            writer.writerow(columns)
        writer.writerows(zip(*columns.values(), strict=True))
    return file.getvalue()


def ranking_columns(run: Standing) -> list[Column]:
    """Those that have something to show."""
    values, score = ranking_values(run), run.score

    def numbers(title: str, name: str, descending: bool = False) -> Column:
        return Column(title, list(map(number, values[name])), descending=descending)

    if run.noun == "cell":
        name, strings = Column("Cell", list(map(str, values["index"]))), [Column("String", values["arch"], "code")]
    else:
        name, strings = Column("Model", values["arch"], "prose"), []
    if score.measurement in values:  # which disconnected cells have too
        values["score"] = values[score.measurement]
    noise = [{None: "", True: "within noise", False: "worse"}[each] for each in values["within_noise"][1:]]
    columns = [
        numbers("Rank", "rank"),
        name,
        numbers(score.label, "score", not score.lower_is_better),
        numbers("Deviation", "deviation"),
        Column("Against the best", ["", *noise], "text"),
        *(numbers(LABELS[each], each) for each in ("gene", "train_loss", "u_sgd") if each != score.measurement),
        Column("Accuracy, %", ["" if each is None else f"{each:.2f}" for each in values["accuracy"]], descending=True),
        *([numbers(f"Screen: {run.screen.name}", "screen_score", True)] if run.screen else []),
        *(numbers(LABELS[each], each) for each in ("parameters", "macs") if each != score.measurement),
        *([numbers("Steps", "steps", True)] if run.stopped else []),
        Column("Status", list(map(run.fate, run.everyone)), "text"),
        *strings,
    ]
    return [column for column in columns if any(column.cells)]


def failure_columns(run: Standing) -> list[Column]:
    """None if nothing failed."""
    failed = [trial for trial in run.everyone if trial.status == "failed"]
    columns = [
        Column("Cell", [str(trial.index) for trial in failed if run.noun == "cell"]),
        Column("Model", [trial.arch for trial in failed if run.noun != "cell"], "prose"),
        Column("Reason", [trial.reason or "" for trial in failed], "prose"),
    ]
    return [column for column in columns if column.cells]
