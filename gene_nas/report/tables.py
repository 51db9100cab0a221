"""The ranking and the failures, as columns for the page and as a CSV file."""

import csv
import io
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from gene_nas.report.view import RunView, by_index
from gene_nas.report.wording import choice_text, choices_text, heading, number
from gene_nas.scores import ESTIMATED_LATENCY, GENE_PARTS, SIZES, validation_name
from gene_nas.search.result import FATES, choice_column, fate
from gene_nas.storage.spreadsheet import as_text
from gene_nas.trial import Trial

MOST_ROWS = 40_000  # of a table on the page, which so holds either benchmark whole. The CSV file has every row

_FIELDS = ("deviation", "within_noise", "gene", "train_loss", "u_sgd", "steps", "parameters", "macs", "reason")
_FRONTS = {"parameters": "size", "latency_ms": "latency"}


class Column(NamedTuple):
    """A column of a table on the page."""

    title: str
    cells: list[str]
    kind: str = "number"  # or `text`, `code` or `prose`
    descending: bool = False  # at the first click


def ranking_csv(runs: Sequence[RunView]) -> str:
    """Return a row for every candidate of every run. Numbers keep every digit, and text is never a formula."""
    file = io.StringIO()
    writer = csv.writer(file)
    measures = sorted({name for run in runs for trial in run.rows for name in trial.measures})
    choices = _choice_names([trial for run in runs for trial in run.rows])
    for place, run in enumerate(runs):
        columns = _csv_columns(run)
        for name in measures:
            columns[f"measured_{name}" if name in columns else name] = [trial.measures.get(name) for trial in run.rows]
        for name in choices:
            columns[_free_heading(name, columns)] = [_choice_value(trial, name) for trial in run.rows]
        if not place:
            writer.writerow(map(as_text, columns))
        writer.writerows(map(as_text, row) for row in zip(*columns.values(), strict=True))
    return file.getvalue()


def _csv_columns(run: RunView) -> dict[str, list[Any]]:
    """Return the columns that every run has."""

    def fields(*names: str) -> dict[str, list[Any]]:
        return {name: [getattr(trial, name) for trial in run.rows] for name in names}

    def column(values: dict[int, Any]) -> list[Any]:
        return [values.get(trial.index) for trial in run.rows]

    return {
        "rank": column(_ranks(run)),
        **fields("score", "index", "arch", "status", "connected", "beats_constant"),
        "run": [str(run.path)] * len(run.rows),
        "selected_by": [run.strategy.score] * len(run.rows),
        "screen_score": column(by_index(run.screened, "score")),
        "accuracy": column(run.truth.accuracies if run.truth else {}),
        "front": column(_fronts(run)),
        **fields(*_FIELDS),
        "seconds": column(run.seconds),
    }


def ranking_columns(run: RunView, trials: Sequence[Trial]) -> list[Column]:
    """Return the columns that have something to show of these candidates, with the score first after the rank."""
    trials, score, strategy, truth = trials[:MOST_ROWS], run.score, run.strategy, run.truth

    def numbers(title: str, values: dict[int, Any], descending: bool = False, measurement: str | None = None) -> Column:
        return Column(title, [number(values.get(trial.index), measurement) for trial in trials], descending=descending)

    fronts = _fronts(run)
    quality = [validation_name(strategy.metric), "validation_loss"] if strategy.metric else []
    parts = ["gene"] if quality else GENE_PARTS
    measured = [*quality, *(parts if run.shows_gene else ()), *strategy.own, *strategy.bounded, *SIZES]
    measured.append(ESTIMATED_LATENCY)
    columns = [
        numbers("Rank", _ranks(run)),
        numbers(run.score_label, by_index(trials, "score"), score.sign > 0, score.measurement),
        _name_column(run, trials),
        numbers("Deviation", by_index(trials, "deviation")),
        Column("Against the best", [_noise(run, trial) for trial in trials], "text"),
    ]
    if truth:
        columns.append(
            Column(truth.title, [truth.text(truth.accuracies.get(t.index)) for t in trials], descending=True)
        )
    for name in dict.fromkeys(measured):
        if name != score.measurement:
            columns.append(numbers(heading(name), by_index(trials, name), measurement=name))
    if run.screen:
        columns.append(numbers(f"Screen: {strategy.screen}", by_index(run.screened, "score"), run.screen.sign > 0))
    if run.stopped:
        columns.append(numbers("Steps", by_index(trials, "steps"), descending=True))
    columns.append(Column("Front", [fronts.get(trial.index, "") for trial in trials], "text"))
    columns.append(Column("Status", list(map(_status, trials)), "text"))
    for name in _choice_names(trials):
        columns.append(_choice_column(name, trials, [column.title for column in columns]))
    if any(not trial.params and trial.arch not in run.name(trial) for trial in trials):  # nothing else says what it is
        columns.append(Column("String", [trial.arch for trial in trials], "code"))
    return [column for column in columns if any(column.cells)]


def front_columns(run: RunView) -> list[Column]:
    """Return the ranking's columns for the members of any front."""
    members = _fronts(run)
    columns = ranking_columns(run, [trial for trial in run.ranking() if trial.index in members])
    return [column for column in columns if column.title not in ("Steps", "Status")]


def failure_columns(run: RunView) -> list[Column]:
    """Return the failures' names, choices and reasons. Those that came furthest are first."""
    failed = sorted(run.failures(), key=lambda trial: (-trial.stage, trial.index))[:MOST_ROWS]
    columns = [
        _name_column(run, failed),
        Column("Choices", [choices_text(trial.params) for trial in failed], "prose"),
        Column("Reason", [trial.reason or "" for trial in failed], "prose"),
    ]
    return [column for column in columns if any(column.cells)]


def _name_column(run: RunView, trials: Sequence[Trial]) -> Column:
    names = [run.name(trial).removeprefix(f"{run.noun} ") for trial in trials]
    return Column(run.noun.capitalize(), names, "number" if all(map(str.isdecimal, names)) else "prose")


def _choice_names(trials: Sequence[Trial]) -> list[str]:
    return list(dict.fromkeys(name for trial in trials for name in trial.params))


def _choice_column(name: str, trials: Sequence[Trial], taken: Sequence[str]) -> Column:
    are_numbers = all(type(trial.params.get(name, 0)) in (int, float) for trial in trials)
    cells = [choice_text(trial.params.get(name, "")) for trial in trials]
    return Column(_free_heading(name, taken), cells, "number" if are_numbers else "text")


def _choice_value(trial: Trial, name: str) -> float | str:
    value = trial.params.get(name, "")
    return value if isinstance(value, int | float) else str(value)


def _free_heading(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name = choice_column(name, taken)
    return name


def _ranks(run: RunView) -> dict[int, int]:
    return {trial.index: place for place, trial in enumerate(run.ranking(), start=1)}


def _fronts(run: RunView) -> dict[int, str]:
    """Return the names of the fronts that each candidate is on, by index."""
    names: dict[int, list[str]] = {}
    for size, members in run.fronts.items():
        for trial in members:
            names.setdefault(trial.index, []).append(_FRONTS.get(size, size))
    return {index: ", ".join(each) for index, each in names.items()}


def _noise(run: RunView, trial: Trial) -> str:
    if trial.within_noise is None or trial is run.rows[0]:
        return ""
    return "within noise" if trial.within_noise else "worse"


def _status(trial: Trial) -> str:
    if fate(trial) == "scored" and trial.beats_constant is False:
        return "no better than a constant"
    return FATES[fate(trial)]
