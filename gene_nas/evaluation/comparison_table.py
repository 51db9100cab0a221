"""The table that a comparison returns, with its forms as Markdown and as plain values."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Table(NamedTuple):
    """One table of a comparison. Each row maps a column's heading to a number, a text or None."""

    title: str
    note: str
    rows: Sequence[Mapping[str, Any]]

    def to_dict(self) -> dict[str, Any]:
        """Return the table as plain values, with None in place of NaN."""
        rows = [{name: defined(value) for name, value in row.items()} for row in self.rows]
        return {"title": self.title, "note": self.note, "rows": rows}

    def to_markdown(self, digits: int = 2) -> str:
        """Return the table as a section of Markdown, with its title and note."""
        header = list(dict.fromkeys(name for row in self.rows for name in row))
        lines = [header, ["---"] * len(header)]
        lines += [[_text(row.get(name), digits) for name in header] for row in self.rows]
        return f"## {self.title}\n\n{self.note}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def defined(value: Any) -> Any:
    """Return a value, or None in place of NaN."""
    return None if isinstance(value, float) and math.isnan(value) else value


def _text(value: Any, digits: int) -> str:
    if defined(value) is None:
        return ""
    if isinstance(value, float):
        return f"{value:z.{digits}f}"
    if isinstance(value, int):
        return f"{value:,}"
    return value
