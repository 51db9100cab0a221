"""The kernel machine's error on the manual's example with ReLU, whose gradients jump."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import nn

from benchmarks.bench import Bench, Table
from gene_nas.theory import GradientFlow, OptimiserSteps, kernel_machine

_SEEDS = 3
_ADAM = partial(OptimiserSteps, partial(torch.optim.AdamW, lr=0.01), steps=30, batch_size=20)
_TRAININGS: dict[str, GradientFlow | OptimiserSteps] = {
    "gradient flow": GradientFlow(5),
    "gradient flow, step 0.01": GradientFlow(5, step=0.01),
    "gradient descent": OptimiserSteps(partial(torch.optim.SGD, lr=0.01), 500),
    "AdamW": _ADAM(),
    "AdamW, 100 nodes": _ADAM(nodes=100),
}


def _error(training: GradientFlow | OptimiserSteps, seed: int, device: str) -> float:
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 2)).to(device)
    train, test = [(x, (x[:, 0] > 0).long()) for x in torch.randn(2, 100, 8).to(device)]
    return kernel_machine(model, train, test, training).error


def relu(bench: Bench) -> Iterator[Table]:
    names, seeds = (["AdamW"], range(1)) if bench.quick else (list(_TRAININGS), range(_SEEDS))
    rows = [[name, *(f"{_error(_TRAININGS[name], seed, bench.device):.0e}" for seed in seeds)] for name in names]
    yield Table("The kernel machine's error with ReLU", ["training", *(f"seed {seed}" for seed in seeds)], rows)
