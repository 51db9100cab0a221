"""Kill real searches at random moments, and compare what the same command then makes of them with an unbroken run.

python -m benchmarks.soak [--kills 50] [--seed 0] [--signal KILL|TERM|INT]
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import count, cycle
from pathlib import Path
from typing import Any, NamedTuple

import psutil

_COMMON = "--preset smoke --device cpu --steps 16 --channels 4"
_SEARCHES = {
    "random, plain": "--samples 8 --workers 1",
    "random, screened, halved, repeated": "--samples 12 --screen synflow --finalists 4 --halvings 2 --repeats 2 "
    "--workers 1",
    "exhaustive, size-limited": "--sampler exhaustive --max-params 400000 --screen params --finalists 4 --halvings 1 "
    "--workers 1",
    "choices, size-limited, raced by validation": "--space mlp --samples 12 --max-params 20000 --metric accuracy "
    "--halvings 1 --workers 1",
    "random, screened, halved, in children": "--samples 12 --screen synflow --finalists 6 --halvings 1",
    "evolution, screened, halved, on Ray": "--sampler evolution --generations 3 --samples 24 --screen stable-flow "
    "--finalists 12 --halvings 1 --workers 2",
}
_TIMING_AND_PLACEMENT = {"seconds", "node", "device", "gpu"}
_EARLY_SHARE = 0.25  # of the moments, which fall before the first new line
_PATIENCE = 90  # seconds for the processes to end: Ray's agents can outlive a killed cluster by 60


class Launch(NamedTuple):
    was_stopped: bool
    first_line: float  # seconds from the start
    after: float  # seconds from the first line to the end, or from the signal to the last process's end


def whole_lines(run: Path) -> bytes:
    journal = run / "trials.jsonl"
    content = journal.read_bytes() if journal.exists() else b""
    return content[: content.rfind(b"\n") + 1]


def trials(run: Path) -> list[dict[str, Any]]:
    lines = [json.loads(line) for line in (run / "trials.jsonl").read_bytes().splitlines()]
    kept = [{name: value for name, value in line.items() if name not in _TIMING_AND_PLACEMENT} for line in lines]
    return sorted(kept, key=lambda line: (line["index"], line["stage"]))


def marked(run: Path) -> list[psutil.Process]:
    """Every living process that a search of this folder started, wherever it has been adopted."""
    found = psutil.process_iter(["environ", "status"])
    return [each for each in found if (each.info["environ"] or {}).get("SOAK_RUN") == str(run)]


def launch(
    flags: str, run: Path, stop: signal.Signals, early: float = float("inf"), late: float = float("inf")
) -> Launch:
    """The signal comes `early` seconds after the start, or `late` seconds after the first new line."""
    command = [sys.executable, "-m", "gene_nas", "search", *_COMMON.split(), *flags.split(), "--out", str(run)]
    before, start, first = whole_lines(run), time.monotonic(), float("inf")
    with tempfile.TemporaryFile("w+") as log:
        environment = os.environ | {"SOAK_RUN": str(run)}
        process = subprocess.Popen(command, stdout=log, stderr=log, env=environment, start_new_session=True)
        while process.poll() is None and (now := time.monotonic() - start) < min(early, first + late):
            if now < first and len(whole_lines(run)) > len(before):
                first = now
            time.sleep(0.02)
        signalled = time.monotonic()
        if process.poll() is None:
            (os.killpg if stop == signal.SIGINT else os.kill)(process.pid, stop)  # Ctrl-C goes to the whole group
        code = process.wait(_PATIENCE)
        while left := marked(run):
            if time.monotonic() - signalled > _PATIENCE:
                sys.exit(f"These processes were left behind: {left}")
            time.sleep(0.2)
        log.seek(0)
        output = log.read()
    if code not in (0, 130, -stop) or (code == 130 and "same command resumes" not in output):
        sys.exit(f"The search ended with the code {code}:\n{output}")
    if not whole_lines(run).startswith(before):
        sys.exit(f"{run} lost a finished line")
    return Launch(code != 0, first, time.monotonic() - signalled if code else signalled - start - first)


def broken_run(
    flags: str, run: Path, stop: signal.Signals, unbroken: Launch, moments: random.Random
) -> Iterator[float]:
    """Stops the search until it ends by itself, and yields how long each stop took."""
    while True:
        if moments.random() < _EARLY_SHARE:
            result = launch(flags, run, stop, early=moments.uniform(0, unbroken.first_line))
        else:
            result = launch(flags, run, stop, late=moments.uniform(0, unbroken.after / 3))
        if not result.was_stopped:
            return
        yield result.after


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50, help="at least so many")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--signal", choices=["KILL", "TERM", "INT"], default="KILL")
    options = parser.parse_args()
    stop, moments, kills = signal.Signals[f"SIG{options.signal}"], random.Random(options.seed), 0
    with tempfile.TemporaryDirectory() as scratch:
        unbroken: dict[str, Launch] = {}
        for number, (name, flags) in zip(count(), cycle(reversed(_SEARCHES.items()))):
            if kills >= options.kills:
                break
            whole, run = Path(scratch, name), Path(scratch, str(number))
            if name not in unbroken:
                unbroken[name] = launch(flags, whole, stop)
            delays = list(broken_run(flags, run, stop, unbroken[name], moments))
            if trials(run) != trials(whole):
                sys.exit(f"{name}: the trials differ from those of the unbroken run")
            kills += len(delays)
            slowest = max(delays, default=0)
            print(
                f"{name}: {len(trials(run))} equal lines after {len(delays)} stops, of at most {slowest:.1f} s",
                flush=True,
            )
    print(f"{kills} stops by {stop.name} lost nothing and left no process")


if __name__ == "__main__":
    main()
