"""Does U_sgd earn its cost? L_S, U_sgd and Gene from the same runs."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gene_nas.config import Recipe
from gene_nas.evaluation.benchmark.pools import resample
from gene_nas.evaluation.benchmark.study import Study, Table, draw_paper_pools
from gene_nas.evaluation.regret import GENE_PARTS, correlations
from gene_nas.presets import preset_recipe
from gene_nas.scores import SCORES
from gene_nas.search.ranking import rank

_CELLS, _SEEDS, _GROUP, _GROUPS = 24, 3, 12, 2000
_POOL_SEED = 1


def ablation(study: Study) -> Iterator[Table]:
    seeds = range(study.seed, study.seed + _SEEDS)
    for kind, cells in (("random cells", study.sample), ("finalists", study.leaders())):
        yield Table(
            f"The parts of Gene, on {kind}",
            f"{len(cells[:_CELLS])} {study.half}-indexed cells, recipe {study.recipe_name}. Means and sample "
            f"deviations over {_SEEDS} training seeds. Lower is taken as better. Regret is within groups of {_GROUP}.",
            _parts(study, cells[:_CELLS], study.method.recipe, seeds),
        )


def paper_training(study: Study) -> Iterator[Table]:
    cells = study.screened(draw_paper_pools(len(study.laboratory.space))[_POOL_SEED], _POOL_SEED)[:_GROUP]
    recipe = preset_recipe("paper", study.dataset).override(probe_schedule="geometric", precision="auto")
    yield Table(
        "The parts of Gene, under the paper's training",
        f"{len(cells)} finalists of the pool of seed {_POOL_SEED}, recipe paper with geometric probes and precision "
        "auto, one training seed. Lower is taken as better. Regret is within these cells.",
        _parts(study, cells, recipe, [_POOL_SEED]),
    )


def _parts(study: Study, cells: Sequence[int], recipe: Recipe, seeds: Sequence[int]) -> list[dict[str, Any]]:
    accuracy = dict(zip(cells, study.accuracies(cells), strict=True))
    runs = [study.laboratory.trials(cells, SCORES["gene"], recipe, seed) for seed in seeds]
    groups, rows = resample(cells, _GROUP, _GROUPS if len(cells) > _GROUP else 1).tolist(), []
    for name, criterion in GENE_PARTS.items():
        found: dict[str, list[Any]] = {"spearman": [], "regret": []}
        for trials in runs:
            ranking = rank(trials.values(), criterion)
            found["spearman"].append(correlations(ranking, criterion, accuracy)["spearman"])
            selected = [next((t.index for t in ranking if t.index in group), None) for group in groups]
            found["regret"].append((study.accuracies(groups).max(1) - study.accuracies(selected)).mean())
        row: dict[str, Any] = {"score": name}
        for figure, values in found.items():
            column = np.array(values, dtype=float)
            row[figure] = column.mean()
            if len(seeds) > 1:
                row[f"deviation of {figure}"] = column.std(ddof=1)
        rows.append(row)
    return rows
