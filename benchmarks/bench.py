"""What every benchmark is given, and what it returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.cells import TIMED_CELLS
from gene_nas.tasks.images.datasets import load_dataset
from gene_nas.tasks.images.image_set import ImageSet
from gene_nas.tasks.images.task import ImageTask

RELEASE = "f1e45ed"


@dataclass(frozen=True)
class Bench:
    """A run's options. `quick` shrinks every size, to check that the benchmarks run: its figures mean nothing."""

    device: str
    data_dir: Path | None
    cache: Path
    quick: bool
    revision: str = RELEASE  # what `compare` sets today's code against

    @property
    def cells(self) -> dict[str, str]:
        return {"light": TIMED_CELLS["light"]} if self.quick else TIMED_CELLS

    @property
    def data_name(self) -> str:
        return "CIFAR-10" if self.data_dir else "random images"

    def task(self) -> ImageTask:
        """Return CIFAR-10, or without it noise of the same size, which takes the same time."""
        if self.data_dir:
            return ImageTask(load_dataset("cifar10", self.data_dir))
        random = np.random.default_rng(0)
        pixels = random.integers(0, 256, (50_000, 32, 32, 3), dtype=np.uint8)
        return ImageTask(ImageSet(pixels, random.integers(0, 10, len(pixels)), 10, (127.5,) * 3, (74.0,) * 3))


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]

    def __str__(self) -> str:
        lines = (self.header, ["---"] * len(self.header), *self.rows)
        return f"## {self.title}\n\n" + "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
