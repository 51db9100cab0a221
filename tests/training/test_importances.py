"""The importance of a table's columns, by permutation."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from gene_nas.spec import Recipe
from gene_nas.tasks.tables.task import TableTask
from gene_nas.training.importances import column_importances


def fitted_by_least_squares(task):
    inputs, targets = next(task.chunks(task.train, Recipe(), torch.empty(0), len(task.train)))
    solution = np.linalg.lstsq(np.column_stack([inputs, np.ones(len(inputs))]), targets.numpy(), rcond=1e-5)[0]
    network = nn.Linear(inputs.shape[1], 1)
    network.load_state_dict({"weight": torch.tensor(solution[:-1].T), "bias": torch.tensor(solution[-1])})
    return network


def test_shuffling_a_column_adds_twice_the_variance_of_its_effect():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"noise": random.random(3000), "plan": random.choice(list("abc"), 3000)})
    table["on"] = random.integers(2, size=3000)
    effects = {"plan": table.plan.map({"a": 0, "b": 30, "c": 10}), "on": 10 * table.on, "noise": 0 * table.noise}
    table["y"] = sum(effects.values()) + random.normal(0, 3, 3000)
    task = TableTask(table, "y", None).split(0.3)
    measured = column_importances(fitted_by_least_squares(task), task, Recipe(), "rmse")
    assert (measured["error"], measured["rows"], list(measured["columns"])) == ("RMSE", len(task.test), list(effects))
    for name, effect in effects.items():
        assert measured["columns"][name] == pytest.approx(np.sqrt(9 + 2 * effect.var()) - 3, rel=0.1, abs=0.05)
