"""Whether U_sgd earns its cost: L_S, U_sgd and Gene are compared on the same trainings."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gene_nas.evaluation.benchmark.pools import resample
from gene_nas.evaluation.benchmark.setup import Benchmark
from gene_nas.evaluation.comparison_table import Table
from gene_nas.evaluation.regret import GENE_PARTS, correlations
from gene_nas.scores import SCORES
from gene_nas.search.ranking import rank
from gene_nas.spec import Recipe
from gene_nas.spec.presets import preset_recipe

_CELLS, _SEEDS, _GROUP, _GROUPS = 24, 3, 12, 2000
_POOL_SEED = 1


def ablation(benchmark: Benchmark) -> Iterator[Table]:
    """Compare L_S, U_sgd and Gene on random cells and on finalists, over several training seeds."""
    seeds = range(benchmark.seed, benchmark.seed + _SEEDS)
    for kind, cells in (("random cells", benchmark.sample), ("finalists", benchmark.leaders())):
        yield Table(
            f"The parts of Gene, on {kind}",
            f"{len(cells[:_CELLS])} {benchmark.half}-indexed cells, recipe {benchmark.recipe_name}. Means and sample "
            f"deviations over {_SEEDS} training seeds. Lower is taken as better. Regret is within groups of {_GROUP}.",
            _parts(benchmark, cells[:_CELLS], benchmark.recipe, seeds),
        )


def paper_training(benchmark: Benchmark) -> Iterator[Table]:
    """Compare L_S, U_sgd and Gene on one pool's finalists, under the paper's training."""
    cells = benchmark.screened(benchmark.paper_pools()[_POOL_SEED], _POOL_SEED)[:_GROUP]
    recipe = preset_recipe("paper", benchmark.dataset).override(probe_schedule="geometric", precision="auto")
    yield Table(
        "The parts of Gene, under the paper's training",
        f"{len(cells)} finalists of the pool of seed {_POOL_SEED}, recipe paper with geometric probes and precision "
        "auto, one training seed. Lower is taken as better. Regret is within these cells.",
        _parts(benchmark, cells, recipe, [_POOL_SEED]),
    )


def _parts(benchmark: Benchmark, cells: Sequence[int], recipe: Recipe, seeds: Sequence[int]) -> list[dict[str, Any]]:
    accuracy = dict(zip(cells, benchmark.accuracies(cells), strict=True))
    runs = [benchmark.cache.trials(cells, SCORES["gene"], recipe, seed) for seed in seeds]
    groups, rows = resample(cells, _GROUP, _GROUPS if len(cells) > _GROUP else 1).tolist(), []
    for name, score in GENE_PARTS.items():
        figures: dict[str, list[Any]] = {"spearman": [], "regret": []}
        for trials in runs:
            ranking = rank(trials.values(), score)
            figures["spearman"].append(correlations(ranking, score, accuracy)["spearman"])
            selected = [next((t.index for t in ranking if t.index in group), None) for group in groups]
            figures["regret"].append((benchmark.accuracies(groups).max(1) - benchmark.accuracies(selected)).mean())
        row: dict[str, Any] = {"score": name}
        for figure, values in figures.items():
            column = np.array(values, dtype=float)
            row[figure] = column.mean()
            if len(seeds) > 1:
                row[f"deviation of {figure}"] = column.std(ddof=1)
        rows.append(row)
    return rows
