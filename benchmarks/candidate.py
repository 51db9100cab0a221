"""Whole candidates: what training costs, and what watching it adds."""

import copy
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from benchmarks import contenders
from benchmarks.bench import Bench, Table
from benchmarks.cells import NUMBERED
from benchmarks.moments import network, samples
from benchmarks.step import textbook_step
from benchmarks.timing import Work, own_process, prepare, take_turn, timed
from benchmarks.training import trainer_for
from gene_nas import Metric, Training
from gene_nas.devices import reproducible
from gene_nas.metrics.gene.metric import GeneMetric
from gene_nas.search.worker import Worker
from gene_nas.spec import Recipe
from gene_nas.spec.presets import preset_recipe

_PUBLISHED_STEPS = 3


class Metered(GeneMetric):
    """Tracks Gene with the probes of its own recipe, and counts the time that this takes."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.recipe, self.seconds = recipe, 0.0

    def start(self, training: Training) -> None:
        view = copy.copy(training)
        view.recipe = self.recipe
        super().start(view)

    def before_step(self, training: Training) -> None:
        self.seconds += timed(partial(super().before_step, training))

    def after_step(self, training: Training) -> None:
        self.seconds += timed(partial(super().after_step, training))


class Interludes(Metric):
    """Pauses the training now and then to time something else, so that both meet the same machine."""

    def __init__(self, turn: Callable[[], float] = lambda: 0.0, steps: Sequence[int] = ()) -> None:
        self.turn, self.steps = turn, steps
        self.times: list[float] = []
        self.seconds = 0.0

    def before_step(self, training: Training) -> None:
        if training.step in self.steps:
            self.seconds += timed(lambda: self.times.append(self.turn()))


def _run(worker: Worker, arch: str, recipes: Sequence[Recipe], interludes: Interludes) -> tuple[float, list[Metered]]:
    """Return the seconds of training with no score, and a meter for each recipe. They differ only in their probes."""
    recipe, meters = replace(recipes[0], precision=_precision(worker)), [Metered(each) for each in recipes]
    with reproducible(worker.device, 1):
        trainer = trainer_for(worker, arch, recipe, [*meters, interludes])
        seconds = timed(partial(trainer.train_until, trainer.total_steps))
        seconds -= interludes.seconds + sum(meter.seconds for meter in meters)
        for meter in meters:
            meter.seconds += timed(meter.score)
    return seconds, meters


def _precision(worker: Worker) -> str:
    return "bfloat16" if worker.hardware.native_bfloat16 else "float32"


def published_step(arch: str, recipe: Recipe, device: str) -> Work:
    measure, probe = contenders.published(network(arch, False, device)), samples(recipe.probe_size, device)
    step = textbook_step(arch, recipe.batch_size, device)
    return lambda: (measure(*probe), step())


def paper_cell(bench: Bench) -> Iterator[Table]:
    worker, arch = Worker(NUMBERED, bench.task(), bench.device, 1), bench.cells.get("middling", bench.cells["light"])
    recipe = preset_recipe("paper", "cifar10").override(probe_schedule="geometric")
    if bench.quick:
        recipe = recipe.override(steps=6, batch_size=8, probe_size=8)
    total = recipe.total_steps(len(worker.task.train))
    with own_process() as process:
        process.submit(prepare, partial(published_step, arch, recipe, bench.device), bench.device).result()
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
        rows.append([name, f"{seconds:,.1f} s", f"{published / seconds:.1f}x", f"{meter.score().u_sgd:.4f}"])
    title = f"One cell under the paper's training, {_precision(worker)}, {bench.data_name}"
    yield Table(title, ["", "time", "speed", "U_sgd"], rows)


def probing_share(bench: Bench) -> Iterator[Table]:
    worker, rows = Worker(NUMBERED, bench.task(), bench.device, 1), []
    recipe = preset_recipe("fast", "cifar10").override(steps=3 if bench.quick else None)
    for name, arch in bench.cells.items():
        training, (meter,) = _run(worker, arch, [recipe], Interludes())
        rows.append(
            [name, f"{training:.1f} s", f"{meter.seconds:.1f} s", f"{meter.seconds / (training + meter.seconds):.1%}"]
        )
    yield Table(f"A `fast` candidate, {_precision(worker)}", ["cell", "training", "probing", "probing's share"], rows)
