"""What the savings do to the score, on odd-indexed cells and real CIFAR-10. Nothing here is timed."""

import json
import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import joblib
import numpy as np
from scipy.stats import spearmanr

from benchmarks.bench import Bench, Table
from benchmarks.cells import NUMBERED, SPACE, varied_cells
from benchmarks.traces import traces
from gene_nas.errors import UserError
from gene_nas.metrics.gene.path import ProbedPath, Schedule
from gene_nas.metrics.gene.schedules import Adaptive, Geometric
from gene_nas.native.library import SWITCH
from gene_nas.search.worker import Worker
from gene_nas.spec.presets import benchmarked_recipe
from gene_nas.spec.recipe import DEFAULT_GROWTH, DEFAULT_TOLERANCE
from gene_nas.trial import Job

_SHORT = benchmarked_recipe("fast", "cifar10").override(cells_per_stage=1, steps=200, lr=0.03, probe_gradients=64)


class Uniform:
    """A schedule that probes every fifth step. It is not offered to users, and the table shows why."""

    def next_step(self, path: ProbedPath) -> int:
        return len(path.rates) + 4


_SCHEDULES: dict[str, Schedule] = {
    f"geometric, growth {DEFAULT_GROWTH}": Geometric(DEFAULT_GROWTH),
    f"adaptive, tolerance {DEFAULT_TOLERANCE}": Adaptive(DEFAULT_TOLERANCE),
    "adaptive, tolerance 0.01": Adaptive(0.01),
    "every fifth step": Uniform(),
}
_AGREEMENT = ["median error", "worst error", "Spearman"]


def _agreement(estimates: np.ndarray, exact: np.ndarray) -> list[str]:
    errors = abs(estimates / exact - 1)
    return [f"{np.median(errors):.1%}", f"{errors.max():.1%}", f"{spearmanr(estimates, exact).statistic:.3f}"]


def _require_images(bench: Bench) -> None:
    if bench.data_dir is None:
        raise UserError("it needs real images: give --data-dir")


def schedules(bench: Bench) -> Iterator[Table]:
    _require_images(bench)
    for recipe, count in (("deep", 20), ("warm-up", 10)):
        recorded = traces(recipe, varied_cells(count, odd=True), "cifar10", bench.data_dir, bench.cache / "traces")
        exact, rows = np.array([trace.replay(Geometric(1))[0] for trace in recorded]), []
        for name, schedule in _SCHEDULES.items():
            estimates, probes = np.array([trace.replay(schedule) for trace in recorded]).T
            rows.append([name, f"{probes.mean():.0f} of {len(recorded[0].rates)}", *_agreement(estimates, exact)])
        yield Table(
            f"U_sgd against every step, {count} cells, recipe {recipe}", ["schedule", "probes", *_AGREEMENT], rows
        )


def _gene(bench: Bench, precision: str, seed: int, index: int) -> float:
    os.environ[SWITCH] = "0"  # in the pool's process. With the compiled operations, these cells would keep float32
    job = Job(index, SPACE.arch(index), _SHORT.override(precision=precision), seed)
    path = bench.cache / f"gene-{bench.device}-{joblib.hash(job)}.json"
    if not path.exists():
        path.write_text(json.dumps(Worker(NUMBERED, bench.task(), bench.device, 1).run(job).gene))
    return json.loads(path.read_text())


def precision(bench: Bench) -> Iterator[Table]:
    """Compare what bfloat16 does to Gene with what another seed does. Where it is not native, torch emulates it."""
    _require_images(bench)
    cells, runs = varied_cells(20, odd=True), (("float32", 0), ("bfloat16", 0), ("float32", 1))
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        exact, mixed, reseeded = (np.array(list(pool.map(partial(_gene, bench, *run), cells))) for run in runs)
    rows = [
        [name, *_agreement(estimates, exact), "yes" if estimates.argmin() == exact.argmin() else "no"]
        for name, estimates in (("bfloat16, same seed", mixed), ("float32, another seed", reseeded))
    ]
    yield Table(f"Gene against float32, {len(cells)} cells", ["", *_AGREEMENT, "same choice"], rows)
