"""The workers of a run. They start when the first job comes, and the run's record notes them."""

import platform
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from datetime import UTC, datetime
from functools import cached_property
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from gene_nas import __version__
from gene_nas.errors import UserError
from gene_nas.executors.launch import launch
from gene_nas.executors.placement import Placement
from gene_nas.executors.protocol import Executor, MakeRunner, WorkerInfo
from gene_nas.search.result import RunState
from gene_nas.storage.run_folder import RunFolder
from gene_nas.trial import Job, Trial


class WorkerPool:
    """Runs a search's jobs, all at one precision and on one kind of device. The workers last as long as `stack`.

    A search that `is_timed` gets all its workers at once, since it plans by their number.
    """

    def __init__(
        self,
        placement: Placement,
        make_runner: MakeRunner,
        folder: RunFolder,
        state: RunState,
        stack: ExitStack,
        is_timed: bool = False,
    ) -> None:
        self._placement, self._make_runner, self._stack = placement, make_runner, stack
        self._folder, self._state, self._is_timed = folder, state, is_timed
        self._noted: list[WorkerInfo] = []

    @cached_property
    def executor(self) -> Executor:
        """The workers, started on first use. By itself this writes nothing to the run."""
        state = self._state
        wary = self._folder.was_abandoned or any(line.failure == "worker_died" for line in state.lines)
        jobs = state.pool_size - sum(
            t.status == "ok" and len(t.repeats or [t]) == state.strategy.repeats for t in state.trials.values()
        )
        self._stack.enter_context(self._folder.at_work())
        workers = launch(self._placement, self._make_runner, max(jobs, 1), wary, may_defer=not self._is_timed)
        return self._stack.enter_context(workers)

    def run(self, jobs: Iterable[Job]) -> Iterator[Trial]:
        """Run jobs whose trials go into the journal."""
        self.note_launch()
        precision = self._state.record.precision
        recipe = replace(self._state.settings.recipe, precision=precision)
        return self.executor.run(replace(job, recipe=recipe) for job in jobs)

    def note_launch(self) -> None:
        """Write the run's record, which comes before its first line, with the workers of this launch."""
        record, workers = self._state.record, self.executor.workers
        if workers == self._noted:
            return
        kind = workers[0].hardware.device.partition(":")[0]
        if record.device not in (None, kind) and self._state.lines:
            raise UserError(
                f"the run was measured on {record.device}, and scores from {kind} round differently, so the two cannot "
                f"be ranked together: resume it with `device` {record.device}, or give a new `out`"
            )
        launches = [*record.launches, _describe(workers)]
        if self._noted:  # the launch has moved from this process to Ray
            launches[-2:] = [launches[-1] | {"started": launches[-2]["started"]}]
        precision = settle_precision(record.precision, workers)
        self._state.record = replace(record, precision=precision, device=kind, launches=launches)
        self._folder.write_record(self._state.record)
        self._folder.write_summary(self._state.summary())  # unfinished, even if this process is killed
        self._noted = list(workers)


def settle_precision(precision: str, workers: Sequence[WorkerInfo]) -> str:
    """Return the one precision of a whole run, so that a score does not depend on its worker."""
    if precision != "auto":
        return precision
    return "bfloat16" if all(worker.hardware.native_bfloat16 for worker in workers) else "float32"


def _describe(workers: Sequence[WorkerInfo]) -> dict[str, Any]:
    versions = {"gene-nas": __version__, "python": platform.python_version()}
    for library in ("torch", "numpy", "scikit-learn", "ray"):
        with suppress(PackageNotFoundError):
            versions[library] = version(library)
    return {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "system": f"{platform.system()} {platform.machine()}",
        "versions": versions,
        "workers": [worker._asdict() | {"hardware": asdict(worker.hardware)} for worker in workers],
    }
