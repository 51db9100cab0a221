"""How long a report on every cell of NAS-Bench-201 takes: `python -m benchmarks.report`."""

import argparse
import csv
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.browser import CHROMIUM, browser
from gene_nas.search.result import RunState
from gene_nas.spec import SearchSpec, Strategy
from gene_nas.spec.presets import preset_recipe
from gene_nas.storage.run_folder import RunFolder, RunRecord
from gene_nas.trial import GeneScore, Trial
from search_spaces import NasBench201, NetworkShape

SPACE = NasBench201()

_CURVE_POINTS, _STEPS = 20, 392


def _trials(cells: int) -> Iterator[Trial]:
    """Yield made-up scores, on lines as long as the paper's protocol writes: each has a whole curve and two epochs."""
    random = np.random.default_rng(0)
    for index in random.permutation(len(SPACE))[:cells].tolist():
        arch, loss, u_sgd = SPACE.arch(index), 1 + random.gamma(4, 0.1), random.lognormal(-2, 0.5)
        shares = np.linspace(0, 1, _CURVE_POINTS + 1)[1:].tolist()
        curve = tuple(
            {"step": round(_STEPS * at), "batch_loss": round(loss + 1 - at, 4), "u_sgd": round(u_sgd * at, 6)}
            for at in shares
        )
        score = GeneScore(loss + 2 * u_sgd, loss, u_sgd)
        yield Trial(
            index=index, arch=arch, status="ok", **vars(score), seconds=round(random.uniform(20, 200), 3), steps=_STEPS,
            measures={"tse": _STEPS * loss}, epochs=(GeneScore(loss + 0.5 + u_sgd, loss + 0.5, u_sgd / 2), score),
            curve=curve, connected=SPACE.is_connected(arch), **SPACE.size(arch, NetworkShape())._asdict(),
        )  # fmt: skip


def write_inputs(folder: Path, cells: int) -> None:
    """Write `run`, and `truth.csv` with made-up accuracies by the cells' strings, the slowest kind of table."""
    run, strategy = RunFolder(folder / "run"), Strategy(sampler="exhaustive")
    settings = SearchSpec(
        noun="cell",
        space=SPACE.name, dataset="cifar10", preset="paper", samples=cells, seed=0, train_seed=0,
        recipe=preset_recipe("paper", "cifar10"), strategy=strategy,
    )  # fmt: skip
    record = RunRecord(settings=settings, data_sha256="0" * 64, precision="float32")
    state = RunState(run.path, record, _trials(cells), cells, finished=True)
    with run.locked():
        run.write_record(record)
        run.write_summary(state.summary())
        for trial in state.lines:
            run.journal.append(trial)
    with (folder / "truth.csv").open("w", newline="") as file:
        rows = ((trial.arch, round(100 - 7 * trial.train_loss, 2)) for trial in state.lines)
        csv.writer(file).writerows([("arch", "cifar10_test"), *rows])


def _command(folder: Path, flags: str) -> tuple[float, float]:
    """Return the seconds on the clock and on the CPU, from the interpreter's start to its end."""
    start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "gene_nas", "report", "run", *flags.split()]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - start, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.report", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_inputs(folder, len(SPACE))
        print(f"## {len(SPACE):,} trials, a journal of {(folder / 'run/trials.jsonl').stat().st_size / 1e6:.0f} MB\n")
        print(f"| Command, median of {options.rounds} | Time | CPU time | Page |\n| --- | --- | --- | --- |")
        for flags in ("--out report.html", "--out report.html --truth truth.csv --csv ranking.csv"):
            times = [_command(folder, flags) for _ in range(options.rounds)]
            clock, cpu = map(statistics.median, zip(*times, strict=True))
            size = (folder / "report.html").stat().st_size / 1e6
            print(f"| `gene-nas report run {flags}` | {clock:.1f} s | {cpu:.1f} s | {size:.1f} MB |", flush=True)
        if CHROMIUM:
            with browser() as tab:
                start = time.perf_counter()
                tab.open(folder / "report.html")
                opened = time.perf_counter()
                tab.click(".ranking th:nth-child(4) button")
                print(
                    f"\nChromium opens it in {opened - start:.1f} s, and sorts in {time.perf_counter() - opened:.2f} s."
                )


if __name__ == "__main__":
    main()
