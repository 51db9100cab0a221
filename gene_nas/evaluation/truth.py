"""True accuracies: a benchmark's, from a NATS-Bench folder, a CSV file or the public table, or the user's own."""

import bz2
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from gene_nas.errors import UserError
from gene_nas.evaluation.own_truth import TruthLike, load_own_truth, look_up
from gene_nas.evaluation.public_tables import fetch_public, is_public, public_csv, space_name
from gene_nas.evaluation.table import MissingColumnError, read_accuracies, read_named_accuracies
from gene_nas.planning.user_code import names_code
from gene_nas.tasks.archive import unpickle_data
from search_spaces import BENCHMARKS, SearchSpace, Space


class _Dataset(NamedTuple):
    nats_name: str
    column: str
    other_half: str | None = None  # the column of the test images that NATS-Bench sets aside for validation


_DATASETS = {
    "cifar10": _Dataset("cifar10", "cifar10_test"),  # not cifar10-valid, which trains on half the images
    "cifar100": _Dataset("cifar100", "cifar100_test", "cifar100_valid"),
    "imagenet16-120": _Dataset("ImageNet16-120", "in16_test"),
}
TRUTH_DATASETS = tuple(_DATASETS)
_NATS_PARTS = {"tss": "topology", "sss": "size"}
_UNLABELLED_COLUMN = "accuracy"
_ROUNDING = 0.5
_NATS_SUFFIX = "pickle.pbz2"


@dataclass(frozen=True)
class Truth:
    """True accuracies by a candidate's index.

    A benchmark's are percentages, averaged over its training seeds. The user's own are as they were given, and have
    no `dataset`, `split` or `epochs`.

    NATS-Bench tests on half of CIFAR-100's test images, and validates on the others. `both_halves` has the mean of the
    two, which is the paper's measure, if the source holds both. Only a truth `of_nats` has such halves.
    """

    dataset: str | None
    source: str
    accuracies: dict[int, float]
    split: str | None = "test"
    epochs: int | None = Space.full_epochs
    both_halves: dict[int, float] = field(default_factory=dict)
    of_nats: bool = True

    @property
    def is_half(self) -> bool:
        """Whether `accuracies` are on half of the test images of one of the paper's data sets."""
        return self.of_nats and self.dataset in _DATASETS and _DATASETS[self.dataset].other_half is not None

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
        length = f" after {self.epochs} epochs" if self.epochs else ""
        return f"{self.dataset} {self.split} accuracy{length} ({self.source})"


class Pool(NamedTuple):
    """The candidates of one folder whose accuracies are wanted: their strings by index."""

    path: Path
    space: str
    dataset: str
    archs: Mapping[int, str]

    @property
    def benchmark(self) -> SearchSpace | None:
        """The space, if it can be had without running the code that the folder names."""
        return stored_benchmark(self.space)


def stored_benchmark(space: str | None) -> SearchSpace | None:
    """Return the built-in numbered space that a folder names, or None."""
    make = BENCHMARKS.get(space or "")
    return make() if make else None


def truths_for(pools: Sequence[Pool], truth: TruthLike | None, dataset: str | None) -> list[Truth]:
    """Return the true accuracies of each pool. `truth` and `dataset` are those of `evaluate_runs`."""
    archs = dict.fromkeys(arch for pool in pools for arch in pool.archs.values())
    if names_code(truth):
        return _own_truths(pools, str(truth), look_up(load_own_truth(str(truth)), archs), dataset)
    if truth is None:
        return _benchmark_truths(pools, None, dataset)
    if not isinstance(truth, str | os.PathLike):
        source = getattr(truth, "__name__", type(truth).__name__)
        return _own_truths(pools, source, look_up(truth, archs), dataset)
    path = Path(truth).expanduser()
    if not path.exists():
        raise UserError(f"the ground truth {path} does not exist")
    has_known_dataset = bool(dataset) or any(pool.dataset in _DATASETS for pool in pools)
    if path.is_dir() or (has_known_dataset and all(pool.benchmark for pool in pools)):
        return _benchmark_truths(pools, path, dataset)
    return _own_truths(pools, f"{path.name}, column {_UNLABELLED_COLUMN}", _own_table(path, pools, archs), dataset)


def _own_truths(
    pools: Sequence[Pool], source: str, accuracies: Mapping[str, float], dataset: str | None
) -> list[Truth]:
    if dataset:
        raise UserError("`dataset` chooses among a benchmark's accuracies, and this `truth` is your own: leave it out")
    truths = []
    for pool in pools:
        known = {index: accuracies[arch] for index, arch in pool.archs.items() if arch in accuracies}
        truths.append(Truth(None, source, known, split=None, epochs=None))
    return truths


def _own_table(path: Path, pools: Sequence[Pool], archs: Collection[str]) -> dict[str, float]:
    try:
        return read_named_accuracies(path, _UNLABELLED_COLUMN, archs)
    except MissingColumnError as error:
        if all(pool.benchmark for pool in pools):
            advice = f"{pools[0].space} has no accuracies for {pools[0].dataset}: to use another's, give `dataset`"
        else:
            advice = "Your own table needs both, since only the built-in benchmarks have known accuracies"
        raise UserError(f"{error}. {advice}") from error


def _benchmark_truths(pools: Sequence[Pool], path: Path | None, dataset: str | None) -> list[Truth]:
    for pool in pools:
        if not pool.benchmark:
            raise UserError(
                f"{pool.path} is of {pool.space}, and only the built-in benchmarks have known accuracies: "
                "give `truth` your own, as a CSV file with the columns arch and accuracy, or as file.py:name"
            )
    _require_one("spaces", {pool.space for pool in pools})
    _require_one("data sets", {dataset or pool.dataset for pool in pools})
    space = pools[0].benchmark
    assert space
    cells = {index for pool in pools for index in pool.archs}
    return [load_truth(path, dataset or pools[0].dataset, space, cells)] * len(pools)


def _require_one(kind: str, names: Collection[str]) -> None:
    if len(names) > 1:
        raise UserError(f"the runs are on different {kind} ({', '.join(sorted(names))}): evaluate them apart")


def load_truth(path: Path | None, dataset: str, space: SearchSpace, cells: Collection[int]) -> Truth:
    """Load the true accuracies of a numbered space: at least those of the `cells` that the source has.

    `path` is a CSV file, a NATS-Bench folder or the space's published file. If it is None, that file is downloaded.
    Raises `UserError` if the source is damaged or ambiguous, or is of another data set or space.
    """
    if dataset not in _DATASETS or (path is None and dataset not in _datasets(space)):
        raise UserError(_lacks(space, dataset))
    if path is None:
        path = fetch_public(space, dataset)
    if not path.exists():
        raise UserError(f"the ground truth {path} does not exist")
    if path.is_dir():
        return _from_nats(path, dataset, space, cells)
    if is_public(path, space, dataset):
        return _from_table(public_csv(path, space, dataset), dataset, space, is_public=True)
    return _from_table(path, dataset, space, is_public=False)


def _datasets(space: SearchSpace) -> Collection[str]:
    """Return the data sets that the space's benchmark covers, or all that are known if it does not say."""
    return getattr(space, "best_accuracies", _DATASETS)


def _lacks(space: SearchSpace, dataset: str) -> str:
    return f"{space_name(space)} has no accuracies for {dataset}: give `dataset` {' or '.join(_datasets(space))}"


def _from_table(path: Path, dataset: str, space: SearchSpace, is_public: bool) -> Truth:
    known = _DATASETS[dataset]
    try:
        column, accuracies = read_accuracies(path, (known.column, _UNLABELLED_COLUMN), space)
    except MissingColumnError as error:
        if held := [name for name, each in _DATASETS.items() if each.column in error.header]:
            raise UserError(f"{error}. So it holds the accuracies of {' and '.join(held)}, not {dataset}") from error
        raise
    _refuse_other_space(path, accuracies, space)
    source, both_halves = f"{path.name}, column {column}", {}
    if column == _UNLABELLED_COLUMN and not is_public:
        _refuse_other_dataset(path, accuracies, space, dataset)
        source += "; the file does not name its data set, split or schedule, so these are assumed"
    if known.other_half and column == known.column:
        with suppress(MissingColumnError):
            _, others = read_accuracies(path, [known.other_half], space)
            both_halves = {index: (accuracies[index] + others[index]) / 2 for index in accuracies if index in others}
    epochs, of_nats = getattr(space, "full_epochs", None), hasattr(space, "nats_bench")
    return Truth(dataset, source, accuracies, epochs=epochs, both_halves=both_halves, of_nats=of_nats)


def _refuse_other_space(path: Path, accuracies: Mapping[int, float], space: SearchSpace) -> None:
    """Refuse a table that numbers exactly the cells of another benchmark.

    It could also be the first rows of this space. So the other must publish such a table, or have the same best.
    """
    for name, other in BENCHMARKS.items():
        is_plain = any(table.read is None for table in getattr(other, "public_tables", {}).values())
        is_likely = is_plain or _datasets_with_same_best(accuracies, other())
        if is_likely and len(space) != len(other()) and accuracies.keys() == set(range(len(other()))):
            raise UserError(
                f"{path} numbers the {len(accuracies):,} cells of {name}, and the run searched {space_name(space)}"
            )


def _refuse_other_dataset(path: Path, accuracies: Mapping[int, float], space: SearchSpace, dataset: str) -> None:
    """Refuse a table that does not name its data set, if that cannot be `dataset`. A whole one shows by its best."""
    if dataset not in _datasets(space):
        column = _DATASETS[dataset].column
        raise UserError(f"{_lacks(space, dataset)}. If {path} holds your own, call their column {column}")
    for other in _datasets_with_same_best(accuracies, space):
        if other != dataset and len(accuracies) == len(space):
            best = max(accuracies.values())
            raise UserError(f"{path} holds the accuracies of {other}, not {dataset}: its best cell has {best:.2f}")


def _datasets_with_same_best(accuracies: Mapping[int, float], space: SearchSpace) -> list[str]:
    """Return the data sets on which the benchmark's best accuracy is the table's, up to rounding."""
    best = max(accuracies.values(), default=0)
    return [name for name, optimum in getattr(space, "best_accuracies", {}).items() if abs(best - optimum) <= _ROUNDING]


def _from_nats(path: Path, dataset: str, space: SearchSpace, cells: Collection[int]) -> Truth:
    part, epochs = getattr(space, "nats_bench", ""), getattr(space, "full_epochs", None)
    if part not in _NATS_PARTS:
        raise UserError(
            f"{path} is a folder, and {space_name(space)} is no part of NATS-Bench: give `truth` a CSV file"
        )
    folder = f"NATS-{part}-...-simple"
    try:
        count = len(_read_pickle(path / f"meta.{_NATS_SUFFIX}")["meta_archs"])
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise UserError(f"{path} is not a NATS-Bench {_NATS_PARTS[part]} folder ({folder}): {error}") from error
    if count != len(space):
        raise UserError(f"{path} has {count:,} architectures, not {len(space):,}: give the folder {folder}")
    known, accuracies, both_halves = _DATASETS[dataset], {}, {}
    for index in cells:
        files = (path / f"{number}.{_NATS_SUFFIX}" for number in (f"{index:06d}", index))
        if file := next(filter(Path.is_file, files), None):
            try:
                results = _nats_results(file, part, str(epochs), known)
                accuracies[index] = float(results["test-accuracy"])
                if known.other_half:
                    both_halves[index] = (accuracies[index] + float(results["valid-accuracy"])) / 2
            except Exception as error:
                raise UserError(f"the file of cell {index} in {path} is not that of {folder}: {error}") from error
    source = f"NATS-Bench folder {path.resolve().name}"
    return Truth(dataset, source, accuracies, epochs=epochs, both_halves=both_halves)


def _nats_results(file: Path, part: str, schedule: str, dataset: _Dataset) -> Mapping[str, float]:
    """Have nats_bench look up one cell's record. It gets no path, since it would unpickle that without restriction."""
    import nats_bench

    record = _read_pickle(file)[schedule]
    if not isinstance(record, dict):  # nats_bench would take a string for a path
        raise ValueError("it holds no results")
    content = {"meta_archs": [record["arch_str"]], "arch2infos": {0: {schedule: record}}, "evaluated_indexes": {0}}
    api = nats_bench.create(content, part, verbose=False)
    return api.get_more_info(0, dataset.nats_name, hp=schedule, is_random=False)


def _read_pickle(path: Path) -> Any:
    with bz2.open(path) as file:
        return unpickle_data(file)
