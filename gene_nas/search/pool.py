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
from gene_nas.executors.protocol import Executor, MakeRunner, WorkerInfo
from gene_nas.search.result import RunState
from gene_nas.spec import Resources
from gene_nas.storage.run_folder import RunFolder
from gene_nas.trial import Job, Trial


class WorkerPool:
    """Runs a search's jobs, all at one precision and on one kind of device. The workers last as long as `stack`.

    `own_code` holds those of the space, the task and the metrics that are the user's.
    """

    def __init__(
        self,
        resources: Resources,
        make_runner: MakeRunner,
        folder: RunFolder,
        state: RunState,
        stack: ExitStack,
        own_code: Sequence[object] = (),
    ) -> None:
        self._resources = resources
        self._make_runner = make_runner
        self._folder = folder
        self._state = state
        self._stack = stack
        self._own_code = own_code
        self._is_noted = False

    @cached_property
    def executor(self) -> Executor:
        """The workers, started on first use. By itself this writes nothing to the run."""
        state = self._state
        ranked = [trial for trial in state.trials.values() if trial.status == "ok"]
        done = sum(len(trial.repeats or [trial]) == state.strategy.rounds for trial in ranked)
        jobs = max(state.pool_size - done, 1)
        return self._stack.enter_context(launch(self._resources, self._make_runner, jobs, self._own_code))

    def run(self, jobs: Iterable[Job]) -> Iterator[Trial]:
        """Run jobs whose trials go into the journal."""
        self.note_launch()
        precision = self._state.record.precision
        recipe = replace(self._state.settings.recipe, precision=precision)
        return self.executor.run(replace(job, recipe=recipe) for job in jobs)

    def note_launch(self) -> None:
        """Write the run's record, which comes before its first line, with the workers of this launch."""
        if self._is_noted:
            return
        record = self._state.record
        workers = self.executor.workers
        kind = workers[0].hardware.device.partition(":")[0]
        if record.device not in (None, kind) and self._state.lines:
            raise UserError(
                f"the run was measured on {record.device}, and scores from {kind} round differently, so the two cannot "
                f"be ranked together: resume it with `device` {record.device}, or give a new `out`"
            )
        launches = [*record.launches, _describe(workers)]
        precision = settle_precision(record.precision, workers)
        self._state.record = replace(record, precision=precision, device=kind, launches=launches)
        self._folder.write_record(self._state.record)
        self._folder.write_summary(self._state.summary())  # unfinished, even if this process is killed
        self._is_noted = True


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
