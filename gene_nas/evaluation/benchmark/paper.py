"""The paper's table: four pools of 100, with the published rows beside measured ones."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gene_nas.evaluation.benchmark.pools import replay
from gene_nas.evaluation.benchmark.setup import Benchmark
from gene_nas.evaluation.comparison_table import Table

_FIGURES = ("mean", "deviation", "best")
PUBLISHED: dict[str, dict[str, tuple[float | None, ...]]] = {  # Chen et al., 2023
    "TE-NAS": {"cifar10": (93.08, 0.15, 93.25), "cifar100": (70.37, 2.40, 73.16)},
    "LGA, 3 epochs": {"cifar10": (93.64, None, None), "cifar100": (69.77, None, None)},
    "Gene, 1 epoch": {"cifar10": (93.68, 0.12, 93.84), "cifar100": (72.02, 1.43, 73.15)},
    "Gene, 2 epochs": {"cifar10": (93.79, 0.18, 94.02), "cifar100": (72.76, 0.33, 73.15)},
}
_CAVEAT = " The paper's rows are from an earlier release of the benchmark, and its TE-NAS prunes a supernet."
_BOTH_HALVES = (
    " Every accuracy is on all 10,000 test images, as the paper's are: the mean of the benchmark's two halves."
)
_ONE_HALF = (
    " These accuracies are on half of the test images, and the paper's are on all, so its rows are left out. To have "
    "them, take the truth from a NATS-Bench folder, or from a table with the columns cifar100_valid and cifar100_test."
)


def paper_pools(benchmark: Benchmark) -> Iterator[Table]:
    """Compare the accuracy of what each score selects from the paper's four pools."""
    pools, truth = benchmark.paper_pools(), benchmark.truth
    has_both = truth.both_halves.keys() >= set().union(*pools.values())

    def accuracies(cells: Sequence[int | None]) -> np.ndarray:
        if has_both:
            return np.array([math.nan if index is None else truth.both_halves[index] for index in cells])
        return benchmark.accuracies(cells)

    rows: list[dict[str, Any]] = []
    for strategy in benchmark.strategies():
        choices = [replay(benchmark.cache, strategy, benchmark.recipe, [pool], seed) for seed, pool in pools.items()]
        cost = round(np.mean([each.seconds for each in choices]))
        selected = accuracies([each.selected[0] for each in choices])
        rows.append(benchmark.label(strategy) | _figures(selected) | {"core-seconds": cost})
    rows.append({"score": "the pool's best"} | _figures(np.array([accuracies(pool).max() for pool in pools.values()])))
    note = _BOTH_HALVES if has_both else _ONE_HALF if truth.is_half else ""
    if truth.dataset == benchmark.dataset and (has_both or not truth.is_half):
        note += _CAVEAT
        for name, published in PUBLISHED.items():
            rows.append(
                {"score": name, "recipe": "as published"}
                | dict(zip(_FIGURES, published[benchmark.dataset], strict=True))
            )
    yield Table(
        "The paper's table",
        "The selected cell's accuracy on the pools of seeds 1 to 4, each also its training seed. The paper does not "
        f"give its seeds, but these fit its figures.{note}",
        rows,
    )


def _figures(accuracies: np.ndarray) -> dict[str, float]:
    return dict(zip(_FIGURES, (accuracies.mean(), accuracies.std(ddof=1), accuracies.max()), strict=True))
