"""`mlp`: multilayer perceptrons for tables."""

from __future__ import annotations

from typing import TYPE_CHECKING

from search_spaces.choices import Choices
from search_spaces.protocol import TaskShape

if TYPE_CHECKING:
    from search_spaces.space import Built

_MEMBERS = 8


def mlp(trial: Choices, task: TaskShape) -> Built:
    """Build a perceptron of up to three hidden layers, with its AdamW optimiser.

    The choices are the depth, the width, the activation, dropout, the learning rate, weight decay, and whether each
    feature is first expanded into soft thresholds, with which a network can learn the steps that trees learn. On a
    table it may also be eight members that share their hidden layers.
    """
    if task.continuous is None or trial.lacks("members"):
        return _for_any_data(trial, task)
    return _for_a_table(trial, task)


def _for_a_table(trial: Choices, task: TaskShape) -> Built:
    """The ranges are narrow, since a table's few candidates should nearly all be fit to join an average."""
    import torch

    from search_spaces.mlp.network import Perceptron, SharedPerceptrons

    depth = trial.suggest_int("depth", 0, 3)
    thresholds = trial.suggest_categorical("thresholds", [0, 8])
    members = trial.suggest_categorical("members", [1, _MEMBERS] if depth else [1])
    width, dropout = 0, 0.0
    if depth:
        width = trial.suggest_int("width", 48, 128, log=True)
        dropout = trial.suggest_float("dropout", 0, 0.2, step=0.1)
    layers = [width] * depth, "silu", dropout, thresholds
    model = Perceptron(task, *layers) if members == 1 else SharedPerceptrons(task, *layers, members)
    lr = trial.suggest_float("lr", 8e-3, 2.5e-2, log=True)
    decays = (0.1, 2) if members == 1 else (0.03, 0.4)  # the members' scales regularise too
    weight_decay = trial.suggest_float("weight_decay", *decays, log=True)
    return model, torch.optim.AdamW(model.parameters(), lr, (0.9, 0.95), weight_decay=weight_decay, fused=True)


def _for_any_data(trial: Choices, task: TaskShape) -> Built:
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
