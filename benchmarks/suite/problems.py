"""The suite's tasks. Each has the samples that a user would hand over, and test samples that no search is given."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn import datasets
from torch import nn

from gene_nas import Task
from gene_nas.tasks.images.cifar import CIFARS, load_cifar
from gene_nas.tasks.images.datasets import load_own
from gene_nas.tasks.images.image_set import held_out_set
from gene_nas.tasks.images.task import ImageTask
from gene_nas.tasks.tables.task import TableTask
from search_spaces import Choices, TaskShape

USER_SAMPLES = 1600  # what is left of 2,000 once a fifth is held out


@dataclass(frozen=True)
class Problem:
    """`task` holds its test samples, and `options` are the arguments of its search."""

    task: Task
    space: Any
    metric: str
    options: dict[str, Any] = field(default_factory=dict)


def _table(inputs: np.ndarray, targets: np.ndarray, kind: Any) -> Problem:
    frame = pd.DataFrame(inputs).add_prefix("x").assign(target=targets).sample(frac=1, random_state=0)
    size = min(USER_SAMPLES, round(0.7 * len(frame)))
    task = TableTask(frame.iloc[:size], "target", kind, test=frame.iloc[size : size + 4000])
    return Problem(task, "mlp", "accuracy" if kind == "classes" else "rmse")


def _letters(data_dir: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct rows, since a repeated one could fall on both sides of a split."""
    with np.load(data_dir / "letter/data.npz") as file:
        rows, firsts = np.unique(file["x_train"], axis=0, return_index=True)
        return rows.astype(float), file["y_train"][firsts]


def _letter_edges(data_dir: Path) -> Problem:
    rows, _ = _letters(data_dir)
    return _table(np.delete(rows, 12, axis=1), rows[:, 12], "numbers")


def image_task(train: tuple[np.ndarray, np.ndarray], test: tuple[np.ndarray, np.ndarray], side: int) -> ImageTask:
    data = load_own(train, side)
    return ImageTask(data, test=held_out_set(load_own(test, side).images, test[1], data, "the test set"))


def _unbalanced_photos(data_dir: Path) -> Problem:
    """Six classes of CIFAR-100 at 16 pixels, with from 300 down to 30 images each."""
    data = load_cifar(CIFARS["cifar100"], data_dir)
    members = [np.flatnonzero(data.labels == label) for label in range(0, 60, 10)]
    train = np.concatenate([each[:count] for each, count in zip(members, (300, 200, 120, 80, 50, 30), strict=True)])
    pairs = ((data.images[part], data.labels[part]) for part in (train, np.concatenate([m[300:] for m in members])))
    return Problem(
        image_task(*pairs, 16), "convnet", "balanced-accuracy", {"class_weights": True, "max_params": 60_000}
    )


def audio_space(trial: Choices, task: TaskShape) -> tuple[nn.Module, torch.optim.Optimizer]:
    width, kernel = trial.suggest_int("width", 8, 32, step=8), trial.suggest_categorical("kernel", [3, 5])
    model, inputs = nn.Sequential(), task.input_shape[0]
    for _ in range(trial.suggest_int("depth", 1, 3)):
        model.extend([nn.Conv1d(inputs, width, kernel, 2, kernel // 2), nn.BatchNorm1d(width), nn.ReLU()])
        inputs = width
    model.extend([nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(width, task.outputs)])
    return model, _adamw(trial, model)


def _adamw(trial: Choices, model: nn.Module) -> torch.optim.Optimizer:
    lr, decay = trial.suggest_float("lr", 1e-3, 5e-2, log=True), trial.suggest_float("weight_decay", 0.01, 1, log=True)
    return torch.optim.AdamW(model.parameters(), lr, weight_decay=decay, fused=True)


def _recordings(data_dir: Path) -> Problem:
    with np.load(data_dir / "spoken-digits/data.npz") as file:
        bands, digits = file["x_train"].astype(np.float32)[..., ::2], file["y_train"]
    train, test = np.split(np.random.RandomState(0).permutation(len(bands)), [500])
    bands = (bands - bands[train].mean()) / bands[train].std()
    task = Task((bands[train], digits[train]), test=(bands[test], digits[test]))
    return Problem(task, audio_space, "accuracy", {"samples": 16})


Load = Callable[[Path], Problem]

TUNING: dict[str, Load] = {
    "breast cancer": lambda _: _table(*datasets.load_breast_cancer(return_X_y=True), "classes"),
    "digits as rows": lambda _: _table(*datasets.load_digits(return_X_y=True), "classes"),
    "letter edges": _letter_edges,
    "unbalanced photos": _unbalanced_photos,
    "spoken digits": _recordings,
}
