"""Draws docs/front.svg: the front of one search on 1,000 flower photos, beside frozen networks.

Run with `python -m benchmarks.front_picture DATA`, where DATA is as for `benchmarks.backbones`. It measures only if
results/front.json is missing, and then needs an idle machine. Our latencies are those of the whole exported file, and
a rival's leave out its preparation and its head.
"""

import argparse
import os
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import LogLocator, NullLocator

import gene_nas
from benchmarks.backbones import (
    MOBILENET,
    Rival,
    latencies_ms,
    remembered,
    rival_accuracy,
    rival_file,
    unpacked,
    winner_file,
)

_RESULT, _PICTURE = Path("results/front.json"), Path("docs/front.svg")
_LIMITS_MS = (0.2, 0.4, 0.8, 1.6, 3.2)
_RIVALS = {
    "MobileNetV3-small, 96 px": Rival(MOBILENET, 96),
    "MobileNetV3-small, 160 px": Rival(MOBILENET, 160),
    "MobileNetV3-large, 160 px": Rival("timm/mobilenetv3_large_100.ra_in1k", 160),
    "ResNet-18, 160 px": Rival("microsoft/resnet-18", 160),
}
_BLUE, _ORANGE = "#1f6fb2", "#b45309"
_STYLE = {
    "font.size": 12,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e5e7eb",
    "svg.hashsalt": "front",  # so that the same figures give the same file
}


def measure(data: Path, out: Path) -> dict[str, Any]:
    """Search once, train the best candidate within each limit, and time all by turns with the rivals."""
    folder = unpacked(data, out, "flowers", 1000)
    os.environ["GENE_NAS_CACHE"] = str(out / "cache")
    run = gene_nas.run_search(dataset=folder, front="latency_ms", max_latency_ms=max(_LIMITS_MS), out=out / "run")
    ours, files = [], []
    for limit in _LIMITS_MS:
        trained = gene_nas.train_model(run, max_latency_ms=limit, out=out / f"model-{limit}")
        arch = trained.settings["arch"]
        if all(point["arch"] != arch for point in ours):  # two limits may select the same candidate
            ours.append({"limit_ms": limit, "arch": arch, "accuracy": trained.result["accuracy"]})
            files.append(winner_file(trained, folder, trained.path))
    rivals = [{"name": name, "accuracy": rival_accuracy(rival, folder)} for name, rival in _RIVALS.items()]
    files += [rival_file(rival, folder) for rival in _RIVALS.values()]
    for point, latency in zip(ours + rivals, latencies_ms(*files), strict=True):
        point["latency_ms"] = latency
    return {"search_worker_seconds": run.summary["worker_seconds"], "ours": ours, "rivals": rivals}


@mpl.rc_context(_STYLE)
def draw(figures: dict[str, Any]) -> None:
    figure = Figure(figsize=(8.33, 4.2), layout=ConstrainedLayoutEngine(h_pad=0.12, w_pad=0.12), facecolor="white")
    axes = figure.add_subplot(xscale="log", xlabel="Milliseconds for one photo, on one CPU thread")
    axes.set(ylabel="Test accuracy (%)", title="Five kinds of flowers, learned from 1,000 photos")
    axes.plot(*_coordinates(figures["ours"]), "o-", color=_BLUE, linewidth=2, label="Gene NAS: models from one search")
    axes.plot(*_coordinates(figures["rivals"]), "s", color=_ORANGE, label="Frozen, with a logistic regression")
    for rival in figures["rivals"]:
        place = rival["latency_ms"], rival["accuracy"]
        label = rival["name"].replace(", ", "\n")
        axes.annotate(label, place, (8, 4), textcoords="offset points", va="top", color=_ORANGE, fontsize=11)
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_locator=NullLocator())
    axes.margins(0.18, 0.15)
    axes.legend(loc="upper right", fontsize=11)
    figure.savefig(_PICTURE, metadata={"Date": None, "Creator": None})


def _coordinates(points: list[dict[str, Any]]) -> tuple[list[float], list[float]]:
    return [point["latency_ms"] for point in points], [point["accuracy"] for point in points]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/front"), help="for the data, the run and the models")
    arguments = parser.parse_args()
    draw(remembered(_RESULT, partial(measure, arguments.data, arguments.out)))


if __name__ == "__main__":
    main()
