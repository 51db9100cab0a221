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
_HEADER = ["Data", "Samples", "Search: CPU seconds", "Peak memory, MB", "Training: CPU seconds", "Peak memory, MB"]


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
                flags += ["--samples", "2", "--workers", "1"]
                costs = _cost("search", *flags, *(["--steps", "4"] if bench.quick else []))
                if write is _write_table and not bench.quick:
                    costs += _cost("train", f"{folder}/run", "--threads", "1", "--out", f"{folder}/model")
            rows.append([name, f"{size:,}", *costs, "", ""][: len(_HEADER)])
    yield Table("A search of two candidates, and a table's training", _HEADER, rows)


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


def _cost(*arguments: str) -> list[str]:
    """Return the CPU seconds and the peak megabytes of a command that runs in one process."""
    command = [sys.executable, "-m", "gene_nas", *arguments]
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        log.seek(0)
        if status:
            raise UserError(f"{arguments[0]} failed: {log.read()}")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return [f"{usage.ru_utime + usage.ru_stime:.0f}", f"{megabytes:,.0f}"]
