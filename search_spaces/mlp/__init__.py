"""`mlp`: multilayer perceptrons for tables."""

from __future__ import annotations

from typing import TYPE_CHECKING

from search_spaces.choices import Choices
from search_spaces.protocol import TaskShape

if TYPE_CHECKING:
    from search_spaces.space import Built


def mlp(trial: Choices, task: TaskShape) -> Built:
    """Build a perceptron of up to three hidden layers, with its AdamW optimiser.

    The choices are the depth, the width, the activation, dropout, the learning rate, weight decay, and whether each
    feature is first expanded into soft thresholds, with which a network can learn the steps that trees learn.
    """
    import torch

    from search_spaces.mlp.network import Perceptron

    depth = trial.suggest_int("depth", 0, 3)
    thresholds = trial.suggest_categorical("thresholds", [0, 8])
    width, activation, dropout = 0, "relu", 0.0
    if depth:
        width = trial.suggest_int("width", 32, 256, log=True)
        activation = trial.suggest_categorical("activation", ["relu", "silu"])
        dropout = trial.suggest_float("dropout", 0, 0.4, step=0.1)
    model = Perceptron(task, [width] * depth, activation, dropout, thresholds)
    lr = trial.suggest_float("lr", 5e-4, 2e-2, log=True)
    weight_decay = trial.suggest_float("weight_decay", 1e-2, 3, log=True)
    return model, torch.optim.AdamW(model.parameters(), lr, weight_decay=weight_decay, fused=True)
