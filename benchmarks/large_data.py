"""How the time and the memory of a search grow with a user's table, or folder of images."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.bench import Bench, Table
from gene_nas.errors import UserError

_COLUMNS, _CLASSES, _SIDE = 20, 10, 32


def large_data(bench: Bench) -> Iterator[Table]:
    """Run `gene-nas search` on ever larger simulated files, with two candidates of the default length."""
    kinds: list[tuple[str, Callable[[Path, int], list[str]], tuple[int, ...]]] = [
        (f"Rows of {_COLUMNS} columns in a CSV file", _write_table, (10_000, 100_000, 1_000_000)),
        (f"PNG files of {_SIDE} x {_SIDE} pixels", _write_images, (10_000, 100_000)),
    ]
    rows = []
    for name, write, sizes in kinds:
        for size in (200,) if bench.quick else sizes:
            with tempfile.TemporaryDirectory() as folder:
                flags = [*write(Path(folder), size), "--device", bench.device, "--out", f"{folder}/run"]
                seconds, megabytes = _cost([*flags, "--steps", "4"] if bench.quick else flags)
            rows.append([name, f"{size:,}", f"{seconds:.0f}", f"{megabytes:,.0f}"])
    yield Table("A search of two candidates", ["Data", "Samples", "CPU seconds", "Peak memory, MB"], rows)


def _write_table(folder: Path, size: int) -> list[str]:
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(size, _COLUMNS - 2)).round(4)).add_prefix("x")
    frame["region"] = random.choice(["north", "south", "east", "west"], size)
    frame["label"] = np.where(frame.x0 * frame.x1 + frame.x2 + random.normal(size=size) > 0, "yes", "no")
    frame.to_csv(folder / "table.csv", index=False)
    return ["--dataset", str(folder / "table.csv"), "--target", "label"]


def _write_images(folder: Path, size: int) -> list[str]:
    random = np.random.default_rng(0)
    for label in range(_CLASSES):
        (place := folder / "images" / f"class{label}").mkdir(parents=True)
        for number in range(size // _CLASSES):
            pixels = random.integers(0, 160, (_SIDE, _SIDE, 3), dtype=np.uint8) + 10 * label
            Image.fromarray(pixels).save(place / f"{number}.png", compress_level=0)
    return ["--dataset", str(folder / "images"), "--max-params", "10000"]


def _cost(flags: list[str]) -> tuple[float, float]:
    """Return the CPU seconds and the peak megabytes of a search in one process."""
    command = [sys.executable, "-m", "gene_nas", "search", "--samples", "2", "--workers", "1", *flags]
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        log.seek(0)
        if status:
            raise UserError(f"the search failed: {log.read()}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
