"""How well the default search chooses with and without limits, and for a front. It replays stored measurements.

The samples are those of `benchmarks.overview`, or with `--half even` those of `benchmarks.tuning`. One training
serves all equivalent cells, in every pool. A finalist that has none cannot overturn the screen's first choice, nor be
overturned. `--train N` first trains the N networks of each sample that are missed most often.
"""

import argparse
import csv
import gzip
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.bench import Table
from gene_nas.errors import UserError
from gene_nas.evaluation.benchmark.cache import TrialCache
from gene_nas.evaluation.benchmark.pools import resample
from gene_nas.evaluation.benchmark.sample import POOL_SIZE, shuffled_half
from gene_nas.evaluation.truth import load_truth
from gene_nas.planning.data import Loading, find_data
from gene_nas.planning.proxy import fitted_to_space
from gene_nas.planning.spaces import find_space
from gene_nas.planning.strategies import front_pools
from gene_nas.scores import LATENCY, SCORES
from gene_nas.search.ranking import rank
from gene_nas.search.stages import Stage, plan_stages, run_stages
from gene_nas.spec import Resources, Strategy
from gene_nas.spec.presets import DEFAULT_PRESET, benchmarked_recipe, preset_strategy
from gene_nas.storage.score_folder import ScoreFolder
from gene_nas.trial import Trial

Costs = Mapping[int, float]

_PERCENTILES = (100, 50, 25, 10)
_FRONT_PERCENTILES = (10, 25, 50, 75, 100)
_POOLS = 270
_FRONTS = 4  # for each device
_RIVALS = ("reuse-flow", "flops")
_TRAINING = SCORES["recent-loss"]
# The space, the data set that judges it, the size of its sample, and the names of its folders of scores and trainings.
_SAMPLES = {
    "odd": [
        ("nb201", "cifar10", 1000, "overview/scores/cifar10", "cifar10"),
        ("nb201", "cifar100", 1000, "overview/scores/cifar100", "cifar100"),
        ("naap-440", "cifar10", 220, "overview/scores/naap-440-cifar10", "naap-440-cifar10"),
        ("nas-bench-macro", "cifar10", 500, "overview/scores/nas-bench-macro-cifar10", "nas-bench-macro-cifar10"),
        ("nas-bench-101", "cifar10", 500, "overview/scores/nas-bench-101-cifar10", "nas-bench-101-cifar10"),
    ],
    "even": [
        ("nb201", "cifar10", 1000, "tuning/scores/nb201", "cifar10"),
        ("nb201", "cifar100", 1000, "tuning/scores/nb201", "cifar10"),
        ("naap-440", "cifar10", 220, "tuning/scores/naap-440", "naap-440-cifar10"),
        ("nas-bench-macro", "cifar10", 700, "tuning/scores/nas-bench-macro", "nas-bench-macro-cifar10"),
    ],
}


@dataclass
class Sample:
    """A benchmark's sample, with its accuracies and its stored trials.

    Attributes:
        cache: The sample's training-free measurements.
        additions: What is measured for this module. Its trainings have few probes, so their times are not used.
    """

    name: str
    dataset: str
    size: int
    scores_folder: str
    trainings_folder: str
    half: str
    options: argparse.Namespace
    stack: ExitStack

    def __post_init__(self) -> None:
        source = find_space(self.name)
        self.space = source.traits
        half = shuffled_half(source.definition, self.half)
        truth = self.options.tables / self.name / "table.csv"
        self.accuracies = load_truth(truth, self.dataset, source.definition, half[: self.size]).accuracies
        self.cells = [index for index in half if index in self.accuracies][: self.size]
        measured_on = self.trainings_folder.rpartition("-")[2]
        self.recipe = fitted_to_space(benchmarked_recipe(DEFAULT_PRESET, measured_on), source.traits, 10)
        # The overview's trainings came to float32. No default reads Gene, and its probes leave the losses as they are.
        self._added_recipe = self.recipe.override(precision="float32", probe_size=64, probe_gradients=8, probe_growth=4)
        load = cache(partial(find_data(measured_on, self.options.data_dir).load, Loading(test=False)))

        def opened(folder: str) -> TrialCache:
            scores = ScoreFolder(self.options.results / folder)
            scores.path.mkdir(parents=True, exist_ok=True)
            return TrialCache(scores, source.definition, load, Resources(workers=self.options.workers), self.stack)

        self.cache = opened(self.scores_folder)
        self.additions = opened(f"limits/{self.trainings_folder}")
        overview = opened(f"overview/scores/{self.trainings_folder}").stored(self.accuracies, _TRAINING, self.recipe, 0)
        sizes = [trial.macs for trial in overview.values()]
        self.training_seconds = np.polynomial.Polynomial.fit(sizes, [trial.seconds for trial in overview.values()], 1)
        stored = self.cache.stored(self.accuracies, _TRAINING, self.recipe, 0) | overview
        stored |= self.additions.stored(self.accuracies, _TRAINING, self._added_recipe, 0)
        self._trainings = {self.space.formula(trial.arch): trial for trial in stored.values()}

    def train(self, trial: Trial) -> None:
        """Measure and store a cell's training, unless an equivalent cell has one."""
        formula = self.space.formula(trial.arch)
        if formula not in self._trainings:
            (self._trainings[formula],) = self.additions.trials(
                [trial.index], _TRAINING, self._added_recipe, 0
            ).values()

    def trained(self, trial: Trial) -> Trial | None:
        """Return a screened trial as it is after its training, if that is stored."""
        training = self._trainings.get(self.space.formula(trial.arch))
        if training is None:
            return None
        own = {"index": trial.index, "arch": trial.arch, "parameters": trial.parameters, "macs": trial.macs}
        return replace(training, measures=trial.measures | training.measures, **own)

    def default(self, **objective: object) -> Strategy:
        return preset_strategy(DEFAULT_PRESET, self.space.screen, **objective)

    def screened(self, cells: Sequence[int], screen: str, latencies: Costs | None = None) -> dict[int, Trial]:
        trials = self.cache.trials(cells, SCORES[screen], self.recipe, 0)
        timed = {index: {LATENCY: latencies[index]} if latencies else {} for index in cells}
        return {i: replace(trial, status="screened", measures=trial.measures | timed[i]) for i, trial in trials.items()}

    def within(self, latencies: Costs | None, percentile: int) -> list[int]:
        """Return the cells within this percentile of a device's latencies, or else of the sample's multiply-adds."""
        costs = latencies or {index: self.cache.unmeasured(index).macs or 0 for index in self.cells}
        limit = np.percentile(list(costs.values()), percentile)
        return [index for index in self.cells if costs[index] <= limit]


class Search:
    """A search of one pool: the engine's screen, and then the stored trainings of its finalists."""

    def __init__(self, sample: Sample, strategy: Strategy, pool: list[Trial]) -> None:
        def screen(stage: Stage, entrants: Sequence[Trial]) -> list[Trial]:
            return list(entrants)

        self.sample = sample
        self.strategy = strategy
        self.pool = pool
        self.trains = SCORES[strategy.score].needs_training
        stages = plan_stages(strategy, 1)[:1]
        self.finalists = run_stages(stages, pool, strategy.finalists, screen, formula=sample.space.formula)

    @property
    def untrained(self) -> list[Trial]:
        return [trial for trial in self.finalists if self.trains and not self.sample.trained(trial)]

    @property
    def seconds(self) -> float:
        seconds = sum(trial.seconds for trial in self.pool)
        if not self.trains:
            return seconds
        return seconds + sum(self.sample.training_seconds(trial.macs) for trial in self.finalists)

    def accuracy(self, allowed: Iterable[int] | None = None) -> float:
        """Return the true accuracy of the selected network, or of the best-ranked one that is allowed."""
        fitting = set(allowed or self.sample.cells)
        first = next(trial for trial in self.finalists if trial.index in fitting)
        score = SCORES[self.strategy.score]
        if not self.trains:
            ranking = rank(self.finalists, score, "screened")
        elif self.sample.trained(first):
            ranking = rank(filter(None, map(self.sample.trained, self.finalists)), score)
        else:
            ranking = [first]
        return next(self.sample.accuracies[trial.index] for trial in ranking if trial.index in fitting)


def device_latencies(tables: Path) -> dict[str, dict[int, float]]:
    """Read the latency of each cell of NAS-Bench-201 on each device, from a column each and a row for each cell."""
    with gzip.open(tables / "nb201/latency.csv.gz", "rt") as file:
        rows = list(csv.DictReader(file))
    return {name: {index: float(row[name]) for index, row in enumerate(rows)} for name in rows[0] if name != "index"}


def open_samples(half: str, options: argparse.Namespace, stack: ExitStack) -> list[Sample]:
    return [
        Sample(name, dataset, *details, half, options, stack)
        for name, dataset, *details in _SAMPLES[half]
        if {name, f"{name}-{dataset}"} & set(options.spaces or [name])
    ]


def default_searches(sample: Sample, devices: Sequence[Costs], percentile: int) -> list[Search]:
    """Search many pools that fit: for each device in NAS-Bench-201, and elsewhere by multiply-adds."""
    is_limited = percentile < 100
    strategy = sample.default(max_macs=1 if is_limited else None)
    cases = devices if is_limited and sample.name == "nb201" else [None]
    found = []
    for latencies in cases:
        cells = sample.within(latencies, percentile)
        trials = sample.screened(cells, strategy.screen, latencies)
        pools = resample(cells, POOL_SIZE, _POOLS // len(cases)).tolist()
        found += [Search(sample, strategy, [trials[index] for index in pool]) for pool in pools]
    return found


def train_most_missed(sample: Sample, searches: Sequence[Search], count: int) -> None:
    """Train the finalists that are missed most. A pool's first counts thrice, since no other can win without it."""
    missed = []
    for search in searches:
        for trial in search.untrained:
            missed += [trial] * (3 if trial is search.finalists[0] else 1)
    by_formula = {sample.space.formula(trial.arch): trial for trial in missed}
    for formula, _ in Counter(sample.space.formula(trial.arch) for trial in missed).most_common(count):
        sample.train(by_formula[formula])


def _regrets(search: Search) -> list[float]:
    """Return the regret of the search, of its screen, of its truly best finalist, and of the rivals."""
    accuracies = search.sample.accuracies
    finalists = [accuracies[trial.index] for trial in search.finalists]
    rivals = [accuracies[rank(search.pool, SCORES[name], "screened")[0].index] for name in _RIVALS]
    best = max(accuracies[trial.index] for trial in search.pool)
    return [best - accuracy for accuracy in (search.accuracy(), finalists[0], max(finalists), *rivals)]


def _trained_share(searches: Sequence[Search]) -> str:
    return f"{1 - sum(len(each.untrained) for each in searches) / sum(len(each.finalists) for each in searches):.0%}"


def searches(samples: Sequence[Sample], devices: Sequence[Costs], trainings: int) -> Table:
    rows = []
    for sample in samples:
        by_limit = {percentile: default_searches(sample, devices, percentile) for percentile in _PERCENTILES}
        train_most_missed(sample, [search for each in by_limit.values() for search in each], trainings)
        for percentile, found in by_limit.items():
            limit = f"{percentile}th" if percentile < 100 else "none"
            regrets = [f"{regret:.2f}" for regret in np.mean([_regrets(search) for search in found], axis=0)]
            seconds = fmean(search.seconds for search in found)
            rows.append([f"{sample.name}, {sample.dataset}", limit, *regrets, _trained_share(found), f"{seconds:.0f}"])
    rules = ["the search", "its screen", "its best finalist", "`reuse-flow`", "the largest"]
    return Table("Regret of the default search", ["benchmark", "limit", *rules, "trained", "core-seconds"], rows)


def _front_searches(sample: Sample, strategy: Strategy, latencies: Costs) -> Iterator[Search]:
    trials = sample.screened(sample.cells, strategy.screen, latencies)
    for pool in resample(sample.cells, front_pools(strategy) * POOL_SIZE, _FRONTS).tolist():
        yield Search(sample, strategy, [trials[index] for index in pool])


def fronts(samples: Sequence[Sample], devices: Sequence[Costs]) -> Table:
    """Compare a search for the front, as it is by default and with trainings, with a search for each of five limits."""
    rows = []
    for sample in (each for each in samples if each.name == "nb201"):
        separate = [default_searches(sample, devices, percentile) for percentile in _FRONT_PERCENTILES]
        accuracies = [fmean(search.accuracy() for search in each) for each in separate]
        seconds = sum(fmean(search.seconds for search in each) for each in separate)
        for score in (None, sample.default().score):
            strategy = sample.default(front=LATENCY, score=score)
            taken = []
            found = []
            for latencies in devices:
                fitting = [sample.within(latencies, percentile) for percentile in _FRONT_PERCENTILES]
                for search in _front_searches(sample, strategy, latencies):
                    taken.append([search.accuracy(cells) for cells in fitting])
                    found.append(search)
            gaps = accuracies - np.mean(taken, axis=0)
            figures = [f"{gap:z.2f}" for gap in (*gaps, gaps.mean())]
            own_seconds = fmean(search.seconds for search in found)
            cost = f"{own_seconds:.0f} of {seconds:.0f} ({own_seconds / seconds:.0%})"
            rows.append([sample.dataset, f"`{strategy.score}`", f"{len(found[0].pool):,}", *figures, cost])
    header = ["data set", "score", "pool", *(f"{each}th" for each in _FRONT_PERCENTILES), "mean", "core-seconds"]
    return Table("Points that a front loses to five searches with a limit each", header, rows)


def parser_of(name: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"python -m benchmarks.{name}", description=description)
    parser.add_argument("--tables", type=Path, required=True, help="SPACE/table.csv, and nb201/latency.csv.gz")
    parser.add_argument("--results", type=Path, default=Path("results"))
    parser.add_argument("--data-dir", type=Path, help="the folder that holds CIFAR, if anything must be measured")
    parser.add_argument("--workers", type=int)
    return parser


def main() -> None:
    parser = parser_of("limits", __doc__)
    parser.add_argument("names", nargs="+", choices=("searches", "fronts"))
    parser.add_argument("--half", choices=tuple(_SAMPLES), default="odd")
    parser.add_argument("--spaces", nargs="+", help="only these benchmarks, each as SPACE or SPACE-DATASET")
    parser.add_argument("--train", type=int, default=0, metavar="N", help="train so many more networks of each sample")
    options = parser.parse_args()
    try:
        with ExitStack() as stack:
            samples = open_samples(options.half, options, stack)
            devices = list(device_latencies(options.tables).values())
            if "searches" in options.names:
                print(searches(samples, devices, options.train), flush=True)
            if "fronts" in options.names:
                print(fronts(samples, devices))
    except UserError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
