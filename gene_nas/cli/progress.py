"""Progress, on standard error: a bar on a terminal, else lines for a log."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from gene_nas.cli.display import CELLS, Wording, measured
from gene_nas.search.funnel import Leg
from gene_nas.search.ranker import rank
from gene_nas.trial import Trial

_SECONDS_BETWEEN_UPDATES = 1.0


def watch(trials: Iterable[Trial], leg: Leg, wording: Wording = CELLS) -> Iterator[Trial]:
    """A stage of a search."""
    stage, entrants = leg.stage, wording.counted(leg.size)

    def best(done: Sequence[Trial]) -> str:
        leaders = rank(done, stage.criterion, stage.status)
        found = f"{wording.name(leaders[0])}, {measured(leaders[0], stage.criterion.weights)}" if leaders else "none"
        return f", best so far: {found}"

    if stage.stop:
        title = f"Training {entrants} to step {stage.stop:,}, to rank them by {stage.score}"
    else:
        title = f"{'Screening' if stage.status == 'screened' else 'Scoring'} {entrants} by {stage.score}"
    title += f" (repeat {stage.repeat + 1})" if stage.repeat else ""
    title += f". Resuming: {len(leg.done):,} are done" if leg.done else ""
    return _show(trials, title, leg.size, leg.done, best, leg.seconds_allowed, wording)


def count(trials: Iterable[Trial], name: str, size: int) -> Iterator[Trial]:
    """A measurement for a benchmark."""
    return _show(trials, f"Measuring {CELLS.counted(size)} for {name}", size, (), lambda _: "", math.inf, CELLS)


def _show(
    trials: Iterable[Trial],
    title: str,
    size: int,
    resumed: Sequence[Trial],
    remark: Callable[[Sequence[Trial]], str],
    seconds_allowed: float,
    wording: Wording,
) -> Iterator[Trial]:
    console = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)
    done, start, shown = list(resumed), time.monotonic(), -math.inf
    console.print(title)
    columns = BarColumn(20), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(f"{len(done)}/{size}", total=size, completed=len(done))
        for number, trial in enumerate(trials, start=1):
            yield trial
            done.append(replace(trial, checkpoint=None))
            if trial.reason:
                console.print(f"{wording.name(trial, capital=True)} failed: {trial.reason}")
            if time.monotonic() - shown >= _SECONDS_BETWEEN_UPDATES or len(done) == size:
                spent = time.monotonic() - start
                left = min(spent / number * (size - len(done)), max(seconds_allowed - spent, 0))
                line = f"{len(done)}/{size}, {timedelta(seconds=round(left))} left{remark(done)}"
                bar.update(task, completed=len(done), description=line)
                if not console.is_terminal:
                    console.print(line)
                shown = time.monotonic()
