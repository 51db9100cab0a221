"""The engine around the workers: scaling, overhead and start-up."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from gene_nas.search.funnel import Leg
from gene_nas.search.search import search

from benchmarks.bench import Bench, Table
from benchmarks.cells import SPACE
from benchmarks.timing import timed
from gene_nas.cli.progress import watch
from gene_nas.config import Settings
from gene_nas.executors.placement import Placement
from gene_nas.executors.protocol import MakeRunner
from gene_nas.presets import preset_recipe
from gene_nas.search.worker import Worker, unmeasured
from gene_nas.tasks.images.datasets import load_dataset
from gene_nas.tasks.images.image_set import ImageSet
from gene_nas.trial import Hardware, Job, Trial

_DRAWS_FOR_EVERY_CELL = 300_000
_RECIPE = preset_recipe("fast", "digits").override(steps=20)


class Instant:
    """Reports its process's resident megabytes in place of a score."""

    hardware = Hardware("cpu", "none", 1, False)

    def run(self, job: Job) -> Trial:
        return replace(unmeasured(SPACE, job.index, 10), gene=psutil.Process().memory_info().rss / 1e6)


def _warm_worker(data: ImageSet, device: str) -> Worker:
    """The first optimiser of a process imports much of torch, which is start-up too."""
    worker = Worker(SPACE, data, device, 1)
    worker.run(Job(0, SPACE.arch(0), _RECIPE.override(steps=1, precision="float32"), seed=0))
    return worker


def _search(
    data: ImageSet, samples: int, placement: Placement, runner: MakeRunner | None = None
) -> tuple[np.ndarray, list[Trial]]:
    """When the workers were ready and when each trial ended, in seconds from the call, and the trials."""
    times = [time.perf_counter()]

    def clocked(trials: Iterable[Trial], leg: Leg) -> Iterator[Trial]:
        times.append(time.perf_counter())
        for trial in watch(trials, leg):
            yield trial
            times.append(time.perf_counter())

    settings = Settings(space=SPACE.name, dataset="", preset="", samples=samples, seed=1, train_seed=0, recipe=_RECIPE)
    with tempfile.TemporaryDirectory() as out:
        trials = search(SPACE, data, settings, placement, Path(out), clocked, runner).trials
    return np.array(times[1:]) - times[0], list(trials.values())


def scaling(bench: Bench) -> Iterator[Table]:
    """One worker runs before and after the two. On CUDA the two share a card."""
    data, samples, rows = bench.images(), 2 if bench.quick else 32, []
    counts, runner = {"1, in-process": 1, "2, on Ray": 2, "1, again": 1}, partial(_warm_worker, data, bench.device)
    runs = [
        _search(data, samples, Placement(workers=n, workers_per_gpu=n, device=bench.device), runner)
        for n in counts.values()
    ]
    alone = statistics.fmean(times[-1] - times[0] for times, _ in runs[::2])
    for (name, workers), (times, trials) in zip(counts.items(), runs, strict=True):
        seconds = times[-1] - times[0]
        busy = sum(trial.seconds for trial in trials) / (workers * seconds)
        rows.append([name, f"{times[0]:.1f} s", f"{seconds:.1f} s", f"{busy:.0%}", f"{alone / seconds:.2f}x"])
    yield Table(f"{samples} short candidates", ["workers", "start-up", "search", "workers busy", "speed"], rows)


def overhead(bench: Bench) -> Iterator[Table]:
    rows = []
    for workers in (1, 2):
        samples = 40 if bench.quick else _DRAWS_FOR_EVERY_CELL
        times, trials = _search(load_dataset("digits"), samples, Placement(workers=workers, device="cpu"), Instant)
        quarters = " / ".join(f"{1000 * quarter.mean():.2f}" for quarter in np.array_split(np.diff(times), 4))
        sizes = [max(trial.gene or 0 for trial in some) for some in (trials[:100], trials[-100:])]
        rows.append([workers, f"{len(trials):,}", quarters, "{:.0f} / {:.0f} MB".format(*sizes)])
    header = ["workers", "candidates", "ms each, by quarter of the run", "a worker's memory, first / last"]
    yield Table("Instant candidates, with the journal and progress", header, rows)


def start_up(bench: Bench) -> Iterator[Table]:
    commands = {
        "python -c pass": [sys.executable, "-c", "pass"],
        "gene-nas --help": [str(Path(sys.executable).with_name("gene-nas")), "--help"],
    }
    rows = []
    for name, command in commands.items():
        run = partial(subprocess.run, command, capture_output=True, check=True)
        rows.append([name, f"{statistics.median(timed(run) for _ in range(1 if bench.quick else 21)):.3f} s"])
    yield Table("Start-up", ["command", "median time"], rows)
