"""Long-lived Ray actors that take jobs as they come free."""

import gc
import math
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import ray
from ray.exceptions import OutOfMemoryError, RayError, RayTaskError

from gene_nas.errors import UserError
from gene_nas.executors.child_main import YOUNG_OBJECTS
from gene_nas.executors.idle import IdleWorkers
from gene_nas.executors.own_code import Surroundings
from gene_nas.executors.pickling import explained_pickling
from gene_nas.executors.protocol import MakeRunner, WorkerInfo, died, spoils_worker, timed_out
from gene_nas.executors.retries import ATTEMPTS
from gene_nas.trial import Job, Trial

if TYPE_CHECKING:
    from gene_nas.executors.placement import Allocation

_START_SECONDS = 300
_NODE_ID_DIGITS = 12


class _Actor:
    def __init__(self, surroundings: Surroundings | None) -> None:
        gc.set_threshold(YOUNG_OBJECTS)
        if surroundings:
            surroundings.adopt()  # before the runner is unpickled
        from gene_nas.devices import hide_gpus  # and with it torch

        if not ray.get_gpu_ids():  # Ray shows such a worker every card, even those that it does not manage
            hide_gpus()

    def start(self, make_runner: MakeRunner) -> WorkerInfo:
        self._runner = make_runner()
        self._worker_info = WorkerInfo(
            self._runner.hardware,
            node=ray.get_runtime_context().get_node_id()[:_NODE_ID_DIGITS],
            address=ray.util.get_node_ip_address(),
            gpu=",".join(map(str, ray.get_gpu_ids())) or None,
        )
        return self._worker_info

    def worker_info(self) -> WorkerInfo:
        return self._worker_info

    def run(self, job: Job) -> Trial:
        return self._worker_info.stamp(self._runner.run(job))


class _Task(NamedTuple):
    actor: Any
    job: Job
    deadline: float


class RayExecutor:
    """A worker that dies or passes the `timeout`, in minutes, is replaced as soon as the cluster has room."""

    def __init__(
        self,
        make_runner: MakeRunner,
        allocation: "Allocation",
        surroundings: Surroundings | None,
        timeout: float | None,
    ) -> None:
        self._surroundings, self._timeout, self._workers = surroundings, timeout, allocation.workers
        self._actor_class = ray.remote(num_cpus=allocation.cpus, num_gpus=allocation.gpus)(_Actor)
        self._awaited: dict[ray.ObjectRef, Any] = {}  # actors that have yet to say where they stand
        self._idle = IdleWorkers[Any]()
        self._false_starts = 0
        actors: list[Any] = [
            self._actor_class.remote(surroundings) for _ in range(allocation.workers)
        ]  # they import meanwhile
        with explained_pickling():
            self._make_runner = ray.put(make_runner)  # with the data inside it: stored once, and shared within a node
        self._awaited |= {actor.start.remote(self._make_runner): actor for actor in actors}
        self.workers: list[WorkerInfo] = []
        deadline = time.monotonic() + _START_SECONDS
        while self._awaited:
            ready, _ = ray.wait(list(self._awaited), timeout=max(deadline - time.monotonic(), 0))
            if not ready:
                raise UserError(
                    f"only {len(self.workers)} of {allocation.workers} workers started within {_START_SECONDS} s: "
                    "other jobs may hold the cluster, so ask for fewer `workers`"
                )
            if worker_info := self._admit(ready[0]):
                self.workers.append(worker_info)

    def run(self, jobs: Iterable[Job]) -> Iterator[Trial]:
        fresh, job = iter(jobs), None
        running: dict[ray.ObjectRef, _Task] = {}
        while True:
            if not running:
                self._idle.wake()
            while (self._idle or not running) and (job := job or next(fresh, None)) and self._idle:
                actor, deadline = self._idle.take(), time.monotonic() + 60 * (self._timeout or math.inf)
                running[actor.run.remote(job)], job = _Task(actor, job, deadline), None
            if not (job or running):
                return
            oldest = next(iter(running), None)
            seconds = running[oldest].deadline - time.monotonic() if oldest else _START_SECONDS
            ready, _ = ray.wait([*running, *self._awaited], timeout=None if seconds == math.inf else max(seconds, 0))
            if ready and ready[0] in self._awaited:
                self._admit(ready[0])
            elif ready:
                yield self._collect(ready[0], running.pop(ready[0]))
            elif oldest:
                late = running.pop(oldest)
                self._replace(late.actor)
                yield timed_out(late.job, self._timeout)
            else:
                raise UserError(
                    f"every worker was lost, and no new one started within {_START_SECONDS} s. The same command resumes"
                )

    def _collect(self, result: ray.ObjectRef, task: _Task) -> Trial:
        try:
            trial = ray.get(result)
        except RayError as error:
            self._replace(task.actor)
            # A lost node takes its idle workers too, and each would use up one of some candidate's attempts.
            self._idle.wake()
            while self._idle:
                actor = self._idle.take()
                self._awaited[actor.worker_info.remote()] = actor
            return died(task.job, "out of memory" if isinstance(error, OutOfMemoryError) else type(error).__name__)
        if spoils_worker(trial):
            self._replace(task.actor)
        else:
            self._idle.add(task.actor, trial)
        return trial

    def _start_actor(self) -> None:
        actor: Any = self._actor_class.remote(self._surroundings)
        self._awaited[actor.start.remote(self._make_runner)] = actor

    def _replace(self, actor: Any) -> None:
        ray.kill(actor)
        self._start_actor()

    def _admit(self, answer: ray.ObjectRef) -> WorkerInfo | None:
        actor = self._awaited.pop(answer)
        try:
            worker_info = ray.get(answer)
        except RayError as error:
            self._false_starts += 1
            if isinstance(error, RayTaskError) or self._false_starts > ATTEMPTS * self._workers:
                cause = error.cause if isinstance(error, RayTaskError) else error
                raise UserError(f"a worker could not start: {cause}") from error
            self._replace(actor)
            return None
        self._false_starts = 0
        self._idle.add(actor)
        return worker_info
