"""Results, on standard output."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.table import Column, Table

from gene_nas.report import evidence
from gene_nas.scores import LABELS

_UNWRAPPED_WIDTH = 1000  # a cell's string stays in one piece, to be copied
_MOST_CLASSES = 20


def print_json(value: dict[str, Any]) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def number(value: Any) -> str:
    """Return a measurement or a choice with as many digits as a reader needs."""
    if isinstance(value, float):
        return f"{value:#.5g}".removesuffix(".")
    return f"{value:,}" if type(value) is int else str(value)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun if count == 1 else noun + 's'}"


def label(measurement: str) -> str:
    return LABELS.get(measurement, measurement)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], text: str) -> None:
    """Print a table whose column `text` is set to the left."""
    columns = (Column(name, justify="left" if name == text else "right") for name in header)
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(str, row))
    Console(width=_UNWRAPPED_WIDTH, highlight=False, markup=False, emoji=False).print(table)


def print_evidence(
    own: evidence.Assessment,
    baselines: Mapping[str, evidence.Assessment] | None,
    split: str,
    noun: str,
    class_names: Sequence[str] | None,
) -> None:
    """Print a model's quality beside its baselines', and its classes if one figure would hide them."""
    print(evidence.headline(own, split, noun))
    for name, other in (baselines or {}).items():
        print(f"  against {evidence.with_interval(other)} for {name}")
    if class_names and evidence.needs_classes_shown(own):
        _print_classes(own, class_names)


def _print_classes(own: evidence.Assessment, names: Sequence[str]) -> None:
    """Print the recall of each class, or of the worst. A few classes get their confusion matrix beside it."""
    present = [place for place, count in enumerate(own["support"]) if count]
    shown = sorted(sorted(present, key=lambda place: own["recall"][place])[:_MOST_CLASSES])
    columns = range(len(names)) if own["confusion"] and len(names) <= _MOST_CLASSES // 2 else ()
    rows = (
        (
            names[row],
            f"{own['support'][row]:,}",
            f"{own['recall'][row]:.0%}",
            *(own["confusion"][row][c] for c in columns),
        )
        for row in shown
    )
    print()
    print_table(("class", "samples", "recall", *(f"as {names[c][:8]}" for c in columns)), rows, text="class")
    if len(shown) < len(present):
        print(f"These are the {len(shown)} classes of the lowest recall, of {len(present):,}.")
    if missed := evidence.never_predicted(own, names):
        print(f"Never predicted right: {', '.join(missed[:_MOST_CLASSES])}. --class-weights may help.")
