"""Screen candidates by a proxy score of your own, which needs no training, and train only the best of them.

The command line takes the same function: gene-nas search --screen own_proxy_score.py:separation ...
"""

import tempfile

import torch
from sklearn.datasets import load_digits
from torch import nn

from gene_nas import Task, run_search


def separation(model: nn.Module, inputs: torch.Tensor, targets: torch.Tensor) -> float:
    """Return the share of samples whose nearest neighbour, by the untrained features, is of their own class."""
    features = model[:-1](inputs)
    nearest = torch.cdist(features, features).fill_diagonal_(torch.inf).argmin(1)
    return (targets[nearest] == targets).float().mean().item()


def build(trial, task):
    width = trial.suggest_categorical("width", [1, 2, 4, 8, 32, 128])
    activation = trial.suggest_categorical("activation", [nn.ReLU, nn.Tanh])
    return nn.Sequential(nn.Linear(task.input_shape[0], width), activation(), nn.Linear(width, task.outputs))


if __name__ == "__main__":
    pixels, labels = load_digits(return_X_y=True)
    task = Task((pixels / 16, labels))
    with tempfile.TemporaryDirectory() as out:
        result = run_search(build, task, samples=12, screen=separation, finalists=3, steps=150, workers=1, out=out)
    for trial in result.trials:
        fate = "trained" if trial.status == "ok" else trial.status
        print(f"{fate:8} separation {trial.value('separation'):.2f}  {trial.arch}")
    print(f"validation accuracy of the best: {result.best.value('validation_accuracy'):.0%}")
