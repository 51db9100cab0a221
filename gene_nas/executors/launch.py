"""Starting the workers that a placement asks for."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.util import find_spec

import joblib
import torch

from gene_nas.errors import UserError
from gene_nas.executors import ray_cluster
from gene_nas.executors.own_code import Surroundings, own_sources
from gene_nas.executors.placement import Node, Placement
from gene_nas.executors.protocol import Executor, InProcess, MakeRunner
from gene_nas.executors.retries import Retrying


@contextmanager
def launch(placement: Placement, make_runner: MakeRunner, jobs: int, wary: bool = False) -> Iterator[Executor]:
    """Start the workers. There are never more workers than jobs, and one local worker needs no Ray.

    `wary` says that some candidate may end the process that it runs in.
    """
    with _workers(placement, make_runner, jobs, wary) as executor:
        yield Retrying(executor)


@contextmanager
def _workers(placement: Placement, make_runner: MakeRunner, jobs: int, wary: bool) -> Iterator[Executor]:
    surroundings = None
    if placement.ray_address:
        cluster = ray_cluster.joined(placement.ray_address, own_sources() if placement.own_modules else [])
    else:
        machine = Node(joblib.cpu_count(), torch.cuda.device_count())  # the cores that affinity and cgroups allow
        if placement.workers == 1 or placement.names_one_gpu or placement.slots([machine], jobs).workers == 1:
            with _lone_worker(make_runner, placement.timeout, wary) as executor:
                yield executor
            return
        cluster = ray_cluster.local(machine)
        surroundings = Surroundings.here() if placement.own_modules else None
    if find_spec("ray") is None:
        raise UserError("several workers need Ray, which is not installed: install it, or set `workers` to 1")
    with cluster as nodes:
        from gene_nas.executors.ray_executor import RayExecutor

        yield RayExecutor(make_runner, placement.slots(nodes, jobs), surroundings, placement.timeout)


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
