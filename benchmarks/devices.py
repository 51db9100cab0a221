"""Searches with `latency` under the 15 limits of HELP (Lee et al., 2021), and their numbers of timings.

The engine runs as it is. Its function looks a cell's time up in a table, and its workers replay stored measurements.
So the pool is the 2,000 cells that have those, and the screen selects with no training.
"""

from contextlib import ExitStack
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from unittest.mock import patch

from benchmarks.bench import Table
from benchmarks.limits import device_latencies, open_samples, parser_of
from gene_nas import plan_search
from gene_nas.models.onnx_file import OnnxFile
from gene_nas.scores import SCORES
from gene_nas.search.engine import search
from gene_nas.trial import Hardware, Job, Trial

# Each limit in milliseconds, with HELP's accuracy on CIFAR-100 where it kept that limit.
_HELP = {
    "titan_rtx_256": {18: 69.7, 21: 71.5, 25: 71.8},
    "gold_6226": {8: 67.3, 11: 70.2, 14: None},
    "pixel2": {14: 69.7, 18: None, 22: None},
    "eyeriss": {5: 71.5, 7: 71.8, 9: None},
    "fpga": {4: 70.2, 5: 71.8, 6: None},
}
_SCREEN = "meco-flow"


class _Replayer:
    """A worker that returns stored trials."""

    hardware = Hardware("cpu", "none", 1, False)

    def __init__(self, trials: dict[int, Trial]) -> None:
        self._trials = trials

    def run(self, job: Job) -> Trial:
        return self._trials[job.index]


def _search(trials: dict[int, Trial], latencies: dict[int, float], limit: float) -> tuple[int, int]:
    """Return the selected cell, and the number of timings."""
    timed = []

    def look_up(path: str, candidate: Trial) -> float:
        timed.append(candidate.index)
        return latencies[candidate.index]

    no_export = patch("gene_nas.search.latency_sources.shipped_file", lambda _: OnnxFile(b"", {}, {}))
    with TemporaryDirectory() as folder, no_export:
        flags = {"score": _SCREEN, "max_latency_ms": limit, "latency": look_up, "workers": 1, "out": folder}
        plan = plan_search("nb201", "digits", cells=list(trials), **flags)
        run = search(plan.problem, plan.spec, plan.resources, Path(folder), make_runner=lambda: _Replayer(trials))
    return run.ranking()[0].index, len(timed)


def main() -> None:
    options = parser_of("devices", __doc__).parse_args()
    options.spaces = ["nb201"]
    trials: dict[int, Trial] = {}
    with ExitStack() as stack:
        for half in ("even", "odd"):
            sample = open_samples(half, options, stack)[1]
            trials |= sample.screened(sample.cells, SCORES[_SCREEN])
    accuracies = sample.accuracies
    devices = device_latencies(options.tables)
    rows = []
    kept = []
    for device, limits in _HELP.items():
        latencies = devices[device]
        for limit, published in limits.items():
            selected, timings = _search(trials, latencies, limit)
            bests = [max(accuracies[i] for i in cells if latencies[i] <= limit) for cells in (trials, accuracies)]
            figures = [accuracies[selected], *bests]
            if published:
                kept.append([published, *figures])
            texts = [f"{published:.1f}" if published else "over", *(f"{each:.2f}" for each in figures)]
            rows.append([device, str(limit), f"{latencies[selected]:g}", str(timings), *texts])
    rows.append(["mean where HELP fits", "", "", "", *(f"{fmean(column):.2f}" for column in zip(*kept, strict=True))])
    header = ["device", "limit, ms", "selected, ms", "timings", "HELP", "selected", "the pool's best", "the optimum"]
    print(Table("Accuracy on CIFAR-100 under HELP's limits", header, rows))


if __name__ == "__main__":
    main()
