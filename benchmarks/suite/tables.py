"""The suite's tables, from its stored measurements."""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

SEEDS = (0, 1, 2)
SCORE_NAMES = {
    "validation-loss": "Validation loss",
    "metric": "Validation metric",
    "gene": "Gene",
    "gene-plus-validation": "Gene + validation loss",
}

Stored = dict[str, Any]


def winners(task: Stored, score: str) -> float:
    """Return the mean test points of what a score selected."""
    return fmean(task[task[f"search {seed}"]["winners"][score]] for seed in SEEDS)


def candidates(task: Stored) -> list[float]:
    return [task[arch] for arch in task[f"search {SEEDS[-1]}"]["candidates"] if task[arch] is not None]


def _table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    def text(value: Any) -> str:
        return "" if value is None else f"{value:z.1f}" if isinstance(value, float) else str(value)

    return "".join(f"| {' | '.join(map(text, row))} |\n" for row in (header, ["---"] * len(header), *rows))


def _with_mean(rows: list[list[Any]]) -> list[list[Any]]:
    columns = list(zip(*rows, strict=True))[1:]
    return [*rows, ["Mean", *(fmean(each) if all(isinstance(v, float) for v in each) else None for each in columns)]]


def markdown(stored: dict[str, Stored]) -> str:
    regrets = [
        [
            name,
            *(max(candidates(task)) - winners(task, score) for score in SCORE_NAMES),
            max(candidates(task)) - fmean(candidates(task)),
        ]
        for name, task in stored.items()
    ]
    spaces = [
        [name, winners(task, "validation-loss"), task["baseline"], task.get("nb201", {}).get("points")]
        for name, task in stored.items()
        if task["baseline"] is not None
    ]
    facts = [
        [name, *(task["about"][key] for key in ("samples", "test_samples", "metric"))] for name, task in stored.items()
    ]
    hardware = ", ".join(sorted({task["about"]["hardware"] for task in stored.values()}))
    sections = {
        "The tasks": _table(["Task", "Samples", "Test samples", "Metric"], facts),
        "Points lost to the best candidate, by the score that selects": _table(
            ["Task", *SCORE_NAMES.values(), "A random candidate"], _with_mean(regrets)
        ),
        "The spaces mlp and convnet": _table(["Task", "Winner", "Plain model", "nb201, one seed"], spaces),
    }
    minutes = sum(task["seconds"] for task in stored.values()) / 60
    cost = f"They took {minutes:.0f} minutes of CPU time on {hardware}."
    head = f"# The suite's tables\n\n{cost} [The method](../../docs/explanation/own-problems.md) explains them.\n"
    return "\n".join([head, *(f"## {title}\n\n{table}" for title, table in sections.items())])
