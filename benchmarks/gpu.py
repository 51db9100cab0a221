"""What to measure first on a GPU: a cell of the paper and the default search, with and without graphs and sharing."""

import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks.bench import Bench, Table
from benchmarks.candidate import published_step
from benchmarks.cells import NUMBERED
from benchmarks.timing import race, timed
from benchmarks.training import trainer_for
from gene_nas import run_search
from gene_nas.devices import reproducible
from gene_nas.errors import UserError
from gene_nas.metrics.gene.metric import GeneMetric
from gene_nas.search.result import RunState
from gene_nas.search.worker import Worker
from gene_nas.spec import Recipe
from gene_nas.spec.presets import preset_recipe
from gene_nas.training.replay import GRAPHS_VARIABLE

_PUBLISHED_STEPS = 5
_SEARCHES = (1, False), (1, True), (2, True), (4, True), (None, False), (None, True)  # workers a card, and graphs


def first_gpu(bench: Bench) -> Iterator[Table]:
    if not bench.quick and (bench.device == "cpu" or not bench.data_dir):
        raise UserError("it needs a GPU, and CIFAR-10 in --data-dir")
    yield _paper_cell(bench)
    yield _default_search(bench)


def _graphs(are_on: bool) -> AbstractContextManager:
    return patch.dict(os.environ, {GRAPHS_VARIABLE: str(int(are_on))})


def _train(worker: Worker, arch: str, recipe: Recipe) -> tuple[float, float, str]:
    """Return the seconds from the first step to the score, U_sgd, and what became of the graph."""
    with reproducible(worker.device, 1):
        trainer = trainer_for(worker, arch, recipe, [gene := GeneMetric()])
        seconds = timed(lambda: (trainer.train_until(trainer.total_steps), gene.score()))
        replay = trainer.replay
        return seconds, gene.score().u_sgd, (replay.obstacle or f"{replay.replays} replays") if replay else "off"


def _paper_cell(bench: Bench) -> Table:
    worker, arch = Worker(NUMBERED, bench.task(), bench.device, 1), bench.cells.get("middling", bench.cells["light"])
    paper = preset_recipe("paper", "cifar10").override(probe_schedule="geometric")
    if bench.quick:
        paper = paper.override(steps=2, batch_size=4, probe_size=4)
    total = paper.total_steps(len(worker.task.train))
    contestant = {"published": partial(published_step, arch, paper, bench.device)}
    step = race(contestant, bench.device, 1 if bench.quick else _PUBLISHED_STEPS, seconds=60)["published"]
    published = step.seconds * total
    rows = [
        [f"published approach, from {step.rounds} of {total} steps", "float32", "", f"{published:,.0f} s", "1x", ""]
    ]
    for precision in ("float32", "bfloat16")[: 1 + worker.hardware.native_bfloat16]:
        recipe = paper.override(precision=precision)
        _train(worker, arch, recipe.override(steps=2))  # which loads the libraries' kernels
        for graphs in (False, True):
            with _graphs(graphs):
                seconds, u_sgd, graph = _train(worker, arch, recipe)
            figures = f"{seconds:.1f} s", f"{published / seconds:.1f}x", f"{u_sgd:.5f}"
            rows.append(["geometric probes", precision, graph, *figures])
    title = f"One cell under the paper's training, {bench.data_name}"
    return Table(title, ["", "precision", "graph", "time", "speed", "U_sgd"], rows)


def _default_search(bench: Bench) -> Table:
    options: dict[str, Any] = {"dataset": "cifar10", "data_dir": bench.data_dir}
    if bench.quick:
        options = {"dataset": "digits", "preset": "smoke", "samples": 2, "steps": 2}
    rows = []
    for per_gpu, graphs in _SEARCHES[-1:] if bench.quick else _SEARCHES:
        with _graphs(graphs), tempfile.TemporaryDirectory() as out:
            start = time.perf_counter()
            result = run_search(**options, seed=1, device=bench.device, workers_per_gpu=per_gpu, out=out)
            seconds = time.perf_counter() - start
            workers = len(RunState.read(Path(out)).record.launches[-1]["workers"])
        finalist = statistics.median(trial.seconds for trial in result)
        figures = workers, "on" if graphs else "off", f"{seconds:.1f} s", f"{finalist:.1f} s", result.best.index
        rows.append([per_gpu or "default", *figures])
    header = ["workers a card", "workers", "graphs", "search, with its start", "a finalist", "selected"]
    return Table("The default search", header, rows)
