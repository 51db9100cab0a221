"""True accuracies: a benchmark's, from a NATS-Bench folder, a CSV file or the public table, or the user's own."""

import bz2
import hashlib
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from gene_nas.api.user_code import names_code
from gene_nas.errors import UserError
from gene_nas.evaluation.own_truth import TruthLike, load_own_truth, look_up
from gene_nas.evaluation.table import MissingColumnError, read_accuracies, read_named_accuracies
from gene_nas.tasks.archive import unpickle_data
from gene_nas.tasks.download import fetch
from search_spaces import BENCHMARKS, NasBench201, NatsSize, SearchSpace

_PUBLIC_URL = (
    "https://raw.githubusercontent.com/NiccoloCavagnero/FreeREA/9c2a726cd3adf526c43ae52a515a8fc5ea927fe7"
    "/cached_metrics/nats/{}/accuracies.csv"
)
_PUBLIC_SHA256 = {
    "cifar10": "a41e06dbbd097df080ee6eb3eb8c6a92d589a0f53d51d66147155fcddbcacd2d",
    "cifar100": "f6487d29eb75cfa40dd1741d7d77f36e935828613576f8ea2d838482f1e10169",
}


class _Edition(NamedTuple):
    title: str
    nats_name: str
    epochs: int


class _Benchmark(NamedTuple):
    nats_name: str
    column: str
    optimum: float  # in NAS-Bench-201
    other_half: str | None = None  # the column of the test images that the benchmark sets aside for validation


_EDITIONS = {NasBench201.name: _Edition("topology", "tss", 200), NatsSize.name: _Edition("size", "sss", 90)}
_BENCHMARKS = {
    "cifar10": _Benchmark("cifar10", "cifar10_test", 94.37),  # not cifar10-valid, which trains on half the images
    "cifar100": _Benchmark("cifar100", "cifar100_test", 73.51, "cifar100_valid"),
    "imagenet16-120": _Benchmark("ImageNet16-120", "in16_test", 47.31),
}
TRUTH_DATASETS = tuple(_BENCHMARKS)
_UNLABELLED_COLUMN = "accuracy"
_ROUNDING = 0.5
_NATS_SUFFIX = "pickle.pbz2"


@dataclass(frozen=True)
class Truth:
    """True accuracies by a candidate's index.

    A benchmark's are percentages, averaged over its training seeds. The user's own are as they were given, and have
    no `dataset`, `split` or `epochs`.

    NATS-Bench tests on half of CIFAR-100's test images, and validates on the others. `both_halves` has the mean of the
    two, which is the paper's measure, if the source holds both.
    """

    dataset: str | None
    source: str
    accuracies: dict[int, float]
    split: str | None = "test"
    epochs: int | None = _EDITIONS[NasBench201.name].epochs
    both_halves: dict[int, float] = field(default_factory=dict)

    @property
    def is_half(self) -> bool:
        """Whether `accuracies` are on half of the test images of one of the paper's data sets."""
        return self.dataset in _BENCHMARKS and _BENCHMARKS[self.dataset].other_half is not None

    @property
    def title(self) -> str:
        """The heading of a column or an axis of these accuracies."""
        return "True accuracy, %" if self.dataset else "True accuracy"

    def text(self, accuracy: float | None) -> str:
        """Return an accuracy, or a difference of two, with as many digits as a reader needs."""
        return "" if accuracy is None else format(accuracy, ".2f" if self.dataset else ".4g")

    def describe(self) -> str:
        """Say what the accuracies are, and where they come from."""
        if not self.dataset:
            return f"your own accuracies ({self.source})"
        return f"{self.dataset} {self.split} accuracy after {self.epochs} epochs ({self.source})"


class Pool(NamedTuple):
    """The candidates of one folder whose accuracies are wanted: their strings by index."""

    path: Path
    space: str
    dataset: str
    archs: Mapping[int, str]


def truths_for(pools: Sequence[Pool], truth: TruthLike | None, dataset: str | None) -> list[Truth]:
    """Return the true accuracies of each pool. `truth` and `dataset` are those of `evaluate_runs`."""
    archs = dict.fromkeys(arch for pool in pools for arch in pool.archs.values())
    if names_code(truth):
        source, accuracies = str(truth), look_up(load_own_truth(str(truth)), archs)
    elif truth is not None and not isinstance(truth, str | os.PathLike):
        source, accuracies = getattr(truth, "__name__", type(truth).__name__), look_up(truth, archs)
    else:
        path = None if truth is None else Path(truth).expanduser()
        if path and not path.exists():
            raise UserError(f"the ground truth {path} does not exist")
        other = next((pool for pool in pools if pool.space not in BENCHMARKS), None)
        if not other and (not path or path.is_dir() or dataset or any(each.dataset in _BENCHMARKS for each in pools)):
            return [_benchmark_truth(pools, path, dataset)] * len(pools)
        if other and (not path or path.is_dir()):
            raise UserError(
                f"{other.path} is of {other.space}, and only {' and '.join(BENCHMARKS)} have known accuracies: "
                "give `truth` your own, as a CSV file with the columns arch and accuracy, or as file.py:name"
            )
        assert path
        source, accuracies = f"{path.name}, column {_UNLABELLED_COLUMN}", _own_table(path, pools, archs)
    if dataset:
        raise UserError("`dataset` chooses among a benchmark's accuracies, and this `truth` is your own: leave it out")
    indexed = ({index: accuracies[arch] for index, arch in pool.archs.items() if arch in accuracies} for pool in pools)
    return [Truth(None, source, each, split=None, epochs=None) for each in indexed]


def _own_table(path: Path, pools: Sequence[Pool], archs: Collection[str]) -> dict[str, float]:
    try:
        return read_named_accuracies(path, _UNLABELLED_COLUMN, archs)
    except MissingColumnError as error:
        if all(pool.space in BENCHMARKS for pool in pools):
            advice = f"NATS-Bench has no accuracies for {pools[0].dataset}: to use another's, give `dataset`"
        else:
            advice = f"Your own table needs both, since only {' and '.join(BENCHMARKS)} have known accuracies"
        raise UserError(f"{error}. {advice}") from error


def _benchmark_truth(pools: Sequence[Pool], path: Path | None, dataset: str | None) -> Truth:
    spaces, datasets = sorted({pool.space for pool in pools}), sorted({dataset or pool.dataset for pool in pools})
    for kind, names in (("spaces", spaces), ("data sets", datasets)):
        if len(names) > 1:
            raise UserError(f"the runs are on different {kind} ({', '.join(names)}): evaluate them apart")
    return load_truth(path, datasets[0], BENCHMARKS[spaces[0]](), {index for pool in pools for index in pool.archs})


def load_truth(path: Path | None, dataset: str, space: SearchSpace, cells: Collection[int]) -> Truth:
    """Load the true accuracies of those `cells` that the source has.

    `path` is a NATS-Bench folder or a CSV file. If it is None, the public table is downloaded. Raises `UserError` if
    the source is damaged or ambiguous, or is of another data set or space.
    """
    if dataset not in _BENCHMARKS:
        raise UserError(f"NATS-Bench has no accuracies for {dataset}: give `dataset` {' or '.join(_BENCHMARKS)}")
    path = path or _fetch_public(dataset, space)
    if not path.exists():
        raise UserError(f"the ground truth {path} does not exist")
    return _from_nats(path, dataset, space, cells) if path.is_dir() else _from_table(path, dataset, space)


def _fetch_public(dataset: str, space: SearchSpace) -> Path:
    advice = "Give `truth` a NATS-Bench folder or a CSV file"
    if dataset not in _PUBLIC_SHA256 or space.name != NasBench201.name:
        raise UserError(f"there is no public table for {dataset} in the space {space.name}. {advice}")
    url = _PUBLIC_URL.format(dataset)
    return fetch([url], f"sha256:{_PUBLIC_SHA256[dataset]}", f"{dataset}-accuracies.csv", advice)


def _from_table(path: Path, dataset: str, space: SearchSpace) -> Truth:
    benchmark = _BENCHMARKS[dataset]
    try:
        column, accuracies = read_accuracies(path, (benchmark.column, _UNLABELLED_COLUMN), space)
    except MissingColumnError as error:
        if held := [name for name, each in _BENCHMARKS.items() if each.column in error.header]:
            raise UserError(f"{error}. So it holds the accuracies of {' and '.join(held)}, not {dataset}") from error
        raise
    source, is_nb201 = f"{path.name}, column {column}", space.name == NasBench201.name
    if not is_nb201 and accuracies.keys() == set(range(len(NasBench201()))):
        raise UserError(f"{path} numbers the {len(accuracies):,} cells of nb201, and the run searched {space.name}")
    if column == _UNLABELLED_COLUMN and hashlib.sha256(path.read_bytes()).hexdigest() != _PUBLIC_SHA256.get(dataset):
        # The public tables do not name their data set, but a whole one shows it by its best cell.
        best, is_whole = max(accuracies.values(), default=0), is_nb201 and len(accuracies) == len(space)
        for other, each in _BENCHMARKS.items():
            if other != dataset and is_whole and abs(best - each.optimum) <= _ROUNDING:
                raise UserError(f"{path} holds the accuracies of {other}, not {dataset}: its best cell has {best:.2f}")
        source += "; the file does not name its data set, split or schedule, so these are assumed"
    both_halves = {}
    if benchmark.other_half and column == benchmark.column:
        with suppress(MissingColumnError):
            _, others = read_accuracies(path, [benchmark.other_half], space)
            both_halves = {index: (accuracies[index] + others[index]) / 2 for index in accuracies if index in others}
    return Truth(dataset, source, accuracies, epochs=_EDITIONS[space.name].epochs, both_halves=both_halves)


def _from_nats(path: Path, dataset: str, space: SearchSpace, cells: Collection[int]) -> Truth:
    edition = _EDITIONS[space.name]
    folder = f"NATS-{edition.nats_name}-...-simple"
    try:
        count = len(_read_pickle(path / f"meta.{_NATS_SUFFIX}")["meta_archs"])
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise UserError(f"{path} is not a NATS-Bench {edition.title} folder ({folder}): {error}") from error
    if count != len(space):
        raise UserError(f"{path} has {count:,} architectures, not {len(space):,}: give the folder {folder}")
    benchmark, accuracies, both_halves = _BENCHMARKS[dataset], {}, {}
    for index in cells:
        files = (path / f"{number}.{_NATS_SUFFIX}" for number in (f"{index:06d}", index))
        if file := next(filter(Path.is_file, files), None):
            try:
                results = _nats_results(file, edition, benchmark)
                accuracies[index] = float(results["test-accuracy"])
                if benchmark.other_half:
                    both_halves[index] = (accuracies[index] + float(results["valid-accuracy"])) / 2
            except Exception as error:
                raise UserError(f"the file of cell {index} in {path} is not that of {folder}: {error}") from error
    source = f"NATS-Bench folder {path.resolve().name}"
    return Truth(dataset, source, accuracies, epochs=edition.epochs, both_halves=both_halves)


def _nats_results(file: Path, edition: _Edition, benchmark: _Benchmark) -> Mapping[str, float]:
    """Have nats_bench look up one cell's record. It gets no path, since it would unpickle that without restriction."""
    import nats_bench

    schedule = str(edition.epochs)
    record = _read_pickle(file)[schedule]
    if not isinstance(record, dict):  # nats_bench would take a string for a path
        raise ValueError("it holds no results")
    content = {"meta_archs": [record["arch_str"]], "arch2infos": {0: {schedule: record}}, "evaluated_indexes": {0}}
    api = nats_bench.create(content, edition.nats_name, verbose=False)
    return api.get_more_info(0, benchmark.nats_name, hp=schedule, is_random=False)


def _read_pickle(path: Path) -> Any:
    with bz2.open(path) as file:
        return unpickle_data(file)
