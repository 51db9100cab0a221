"""Default searches with `latency` under the 15 limits of HELP (Lee et al., 2021), and their numbers of timings.

The engine runs as it is. Its function looks a cell's time up in a table, and its workers replay stored measurements.
The pool stands for the whole space: it is the cells that have been screened, which `--screen-more` extends by those
that could still become finalists.
"""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

from benchmarks.bench import Table
from benchmarks.limits import Costs, Sample, device_latencies, open_samples, parser_of
from gene_nas import plan_search
from gene_nas.models.onnx_file import OnnxFile
from gene_nas.scores import BATCH_LOSSES, SCORES
from gene_nas.search.engine import search
from gene_nas.search.ranking import merits, rank
from gene_nas.search.result import RunState
from gene_nas.trial import Hardware, Job, Trial
from search_spaces.nb201.cell import OPERATIONS, Cell

# Each limit in milliseconds, with HELP's accuracy on CIFAR-100 where it kept that limit.
_HELP = {
    "titan_rtx_256": {18: 69.7, 21: 71.5, 25: 71.8},
    "gold_6226": {8: 67.3, 11: 70.2, 14: None},
    "pixel2": {14: 69.7, 18: None, 22: None},
    "eyeriss": {5: 71.5, 7: 71.8, 9: None},
    "fpga": {4: 70.2, 5: 71.8, 6: None},
}
_SCREEN = SCORES["meco-flow"]
_COLUMNS = ("the search", "its screen", "the optimum")
_LIKELY = 60  # cells under each limit, and with none
_FLOOR = 25  # the percentile of the screen's values below which they count as equal, for their prediction


class _Replayer:
    """A worker that returns stored trials, after it has trained the first `trainings` finalists if they need it.

    A finalist with no training ranks last. If that is the screen's first, all get the same losses, so it stays first.
    """

    hardware = Hardware("cpu", "none", 1, False)

    def __init__(self, sample: Sample, screened: Mapping[int, Trial], trainings: int) -> None:
        self._sample = sample
        self._screened = screened
        self._trainings = trainings
        self._finalists: list[Trial] = []

    def run(self, job: Job) -> Trial:
        trial = self._screened[job.index]
        if job.stop == 0:
            return trial
        self._finalists.append(trial)
        if len(self._finalists) <= self._trainings:
            self._sample.train(trial)
        if not self._sample.trained(self._finalists[0]):
            return replace(trial, measures=trial.measures | dict.fromkeys(BATCH_LOSSES, 1.0))
        return self._sample.trained(trial) or trial


def _features(arch: str) -> list[int]:
    """Describe a cell by its edges, and by what its formula holds."""
    cell = Cell.parse(arch)
    terms = cell.formula.split("+")
    edges = [int(each == operation) for each in cell.operations for operation in OPERATIONS]
    counts = [count(operation) for count in (cell.operations.count, cell.formula.count) for operation in OPERATIONS]
    return [*edges, *counts, terms.count("x"), len(terms), cell.formula.count("(nor")]


def _screen_likely(sample: Sample, screened: dict[int, Trial], devices: Mapping[str, Costs]) -> None:
    """Predict the screen's value of every cell, and screen the best under each limit, until that adds none."""
    cells = range(len(sample.accuracies))
    features = np.array([_features(sample.space.arch(index)) for index in cells])
    while True:
        known = sorted(screened)
        values = merits([screened[index] for index in known], _SCREEN)
        values = np.maximum(values, np.percentile(values[np.isfinite(values)], _FLOOR))
        model = ExtraTreesRegressor(40, random_state=0).fit(features[known], values)
        order = np.argsort(-model.predict(features)).tolist()
        likely = set(order[:_LIKELY])
        for device, limits in _HELP.items():
            for limit in limits:
                likely.update([index for index in order if devices[device][index] <= limit][:_LIKELY])
        if likely <= screened.keys():
            return
        screened |= sample.additions.trials(sorted(likely - screened.keys()), _SCREEN, sample.recipe, 0)


def _search(sample: Sample, screened: Mapping[int, Trial], latencies: Costs, limit: float) -> tuple[RunState, int]:
    """Return the finished search, and its number of timings."""
    timed = []

    def look_up(path: str, candidate: Trial) -> float:
        timed.append(candidate.index)
        return latencies[candidate.index]

    no_export = patch("gene_nas.search.latency_sources.shipped_file", lambda _: OnnxFile(b"", {}, {}))
    with TemporaryDirectory() as folder, no_export:
        flags = {"max_latency_ms": limit, "latency": look_up, "workers": 1, "out": folder}
        plan = plan_search("nb201", "digits", cells=sorted(screened), samples=len(screened), **flags)
        runner = _Replayer(sample, screened, sample.options.train)
        run = search(plan.problem, plan.spec, plan.resources, Path(folder), make_runner=lambda: runner)
    return run, len(timed)


def _unlimited(sample: Sample, screened: Mapping[int, Trial]) -> str:
    first = rank(screened.values(), _SCREEN)[0].index
    return f"With no limit the screen's first is cell {first}, with {sample.accuracies[first]:.2f}."


def _table(sample: Sample, screened: Mapping[int, Trial], devices: Mapping[str, Costs]) -> Table:
    accuracies = sample.accuracies
    rows = []
    kept = []
    for device, limits in _HELP.items():
        latencies = devices[device]
        for limit, published in limits.items():
            run, timings = _search(sample, screened, latencies, limit)
            finalists = [trial.index for trial in run.require_ranking()]
            first = next(index for index in map(sample.space.index, run.screen_ranking()) if latencies[index] <= limit)
            optimum = max(accuracy for index, accuracy in accuracies.items() if latencies[index] <= limit)
            figures = [accuracies[finalists[0]], accuracies[first], optimum]
            if published:
                kept.append([published, *figures])
            trained = f"{sum(bool(trial.steps) for trial in run.ranking())} of {len(finalists)}"
            texts = [f"{published:.1f}" if published else "over", *(f"{each:.2f}" for each in figures)]
            rows.append([device, str(limit), f"{latencies[finalists[0]]:g}", str(timings), trained, *texts])
    rows.append(["mean where HELP fits", *[""] * 4, *(f"{fmean(column):.2f}" for column in zip(*kept, strict=True))])
    header = ["device", "limit, ms", "selected, ms", "timings", "trained", "HELP", *_COLUMNS]
    return Table(f"Accuracy on CIFAR-100 under HELP's limits, among {len(screened):,} cells", header, rows)


def main() -> None:
    parser = parser_of("devices", __doc__)
    parser.add_argument("--screen-more", action="store_true", help="first screen the cells that are likely finalists")
    parser.add_argument("--train", type=int, default=0, metavar="N", help="train each search's first N finalists")
    options = parser.parse_args()
    options.spaces = ["nb201"]
    devices = device_latencies(options.tables)
    with ExitStack() as stack:
        odd = open_samples("odd", options, stack)[0]
        even = open_samples("even", options, stack)[1]  # which is measured on CIFAR-10, and judged on CIFAR-100
        screened = {}
        for cache in (odd.cache, even.cache, even.additions):
            screened |= cache.stored(even.accuracies, _SCREEN, even.recipe, 0)
        if options.screen_more:
            _screen_likely(even, screened, devices)
        print(_table(even, screened, devices), _unlimited(even, screened), sep="\n")


if __name__ == "__main__":
    main()
