"""How steady the measured latency is while other processes keep every core busy."""

import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import joblib
import torch
from torch import nn

from benchmarks.bench import Bench, Table
from benchmarks.cells import TIMED_CELLS
from gene_nas.metrics.latency import latency_runtime, measure_latency
from search_spaces import NasBench201, NetworkShape

_TRAINING = """
import torch
torch.set_num_threads(1)
layer, images = torch.nn.Conv2d(32, 32, 3), torch.randn(64, 32, 32, 32)
print(flush=True)
while True:
    layer(images).sum().backward()
"""


def steadiness(bench: Bench) -> Iterator[Table]:
    """Measure each model several times, first alone and then beside one training process for each core."""
    rows, repeats = [], 2 if bench.quick else 9
    models = _models(bench)
    measure_latency(*models["MLP"])  # imports the runtime
    for processes in (0, joblib.cpu_count()):
        with _training(processes):
            for name, (model, sample) in models.items():
                start = time.process_time()
                latencies = sorted(measure_latency(model, sample) for _ in range(repeats))
                figures = latencies[0], statistics.median(latencies), latencies[-1]
                cost = (time.process_time() - start) / repeats
                rows.append([name, processes, *(f"{each:.3g}" for each in figures), f"{cost:.2f}"])
    header = "Model", "Training processes", "Least, ms", "Median, ms", "Most, ms", "CPU seconds to measure"
    yield Table(f"{repeats} measurements of latency in {latency_runtime(bench.device)}", header, rows)


def _models(bench: Bench) -> dict[str, tuple[nn.Module, torch.Tensor]]:
    mlp = nn.Sequential(nn.Linear(32, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 2))
    cnn = nn.Sequential()
    for inputs, outputs in ((3, 16), (16, 32), (32, 64)):
        cnn.extend([nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)])
    cnn.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)])
    models = {"MLP": (mlp, (32,)), "Three-layer CNN": (cnn, (3, 32, 32))}
    if not bench.quick:
        models["Heavy cell"] = NasBench201().build(TIMED_CELLS["heavy"], NetworkShape()), (3, 32, 32)
    return {name: (m.to(bench.device), torch.randn(1, *shape).to(bench.device)) for name, (m, shape) in models.items()}


@contextmanager
def _training(processes: int) -> Iterator[None]:
    with ExitStack() as stack:
        for _ in range(processes):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", _TRAINING], stdout=subprocess.PIPE))
            stack.callback(process.kill)
            process.stdout.readline()
        yield
