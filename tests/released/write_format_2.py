"""How `format-2/` was written. It runs only with commit f1e45ed on the import path, in an empty folder.

Each `-cut` folder is a copy of its namesake from the middle of the work. `predictions.json` holds what each trained
model predicted. The figures and `model.pt2` are not kept.
"""

import json
import shutil
from pathlib import Path

from format_2_problem import write_data

from gene_nas import predict, run_benchmark, run_bound_experiment, run_search, train_model
from gene_nas.api import train
from gene_nas.tasks.images.cifar import CIFARS
from tests.tasks.files import write_cifar

OWN = {"space": "problem.py:build", "dataset": "problem.py:task"}
NEW_SAMPLES = {"table": "new-visits.csv", "images": "new-shades.npy", "own": "new-points.npy"}


def search(name, cut, **options):
    """Search, and copy the folder when `cut` trainings or screenings have ended."""
    ended = []

    def copy(trial):
        ended.append(trial)
        if len(ended) == cut:
            shutil.copytree(name, f"{name}-cut")

    run_search(out=name, on_trial=copy, workers=1, **options)


def copying(write):
    def written(path, content):
        write(path, content)
        cut = Path(f"{path.parent}-cut")
        if path.name == "checkpoint.pt" and not cut.exists():
            shutil.copytree(path.parent, cut)

    return written


def write_searches():
    search("table", 4, dataset="visits.csv", target="bought", samples=6, halvings=1, steps=80, max_params=1000)
    search("images", 2, dataset="shades", samples=3, steps=12, max_params=7000, no_stages=True)
    scores = {"screen": "problem.py:spread", "score": "problem.py:worst_error"}
    search("own", 7, samples=6, finalists=3, steps=20, **scores, **OWN)
    search("tpe", 10, sampler="tpe", samples=12, generations=3, steps=4, **OWN)
    search("bred", 6, sampler="evolution", samples=12, generations=3, steps=4, **OWN)
    search("cells", 1, space="nb201", dataset="shades", cells=[6111, 9845], preset="smoke", steps=4, channels=1)


def write_trainings():
    train.write_whole = copying(train.write_whole)
    predictions = {}
    for name, samples in NEW_SAMPLES.items():
        trained = train_model(name, epochs=3, threads=1, out=f"{name}-trained")
        predictions[name] = predict(trained, samples).to_dataframe().to_dict("list")
    Path("predictions.json").write_text(json.dumps(predictions))


def write_benchmark():
    write_cifar(Path("cifar"), CIFARS["cifar10"])
    Path("truth.csv").write_text("index,cifar10_test\n" + "".join(f"{i},{50 + i % 41}\n" for i in range(15_625)))
    options = {"truth": "truth.csv", "data_dir": "cifar", "cells": 101, "out": "benchmark"}
    run_benchmark(
        "training-free", against=["params", "problem.py:spread"], preset="smoke", probe_size=8, workers=1, **options
    )


def tidy():
    for pattern in ("*/model.pt2", "*/.lock", "*/.at-work", "*/*/*/.lock", "bound/*.png", "*.csv", "*.npy", "*.py"):
        for path in Path().glob(pattern):
            path.unlink()
    for name in ("shades", "cifar", "__pycache__"):
        shutil.rmtree(name, ignore_errors=True)
    for path in Path().glob("*/*.json"):
        path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))


if __name__ == "__main__":
    shutil.copy(Path(__file__).with_name("format_2_problem.py"), "problem.py")
    write_data(Path())
    write_searches()
    write_trainings()
    write_benchmark()
    run_bound_experiment(train_size=10, sets=2, time=5, width=4, out="bound")
    tidy()
