"""Results, on standard output."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.table import Column, Table

from gene_nas.report import evidence

_UNWRAPPED_WIDTH = 1000  # a cell's string stays in one piece, to be copied
_MOST_CONFUSION_COLUMNS, _LONGEST_HEADING = 10, 12


def print_json(value: dict[str, Any]) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun if count == 1 else noun + 's'}"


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
) -> None:
    """Print a model's quality beside its baselines'."""
    print(evidence.headline(own, split, noun))
    for name, other in (baselines or {}).items():
        print(f"  against {evidence.with_interval(other)} for {name}")


def print_classes(own: evidence.Assessment, names: Sequence[str] | None, noun: str, is_weighted: bool) -> None:
    """Print each class's recall, if one figure would hide it. A few classes get their confusion matrix beside it."""
    if not evidence.needs_classes_shown(own):
        return
    rows = evidence.class_rows(own, names)
    columns = len(rows) if rows[0].predicted and len(own["support"]) <= _MOST_CONFUSION_COLUMNS else 0
    print()
    print_table(
        ("class", f"{noun}s", "recall", *(f"as {_shortened(row.name)}" for row in rows[:columns])),
        ((row.name, f"{row.samples:,}", f"{row.recall:.0%}", *row.predicted[:columns]) for row in rows if row.samples),
        text="class",
    )
    if len(rows) < len(own["support"]):
        print(f"These are the {len(rows)} classes of the lowest recall, of {len(own['support']):,}.")
    if missed := [row.name for row in rows if row.recall == 0]:
        print(f"Never predicted right: {', '.join(missed)}.{'' if is_weighted else ' --class-weights may help.'}")


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_HEADING else f"{name[: _LONGEST_HEADING - 3]}..."
