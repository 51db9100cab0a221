"""Search a space of choices for a regression, on two Ray workers, and then train the winner in full."""

import tempfile
from pathlib import Path

import torch
from torch import nn

from gene_nas import Task, run_search, train_model


def build(trial, task):
    """Build a perceptron. Its width is a choice only if it has a hidden layer."""
    depth = trial.suggest_int("depth", 0, 2)
    width = trial.suggest_int("width", 16, 128, log=True) if depth else 0
    layers, size = [], task.input_shape[0]
    for _ in range(depth):
        layers += nn.Linear(size, width), nn.ReLU()
        size = width
    model = nn.Sequential(*layers, nn.Linear(size, task.outputs))
    return model, torch.optim.AdamW(model.parameters(), trial.suggest_float("lr", 3e-3, 3e-2, log=True))


if __name__ == "__main__":
    torch.manual_seed(0)
    inputs = torch.randn(1000, 4)
    targets = inputs[:, :1] * inputs[:, 1:2] + 0.1 * torch.randn(1000, 1)  # no linear model can learn a product
    task = Task((inputs, targets), loss_fn=nn.MSELoss())

    with tempfile.TemporaryDirectory() as scratch:
        result = run_search(build, task, samples=8, max_params=5000, steps=150, workers=2, out=Path(scratch, "run"))
        trained = train_model(result, epochs=20, out=Path(scratch, "trained"))

    print(result.to_dataframe()[["score", "status", "parameters", "depth", "width", "lr"]])
    print(f"best: depth {result.best.params['depth']}, {result.best.parameters} parameters")
    print(f"RMSE on unseen samples: {trained.result['quality']['value']:.2f}")
