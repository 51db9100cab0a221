"""The data and the user's code that `format-2/` was made with. Never change them."""

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import nn

from gene_nas import Task


def visits(rows, seed):
    """A table with categories, a date, a recurring id and gaps, whose target drifts and depends on the id."""
    random = np.random.RandomState(seed)
    day = np.sort(random.randint(0, 700, rows))
    shop = random.randint(0, 30, rows)
    kind = random.randint(0, 3, rows)
    size = random.randn(rows).round(2)
    noise = 0.3 * random.randn(rows)
    frame = pd.DataFrame(
        {
            "date": (np.datetime64("2020-01-01") + day).astype(str),
            "shop_id": [f"s{each}" for each in shop],
            "kind": np.array(["food", "tools", "toys"])[kind],
            "size": size,
            "bought": np.where(size + (kind == 1) + shop % 2 + day / 200 + noise > 2.6, "yes", "no"),
        }
    )
    frame.loc[::11, "size"] = np.nan
    frame.loc[::17, "kind"] = None
    return frame


def write_data(folder):
    """Write the table and the images, each with copies among its samples, and new samples of both."""
    table = visits(240, seed=0)
    pd.concat([table, table[::4]]).to_csv(folder / "visits.csv", index=False, lineterminator="\n")
    visits(5, seed=1).drop(columns="bought").to_csv(folder / "new-visits.csv", index=False, lineterminator="\n")
    random = np.random.RandomState(0)
    for name, lowest in (("dark", 0), ("light", 40)):
        (folder / "shades" / name).mkdir(parents=True)
        images = random.randint(lowest, lowest + 200, (50, 8, 8)).astype(np.uint8)
        for number, image in enumerate([*images, *images[:10]]):
            Image.fromarray(image).save(folder / "shades" / name / f"{number:02}.png")
    np.save(folder / "new-shades.npy", random.randint(0, 240, (5, 8, 8)).astype(np.uint8))
    np.save(folder / "new-points.npy", random.randn(5, 4).astype(np.float32))


def task():
    inputs = torch.from_numpy(np.random.RandomState(0).randn(180, 4)).float()
    inputs = torch.cat([inputs, inputs[:20]])
    return Task((inputs, inputs[:, :1] * inputs[:, 1:2] + inputs[:, 2:3]), loss_fn=nn.MSELoss())


def build(trial):
    width = trial.suggest_int("width", 2, 24)
    activation = trial.suggest_categorical("activation", ["ReLU", "Tanh"])
    slope = trial.suggest_float("slope", 0.1, 1.0)
    return nn.Sequential(nn.Linear(4, width), getattr(nn, activation)(), nn.LeakyReLU(slope), nn.Linear(width, 1))


def spread(model, inputs, targets):
    return model(inputs).std()


def worst_error(model, inputs, targets):
    return -(model(inputs) - targets).abs().max()
