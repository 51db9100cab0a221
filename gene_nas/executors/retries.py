"""Giving a candidate another try after a failure that need not be its own."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import replace

from gene_nas.executors.protocol import Executor
from gene_nas.trial import Job, Trial

ATTEMPTS = 3


class _Queue:
    """The jobs, with those to try again first. It can run dry and then have more."""

    def __init__(self, jobs: Iterable[Job]) -> None:
        self._fresh = iter(jobs)
        self.again: deque[Job] = deque()
        self.drawn: dict[int, Job] = {}

    def __iter__(self) -> "_Queue":
        return self

    def __next__(self) -> Job:
        job = self.again.popleft() if self.again else next(self._fresh)
        self.drawn[job.index] = job
        return job


class Retrying:
    """An executor that tries each job up to three times. The last attempt takes no checkpoint, which may be damaged.

    A job that finds its GPU full may only have been crowded out by other workers, so it waits until they are done, and
    is then tried alone.
    """

    def __init__(self, executor: Executor) -> None:
        self._executor, self.workers = executor, executor.workers

    def run(self, jobs: Iterable[Job]) -> Iterator[Trial]:
        crowded_out: list[Job] = []
        yield from self._run(jobs, crowded_out if len(self.workers) > 1 else None)
        for job in crowded_out:
            yield from self._run([job], None)

    def _run(self, jobs: Iterable[Job], crowded_out: list[Job] | None) -> Iterator[Trial]:
        queue, failures = _Queue(jobs), Counter[int]()
        for trial in self._executor.run(queue):
            job = queue.drawn.pop(trial.index)
            if trial.is_settled:
                yield trial
                continue
            if trial.failure == "gpu_full" and crowded_out is not None:
                crowded_out.append(job)
                continue
            failures[job.index] += 1
            if left := ATTEMPTS - failures[job.index]:
                queue.again.append(job if left > 1 else replace(job, checkpoint=None))
            else:
                yield replace(trial, reason=f"{trial.reason} (tried {ATTEMPTS} times)")
