"""The paper's table: four pools of 100, with the published rows beside measured ones."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gene_nas.evaluation.benchmark.pools import replay
from gene_nas.evaluation.benchmark.setup import Benchmark, Table, draw_paper_pools

_FIGURES = ("mean", "deviation", "best")
_PUBLISHED: dict[str, dict[str, tuple[float | None, ...]]] = {  # Chen et al., 2023
    "TE-NAS": {"cifar10": (93.08, 0.15, 93.25), "cifar100": (70.37, 2.40, 73.16)},
    "LGA, 3 epochs": {"cifar10": (93.64, None, None), "cifar100": (69.77, None, None)},
    "Gene, 1 epoch": {"cifar10": (93.68, 0.12, 93.84), "cifar100": (72.02, 1.43, 73.15)},
    "Gene, 2 epochs": {"cifar10": (93.79, 0.18, 94.02), "cifar100": (72.76, 0.33, 73.15)},
}
_CAVEAT = " Its rows are from an earlier release of the benchmark, and its TE-NAS prunes a supernet."


def paper_pools(benchmark: Benchmark) -> Iterator[Table]:
    """Compare the accuracy of what each score selects from the paper's four pools."""
    pools = draw_paper_pools()
    rows: list[dict[str, Any]] = []
    for strategy in benchmark.strategies():
        choices = [replay(benchmark.cache, strategy, benchmark.recipe, [pool], seed) for seed, pool in pools.items()]
        cost = round(np.mean([each.seconds for each in choices]))
        accuracies = benchmark.accuracies([each.selected[0] for each in choices])
        rows.append(benchmark.label(strategy) | _figures(accuracies) | {"core-seconds": cost})
    rows.append(
        {"score": "the pool's best"} | _figures(np.array([benchmark.accuracies(p).max() for p in pools.values()]))
    )
    if has_published := benchmark.truth.dataset == benchmark.dataset:
        for name, published in _PUBLISHED.items():
            rows.append(
                {"score": name, "recipe": "as published"}
                | dict(zip(_FIGURES, published[benchmark.dataset], strict=True))
            )
    yield Table(
        "The paper's table",
        "The selected cell's accuracy on the pools of seeds 1 to 4, each also its training seed. The paper does not "
        f"give its seeds, but these fit its figures.{_CAVEAT if has_published else ''}",
        rows,
    )


def _figures(accuracies: np.ndarray) -> dict[str, float]:
    return dict(zip(_FIGURES, (accuracies.mean(), accuracies.std(ddof=1), accuracies.max()), strict=True))
