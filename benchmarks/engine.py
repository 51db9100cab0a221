"""The engine around the workers: scaling, overhead and start-up."""

import io
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from torch import nn

from benchmarks.bench import Bench, Table
from benchmarks.cells import NUMBERED, SPACE
from benchmarks.timing import timed
from gene_nas import Task
from gene_nas.cli.progress import watch_stage
from gene_nas.cli.search_output import print_search
from gene_nas.executors.protocol import MakeRunner
from gene_nas.search.engine import search
from gene_nas.search.problem import Problem
from gene_nas.search.runner import StageProgress
from gene_nas.search.worker import Worker, unmeasured
from gene_nas.spec import Resources, SearchSpec, Strategy
from gene_nas.spec.presets import preset_recipe
from gene_nas.tasks.images.datasets import load_dataset
from gene_nas.tasks.images.task import ImageTask
from gene_nas.trial import Hardware, Job, Trial
from search_spaces import ChoiceSpace
from search_spaces.choices import Choices

_DRAWS_FOR_EVERY_CELL = 300_000
_RECIPE = preset_recipe("fast", "digits").override(steps=20)


class Instant:
    """A worker that reports its process's resident megabytes in place of a score."""

    hardware = Hardware("cpu", "none", 1, False)

    def run(self, job: Job) -> Trial:
        return replace(
            unmeasured(NUMBERED, job.index, job.arch, 10, None), gene=psutil.Process().memory_info().rss / 1e6
        )


def _warm_worker(task: Task, device: str) -> Worker:
    """Return a worker that has taken a step: the first optimiser imports much of torch, which is start-up too."""
    worker = Worker(NUMBERED, task, device, 1)
    worker.run(Job(0, SPACE.arch(0), _RECIPE.override(steps=1, precision="float32"), seed=0))
    return worker


def _search(
    task: Task, samples: int, resources: Resources, runner: MakeRunner | None = None
) -> tuple[np.ndarray, list[Trial]]:
    """Return when the workers were ready and when each trial ended, in seconds from the call, and the trials."""
    times = [time.perf_counter()]

    def clocked(trials: Iterable[Trial], progress: StageProgress) -> Iterator[Trial]:
        times.append(time.perf_counter())
        for trial in watch_stage(trials, progress, "cell"):
            yield trial
            times.append(time.perf_counter())

    settings = SearchSpec(
        space=SPACE.name, dataset="", preset="", samples=samples, seed=1, train_seed=0, recipe=_RECIPE
    )
    with tempfile.TemporaryDirectory() as out:
        trials = search(Problem(NUMBERED, task), settings, resources, Path(out), clocked, runner).trials
    return np.array(times[1:]) - times[0], list(trials.values())


def scaling(bench: Bench) -> Iterator[Table]:
    """Compare child processes and two Ray workers with one worker, which runs before and after them."""
    task, samples, rows = bench.task(), 2 if bench.quick else 32, []
    counts = {"1, in-process": 1, "the default, in children": None, "2, on Ray or on one card": 2, "1, again": 1}
    runner = partial(_warm_worker, task, bench.device)
    runs = [_search(task, samples, Resources(workers=n, device=bench.device), runner) for n in counts.values()]
    alone = statistics.fmean(times[-1] - times[0] for times, _ in (runs[0], runs[-1]))
    for name, (times, trials) in zip(counts, runs, strict=True):
        seconds = times[-1] - times[0]
        busy = sum(trial.seconds for trial in trials) / seconds
        rows.append([name, f"{times[0]:.1f} s", f"{seconds:.1f} s", f"{busy:.2f}", f"{alone / seconds:.2f}x"])
    yield Table(f"{samples} short candidates", ["workers", "start-up", "search", "workers busy", "speed"], rows)


def overhead(bench: Bench) -> Iterator[Table]:
    rows = []
    for name, workers in {"1, in-process": 1, "the default, in children": None, "2, on Ray": 2}.items():
        samples = 40 if bench.quick else _DRAWS_FOR_EVERY_CELL
        times, trials = _search(
            ImageTask(load_dataset("digits")), samples, Resources(workers=workers, device="cpu"), Instant
        )
        quarters = " / ".join(f"{1000 * quarter.mean():.2f}" for quarter in np.array_split(np.diff(times), 4))
        sizes = [max(trial.gene or 0 for trial in some) for some in (trials[:100], trials[-100:])]
        rows.append([name, f"{len(trials):,}", quarters, "{:.0f} / {:.0f} MB".format(*sizes)])
    header = ["workers", "candidates", "ms each, by quarter of the run", "a worker's memory, first / last"]
    yield Table("Instant candidates, with the journal and progress", header, rows)


class HalfFailing:
    """A worker under which every other candidate diverges, and the others get an arbitrary Gene."""

    hardware = Hardware("cpu", "none", 1, False)

    def __init__(self, space: ChoiceSpace) -> None:
        self._space = space

    def run(self, job: Job) -> Trial:
        if job.index % 2:
            return job.failed("diverged", "diverged: the training loss is nan at step 0")
        params = self._space.params(job.arch)
        return Trial(index=job.index, arch=job.arch, params=params, status="ok", gene=params["x"], parameters=job.index)


def _endless_space(trial: Choices) -> nn.Module:
    trial.suggest_float("x", 0, 1)
    return nn.Identity()


def growth(bench: Bench) -> Iterator[Table]:
    """Time ever larger searches in which half the candidates fail, with the command's progress and final table."""
    task, sizes, rows = ImageTask(load_dataset("digits")), (50, 200) if bench.quick else (5_000, 20_000, 150_000), []
    space = ChoiceSpace(_endless_space, task.shape(_RECIPE))
    resources, watch = Resources(workers=1, device="cpu"), partial(watch_stage, noun="model")
    for name, strategy in (("none", Strategy()), ("2 halvings", Strategy(halvings=2))):
        row = [name]
        for size in sizes:
            settings = SearchSpec(
                space="", dataset="", preset="", samples=size, seed=1, train_seed=0, recipe=_RECIPE, strategy=strategy,
                redraws=True,
            )  # fmt: skip
            with tempfile.TemporaryDirectory() as out, redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
                start = time.process_time()
                run = search(Problem(space, task), settings, resources, Path(out), watch, partial(HalfFailing, space))
                print_search(run, task.noun)
                seconds = time.process_time() - start
            row.append(f"{seconds:.1f} s, {1000 * seconds / size:.2f} ms each")
        rows.append(row)
    yield Table("CPU time of instant candidates, of which half fail", ["stages", *(f"{n:,}" for n in sizes)], rows)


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
