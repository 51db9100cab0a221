"""Results, on standard output."""

import json
import shutil
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any

from rich.cells import cell_len

from gene_nas.report import evidence

WIDTH = 100
_GAP = "  "
_MOST_CONFUSION_COLUMNS, _LONGEST_HEADING = 10, 12

Columns = Sequence[Sequence[str]]  # each is a heading and its cells


def wrapped(text: str) -> str:
    """Return the text in lines that fit a terminal. A path or a cell's string stays in one piece, to be copied."""
    options: dict[str, Any] = {"subsequent_indent": "  ", "break_long_words": False, "break_on_hyphens": False}
    return "\n".join(textwrap.fill(line, WIDTH, **options) for line in text.split("\n"))


def say(*lines: str) -> None:
    """Print sentences, wrapped. A command that is to be copied is printed plainly."""
    print(*map(wrapped, lines), sep="\n", flush=True)


def print_json(value: dict[str, Any]) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun if count == 1 else noun + 's'}"


def fits(columns: Columns) -> bool:
    """Return whether a table of these columns fits 100 columns, or the terminal if that is wider."""
    room = max(WIDTH, shutil.get_terminal_size().columns if sys.stdout.isatty() else 0)
    return sum(max(map(cell_len, column)) + len(_GAP) for column in columns) - len(_GAP) <= room


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], text: str) -> None:
    """Print a table whose column `text` is set to the left. What does not fit goes on below, after the first column."""
    first, *others = zip_longest(header, *([*map(str, row)] for row in rows), fillvalue="")
    blocks = [[first]]
    for column in others:
        if len(blocks[-1]) > 1 and not fits([*blocks[-1], column]):
            blocks.append([first])
        blocks[-1].append(column)
    print(*(_table_text(block, text) for block in blocks), sep="\n\n")


def _table_text(columns: Columns, text: str) -> str:
    padded = []
    for column in columns:
        width = max(map(cell_len, column))
        spaces = (" " * (width - cell_len(cell)) for cell in column)
        padded.append(
            [cell + pad if column[0] == text else pad + cell for cell, pad in zip(column, spaces, strict=True)]
        )
    return "\n".join(_GAP.join(row).rstrip() for row in zip(*padded, strict=True))


def print_evidence(
    own: evidence.Assessment,
    baselines: Mapping[str, evidence.Assessment] | None,
    split: str,
    noun: str,
) -> None:
    """Print a model's quality beside its baselines'."""
    say(evidence.headline(own, split, noun))
    for name, other in (baselines or {}).items():
        say(f"  against {evidence.with_interval(other)} for {name}")
    if scope := evidence.scope(own):
        say(scope)
    for sentence in evidence.close_calls(own, baselines):
        say(sentence)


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
        say(f"Never predicted right: {', '.join(missed)}.{'' if is_weighted else ' --class-weights may help.'}")


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_HEADING else f"{name[: _LONGEST_HEADING - 3]}..."
