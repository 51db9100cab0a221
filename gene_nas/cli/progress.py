"""Progress, on standard error: a bar on a terminal, else lines for a log."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from gene_nas.cli.display import counted, wrapped
from gene_nas.cli.pace import ByRounds, Pace
from gene_nas.cli.search_output import rounded, score_label
from gene_nas.search.ranking import rank, with_scores
from gene_nas.search.result import candidate_name
from gene_nas.search.runner import StageProgress
from gene_nas.trial import Trial

_WAIT_PER_LINE = 20  # times what a line costs to make: ranking 100,000 trials takes a while
_MOST_FAILURES = 20
_SECONDS_BETWEEN_LINES = 5  # of a search's log
_BAR_WIDTH = 10


def duration(seconds: float) -> str:
    """Return a time as roughly as an estimate deserves.

    >>> [duration(seconds) for seconds in (0.2, 23, 200, 4900)]
    ['1 s', '25 s', '3 min', '1 h 20 min']
    """
    if seconds < 90:
        return f"{max(round(seconds), 1) if seconds < 10 else 5 * round(seconds / 5)} s"
    if seconds < 3600:
        return f"{round(seconds / 60)} min"
    hours, minutes = divmod(10 * round(seconds / 600), 60)
    return f"{hours:,} h" + (f" {minutes} min" if minutes and hours < 10 else "")


class ProgressBar:
    """Shows how much of `total` is done, and the time that is left. A log gets a line every `seconds` at most.

    The estimate follows the `pace`, or else all the work so far.
    """

    def __init__(
        self, bar: Progress, total: float, done: float, seconds: float, allowed: float, pace: Pace | None
    ) -> None:
        self._bar, self._total, self._seconds, self._allowed, self._pace = bar, total, seconds, allowed, pace
        self._task = bar.add_task("", total=total, completed=int(done))
        self._start, self._first = time.monotonic(), done
        self._next = self._start + 1 if pace else -math.inf  # a pace has no estimate at first

    def update(self, done: float, line: Callable[[str], str], keep: bool = False) -> None:
        """Note the progress, and show `line(time left)` if a line is due. With `keep`, it stays on a terminal too."""
        now, is_terminal = time.monotonic(), self._bar.console.is_terminal
        so_far = now - self._start, done - self._first
        seconds, work = self._pace(*so_far) if self._pace else so_far
        if now < self._next and done < self._total and not keep:
            return
        if work > 0 and done < self._total:
            left = min(seconds / work * (self._total - done), self._start + self._allowed - now)
            text = line(f", about {duration(left)} left")
        else:
            text = line("")
        self._bar.update(self._task, completed=done, description=text)
        if keep or not is_terminal:
            self.say(text)
        self._next = now + max(
            min(self._seconds, 1) if is_terminal else self._seconds, _WAIT_PER_LINE * (time.monotonic() - now)
        )

    def say(self, text: str) -> None:
        self._bar.console.print(wrapped(text))


@contextmanager
def progress_bar(
    total: float, done: float = 0, seconds: float = 1, allowed: float = math.inf, pace: Pace | None = None
) -> Iterator[ProgressBar]:
    """Show one piece of work, of which `done` is behind it, and which stops after `allowed` seconds in any case."""
    console = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)
    columns = BarColumn(_BAR_WIDTH), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        yield ProgressBar(bar, total, done, seconds, allowed, pace)


@contextmanager
def titled_progress() -> Iterator[Callable[[str, float], None]]:
    """Give an `on_progress(title, share)`, which shows each titled piece of work in turn."""
    bars: dict[str, ProgressBar] = {}  # the one that is open

    def show(title: str, share: float) -> None:
        if title not in bars or share == 0:
            stack.close()
            bars.clear()
            bars[title] = stack.enter_context(progress_bar(1, seconds=10))
        bars[title].update(share, lambda left: f"{title}: {int(100 * share)}%{left}")

    with ExitStack() as stack:
        yield show


def watch_stage(trials: Iterable[Trial], progress: StageProgress, noun: str) -> Iterator[Trial]:
    """Pass on the trials of a search's stage, and show the best so far."""
    stage, size, done, failures = progress.stage, progress.size, list(progress.done), 0

    def line(left: str) -> str:
        leaders = with_scores(rank(done, stage.score, stage.status), stage.score)
        count = f"{len(done):,} of {size:,}{left}"
        if not leaders:
            return count
        (score,) = rounded([leaders[0].score], stage.score.measurement)
        return f"{count}. Best so far: {candidate_name(leaders[0], noun)}, with {score or 'no finite score'}"

    allowed = progress.seconds_allowed
    with progress_bar(size, len(done), _SECONDS_BETWEEN_LINES, allowed, ByRounds(progress.workers)) as bar:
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
    score = f"{score_label(stage.score_name, stage.score)} ({stage.score.direction})"
    if stage.start:
        title = f"Training the best {entrants} further, to step {stage.stop:,}"
    elif stage.stop:
        title = f"Training {entrants} for {counted(stage.stop, 'step')}, to rank them by {score}"
    else:
        title = f"{'Screening' if stage.status == 'screened' else 'Scoring'} {entrants}, untrained, by {score}"
    if stage.fold:
        title += f" (fold {stage.fold + 1})"
    elif stage.repeat:
        title += f" (repeat {stage.repeat + 1})"
    return f"{title}. {len(progress.done):,} are done already" if progress.done else title
