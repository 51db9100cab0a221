"""The time that a model takes to predict one sample."""

import logging
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import nn

from gene_nas.errors import UserError
from gene_nas.gradients.isolation import restoring_generators
from gene_nas.gradients.samples import Samples, apply, call, count, tensors
from gene_nas.metrics import onnx_graph
from gene_nas.metrics.fast_paths import without_fast_paths
from search_spaces.copying import copied

_WARM_UP_RUNS, _FEWEST_RUNS, _MOST_RUNS = 2, 7, 2000
_SECONDS = 0.1  # of timed runs, unless the fewest take longer
_QUANTILE = 0.05  # other processes only ever add time, as by evicting the caches

_logger = logging.getLogger(__name__)


def latency_runtime(device: torch.device | str = "cpu") -> str:
    """Name the runtime in which `measure_latency` times models on a device: `onnxruntime` or `torch`."""
    return "onnxruntime" if torch.device(device).type == "cpu" and onnx_graph.has_onnx() else "torch"


def measure_latency(model: nn.Module, inputs: Samples) -> float:
    """Measure the milliseconds in which a model in evaluation mode predicts one sample, on one thread.

    The runtime is that of `latency_runtime`. A model that cannot be converted to ONNX is timed in torch, and a
    warning in the log says why. The result is a low quantile of many runs. On a CPU they are timed by the thread's own
    clock, which stands still while other processes have the core.

    Args:
        model: Any module. A copy is timed, and the random generators are put back.
        inputs: A batch of one sample, on the model's device.

    Raises:
        UserError: The batch does not hold exactly one sample.

    >>> 0 < measure_latency(nn.Linear(4, 2), torch.zeros(1, 4)) < 1000
    True
    """
    if count(inputs) != 1:
        raise UserError(f"latency is measured on a batch of one sample, not of {count(inputs)}")
    device, threads = tensors(inputs)[0].device, torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with restoring_generators(device), torch.no_grad(), without_fast_paths():
            run = _in_onnx_runtime(model, inputs) if latency_runtime(device) == "onnxruntime" else None
            return _milliseconds(run or partial(call, copied(model).eval(), apply(torch.clone, inputs)), device)
    finally:
        torch.set_num_threads(threads)


def _in_onnx_runtime(model: nn.Module, inputs: Samples) -> Callable[[], object] | None:
    """Make a function that runs the sample in ONNX Runtime, by the quickest conversion that works, if any does."""
    inputs = onnx_graph.portable_inputs(inputs)
    flat = onnx_graph.Flattened(onnx_graph.portable(model), inputs)
    for convert in (onnx_graph.traced_graph, onnx_graph.exported_graph):
        try:
            session = onnx_graph.open_session(convert(flat, inputs))
            run = partial(session.run, None, onnx_graph.feed(session, flat, inputs))
            run()
        except Exception as error:  # converting someone's code can raise anything
            reason = onnx_graph.first_line(error)
        else:
            return run
    _logger.warning("%s is timed in torch, since it does not run in ONNX Runtime: %s", type(model).__name__, reason)
    return None


def _milliseconds(run: Callable[[], object], device: torch.device) -> float:
    # On Windows a thread's clock moves in steps of 16 ms.
    clock = time.thread_time if device.type == "cpu" and sys.platform != "win32" else time.perf_counter

    def seconds() -> float:
        start = clock()
        run()
        if device.type != "cpu":
            torch.accelerator.synchronize(device)
        return clock() - start

    for _ in range(_WARM_UP_RUNS):
        seconds()
    times, end = list[float](), clock() + _SECONDS
    while len(times) < _FEWEST_RUNS or (len(times) < _MOST_RUNS and clock() < end):
        times.append(seconds())
    return 1000 * float(np.quantile(times, _QUANTILE))
