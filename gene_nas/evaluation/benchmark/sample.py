"""The cells that a comparison is made on. One half of a space is for tuning, and the other for reporting."""

import numpy as np

from gene_nas.search.samplers import random_pool
from search_spaces import SearchSpace

POOL_SIZE = 100
HALVES = ("even", "odd")


def shuffled_half(space: SearchSpace, half: str) -> list[int]:
    """Return the cells with `even` or with `odd` numbers, in a random order that is always the same.

    Where several strings have one network, as a space's `same_as` tells, the networks are numbered instead, so that
    none is in both halves.
    """
    numbers = np.arange(len(space))
    if same_as := getattr(space, "same_as", None):
        networks = [space.index(same_as(space.arch(index))) for index in range(len(space))]
        _, numbers = np.unique(networks, return_inverse=True)
    return np.random.default_rng(0).permutation(np.flatnonzero(numbers % 2 == HALVES.index(half))).tolist()


def draw_paper_pools(space: SearchSpace) -> dict[int, list[int]]:
    """Return the pools of the paper's table, by seed. There are none in a space that the paper did not search."""
    return {seed: random_pool(len(space), POOL_SIZE, seed) for seed in getattr(space, "paper_seeds", ())}
