"""The figure of each estimate against the true test loss."""

import io
from collections.abc import Mapping

import numpy as np

from gene_nas.evaluation.small_data.curves import USUAL_OPTIMIZERS, Search
from gene_nas.evaluation.small_data.datasets import DATASETS
from gene_nas.evaluation.small_data.estimates import ESTIMATES, MAIN, Trainings
from gene_nas.evaluation.small_data.networks import DESIGNS

_ROWS = {"Tables": ("table",), "Text, audio and images": ("text", "audio", "image")}
_LIMITS = (0.02, 50)


def draw_estimates(searches: Mapping[Search, Trainings]) -> bytes:
    """Return a PNG with a dot for each fully trained candidate, under SGD and AdamW. It has a column an estimate."""
    from matplotlib import colormaps, style
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    usual = {search: each for search, each in searches.items() if search.optimizer in USUAL_OPTIMIZERS}
    tasks = [task for task in DATASETS if any(search.task == task for search in usual)]
    rows = {title: kinds for title, kinds in _ROWS.items() if any(DATASETS[task].kind in kinds for task in tasks)}
    colours = dict(zip(DATASETS, [*colormaps["tab10"](range(10)), (0, 0, 0, 1)], strict=True))
    with style.context("default"):
        figure = Figure(figsize=(14, 1.2 + 2.8 * len(rows)), layout="constrained")
        grid = figure.subplots(len(rows), len(MAIN), sharex=True, sharey=True, squeeze=False)
        for panels, (title, kinds) in zip(grid, rows.items(), strict=True):
            shown = {search: each for search, each in usual.items() if DATASETS[search.task].kind in kinds}
            truth = np.concatenate([each.whole["test_loss"][:, -1] for each in shown.values()])
            dots = [(search.task, DESIGNS[number]) for search, each in shown.items() for number in each.candidates]
            colour = np.array([colours[task] for task, _ in dots])
            has_norm = np.array([design.norm == "batch" for _, design in dots])
            for axes, name in zip(panels, MAIN, strict=True):
                values = np.concatenate([ESTIMATES[name].values(each)[:, -1] for each in shown.values()]).clip(*_LIMITS)
                axes.plot(_LIMITS, _LIMITS, color="0.3", linewidth=0.8)
                for chosen, marker in ((~has_norm, "."), (has_norm, "+")):
                    axes.scatter(
                        truth[chosen], values[chosen], s=22, c=colour[chosen], marker=marker, alpha=0.6, linewidths=0.7
                    )
                axes.set(xscale="log", yscale="log", title=name)
                axes.xaxis.set_major_formatter("{x:g}")
                axes.yaxis.set_major_formatter("{x:g}")
            panels[0].set_ylabel(f"{title}\nscore")
        for axes in grid[-1]:
            axes.set_xlabel("true test loss")
        labels = {task: f"{task} (tuning)" if DATASETS[task].tunes else task for task in tasks}
        handles = [Line2D([], [], color=colours[task], marker="o", ls="", label=labels[task]) for task in tasks]
        handles.append(Line2D([], [], color="0.3", marker="+", ls="", label="with BatchNorm"))
        figure.legend(handles=handles, loc="outside lower center", ncols=6, frameon=False)
        figure.savefig(image := io.BytesIO(), format="png", dpi=100)
    return image.getvalue()
