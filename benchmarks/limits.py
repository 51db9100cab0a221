"""How well a search chooses under a limit, and for a front. It replays stored measurements, and takes missing ones.

The samples are those of `benchmarks.overview`, or with `--half even` those of `benchmarks.tuning`.
"""

import argparse
import csv
import gzip
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.bench import Table
from gene_nas.errors import UserError
from gene_nas.evaluation.benchmark.cache import TrialCache
from gene_nas.evaluation.benchmark.pools import replay, resample
from gene_nas.evaluation.benchmark.sample import POOL_SIZE, shuffled_half
from gene_nas.evaluation.truth import load_truth
from gene_nas.planning.data import Loading, find_data
from gene_nas.planning.proxy import fitted_to_space
from gene_nas.planning.spaces import find_space
from gene_nas.scores import SCORES, Score
from gene_nas.search.ranking import front, rank
from gene_nas.spec import Resources, Strategy
from gene_nas.spec.presets import DEFAULT_PRESET, preset_recipe, preset_strategy
from gene_nas.storage.score_folder import ScoreFolder
from gene_nas.trial import Trial

_PERCENTILES = (50, 25, 10)
# The limits whose finalists have been trained. Each further one costs about three core-minutes.
_SEARCHED = {"nb201": (50, 25, 10), "naap-440": (50, 25, 10), "nas-bench-macro": (50, 25), "nas-bench-101": (25,)}
_POOLS = 200
_FRONT_PERCENTILES = (10, 25, 50, 75, 100)
_FRONT_POOLS = 10  # for each device
# The space, the data set that judges it, the size of its sample, and the folder of its scores.
_SAMPLES = {
    "odd": [
        ("nb201", "cifar10", 1000, "overview/scores/cifar10"),
        ("nb201", "cifar100", 1000, "overview/scores/cifar100"),
        ("naap-440", "cifar10", 220, "overview/scores/naap-440-cifar10"),
        ("nas-bench-macro", "cifar10", 500, "overview/scores/nas-bench-macro-cifar10"),
        ("nas-bench-101", "cifar10", 500, "overview/scores/nas-bench-101-cifar10"),
    ],
    "even": [
        ("nb201", "cifar10", 1000, "tuning/scores/nb201"),
        ("nb201", "cifar100", 1000, "tuning/scores/nb201"),
        ("naap-440", "cifar10", 220, "tuning/scores/naap-440"),
        ("nas-bench-macro", "cifar10", 700, "tuning/scores/nas-bench-macro"),
    ],
}


@dataclass
class Sample:
    """A benchmark's sample, with its accuracies and its stored trials."""

    name: str
    dataset: str
    size: int
    folder: Path
    half: str
    options: argparse.Namespace
    stack: ExitStack

    def __post_init__(self) -> None:
        source = find_space(self.name)
        space = source.definition
        half = shuffled_half(space, self.half)
        truth = self.options.tables / self.name / "table.csv"
        self.accuracies = load_truth(truth, self.dataset, space, half[: self.size]).accuracies
        self.cells = [index for index in half if index in self.accuracies][: self.size]
        measured_on = "cifar100" if self.folder.name == "cifar100" else "cifar10"
        load = partial(find_data(measured_on, self.options.data_dir).load, Loading(test=False))
        resources = Resources(workers=self.options.workers)
        self.cache = TrialCache(ScoreFolder(self.folder), space, load, resources, self.stack)
        self.recipe = fitted_to_space(preset_recipe(DEFAULT_PRESET, measured_on), source.traits, 10)
        self.default = preset_strategy(DEFAULT_PRESET, source.traits.screen_under_limits, max_macs=1)

    @cached_property
    def macs(self) -> dict[int, float]:
        return {index: self.cache.unmeasured(index).macs or 0 for index in self.cells}

    def within(self, costs: dict[int, float], percentile: int) -> list[int]:
        """Return the sample's cells that cost no more than this percentile of `costs`."""
        limit = np.percentile(list(costs.values()), percentile)
        return [index for index in self.cells if costs[index] <= limit]

    def screened(self, cells: Sequence[int], score: Score) -> dict[int, Trial]:
        return self.cache.trials(cells, score, self.recipe, 0)

    def regret(self, pool: Sequence[int], kept: Sequence[int]) -> float:
        return max(self.accuracies[index] for index in pool) - max(self.accuracies[index] for index in kept)


def device_latencies(tables: Path) -> dict[str, dict[int, float]]:
    """Read the latency of each cell of NAS-Bench-201 on each device, from a column each and a row for each cell."""
    with gzip.open(tables / "nb201/latency.csv.gz", "rt") as file:
        rows = list(csv.DictReader(file))
    return {name: {index: float(row[name]) for index, row in enumerate(rows)} for name in rows[0] if name != "index"}


def open_samples(half: str, options: argparse.Namespace, stack: ExitStack) -> list[Sample]:
    return [
        Sample(name, dataset, size, options.results / folder, half, options, stack)
        for name, dataset, size, folder in _SAMPLES[half]
        if name in (options.spaces or [name])
    ]


def _pools(cells: list[int], count: int) -> list[list[int]]:
    return resample(cells, POOL_SIZE, count if len(cells) > POOL_SIZE else 1).tolist()


def _screen_regrets(sample: Sample, cases: Sequence[list[int]], screen: str) -> tuple[float, float]:
    """Return the mean regret of a screen's first choice, and of the truly best of its finalists."""
    score = SCORES[screen]
    trials = sample.screened(sorted(set().union(*cases)), score)
    means = []
    for cells in cases:
        regrets = []
        for pool in _pools(cells, max(_POOLS // len(cases), 20)):
            ranking = [trial.index for trial in rank((trials[index] for index in pool), score)]
            regrets.append([sample.regret(pool, ranking[:count]) for count in (1, sample.default.finalists)])
        means.append(np.mean(regrets, axis=0))
    first, best = np.mean(means, axis=0)
    return first, best


def screens(samples: Sequence[Sample], devices: dict[str, dict[int, float]]) -> Table:
    rows = []
    for sample in samples:
        costs = list(devices.values()) if sample.name == "nb201" else [sample.macs]
        cases = [[sample.within(each, percentile) for each in costs] for percentile in _PERCENTILES]
        for screen in ("flops", "reuse-flow", sample.default.screen):
            is_known = sample.name == "nb201" or screen != sample.default.screen  # with no limit it is not in use
            free = "{:.2f} ({:.2f})".format(*_screen_regrets(sample, [sample.cells], screen)) if is_known else ""
            limited = ["{:.2f} ({:.2f})".format(*_screen_regrets(sample, each, screen)) for each in cases]
            rows.append([f"{sample.name}, {sample.dataset}", f"`{screen}`", free, *limited])
    header = ["benchmark", "screen", "no limit", *(f"{percentile}th" for percentile in _PERCENTILES)]
    return Table("Regret of the screen alone, and in brackets of the truly best of its five finalists", header, rows)


def searches(samples: Sequence[Sample]) -> Table:
    """Search one pool for each limit on multiply-adds, with its trainings: all of the sample that fits."""
    rows = []
    for sample in (each for each in samples if each.dataset == "cifar10"):
        for percentile in _SEARCHED[sample.name]:
            pool = sample.within(sample.macs, percentile)
            rules = [sample.default, *(Strategy(score=name) for name in (sample.default.screen, "reuse-flow", "flops"))]
            choices = [replay(sample.cache, rule, sample.recipe, [pool], 0) for rule in rules]
            regrets = [f"{sample.regret(pool, [index or 0 for index in each.selected]):.2f}" for each in choices]
            seconds = choices[0].seconds[0] - choices[1].seconds[0] * (1 - min(POOL_SIZE / len(pool), 1))
            rows.append([sample.name, f"{percentile}th", str(len(pool)), *regrets, f"{seconds:.0f}"])
    header = ["benchmark", "limit", "pool", "the search", "its screen", "`reuse-flow`", "the largest", "core-seconds"]
    return Table("Regret of whole searches under limits on multiply-adds, on CIFAR-10", header, rows)


def fronts(samples: Sequence[Sample], devices: dict[str, dict[int, float]], sizes: Sequence[int]) -> Table:
    """Compare one front with a search for each limit, by the screen alone. Trainings are counted, and not run."""
    rows = []
    for sample in (each for each in samples if each.name == "nb201"):
        score = SCORES[sample.default.screen]
        ranking = rank(sample.screened(sample.cells, score).values(), score)
        for size in sizes:
            outcomes = [each for costs in devices.values() for each in _front_outcomes(sample, ranking, costs, size)]
            *gaps, members = np.nanmean(outcomes, axis=0)
            share = members / (sample.default.finalists * len(_FRONT_PERCENTILES))
            figures = [f"{gap:z.2f}" for gap in (*gaps, fmean(gaps))]
            rows.append([sample.dataset, str(size), *figures, f"{members:.1f} ({share:.0%})"])
    header = ["data set", "pool", *(f"{each}th" for each in _FRONT_PERCENTILES), "mean", "trainings"]
    return Table("Points that a front loses to five searches with a limit each, by the screen alone", header, rows)


def _front_outcomes(sample: Sample, ranking: list[Trial], costs: dict[int, float], size: int) -> Iterator[list[float]]:
    """Yield, for some pools, what the front loses at each limit, and its number of members."""
    timed = [replace(trial, measures={"latency_ms": costs[trial.index]}) for trial in ranking]
    fitting = [sample.within(costs, percentile) for percentile in _FRONT_PERCENTILES]
    separate = [fmean(_first(sample, ranking, set(pool)) for pool in _pools(cells, _FRONT_POOLS)) for cells in fitting]
    for pool in map(set, resample(sample.cells, size, _FRONT_POOLS).tolist()):
        members = front((trial for trial in timed if trial.index in pool), "latency_ms")
        taken = [_first(sample, members, set(cells)) for cells in fitting]
        yield [*np.subtract(separate, taken), len(members)]


def _first(sample: Sample, ranking: list[Trial], allowed: set[int]) -> float:
    return next((sample.accuracies[trial.index] for trial in ranking if trial.index in allowed), math.nan)


def parser_of(name: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"python -m benchmarks.{name}", description=description)
    parser.add_argument("--tables", type=Path, required=True, help="SPACE/table.csv, and nb201/latency.csv.gz")
    parser.add_argument("--results", type=Path, default=Path("results"))
    parser.add_argument("--data-dir", type=Path, help="the folder that holds CIFAR, if anything must be measured")
    parser.add_argument("--workers", type=int)
    return parser


def main() -> None:
    parser = parser_of("limits", __doc__)
    parser.add_argument("names", nargs="+", choices=("screens", "searches", "fronts"))
    parser.add_argument("--half", choices=tuple(_SAMPLES), default="odd")
    parser.add_argument("--spaces", nargs="+", help="only these benchmarks")
    options = parser.parse_args()
    try:
        with ExitStack() as stack:
            samples = open_samples(options.half, options, stack)
            devices = device_latencies(options.tables)
            tables = {
                "screens": partial(screens, samples, devices),
                "searches": partial(searches, samples),
                "fronts": partial(fronts, samples, devices, (100, 300)),
            }
            for name in options.names:
                print(tables[name](), flush=True)
    except UserError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
