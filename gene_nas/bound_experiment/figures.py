"""The experiment's figures, drawn from its results."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gene_nas.storage.bound_folder import BOUND_FIGURE, MACHINE_FIGURE, NOISE_FIGURE

Result = dict[str, Any]

_STYLES: dict[str, tuple[str, dict[str, Any]]] = {
    "network": ("network, under the flow", {"linewidth": 1.5}),
    "kernel_machine": ("kernel machine", {"linestyle": "none", "marker": "o", "markersize": 5, "fillstyle": "none"}),
    "descent": ("gradient descent", {"linestyle": "none", "marker": "+", "markersize": 4}),
}
_BELOW = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.15), "frameon": False, "fontsize": "small"}
_BOUND, _GAP = r"bound: 2 min($U_1$, $U_2$)", "gap: held-out minus training loss"


def draw_pictures(report: dict[str, Any]) -> dict[str, bytes]:
    """Draw a report's figures, and return them as PNG files by name."""
    settings = report["settings"]
    title = f"{settings['dataset']}, n = {settings['train_size']:,}, {settings['sets']} training sets"
    if settings["batch_size"]:
        title += f", batches of {settings['batch_size']}"
    pictures = {}
    if report["sweep"]:
        levels = sorted(report["sweep"], key=lambda level: level["label_noise"])
        pictures[NOISE_FIGURE] = _png(noise_figure(levels, title))
    if report["label_noise"]:
        title += f", label noise {report['label_noise']:g}"
    pictures[MACHINE_FIGURE] = _png(machine_figure(report, title))
    pictures[BOUND_FIGURE] = _png(bound_figure(report, title))
    return pictures


def _png(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png")
    return file.getvalue()


def machine_figure(result: Result, title: str) -> Figure:
    """Draw held-out losses over time under the network and under its kernel machine, and how far they differ."""
    figure, (losses, errors) = _two_panels(title)
    series = result["over_time"]
    for name, (_, style) in _STYLES.items():
        for number, sample in enumerate(result["sample_losses"][name]):
            losses.plot(series["time"], sample, color=f"C{number}", **style)
    losses.legend(handles=[Line2D([], [], color="black", label=label, **style) for label, style in _STYLES.values()])
    losses.set(xlabel="time", ylabel="loss", title="A few held-out samples")
    for name, label in (("descent_error", "gradient descent"), ("equivalence_error", "kernel machine")):
        errors.semilogy(series["time"][1:], series[name][1:], label=label)
    errors.set(xlabel="time", ylabel="largest difference from the flow's loss", title="All held-out samples")
    errors.legend()
    return figure


def bound_figure(result: Result, title: str) -> Figure:
    """Draw the bounds beside the generalisation gap over time, and the mean losses."""
    figure, (gaps, losses) = _two_panels(title)
    series = {name: np.array(values) for name, values in result["over_time"].items()}
    time = series["time"]
    _plot_bounds(gaps, time, series)
    top = 1.3 * max(series[name].max() for name in ("bound", "single_run_bound", "gap"))
    if 0 < top < series["u1"].max():  # U_1 would flatten the rest
        gaps.set_ylim(min(series["gap"].min(), 0) - top / 30, top)
    gaps.set(xlabel="time", title=_without_confidence(result))
    losses.plot(time, series["train_loss"] + series["bound"], color="C0", label="training loss + bound")
    losses.plot(time, series["held_out_loss"], color="C3", label="held-out loss")
    losses.plot(time, series["train_loss"], color="black", linestyle="--", label="training loss")
    losses.set(xlabel="time", title="Mean losses")
    losses.legend()
    return figure


def noise_figure(results: Sequence[Result], title: str) -> Figure:
    """Draw the bounds against the share of flipped labels, from one result for each share."""
    figure, (final, in_time) = _two_panels(title)
    results = sorted(results, key=lambda result: result["label_noise"])
    series = {name: np.array([result[name] for result in results]) for name in results[0]["over_time"]}
    _plot_bounds(final, [result["label_noise"] for result in results], series, marker="o", markersize=4)
    final.set(xlabel="share of flipped labels", title=_without_confidence(results[0]))
    for result in results:
        in_time.plot(result["over_time"]["time"], result["over_time"]["bound"], label=f"{result['label_noise']:g}")
    in_time.set(xlabel="time", title="The bound over time")
    in_time.legend(title="share of flipped labels", ncols=6, **_BELOW)
    return figure


def _two_panels(title: str) -> tuple[Figure, Any]:
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    figure.suptitle(title, parse_math=False)
    return figure, figure.subplots(1, 2)


def _plot_bounds(axes: Any, x: Any, series: dict[str, np.ndarray], **style: Any) -> None:
    axes.plot(x, series["bound"], color="C0", linewidth=2.5, label=_BOUND, **style)
    axes.plot(x, series["u1"], color="C1", linestyle="--", label="$U_1$", **style)
    axes.plot(x, series["u2"], color="C2", linestyle="--", label="$U_2$", **style)
    axes.plot(x, series["single_run_bound"], color="C4", linestyle=":", label="bound from one run", **style)
    axes.plot(x, series["gap"], color="C3", linewidth=2.5, label=_GAP, **style)
    axes.axhline(0, color="grey", linewidth=0.5)
    axes.legend(ncols=3, **_BELOW)


def _without_confidence(result: Result) -> str:
    return f"Estimates, without the confidence term of {result['confidence_term']:.3f}"
