"""One table of the scores on all benchmarks. It measures only what `--out` lacks, so the same command resumes.

On NAS-Bench-101, `swap` mostly ties at its ceiling of 65,536. In NAS-Bench-201 a cell can have an equivalent in the
half that was tuned on, which differs only in how its graph is written.
"""

import argparse
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.bench import Table
from gene_nas import run_benchmark
from gene_nas.errors import UserError

Row = Mapping[str, Any]

_SEARCH: dict[str, Any] = {"screen": "reuse-flow", "score": "reuse-flow-loss", "finalists": 5}
_TRAINED = ("gene", "flow-loss", "train-loss", "recent-loss", "tse", "lga")
_OF_THE_SCREEN = ("reuse-flow", "stable-flow", "logsynflow", "synflow", "flops", "params")  # they cost nothing more
_RIVALS = ("naswot", "zico", "swap", "near", "meco", "te-nas", "az-nas", "consensus")
_HEADER = (
    *("benchmark", "score", "trains", "networks", "regret", "regret above", "that of", "core-seconds"),
    "Spearman (networks)",
)


class Benchmark(NamedTuple):
    """A space with a data set, and the sizes of its samples: for the search, and for the dear training-free scores."""

    space: str
    dataset: str
    cells: int
    rival_cells: int = 150


BENCHMARKS = {
    "nb201-cifar10": Benchmark("nb201", "cifar10", 1000),
    "nb201-cifar100": Benchmark("nb201", "cifar100", 1000),
    "naap-440": Benchmark("naap-440", "cifar10", 220, 220),
    "nas-bench-macro": Benchmark("nas-bench-macro", "cifar10", 500),
    "nas-bench-101": Benchmark("nas-bench-101", "cifar10", 500),
}


def rows(name: str, tables: Path, **options: Any) -> Iterator[list[str]]:
    """Yield a benchmark's rows: `reuse-flow-loss`, other scores of the same finalists, and the training-free ones."""
    space, dataset, cells, rival_cells = BENCHMARKS[name]
    options |= {"space": space, "dataset": dataset, "truth": tables / space / "table.csv", "cells": cells}
    # The rivals come first, so that the files that stay are those of the larger sample.
    (rivals,) = run_benchmark(score="reuse-flow", against=_RIVALS, **options | {"cells": rival_cells})
    (search,) = run_benchmark(**_SEARCH, against=(*_TRAINED, *_OF_THE_SCREEN), **options)
    free = (*_OF_THE_SCREEN, *_RIVALS)
    (correlations,) = run_benchmark(
        "training-free", score="reuse-flow", against=free, random_cells=rival_cells, **options
    )
    spearman = {
        row["score"]: f"{_figure(row, 'spearman', 'interval of spearman')} ({rival_cells})" for row in correlations.rows
    }

    def row_of(row: Row, first: Row, networks: int) -> list[str]:
        # A small sample may lack the networks that mislead a score, so only a difference on it means anything.
        regret = _figure(row, "regret", "interval") if networks == cells else ""
        above = ["", ""] if row is first else [_figure(row, "above the first row", "its interval"), _name(first)]
        trains = "nothing" if row["score"] in free else f"{_SEARCH['finalists']} finalists"
        cost = f"{row['core-seconds']:,}"
        return [name, _name(row), trains, f"{networks:,}", regret, *above, cost, spearman.get(row["score"], "")]

    yield from (row_of(row, search.rows[0], cells) for row in search.rows)
    yield from (row_of(row, rivals.rows[0], rival_cells) for row in rivals.rows[1:])


def _name(row: Row) -> str:
    return f"`{row['score']}`"


def _figure(row: Row, figure: str, interval: str) -> str:
    """Return the values in these two columns of a row, as in `0.24 ± 0.13`."""
    return f"{row[figure]:z.2f} ± {row[interval]:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.overview", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="BENCHMARK", help=f"any of {', '.join(BENCHMARKS)} (default: all)")
    parser.add_argument("--data-dir", type=Path, required=True, help="the folder that holds CIFAR-10 and CIFAR-100")
    parser.add_argument("--tables", type=Path, required=True, help="a folder with SPACE/table.csv for each space")
    parser.add_argument("--out", type=Path, default=Path("results/overview"))
    parser.add_argument("--workers", type=int)
    given = parser.parse_args()
    if unknown := set(given.names) - BENCHMARKS.keys():
        parser.error(f"unknown benchmark {min(unknown)}")
    options = {"data_dir": given.data_dir, "out": given.out, "workers": given.workers}
    try:
        lines = [row for name in given.names or BENCHMARKS for row in rows(name, given.tables, **options)]
    except UserError as error:
        parser.error(str(error))
    print(Table("Scores on the halves that were not tuned on", _HEADER, lines))


if __name__ == "__main__":
    main()
