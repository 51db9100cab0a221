"""Choosing the executor, and starting its workers."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from enum import Enum, auto
from functools import partial
from importlib.util import find_spec
from itertools import cycle, islice

import joblib
import torch

from gene_nas.devices import backend_of, parse_device, usable_gpus
from gene_nas.errors import UserError
from gene_nas.executors import ray_cluster
from gene_nas.executors.child import ChildExecutor, WorkerSlot
from gene_nas.executors.own_code import RunnerSetup, Surroundings, own_sources
from gene_nas.executors.pickling import array_bytes
from gene_nas.executors.placement import Allocation, allocate
from gene_nas.executors.protocol import Executor, InProcess, MakeRunner, Node
from gene_nas.executors.retries import Retrying
from gene_nas.gradients.rules.registered import LAYER_RULES, register_rule
from gene_nas.spec import Resources

_logger = logging.getLogger(__name__)


class ExecutorKind(Enum):
    """Where the jobs of a search run."""

    IN_PROCESS = auto()
    CHILDREN = auto()
    LOCAL_RAY = auto()
    CLUSTER = auto()


def choose_executor(resources: Resources, gpus: Sequence[torch.device]) -> ExecutorKind:
    """Return where the jobs run, on a machine with these usable GPUs. It holds for the whole search."""
    if resources.ray_address:
        return ExecutorKind.CLUSTER
    if resources.workers == 1 and resources.timeout:  # only another process can be stopped
        return ExecutorKind.CHILDREN
    if resources.workers == 1:
        return ExecutorKind.IN_PROCESS
    if _suits_ray(resources, gpus) and ray_cluster.can_start_privately():
        return ExecutorKind.LOCAL_RAY
    return ExecutorKind.CHILDREN


def _suits_ray(resources: Resources, gpus: Sequence[torch.device]) -> bool:
    """Say whether the workers are a given number on the cores, or are on several GPUs."""
    if not gpus:
        return resources.workers is not None
    are_all_usable = len(gpus) == backend_of(gpus[0]).count()  # Ray would hand out the others too
    return len(gpus) > 1 and are_all_usable


@contextmanager
def launch(
    resources: Resources, make_runner: MakeRunner, jobs: int, own_code: Sequence[object] = ()
) -> Iterator[Executor]:
    """Start the workers, of which there are never more than `jobs`.

    `own_code` holds those of the space, the task and the metrics that are the user's. If the workers that nobody asked
    for cannot start, as when such an object cannot be pickled, the jobs run in this process, with a warning.
    """
    gpus = [] if resources.ray_address else usable_gpus(resources.device)
    kind = choose_executor(resources, gpus)
    with ExitStack() as stack:
        if kind is ExecutorKind.IN_PROCESS:
            yield Retrying(InProcess(make_runner))
            return
        setup = RunnerSetup(make_runner, _setup_calls(), own_code)
        try:
            executor = stack.enter_context(_STARTERS[kind](resources, setup, jobs, gpus))
        except UserError as error:
            if resources.workers or resources.workers_per_gpu or resources.timeout or resources.ray_address:
                raise
            executor = InProcess(make_runner)
            _logger.warning("The search runs in this one process, so a model that crashes would end it: %s", error)
        yield Retrying(executor)


def _setup_calls() -> list[Callable[[], None]]:
    """Return the calls by which another process takes over this program's gradient rules and its default type."""
    calls: list[Callable[[], None]] = [partial(register_rule, *entry) for entry in LAYER_RULES.items()]
    if torch.get_default_dtype() is not torch.float32:
        calls.append(partial(torch.set_default_dtype, torch.get_default_dtype()))
    return calls


@contextmanager
def _children(resources: Resources, setup: RunnerSetup, jobs: int, gpus: Sequence[torch.device]) -> Iterator[Executor]:
    workers = 1
    if resources.workers != 1:
        workers = _allocate(resources, [_this_machine(gpus)], jobs, setup).workers
    slots = list(islice(cycle(_slots(resources.threads, gpus)), workers))
    with closing(ChildExecutor(setup, resources.timeout, slots)) as executor:
        executor.start()
        yield executor


def _slots(threads: int, gpus: Sequence[torch.device]) -> list[WorkerSlot]:
    """Return the slots to which workers are dealt in turn. As under Ray, each sees only its own of several GPUs."""
    variables = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", str(threads))}
    if len(gpus) < 2:
        return [WorkerSlot(variables)]
    return [WorkerSlot(variables | backend_of(gpu).showing([gpu]), str(gpu.index)) for gpu in gpus]


@contextmanager
def _local_ray(resources: Resources, setup: RunnerSetup, jobs: int, gpus: Sequence[torch.device]) -> Iterator[Executor]:
    machine = _this_machine(gpus)
    allocation = _allocate(resources, [machine], jobs, setup)
    surroundings = Surroundings.here()
    with ray_cluster.local(machine):
        from gene_nas.executors.ray_executor import RayExecutor

        yield RayExecutor(setup, allocation, surroundings, resources.timeout)


@contextmanager
def _cluster(resources: Resources, setup: RunnerSetup, jobs: int, _: Sequence[torch.device]) -> Iterator[Executor]:
    assert resources.ray_address
    kind, index = parse_device(resources.device)
    if index is not None or kind not in ("auto", "cpu", "cuda"):
        raise UserError(f"device {resources.device} is for this machine alone: on a cluster, give auto, cpu or cuda")
    if find_spec("ray") is None:
        raise UserError("a cluster needs Ray, which is not installed: install it, or leave out `ray_address`")
    sources = own_sources() if setup.own_code or setup.calls else []
    with ray_cluster.joined(resources.ray_address, sources) as nodes:
        from gene_nas.executors.ray_executor import RayExecutor

        yield RayExecutor(setup, _allocate(resources, nodes, jobs, setup), None, resources.timeout)


_STARTERS = {ExecutorKind.CHILDREN: _children, ExecutorKind.LOCAL_RAY: _local_ray, ExecutorKind.CLUSTER: _cluster}


def _this_machine(gpus: Sequence[torch.device]) -> Node:
    memory = min((backend_of(gpu).memory(gpu) or 0 for gpu in gpus), default=None)
    return Node(joblib.cpu_count(), len(gpus), memory)  # the cores that affinity and cgroups allow


def _allocate(resources: Resources, nodes: Sequence[Node], jobs: int, setup: RunnerSetup) -> Allocation:
    """Return the workers to start. On a GPU each has room for its own copy of the data."""
    if not any(node.gpus for node in nodes):
        return allocate(resources, nodes, jobs)
    return allocate(resources, nodes, jobs, array_bytes(setup))
