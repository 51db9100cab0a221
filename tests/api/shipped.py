"""Small trained models of every kind, and new samples for them."""

from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import nn

from gene_nas import Task, train_model

SPACE = """
from torch import nn

print("loading")

def space(trial, task):
    width = trial.suggest_int("width", 8, 16)
    return nn.Sequential(nn.LazyLinear(width), nn.ReLU(), nn.Linear(width, task.outputs))
"""
LINEAR = {"depth": 0, "thresholds": 0, "lr": 0.02, "weight_decay": 0.01}


def trained(*arguments, **options):
    """Train without `model.pt2` and the baselines, which are slow and have their own tests."""
    with (
        patch("gene_nas.search.winner.export_program", lambda *_: b""),
        patch("gene_nas.training.judging.assess_baselines", lambda *_: {}),
    ):
        return train_model(*arguments, **{"epochs": 12, "threads": 1} | options)


def customers(count, seed=0):
    """The label is 007 on the free plan and =high on the others. The price follows the age and the plan."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "customer_id": [f"C{seed}{number:04}" for number in range(count)],
            "plan": random.choice(["free", "pro", "Café"], count),
            "age": random.integers(20, 60, count),
            "zip": random.choice(["01067", "80331"], count),
            "spend": np.where(random.random(count) < 0.1, np.nan, random.uniform(0, 2000, count).round(2)),
            "joined": pd.to_datetime(random.integers(18_000, 19_000, count), unit="D").strftime("%Y-%m-%d"),
            "stamp": 1.7e12 + random.uniform(0, 50, count),
        }
    )
    is_free = frame.plan == "free"
    return frame.assign(label=np.where(is_free, "007", "=high"), price=1000.0 + 100 * frame.age + 500 * is_free)


def write_shades(folder, count, side=8):
    """Write images that are dark and light in turn, and return their files."""
    random, files = np.random.default_rng(0), [folder / f"{number:04}.png" for number in range(count)]
    folder.mkdir(parents=True)
    for number, file in enumerate(files):
        Image.fromarray(random.integers(0, 100, (side, side), np.uint8) + 128 * (number % 2)).save(file)
    return files


class Masked(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.words = nn.Embedding(6, classes)

    def forward(self, ids, mask):
        return (self.words(ids) * mask[..., None]).sum(1)


def texts(count, length=4):
    """The class is whether the first token, which alone is not masked, is above 2."""
    ids = torch.randint(6, (count, length), generator=torch.Generator().manual_seed(0))
    return {"ids": ids, "mask": (torch.arange(length) == 0).repeat(count, 1)}, (ids[:, 0] > 2).long()


def train_on_texts(out):
    return trained("masked", {"masked": Masked}, Task(texts(200), class_names=["low", "high"]), lr=0.5, out=out)
