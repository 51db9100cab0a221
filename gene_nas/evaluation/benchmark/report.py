"""A comparison's tables as Markdown and JSON, and the plot of regret against cost."""

import math
from pathlib import Path
from typing import Any

from gene_nas.evaluation.benchmark.setup import Table

_LEAST_SECONDS = 1  # the plot's axis is logarithmic, and counting parameters takes no time


def as_json(table: Table) -> dict[str, Any]:
    """Return the table as plain values, with None in place of NaN."""
    return table._asdict() | {"rows": [{name: _defined(value) for name, value in row.items()} for row in table.rows]}


def as_markdown(table: Table, digits: int = 2) -> str:
    """Return the table as a section of Markdown, with its title and note."""
    header = list(dict.fromkeys(name for row in table.rows for name in row))
    lines = [header, ["---"] * len(header), *([_text(row.get(name), digits) for name in header] for row in table.rows)]
    return f"## {table.title}\n\n{table.note}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def plot_regret(table: Table, title: str, path: Path) -> None:
    """Save a plot of each row's mean regret against its cost, in the format that the suffix of `path` names."""
    from matplotlib import colormaps, rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 4.5), layout="constrained")
    axes = figure.subplots()
    for row, colour in zip(table.rows, colormaps["tab20"]([n % 20 for n in range(len(table.rows))]), strict=True):
        staged = row["stages"] != "none"
        axes.errorbar(
            max(row["core-seconds"], _LEAST_SECONDS),
            row["regret"],
            _defined(row["interval"]),
            fmt="o" if staged else "s",
            color=colour,
            capsize=3,
            label=f"{row['score']}, {row['stages']}" if staged else row["score"],
        )
    axes.set(xscale="log", xlabel="core-seconds for a pool", ylabel="mean regret, with 95% interval")
    axes.set_title(title, parse_math=False)
    axes.set_ylim(bottom=0)
    for label in figure.legend(loc="outside right upper", frameon=False, fontsize="small").get_texts():
        label.set_parse_math(False)  # a user's score may have any name
    with rc_context({"svg.hashsalt": "gene-nas", "svg.fonttype": "none"}):  # the same table gives the same file
        figure.savefig(path, metadata={"Date": None})


def _defined(value: Any) -> Any:
    return None if isinstance(value, float) and math.isnan(value) else value


def _text(value: Any, digits: int) -> str:
    if _defined(value) is None:
        return ""
    return f"{value:z.{digits}f}" if isinstance(value, float) else f"{value:,}" if isinstance(value, int) else value
