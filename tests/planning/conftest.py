"""Small data of each kind, as the flags that name it."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

OWN_CODE = """
import torch
from torch import nn
from gene_nas import Task

def task():
    inputs = torch.randn(300, 4, generator=torch.Generator().manual_seed(0))
    return Task((inputs, inputs[:, :1] * inputs[:, 1:2]), loss_fn=nn.MSELoss())

def build(trial, task):
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(trial.suggest_int("width", 2, 9)), nn.LazyLinear(task.outputs))

def spread(model, inputs, targets):
    return model(inputs).std()
"""


@pytest.fixture(scope="package")
def data(tmp_path_factory):
    home = tmp_path_factory.mktemp("data")
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(569, 3)), columns=["a", "b", "c"])
    rows.assign(sick=np.where(rows["a"] + random.normal(size=569) > 0, "yes", "no")).to_csv(home / "t.csv", index=False)
    for number in range(40):
        folder = home / "photos" / "ab"[number % 2]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (12, 12, 3), np.uint8)).save(folder / f"{number}.png")
    np.savez(home / "matrix.npz", x=rows.to_numpy(), y=random.integers(0, 3, 569))
    (home / "own_problem.py").write_text(OWN_CODE)
    return {
        "table": {"dataset": home / "t.csv", "target": "sick"},
        "photos": {"dataset": home / "photos"},
        "matrix": {"dataset": home / "matrix.npz"},
        "task": {"dataset": f"{home / 'own_problem.py'}:task", "space": f"{home / 'own_problem.py'}:build"},
        "digits": {},
        "cells": {"space": "nats-size"},
    }


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    return tmp_path / "here"
