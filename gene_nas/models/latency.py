"""Latency: the time in which a candidate's exported file predicts one sample, on one thread of the CPU."""

import logging
import sys
import time
from collections.abc import Callable
from functools import cache, partial

import numpy as np
import torch

from gene_nas.devices import reproducible
from gene_nas.errors import MissingExtraError
from gene_nas.gradients.samples import Samples, call, take
from gene_nas.metrics.metric import Candidate
from gene_nas.models.conversion import ExportError
from gene_nas.models.onnx_file import OnnxFile, onnx_file
from gene_nas.models.onnx_graph import open_session
from gene_nas.models.predictor import Predictor, make_predictor, shipped_interface
from gene_nas.storage.model_file import input_formats
from gene_nas.tasks.seeding import CPU
from gene_nas.tasks.task import reference_tensor

_WARM_UP_RUNS = 2
_FEWEST_RUNS = 7
_MOST_RUNS = 2000
_SECONDS = 0.1  # of timed runs, unless the fewest take longer
_QUANTILE = 0.05  # other processes only ever add time, as by evicting the caches

# A thread's own clock stands still while other processes have the core. On Windows it moves in steps of 16 ms.
_clock = time.perf_counter if sys.platform == "win32" else time.thread_time
_logger = logging.getLogger(__name__)


def latency(candidate: Candidate) -> dict[str, float]:
    """Time the model that a full training of the candidate would ship. The worker's device plays no part."""
    return {"latency_ms": measure_latency(*_shipped(candidate))}


def shipped_file(candidate: Candidate) -> OnnxFile:
    """Return the ONNX file that a full training of the candidate would ship, but with untrained weights."""
    model, example = _shipped(candidate)
    return onnx_file(model, input_formats(example))


def _shipped(candidate: Candidate) -> tuple[Predictor, Samples]:
    """Return the full-size model with its preparation, and a few of its inputs."""
    task = candidate.task
    recipe = candidate.final_recipe
    network = candidate.build(recipe)[0].cpu()
    model = make_predictor(network, shipped_interface(network, task, recipe))
    return model, task.shipped_example(reference_tensor(model))


def measure_latency(model: Predictor, example: Samples) -> float:
    """Measure the milliseconds that a model's ONNX file, as `export` writes it, takes for one sample.

    A model that cannot be exported is timed in torch, as `predict` runs it, and a warning in the log says why.

    Args:
        model: The model, on the CPU.
        example: A few of its inputs.
    """
    try:
        file = onnx_file(model, input_formats(example))
    except (ExportError, MissingExtraError) as error:
        _warn_once(f"A model that has no ONNX file is timed in torch: {error}")
        with reproducible(CPU, 1), torch.no_grad():
            return milliseconds(partial(call, model, take(example, slice(1))))
    return milliseconds(partial(open_session(file.content).run, None, file.sample))


def milliseconds(run: Callable[[], object]) -> float:
    """Return a low quantile of the time that a function takes, over many calls."""
    for _ in range(_WARM_UP_RUNS):
        run()
    times: list[float] = []
    end = _clock() + _SECONDS
    while len(times) < _FEWEST_RUNS or (len(times) < _MOST_RUNS and _clock() < end):
        start = _clock()
        run()
        times.append(_clock() - start)
    return 1000 * float(np.quantile(times, _QUANTILE))


@cache
def _warn_once(message: str) -> None:
    _logger.warning(message)
