"""Starting the workers that a placement asks for."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from importlib.util import find_spec

import joblib
import torch

from gene_nas.errors import UserError
from gene_nas.executors import ray_cluster
from gene_nas.executors.deferred import Deferred
from gene_nas.executors.own_code import Surroundings, own_sources
from gene_nas.executors.placement import Node, Placement
from gene_nas.executors.protocol import Executor, InProcess, MakeRunner
from gene_nas.executors.retries import Retrying


@contextmanager
def launch(
    placement: Placement, make_runner: MakeRunner, jobs: int, wary: bool = False, may_defer: bool = False
) -> Iterator[Executor]:
    """Start the workers. There are never more workers than jobs, and one local worker needs no Ray.

    `wary` says that some candidate may end the process that it runs in. With `may_defer`, CPU workers that nobody
    asked for by number start only once there proves to be work for them.
    """
    with ExitStack() as stack:
        machine = Node(joblib.cpu_count(), torch.cuda.device_count())  # the cores that affinity and cgroups allow
        start_ray = partial(_start_ray, stack, placement, machine, make_runner, jobs)
        if placement.ray_address:
            executor = start_ray()
        elif placement.workers == 1 or placement.names_one_gpu or (room := placement.slots([machine], jobs))[0] == 1:
            executor = stack.enter_context(_lone_worker(make_runner, placement.timeout, wary))
        elif may_defer and not (placement.workers or placement.timeout or wary or room.gpus):
            executor = Deferred(make_runner, start_ray, room.workers, jobs)
        else:
            executor = start_ray()
        yield Retrying(executor)


def _start_ray(stack: ExitStack, placement: Placement, machine: Node, make_runner: MakeRunner, jobs: int) -> Executor:
    """Start workers on the user's cluster, or else on a private one. They last as long as `stack`."""
    if find_spec("ray") is None:
        raise UserError("several workers need Ray, which is not installed: install it, or set `workers` to 1")
    if placement.ray_address:
        cluster = ray_cluster.joined(placement.ray_address, own_sources() if placement.own_modules else [])
        surroundings = None
    else:
        cluster = ray_cluster.local(machine)
        surroundings = Surroundings.here() if placement.own_modules else None
    with ExitStack() as starting:
        nodes = starting.enter_context(cluster)
        from gene_nas.executors.ray_executor import RayExecutor

        executor = RayExecutor(make_runner, placement.slots(nodes, jobs), surroundings, placement.timeout)
        stack.push(starting.pop_all())
    return executor


@contextmanager
def _lone_worker(make_runner: MakeRunner, timeout: float | None, wary: bool) -> Iterator[Executor]:
    """Start one worker: in this process, unless that has to outlive a candidate."""
    child = None
    if timeout or wary:
        from gene_nas.executors.child import ChildExecutor

        try:
            child = ChildExecutor(make_runner, timeout)
        except UserError:  # a space that cannot be pickled has no other place to run
            if timeout:
                raise
    if child is None:
        yield InProcess(make_runner)
        return
    with closing(child):
        child.start()
        yield child
