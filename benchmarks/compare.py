"""Today's code against an earlier revision, and the moments against the other contenders.

Each of the two has one process with one thread, which does the `workloads` that it is sent. They take turns.
"""

import compileall
import io
import json
import math
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import contenders
from benchmarks.bench import Bench, Table
from benchmarks.workloads import Result
from gene_nas.errors import UserError

Turn = Callable[[], Result]
Runner = Callable[..., Result]  # takes a workload's name and its arguments

_ROOT = Path(__file__).parents[1]
_PACKAGES = "gene_nas", "search_spaces"
_ROUNDING = 1e-2  # relative; the gradients of a deep network amplify float32's rounding that far
_CHECKED_STEPS = 3  # a long training amplifies rounding without bound, so a short one in float32 is compared


class DisagreementError(AssertionError):
    """Two contestants' results differ by more than rounding."""


@contextmanager
def unpacked(revision: str) -> Iterator[Path]:
    """Yield a temporary folder with the revision's packages."""
    archive = subprocess.run(["git", "-C", _ROOT, "archive", revision, "--", *_PACKAGES], capture_output=True)
    if archive.returncode:
        raise UserError(f"git cannot give the revision {revision}: {archive.stderr.decode().strip()}")
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
        yield Path(folder)


@contextmanager
def runner(tree: Path) -> Iterator[Runner]:
    """Start a process that imports the packages from `tree`, and the workloads from today's code."""
    for package in _PACKAGES:
        compileall.compile_dir(tree / package, quiet=1)  # as an installation's are
    path = os.pathsep.join(filter(None, [str(tree), str(_ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1", "PYTHONWARNINGS": "ignore"}
    command = [sys.executable, "-P", "-m", "benchmarks.workloads", str(tree)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment) as child:

        def run(name: str, **arguments: Any) -> Result:
            assert child.stdin and child.stdout
            print(json.dumps([name, arguments]), file=child.stdin, flush=True)
            if not (answer := child.stdout.readline()):
                raise RuntimeError(f"the code in {tree} failed at {name}, as shown above")
            seconds, values = json.loads(answer)
            return seconds, values

        yield run


def in_turns(turns: Mapping[str, Turn], rounds: int, seconds: float = math.inf) -> dict[str, Result]:
    """Return each one's median time and its last values. It leaves after `rounds` turns, or `seconds` of work."""
    results: dict[str, list[Result]] = {name: [] for name in turns}
    for _ in range(rounds):
        for name, turn in turns.items():
            if sum(time for time, _ in results[name]) <= seconds:
                results[name].append(turn())
    return {name: (statistics.median(time for time, _ in each), each[-1][1]) for name, each in results.items()}


def difference(one: Result, other: Result) -> float:
    """Return the largest relative difference between two results' values. A NaN makes it infinite."""
    gaps = (abs(a - b) / max(abs(a), abs(b)) if a != b else 0.0 for a, b in zip(one[1], other[1], strict=True))
    return max(math.inf if math.isnan(gap) else gap for gap in gaps)


def _duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


class _Comparison:
    """The two revisions' processes, and the rows whose results have disagreed."""

    def __init__(self, bench: Bench, before: Runner, today: Runner) -> None:
        self.bench, self.runners, self.disagreeing = bench, {"before": before, "today": today}, list[str]()
        self.data = {"data_dir": bench.data_dir and str(bench.data_dir.resolve())}

    def both(self, name: str, rounds: int = 1, **arguments: Any) -> list[Result]:
        turns = {side: partial(run, name, **arguments) for side, run in self.runners.items()}
        return list(in_turns(turns, 1 if self.bench.quick else rounds).values())

    def judged(self, label: str, gap: float) -> str:
        if gap > _ROUNDING:
            self.disagreeing.append(label)
        return f"{gap:.0e}" if gap <= _ROUNDING else f"**{gap:.0e}, more than rounding**"

    def row(self, label: str, timed: list[Result], checked: list[Result] | None = None) -> list[str]:
        (before, _), (today, _) = timed
        agreement = self.judged(label, difference(*checked or timed))
        agreement += f"; {difference(*timed):.0e} as timed" if checked else ""
        return [label, _duration(before), _duration(today), f"{before / today:.2f}x", agreement]

    def finalists(self) -> Iterator[list[str]]:
        for name, arch in self.bench.cells.items():
            train = partial(self.both, "finalist", **self.data, arch=arch)
            checked = train(steps=_CHECKED_STEPS, precision="float32")  # it also warms both up
            timed = train(2, steps=2 if self.bench.quick else 100, precision="auto")
            yield self.row(f"100 steps of a finalist with their probes, {name} cell", timed, checked)

    def paper_cells(self) -> Iterator[list[str]]:
        sizes = {"batch_size": 8, "probe_size": 8} if self.bench.quick else {"batch_size": 256, "probe_size": 600}
        for name, arch in self.bench.cells.items():
            timed = self.both("paper_cell", 2, **self.data, arch=arch, **sizes)
            yield self.row(f"A cell of the paper's search, {name}, extrapolated", timed)

    def depthwise_steps(self) -> Iterator[list[str]]:
        train = partial(self.both, "depthwise_step", **self.data)
        checked, steps = train(steps=_CHECKED_STEPS, precision="float32"), 3 if self.bench.quick else 16
        timed = {precision: train(steps=steps, precision=precision) for precision in ("float32", "auto")}
        for precision, results in timed.items():
            yield self.row(f"A step of a depthwise network, `{precision}`", results, checked)
        plain = timed["float32"][0][0]
        speeds = (f"{plain / seconds:.2f}x" for seconds, _ in timed["auto"])
        yield ["Speed of that step under `auto`, against the revision's `float32`", *speeds, "", ""]

    def screening(self) -> Iterator[list[str]]:
        self.both("screen", **self.data, cells=2)
        yield self.row("Screening a cell", self.both("screen", 3, **self.data, cells=2 if self.bench.quick else 40))

    def small_scores(self) -> Iterator[list[str]]:
        steps, rounds = (3, 1) if self.bench.quick else (200, 7)
        checked = self.both("mlp_score", steps=_CHECKED_STEPS)
        turns = {side: partial(run, "mlp_score", steps=steps) for side, run in self.runners.items()}
        turns["no score"] = partial(self.runners["today"], "mlp_training", steps=steps)
        *timed, (plain, _) = in_turns(turns, rounds).values()
        yield self.row("`gene_score` of a small MLP with a `loss_fn`", timed, checked)
        ratios = (f"{seconds / plain:.2f}x" for seconds, _ in timed)
        yield [f"Its time over today's same training with no score, {_duration(plain)}", *ratios, "", ""]

    def first_results(self) -> Iterator[list[str]]:
        for label, workers in (("on two Ray workers", 2), ("with no `--workers`", None)):
            timed = self.both("first_result", 2, **self.data, workers=workers)
            yield self.row(f"From the command to the first result, {label}", timed)

    def native_build(self) -> Iterator[list[str]]:
        seconds, (is_built,) = self.runners["today"]("native_build")
        yield ["Compiling the C operations, once per user", "", _duration(seconds) if is_built else "failed", "", ""]

    def moments(self, peers: Runner) -> Table:
        """The other contenders have a process of their own, whose heap is tuned as ours is."""
        peers("native_build")
        images, rounds = (4, 1) if self.bench.quick else (100, 9)
        ours, earlier = "**`gradient_moments`**", f"`gradient_moments` at {self.bench.revision}"
        others, columns = contenders.installed(), []
        for cell, arch in self.bench.cells.items():
            before, today = (partial(run, "moments", arch=arch, images=images) for run in self.runners.values())
            turns = {name: partial(peers, "moments", arch=arch, images=images, contender=name) for name in others}
            turns |= {earlier: before, ours: today}
            results = in_turns(turns, rounds, seconds=20)
            own, fastest = results[ours], min(results[name][0] for name in others)
            gap = max(difference(result, own) for result in results.values())
            columns.append(
                {name: _duration(seconds) for name, (seconds, _) in results.items()}
                | {name: "not installed" for name in contenders.CONTENDERS if name not in others}
                | {
                    "Speed against the fastest other contender": f"{fastest / own[0]:.2f}x",
                    f"Speed against {self.bench.revision}": f"{results[earlier][0] / own[0]:.2f}x",
                    "Results differ by": self.judged(f"Moments, {cell} cell", gap),
                }
            )
        rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
        return Table(f"Moments of {images} images", ["", *self.bench.cells], rows)


@contextmanager
def _comparison(bench: Bench) -> Iterator[_Comparison]:
    """Start both revisions, and fail at the end if any of their results have disagreed."""
    if bench.device != "cpu":
        raise UserError("it compares on CPUs")
    with unpacked(bench.revision) as tree, runner(tree) as before, runner(_ROOT) as today:
        yield (both := _Comparison(bench, before, today))
    if both.disagreeing:
        raise DisagreementError(f"the results differ by more than rounding: {'; '.join(both.disagreeing)}")


def compare(bench: Bench) -> Iterator[Table]:
    """Time trainings, screens, `gene_score` and start-up, against the revision `--against`."""
    if not (bench.data_dir or bench.quick):
        raise UserError("it needs CIFAR-10: give --data-dir")
    with _comparison(bench) as both:
        trainings = both.paper_cells, both.finalists, both.depthwise_steps
        parts = *trainings, both.screening, both.small_scores, both.first_results
        rows = []
        for row in (row for part in (*parts, both.native_build) for row in part()):
            print(*row, sep=" | ", file=sys.stderr)  # as progress
            rows.append(row)
        yield Table(f"Against {bench.revision}", ["", bench.revision, "today", "speed", "results differ by"], rows)


def peers(bench: Bench) -> Iterator[Table]:
    """Time the moments against the other contenders, and against the revision `--against`."""
    with _comparison(bench) as both, runner(_ROOT) as others:
        yield both.moments(others)
