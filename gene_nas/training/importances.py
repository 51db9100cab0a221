"""The importance of each column of a table: how much worse a model predicts once that column is shuffled."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gene_nas.metrics.frozen import at_most
from gene_nas.metrics.validation import evaluate
from gene_nas.spec import Recipe
from gene_nas.tasks.sources import open_source
from gene_nas.tasks.task import Task, reference_tensor

_ROWS = 2_000  # that are predicted for each column; few rows are shuffled several times
_FEWEST_ROWS = 100
_ROWS_FOR_ALL_COLUMNS = 100_000
_MOST_SHUFFLES = 5
_CHUNK = 1_000


def column_importances(network: nn.Module, task: Task, recipe: Recipe, metric: str) -> dict[str, Any] | None:
    """Shuffle each column among the test rows, and measure how the network's error rises.

    The error of classes is the log loss, which also moves where no label does. That of numbers is the RMSE, or the MAE
    if that is the metric.

    Returns:
        The `importances` of `training.json`, or None if the task has no table or no test rows.
    """
    table = task.interface(recipe).table
    if table is None or len(task.test or ()) < 2:
        return None
    budget = max(_FEWEST_ROWS, min(_ROWS, _ROWS_FOR_ALL_COLUMNS // len(table.columns)))
    rows, targets = at_most(task.test, budget).read(slice(None))
    shuffles = min(budget // len(rows), _MOST_SHUFFLES)
    random = np.random.RandomState(0)
    donors = np.concatenate([random.permutation(len(rows)) for _ in range(shuffles)])
    error_name = "log loss" if task.has_classes else "MAE" if metric == "mae" else "RMSE"

    def error(matrix: Tensor) -> float:
        return _error(network, task, recipe, (matrix, torch.cat([targets] * shuffles)), error_name)

    repeated = torch.cat([rows] * shuffles)
    intact = error(repeated)
    rises = {}
    for name, positions in table.entries().items():
        shuffled = repeated.clone()
        shuffled[:, positions] = rows[:, positions][donors]
        rises[name] = error(shuffled) - intact
    if not all(map(math.isfinite, rises.values())):
        return None
    ranked = sorted(rises.items(), key=lambda entry: -entry[1])
    return {"error": error_name, "intact": intact, "rows": len(rows), "columns": dict(ranked)}


def _error(network: nn.Module, task: Task, recipe: Recipe, pair: tuple[Tensor, Tensor], error_name: str) -> float:
    like = reference_tensor(network)
    chunks = task.chunks(open_source(pair), recipe, like, _CHUNK)
    evaluation = evaluate(network, chunks, task.loss(recipe, like.device), task.interface(recipe))
    return evaluation.log_loss if task.has_classes else evaluation.quality(error_name.lower())
