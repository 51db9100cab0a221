"""Starting the workers that a placement asks for."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from importlib.util import find_spec
from itertools import cycle, islice

import joblib
import torch

from gene_nas.devices import backend_of, usable_gpus
from gene_nas.errors import UserError
from gene_nas.executors import ray_cluster
from gene_nas.executors.child import ChildExecutor, Seat
from gene_nas.executors.deferred import Deferred
from gene_nas.executors.own_code import Surroundings, own_sources
from gene_nas.executors.placement import Placement
from gene_nas.executors.protocol import Executor, MakeRunner, Node, UnpicklableError
from gene_nas.executors.rescue import Rescued
from gene_nas.executors.retries import Retrying

_logger = logging.getLogger(__name__)


@contextmanager
def launch(
    placement: Placement, make_runner: MakeRunner, jobs: int, wary: bool = False, may_defer: bool = False
) -> Iterator[Executor]:
    """Start the workers. There are never more workers than jobs, and only a cluster needs Ray.

    `wary` says that some candidate may end the process that it runs in. With `may_defer`, CPU workers that nobody
    asked for by number start only once there proves to be work for them.
    """
    with ExitStack() as stack:
        gpus = [] if placement.ray_address else usable_gpus(placement.device)
        memory = min((backend_of(gpu).memory(gpu) or 0 for gpu in gpus), default=None)
        machine = Node(joblib.cpu_count(), len(gpus), memory)  # the cores that affinity and cgroups allow
        start = partial(_start_ray, stack, placement, machine, make_runner, jobs)
        if placement.ray_address:
            yield Retrying(start())
            return
        workers = 1 if placement.workers == 1 else placement.slots([machine], jobs).workers
        # Ray adds nothing on one card, and it would hand out a card that torch cannot use.
        suits_ray = bool(gpus) and 1 < len(gpus) == backend_of(gpus[0]).count()
        if not (has_ray := find_spec("ray") is not None):
            start = partial(_start_children, stack, make_runner, placement.timeout, _seats(workers, gpus))
        executor: Executor
        if workers == 1 or (gpus and not (has_ray and suits_ray)):
            executor = _here_or_in_children(stack, placement, make_runner, _seats(workers, gpus), wary)
        elif may_defer and not (placement.workers or placement.timeout or wary or gpus):
            executor = Deferred(make_runner, start, workers, jobs)
        else:
            executor = start()
        yield Retrying(executor)


def _start_ray(stack: ExitStack, placement: Placement, machine: Node, make_runner: MakeRunner, jobs: int) -> Executor:
    """Start workers on the user's cluster, or else on a private one. They last as long as `stack`."""
    if find_spec("ray") is None:
        raise UserError("a cluster needs Ray, which is not installed: install it, or leave out `ray_address`")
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


def _start_children(
    stack: ExitStack, make_runner: MakeRunner, timeout: float | None, seats: Sequence[Seat] = (Seat(),)
) -> Executor:
    children = stack.enter_context(closing(ChildExecutor(make_runner, timeout, seats)))
    children.start()
    return children


def _seats(workers: int, gpus: Sequence[torch.device]) -> list[Seat]:
    """Deal the workers to the GPUs in turn. Where there is a choice, each sees only its own, as under Ray."""
    if len(gpus) < 2:
        return [Seat()] * workers
    return [Seat(backend_of(gpu).showing([gpu]), str(gpu.index)) for gpu in islice(cycle(gpus), workers)]


def _here_or_in_children(
    stack: ExitStack, placement: Placement, make_runner: MakeRunner, seats: Sequence[Seat], wary: bool
) -> Executor:
    """Start local workers without Ray. A lone one runs in this process, unless that has to outlive a candidate."""
    if len(seats) > 1 or placement.timeout or wary:
        try:
            return _start_children(stack, make_runner, placement.timeout, seats)
        except UnpicklableError as error:  # this process is then the only place to run
            if placement.timeout or (len(seats) > 1 and (placement.workers or placement.workers_per_gpu)):
                raise
            if len(seats) > 1:
                _logger.warning("The search goes on with one worker, since no more could be started: %s", error)
    return Rescued(make_runner, partial(_start_children, stack, make_runner, None))
