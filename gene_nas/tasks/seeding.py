"""The one rule for seeding: torch, NumPy and `random` alike, and anew for each step of a training."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from gene_nas.gradients.isolation import default_generator, restoring_generators

CPU = torch.device("cpu")


def seed_generators(seed: int, device: torch.device = CPU) -> None:
    """Seed every global generator that a model, a space or a Dataset may draw from."""
    for generator in {torch.default_generator, default_generator(device)}:
        generator.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


def step_seed(seed: int, *place: int) -> int:
    """Return the seed of one step, so that what is drawn there does not depend on the steps before it."""
    return int(np.random.SeedSequence(seed, spawn_key=place).generate_state(1)[0])


@contextmanager
def seeded(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Run a block under a seed, and put the generators back afterwards."""
    with restoring_generators(device):
        seed_generators(seed, device)
        yield
