"""Whole candidates: what training costs, and what watching it adds."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from gene_nas.training.loop import Observer, make_optimiser, train
from gene_nas.training.trainee import GeneObserver

from benchmarks import contenders
from benchmarks.bench import Bench, Table
from benchmarks.cells import SPACE
from benchmarks.moments import network, samples
from benchmarks.step import textbook_step
from benchmarks.timing import Work, own_process, prepare, take_turn, timed
from gene_nas.config import Recipe
from gene_nas.devices import reproducible
from gene_nas.presets import preset_recipe
from gene_nas.search.worker import Worker
from gene_nas.trial import Job

_PUBLISHED_STEPS = 3


class Metered:
    """Gene, and the time spent on it."""

    def __init__(self, gene: GeneObserver) -> None:
        self.gene, self.seconds = gene, 0.0

    def before_step(self, lr: float) -> None:
        self.seconds += timed(partial(self.gene.before_step, lr))

    def after_epoch(self) -> None:
        self.seconds += timed(self.gene.after_epoch)


class Interludes:
    """Pauses the training now and then to time something else, so that both meet the same machine."""

    def __init__(self, turn: Callable[[], float] = lambda: 0.0, steps: Sequence[int] = ()) -> None:
        self.turn, self.steps, self.step = turn, steps, 0
        self.times: list[float] = []
        self.seconds = 0.0

    def before_step(self, lr: float) -> None:
        if self.step in self.steps:
            self.seconds += timed(lambda: self.times.append(self.turn()))
        self.step += 1

    def after_epoch(self) -> None:
        pass


def _run(worker: Worker, arch: str, recipes: Sequence[Recipe], interludes: Interludes) -> tuple[float, list[Metered]]:
    """The seconds of training with no score, and a meter for each way to probe it. The recipes differ in no more."""
    recipe = replace(recipes[0], precision=_precision(worker))
    with reproducible(worker.data.device, 1):
        model, batches = worker.prepare(Job(0, arch, recipe, seed=0))
        meters = [Metered(GeneObserver(model, batches, each, len(worker.data))) for each in recipes]
        observers: list[Observer] = [*meters, interludes]
        optimiser, steps = make_optimiser(model, recipe), range(recipe.total_steps(len(worker.data)))
        seconds = timed(partial(train, model, optimiser, batches, recipe, len(worker.data), observers, steps))
        seconds -= interludes.seconds + sum(meter.seconds for meter in meters)
        for meter in meters:
            meter.seconds += timed(meter.gene.score)
    return seconds, meters


def _precision(worker: Worker) -> str:
    return "bfloat16" if worker.hardware.native_bfloat16 else "float32"


def _published_step(arch: str, recipe: Recipe, device: str) -> Work:
    measure, probe = contenders.published(network(arch, False, device)), samples(recipe.probe_size, device)
    step = textbook_step(arch, recipe.batch_size, device)
    return lambda: (measure(*probe), step())


def paper_cell(bench: Bench) -> Iterator[Table]:
    worker, arch = Worker(SPACE, bench.images(), bench.device, 1), bench.cells.get("middling", bench.cells["light"])
    recipe = preset_recipe("paper", "cifar10").override(probe_schedule="geometric")
    if bench.quick:
        recipe = recipe.override(steps=6, batch_size=8, probe_size=8)
    total = recipe.total_steps(len(worker.data))
    with own_process() as process:
        process.submit(prepare, partial(_published_step, arch, recipe, bench.device), bench.device).result()
        pauses = [total * (2 * i + 1) // (2 * _PUBLISHED_STEPS) for i in range(_PUBLISHED_STEPS)]
        interludes = Interludes(lambda: process.submit(take_turn, bench.device).result(), pauses)
        training, meters = _run(worker, arch, [recipe, recipe.override(probe_gradients=128)], interludes)
    published = statistics.median(interludes.times) * total
    rows = [
        [f"published approach, extrapolated from {_PUBLISHED_STEPS} of {total} steps", f"{published:,.0f} s", "1x", ""],
        ["training with no score", f"{training:,.1f} s", f"{published / training:.1f}x", ""],
    ]
    for name, meter in zip(("geometric probes", "geometric probes of 128 gradients"), meters, strict=True):
        seconds = training + meter.seconds
        rows.append([name, f"{seconds:,.1f} s", f"{published / seconds:.1f}x", f"{meter.gene.score().u_sgd:.4f}"])
    title = f"One cell under the paper's training, {_precision(worker)}, {bench.data_name}"
    yield Table(title, ["", "time", "speed", "U_sgd"], rows)


def probing_share(bench: Bench) -> Iterator[Table]:
    worker, rows = Worker(SPACE, bench.images(), bench.device, 1), []
    recipe = preset_recipe("fast", "cifar10").override(steps=3 if bench.quick else None)
    for name, arch in bench.cells.items():
        training, (meter,) = _run(worker, arch, [recipe], Interludes())
        rows.append(
            [name, f"{training:.1f} s", f"{meter.seconds:.1f} s", f"{meter.seconds / (training + meter.seconds):.1%}"]
        )
    yield Table(f"A `fast` candidate, {_precision(worker)}", ["cell", "training", "probing", "probing's share"], rows)
