"""Mean regret over pools resampled from a fixed sample of cells, and rank correlation over random cells."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import scipy

from gene_nas.errors import UserError
from gene_nas.evaluation.benchmark.pools import replay, resample, standard_error
from gene_nas.evaluation.benchmark.sample import POOL_SIZE
from gene_nas.evaluation.benchmark.setup import Benchmark
from gene_nas.evaluation.comparison_table import Table
from gene_nas.evaluation.regret import correlations, reachable
from gene_nas.search.ranking import merits
from gene_nas.spec import Strategy

_POOLS, _BOOTSTRAPS = 10_000, 1000
_TRAINED_MARGIN = 1.5  # times the finalists' share of the sample: one pool in ten would reach further down
_INTERVAL = 1.96  # standard errors, for 95%


def regret(benchmark: Benchmark) -> Iterator[Table]:
    """Compare the mean regret and the cost of the search with those of each other score."""
    trainable = set(benchmark.leaders(_TRAINED_MARGIN))
    screened = ""
    if benchmark.strategy.screens:
        screened = f" A pool's finalists, after its first, are among the screen's best {len(trainable)} of the sample."
    pools = f"Means over {_POOLS:,} pools of {POOL_SIZE}, drawn from"
    if len(benchmark.sample) <= POOL_SIZE:
        pools = "One pool of all"
    fitting = " within the limits" if benchmark.strategy.all_limits else ""
    yield Table(
        "Regret",
        f"{pools} {len(benchmark.sample):,} {benchmark.half}-indexed "
        f"cells{fitting}, with training seed {benchmark.seed}.{screened} The intervals are about 95%. They "
        "cover the sample of cells, and not the training seed.",
        _regrets(benchmark, benchmark.strategies(), benchmark.sample, trainable),
    )


def random_cells(benchmark: Benchmark) -> Iterator[Table]:
    """Compare regret and rank correlation when every cell is scored in full."""
    cells = benchmark.sample[: benchmark.random_cells]
    names = list(dict.fromkeys([benchmark.strategy.score, "gene", *benchmark.baselines]))
    rows = _regrets(benchmark, [benchmark.alone(name) for name in names], cells, None)
    for name, row in zip(names, rows, strict=True):
        row |= _correlations(benchmark, name, cells)
    yield Table(
        "Random cells, with no stages",
        f"{len(cells)} {benchmark.half}-indexed cells, each scored in full with seed {benchmark.seed}. "
        "The correlations include disconnected cells. "
        f"Regret is the mean over pools of {min(POOL_SIZE, len(cells))} of them.",
        rows,
    )


def training_free(benchmark: Benchmark) -> Iterator[Table]:
    """Compare the rank correlation of the scores that need no training."""
    cells, own = reachable(benchmark.space.definition, benchmark.sample)[: benchmark.random_cells], benchmark.strategy
    kind = "with no unreachable branch" if hasattr(benchmark.space.definition, "is_reachable") else "drawn at random"
    names = dict.fromkeys([own.score, *([own.screen] if own.screens else []), *benchmark.baselines])
    rows = [
        {"score": name} | _correlations(benchmark, name, cells)
        for name in names
        if not own.score_named(name).needs_training
    ]
    if not rows:
        raise UserError("training-free has no score to compare: name one that needs no training in `against`")
    yield Table(
        "Rank correlation of the training-free scores",
        f"{len(cells)} {benchmark.half}-indexed cells {kind}, with seed {benchmark.seed}. "
        "The interval of Spearman's correlation is about 95%, by the bootstrap.",
        rows,
    )


def _correlations(benchmark: Benchmark, name: str, cells: Sequence[int]) -> dict[str, float | None]:
    accuracy = dict(zip(cells, benchmark.accuracies(cells), strict=True))
    score = benchmark.strategy.score_named(name)
    trials = benchmark.cache.trials(cells, score, benchmark.recipe, benchmark.seed).values()
    measured = [trial for trial in trials if trial.status == "ok"]
    figures = correlations(measured, score, accuracy)
    if figures["spearman"] is None:
        return figures
    interval = _spearman_interval(merits(measured, score), np.array([accuracy[trial.index] for trial in measured]))
    return {"spearman": figures["spearman"], "interval of spearman": interval, "kendall": figures["kendall"]}


def _spearman_interval(values: np.ndarray, accuracies: np.ndarray) -> float:
    draws = np.random.default_rng(0).integers(len(values), size=(_BOOTSTRAPS, len(values)))
    ranks = [scipy.stats.rankdata(each[draws], axis=1) - (len(values) + 1) / 2 for each in (values, accuracies)]
    lengths = np.linalg.norm(ranks[0], axis=1) * np.linalg.norm(ranks[1], axis=1)
    return _INTERVAL * float(np.std((ranks[0] * ranks[1]).sum(1)[lengths > 0] / lengths[lengths > 0]))


def _regrets(
    benchmark: Benchmark, strategies: Sequence[Strategy], cells: Sequence[int], trainable: Collection[int] | None
) -> list[dict[str, Any]]:
    pools = resample(cells, POOL_SIZE, _POOLS if len(cells) > POOL_SIZE else 1)
    best, rows, first = benchmark.accuracies(pools).max(1), [], None
    for strategy in strategies:
        choices = replay(benchmark.cache, strategy, benchmark.recipe, pools.tolist(), benchmark.seed, trainable)
        regrets = best - benchmark.accuracies(choices.selected)
        first = regrets if first is None else first
        rows.append(
            benchmark.label(strategy)
            | {
                "regret": regrets.mean(),
                "interval": _INTERVAL * standard_error(pools, regrets),
                "above the first row": (regrets - first).mean(),
                "its interval": _INTERVAL * standard_error(pools, regrets - first),
                "core-seconds": round(choices.seconds.mean()),
            }
        )
    return rows
