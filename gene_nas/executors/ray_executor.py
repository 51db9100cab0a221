"""Long-lived Ray actors that take jobs as they come free."""

import gc
import math
import time
from collections.abc import Iterable, Iterator
from pickle import PicklingError
from typing import TYPE_CHECKING, Any, NamedTuple

import ray
from ray.exceptions import OutOfMemoryError, RayError, RayTaskError

from gene_nas.errors import UserError
from gene_nas.executors.own_code import Surroundings
from gene_nas.executors.protocol import MakeRunner, WorkerInfo, died, spoils_worker, timed_out, unpicklable
from gene_nas.executors.retries import ATTEMPTS
from gene_nas.trial import Job, Trial

if TYPE_CHECKING:
    from gene_nas.executors.placement import Slots

_START_SECONDS = 300
_NODE_ID_DIGITS = 12
_YOUNG_OBJECTS = 20_000  # at Python's 700, collections take a sixth of the time of importing torch


class _Actor:
    def __init__(self, surroundings: Surroundings | None) -> None:
        gc.set_threshold(_YOUNG_OBJECTS)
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
        self, make_runner: MakeRunner, slots: "Slots", surroundings: Surroundings | None, timeout: float | None
    ) -> None:
        self._surroundings, self._timeout, self._workers = surroundings, timeout, slots.workers
        self._actor_class = ray.remote(num_cpus=slots.cpus, num_gpus=slots.gpus)(_Actor)
        self._awaited: dict[ray.ObjectRef, Any] = {}  # actors that have yet to say where they stand
        self._idle: list[Any] = []
        self._false_starts = 0
        actors: list[Any] = [
            self._actor_class.remote(surroundings) for _ in range(slots.workers)
        ]  # they import meanwhile
        try:
            self._make_runner = ray.put(make_runner)  # with the data inside it: stored once, and shared within a node
        except (TypeError, PicklingError) as error:
            raise unpicklable(error.__cause__ or error) from error
        self._awaited |= {actor.start.remote(self._make_runner): actor for actor in actors}
        self.workers: list[WorkerInfo] = []
        deadline = time.monotonic() + _START_SECONDS
        while self._awaited:
            ready, _ = ray.wait(list(self._awaited), timeout=max(deadline - time.monotonic(), 0))
            if not ready:
                raise UserError(
                    f"only {len(self.workers)} of {slots.workers} workers started within {_START_SECONDS} s: "
                    "other jobs may hold the cluster, so ask for fewer `workers`"
                )
            if worker_info := self._admit(ready[0]):
                self.workers.append(worker_info)

    def run(self, jobs: Iterable[Job]) -> Iterator[Trial]:
        fresh, job = iter(jobs), None
        running: dict[ray.ObjectRef, _Task] = {}
        while True:
            while (self._idle or not running) and (job := job or next(fresh, None)) and self._idle:
                actor, deadline = self._idle.pop(), time.monotonic() + 60 * (self._timeout or math.inf)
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
            self._awaited |= {actor.worker_info.remote(): actor for actor in self._idle}
            self._idle.clear()
            return died(task.job, "out of memory" if isinstance(error, OutOfMemoryError) else type(error).__name__)
        if spoils_worker(trial):
            self._replace(task.actor)
        else:
            self._idle.append(task.actor)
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
        self._idle.append(actor)
        return worker_info
