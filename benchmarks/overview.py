"""One table of the scores on all benchmarks. It measures only what `--out` lacks, so the same command resumes."""

import argparse
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.bench import Table
from gene_nas import run_benchmark
from gene_nas.errors import UserError

_TRAINED = ("gene", "flow-loss", "train-loss", "recent-loss", "tse", "lga")
_OF_THE_SCREEN = ("reuse-flow", "stable-flow", "logsynflow", "synflow", "flops", "params")  # they cost nothing more
_RIVALS = ("naswot", "zico", "swap", "near", "meco", "te-nas", "az-nas", "consensus")
_HEADER = (
    *("benchmark", "score", "networks", "regret", "its interval", "core-seconds a pool"),
    *("Spearman", "its interval"),
)


class Benchmark(NamedTuple):
    """A space with a data set, and the sizes of its samples: for the search, and for the dear training-free scores."""

    space: str
    dataset: str
    cells: int
    rival_cells: int = 150


BENCHMARKS = {
    "nb201-cifar10": Benchmark("nb201", "cifar10", 700),
    "nb201-cifar100": Benchmark("nb201", "cifar100", 600),
    "naap-440": Benchmark("naap-440", "cifar10", 220, 220),
    "nas-bench-macro": Benchmark("nas-bench-macro", "cifar10", 500),
    "nas-bench-101": Benchmark("nas-bench-101", "cifar10", 500),
}


def rows(name: str, with_rivals: bool, tables: Path, **options: Any) -> Iterator[list[str]]:
    """Yield a benchmark's rows: the default search, other scores of its finalists, and the training-free ones."""
    space, dataset, cells, rival_cells = BENCHMARKS[name]
    options |= {"space": space, "dataset": dataset, "truth": tables / space / "table.csv", "cells": cells}
    if with_rivals:  # first, so that the files that stay are those of the larger sample
        (rivals,) = run_benchmark(score="reuse-flow", against=_RIVALS, **options | {"cells": rival_cells})
    (search,) = run_benchmark(against=(*_TRAINED, *_OF_THE_SCREEN), **options)
    free = (*_OF_THE_SCREEN, *(_RIVALS if with_rivals else ()))
    (correlations,) = run_benchmark("training-free", against=free, random_cells=rival_cells, **options)
    by_score = {row["score"]: row for row in correlations.rows}
    yield from (_row(name, cells, row, by_score) for row in search.rows)
    if with_rivals:
        others = rivals.rows[1:] if rival_cells == cells else rivals.rows  # the screen has a row on each sample
        yield from (_row(name, rival_cells, row, by_score) for row in others)


def _row(name: str, cells: int, regret: Mapping[str, Any], correlations: Mapping[str, Any]) -> list[str]:
    correlation = correlations.get(regret["score"], {})
    figures = regret["regret"], regret["interval"], correlation.get("spearman"), correlation.get("interval of spearman")
    texts = ["" if figure is None else f"{figure:.2f}" for figure in figures]
    return [name, f"`{regret['score']}`", f"{cells:,}", *texts[:2], f"{regret['core-seconds']:,}", *texts[2:]]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.overview", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="BENCHMARK", help=f"any of {', '.join(BENCHMARKS)} (default: all)")
    parser.add_argument("--data-dir", type=Path, required=True, help="the folder that holds CIFAR-10 and CIFAR-100")
    parser.add_argument("--tables", type=Path, required=True, help="a folder with SPACE/table.csv for each space")
    parser.add_argument("--out", type=Path, default=Path("results/overview"))
    parser.add_argument("--no-rivals", action="store_true", help=f"leave out {', '.join(_RIVALS)}")
    parser.add_argument("--workers", type=int)
    given = parser.parse_args()
    if unknown := set(given.names) - BENCHMARKS.keys():
        parser.error(f"unknown benchmark {min(unknown)}")
    options = {"data_dir": given.data_dir, "out": given.out, "workers": given.workers}
    try:
        lines = [
            row
            for name in given.names or BENCHMARKS
            for row in rows(name, not given.no_rivals, given.tables, **options)
        ]
    except UserError as error:
        parser.error(str(error))
    print(Table("Scores on the halves that were not tuned on", _HEADER, lines))


if __name__ == "__main__":
    main()
