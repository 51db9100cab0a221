"""The moments at every step of a training run, from which any probe schedule can be replayed."""

import json
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import joblib
import torch
from torch import Tensor

from benchmarks.cells import NUMBERED, SPACE
from benchmarks.training import trainer_for
from gene_nas import Metric, Training, gradient_moments
from gene_nas.devices import reproducible
from gene_nas.metrics.gene.path import ProbedPath, Schedule
from gene_nas.search.worker import Worker
from gene_nas.spec.presets import benchmarked_recipe
from gene_nas.tasks.images.datasets import load_dataset
from gene_nas.tasks.images.task import ImageTask

RECIPES = {
    # Full depth and the paper's initialisation: the first steps of a non-residual cell are nearly all of U_sgd.
    "deep": benchmarked_recipe("paper", "cifar10").override(
        resolution=16, steps=100, batch_size=64, lr=0.1, probe_size=64
    ),
    # As `fast`, whose warm-up stretches that spike.
    "warm-up": benchmarked_recipe("fast", "cifar10").override(
        cells_per_stage=2, steps=200, lr=0.1, probe_size=64, precision="float32"
    ),
}


class Trace(NamedTuple):
    rates: list[float]
    moments: list[tuple[float, float]]  # before each step, and after the last

    def replay(self, schedule: Schedule) -> tuple[float, int]:
        """Return the path length that a tracker with this schedule reports, and the probes that it pays for."""
        path, measured = ProbedPath(schedule), []

        def measure() -> Tensor:
            measured.append(len(path.rates))
            return torch.tensor(self.moments[measured[-1]], dtype=torch.float64)

        for lr in self.rates:
            path.step(lr, measure)
        return path.length(measure), len(measured)


class _Recorder(Metric):
    def __init__(self) -> None:
        self.trace = Trace([], [])

    def start(self, training: Training) -> None:
        self._probe = training.batches.probe(training.recipe.probe_size)

    def record(self, training: Training) -> None:
        moments = gradient_moments(training.model, *self._probe)
        self.trace.moments.append((moments.mean_grad_sq, moments.sample_grad_sq.mean().item()))

    def before_step(self, training: Training) -> None:
        self.trace.rates.append(training.optimizer.param_groups[0]["lr"])
        self.record(training)


def _trace(recipe: str, dataset: str, data_dir: Path | None, cache: Path, index: int) -> Trace:
    path = cache / f"{dataset}-{joblib.hash(RECIPES[recipe])}-{index}.json"
    if not path.exists():
        worker = Worker(NUMBERED, ImageTask(load_dataset(dataset, data_dir)), "auto", 1)
        with reproducible(worker.device, 1):
            trainer = trainer_for(worker, SPACE.arch(index), RECIPES[recipe], [recorder := _Recorder()])
            trainer.train_until(trainer.total_steps)
            recorder.record(trainer)
        path.write_text(json.dumps(recorder.trace))
    return Trace(*json.loads(path.read_text()))


def traces(recipe: str, cells: list[int], dataset: str, data_dir: Path | None, cache: Path) -> list[Trace]:
    """Record each cell's trace on all cores, unless `cache` already holds them."""
    cache.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        return list(pool.map(partial(_trace, recipe, dataset, data_dir, cache), cells))
