"""Progress, on standard error: a bar on a terminal, else lines for a log."""

import heapq
import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from gene_nas.cli.display import counted
from gene_nas.cli.search_output import score_text
from gene_nas.search.ranking import rank, with_scores
from gene_nas.search.result import candidate_name
from gene_nas.search.runner import StageProgress
from gene_nas.trial import Trial

_WAIT_PER_LINE = 20  # times what a line costs to make: ranking 100,000 trials takes a while
_MOST_FAILURES = 20


class ProgressBar:
    """Shows how much of `total` is done, and the time that is left. A log gets a line every `seconds` at most.

    The `outliers` longest waits between updates are taken for costs that come once, and are left out of the estimate.
    """

    def __init__(self, bar: Progress, total: float, done: float, seconds: float, allowed: float, outliers: int) -> None:
        self._bar, self._total, self._seconds, self._allowed, self._outliers = bar, total, seconds, allowed, outliers
        self._task = bar.add_task("", total=total, completed=int(done))
        self._start = self._last_time = time.monotonic()
        self._first = self._last_done = done
        self._longest: list[tuple[float, float]] = []  # the seconds and the work of each outlier
        self._next = self._start + 1 if outliers else -math.inf

    def update(self, done: float, line: Callable[[str], str], keep: bool = False) -> None:
        """Note the progress, and show `line(time left)` if a line is due. With `keep`, it stays on a terminal too."""
        now, is_terminal = time.monotonic(), self._bar.console.is_terminal
        self._longest = heapq.nlargest(
            self._outliers, [*self._longest, (now - self._last_time, done - self._last_done)]
        )
        self._last_time, self._last_done = now, done
        if now < self._next and done < self._total and not keep:
            return
        text = line(self._time_left())
        self._bar.update(self._task, completed=done, description=text)
        if keep or not is_terminal:
            self.say(text)
        self._next = now + max(
            min(self._seconds, 1) if is_terminal else self._seconds, _WAIT_PER_LINE * (time.monotonic() - now)
        )

    def _time_left(self) -> str:
        spent, to_do = self._last_time - self._start, self._total - self._last_done
        seconds = spent - sum(seconds for seconds, _ in self._longest)
        work = self._last_done - self._first - sum(work for _, work in self._longest)
        if work <= 0 < to_do:
            return "time left unknown"
        left = min(seconds / work * to_do, self._allowed - spent) if to_do > 0 else 0
        return f"{timedelta(seconds=round(max(left, 0)))} left"

    def say(self, text: str) -> None:
        self._bar.console.print(text)


@contextmanager
def progress_bar(
    total: float, done: float = 0, seconds: float = 1, allowed: float = math.inf, outliers: int = 0
) -> Iterator[ProgressBar]:
    """Show one piece of work, of which `done` is behind it, and which stops after `allowed` seconds in any case."""
    console = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)
    columns = BarColumn(20), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        yield ProgressBar(bar, total, done, seconds, allowed, outliers)


@contextmanager
def titled_progress() -> Iterator[Callable[[str, float], None]]:
    """Give an `on_progress(title, share)`, which shows each titled piece of work in turn."""
    bars: dict[str, ProgressBar] = {}  # the one that is open

    def show(title: str, share: float) -> None:
        if title not in bars or share == 0:
            stack.close()
            bars.clear()
            bars[title] = stack.enter_context(progress_bar(1, seconds=10))
        bars[title].update(share, lambda left: f"{title}: {int(100 * share)}%" + (f", {left}" if 0 < share < 1 else ""))

    with ExitStack() as stack:
        yield show


def watch_stage(trials: Iterable[Trial], progress: StageProgress, noun: str) -> Iterator[Trial]:
    """Pass on the trials of a search's stage, and show the best so far."""
    stage, size, done, failures = progress.stage, progress.size, list(progress.done), 0

    def line(left: str) -> str:
        leaders = with_scores(rank(done, stage.score, stage.status), stage.score)
        best = f"score {score_text(leaders[0], stage.score)}, {candidate_name(leaders[0], noun)}" if leaders else "none"
        return f"{len(done)}/{size}, {left}, best so far: {best}"

    with progress_bar(size, len(done), allowed=progress.seconds_allowed) as bar:
        bar.say(_title(progress, noun))
        for trial in trials:
            yield trial
            done.append(replace(trial, checkpoint=None) if trial.checkpoint else trial)
            if trial.reason and (failures := failures + 1) <= _MOST_FAILURES:
                name = candidate_name(trial, noun)
                bar.say(f"{name[0].upper()}{name[1:]} failed: {trial.reason}")
            bar.update(len(done), line)


def _title(progress: StageProgress, noun: str) -> str:
    stage, entrants = progress.stage, counted(progress.size, noun)
    if stage.stop:
        title = f"Training {entrants} to step {stage.stop:,}, to rank them by {stage.score_name}"
    else:
        title = f"{'Screening' if stage.status == 'screened' else 'Scoring'} {entrants} by {stage.score_name}"
    if stage.repeat:
        title += f" (repeat {stage.repeat + 1})"
    return f"{title}. {len(progress.done):,} are done already" if progress.done else title
