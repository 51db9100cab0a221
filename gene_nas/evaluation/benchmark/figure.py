"""The plot of regret against cost."""

from pathlib import Path

from gene_nas.evaluation.comparison_table import Table, defined

_LEAST_SECONDS = 1  # the plot's axis is logarithmic, and counting parameters takes no time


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
            defined(row["interval"]),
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
