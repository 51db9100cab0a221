"""One training step of 256 images, against a textbook network."""

import os
import tempfile
from collections.abc import Iterator
from functools import partial
from typing import cast

import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.bench import Bench, Table
from benchmarks.moments import network, samples
from benchmarks.timing import Work, race, timed
from gene_nas import Task
from gene_nas.devices import describe, resolve_device
from gene_nas.spec import Recipe
from gene_nas.training.trainer import Trainer

_BASELINE = "textbook, float32"


def textbook_step(arch: str, batch: int, device: str) -> Work:
    model, (inputs, targets) = network(arch, False, device), samples(batch, device)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, weight_decay=5e-4, nesterov=True)

    def work() -> None:
        optimiser.zero_grad()
        F.cross_entropy(model(inputs), targets).backward()
        optimiser.step()

    work()
    return work


def own_step(precision: str, arch: str, batch: int, device: str, compiled: bool = False) -> Work:
    model, (inputs, targets) = network(arch, True, device), samples(batch, device)
    model = cast(nn.Module, torch.compile(model)) if compiled else model
    inputs = inputs.contiguous(memory_format=torch.channels_last)
    recipe = Recipe(precision=precision, batch_size=batch)
    batches = Task((inputs, targets)).batches(recipe, 0, inputs)
    work = partial(Trainer(model, None, None, batches, recipe, seed=0).take_step, inputs, targets)
    work()
    return work


def step(bench: Bench) -> Iterator[Table]:
    batch = 8 if bench.quick else 256
    steps = {_BASELINE: textbook_step, "ours, float32": partial(own_step, "float32")}
    if describe(resolve_device(bench.device), 1).native_bfloat16:
        steps["ours, bfloat16"] = partial(own_step, "bfloat16")
    results = [
        race({name: partial(each, arch, batch, bench.device) for name, each in steps.items()}, bench.device, 7, 60)
        for arch in bench.cells.values()
    ]
    rows = [
        [
            name,
            *(f"{r[name]}, {r[_BASELINE].seconds / r[name].seconds:.2f}x" for r in results),
        ]
        for name in steps
    ]
    yield Table(f"A training step of {batch} images", ["", *bench.cells], rows)


def compiled(bench: Bench) -> Iterator[Table]:
    """Time `torch.compile` from an empty cache. Every candidate is another graph, so each would pay for it."""
    eager = partial(own_step, "float32", bench.cells.get("middling", bench.cells["light"]), 256, bench.device)
    with tempfile.TemporaryDirectory() as os.environ["TORCHINDUCTOR_CACHE_DIR"]:
        compiling = timed(partial(eager, compiled=True))
        results = race({"eager": eager, "compiled": partial(eager, compiled=True)}, bench.device, 7, 60)
    del os.environ["TORCHINDUCTOR_CACHE_DIR"]
    before, after = results["eager"].seconds, results["compiled"].seconds
    repaid = f"{compiling / (before - after):.0f} steps" if after < before else "never"
    row = [f"{before:.3g} s", f"{after:.3g} s", f"{compiling:.0f} s", repaid]
    yield Table("torch.compile, a step of 256 images", ["eager", "compiled", "compiling", "repaid after"], [row])
