"""Working in this process, until a candidate leaves its GPU unusable here."""

from collections.abc import Callable, Iterable, Iterator

from gene_nas.errors import UserError
from gene_nas.executors.protocol import Executor, InProcess, MakeRunner, spoils_worker
from gene_nas.trial import Job, Trial


class Rescued:
    """Runs jobs in this process, and after an error of the device in what `start_child` gives.

    Such an error lasts as long as the process, so every later candidate would fail here. If no child can be started,
    `run` raises `UserError`.
    """

    def __init__(self, make_runner: MakeRunner, start_child: Callable[[], Executor]) -> None:
        self._executor: Executor = InProcess(make_runner)
        self._start_child, self.workers = start_child, self._executor.workers

    def run(self, jobs: Iterable[Job]) -> Iterator[Trial]:
        for job in jobs:
            (trial,) = self._executor.run([job])
            if spoils_worker(trial) and isinstance(self._executor, InProcess):
                try:
                    self._executor = self._start_child()
                except UserError as error:
                    raise UserError(
                        f"{job.arch} left the GPU unusable in this process ({trial.reason}), and no other process "
                        f"could take over: {error}"
                    ) from error
            yield trial
