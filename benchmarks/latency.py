"""Whether the latency that a search measures is that of the exported file, and how steady it is under load."""

import json
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import joblib
import numpy as np
import pandas as pd
import torch
from torch import nn

from benchmarks.bench import Bench, Table
from benchmarks.cells import TIMED_CELLS
from gene_nas import Task, export_model, run_search, train_model
from gene_nas.models.latency import milliseconds
from gene_nas.models.onnx_graph import open_session

_ROWS = 100
_SECONDS = 1.0  # for which the exported file is run
_TRAINING = """
import torch
torch.set_num_threads(1)
layer, images = torch.nn.Conv2d(32, 32, 3), torch.randn(64, 32, 32, 32)
print(flush=True)
while True:
    layer(images).sum().backward()
"""


@dataclass(frozen=True)
class _Problem:
    """A search of one candidate, with one raw sample: a table's row, or the file's inputs by name."""

    space: Any
    data: Any
    sample: Any
    options: dict[str, Any] = field(default_factory=dict)


class _Recurrent(nn.Module):
    def __init__(self, kind: type[nn.RNNBase], classes: int) -> None:
        super().__init__()
        self.layer = kind(8, 16, batch_first=True)
        self.head = nn.Linear(16, classes)

    def forward(self, series: torch.Tensor) -> torch.Tensor:
        return self.head(self.layer(series)[0][:, -1])


class _Text(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.words = nn.Embedding(30, 32)
        self.layer = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
        self.head = nn.Linear(32, classes)

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return self.head(self.layer(self.words(ids), src_key_padding_mask=mask == 0)[:, 0])


def latency(bench: Bench) -> Iterator[Table]:
    """Search, train and export each kind of model, and time its file on a real sample, as a user would.

    Then measure the file again as the search does, beside one training process for each core.
    """
    rows = []
    runs = []
    for name, problem in _problems(bench.quick).items():
        searched, content = _shipped(problem, bench.device)
        session = open_session(content)
        runs.append(partial(session.run, None, _inputs(problem.sample, session)))
        shipped = _median_milliseconds(runs[-1])
        rows.append([name, f"{searched:.3g}", f"{shipped:.3g}", f"{shipped / searched - 1:+.0%}"])
    with _training(joblib.cpu_count()):
        for row, run in zip(rows, runs, strict=True):
            row.append(f"{milliseconds(run):.3g}")
    header = "Model", "In the search, ms", "Exported file, median ms", "Difference", "Measured under load, ms"
    yield Table("Latency in a search, and of the exported winner", header, rows)


def _problems(quick: bool) -> dict[str, _Problem]:
    random = np.random.RandomState(0)
    labels = np.arange(_ROWS) % 2
    answers = pd.DataFrame(random.choice(["agree", "disagree"], (_ROWS, 100))).add_prefix("answer ")
    numbers = pd.DataFrame(random.randn(_ROWS, 30)).add_prefix("number ")
    series = random.randn(_ROWS, 32, 8).astype(np.float32)
    texts = {"ids": random.randint(0, 30, (_ROWS, 16)), "mask": np.ones((_ROWS, 16), np.int64)}
    images = random.randint(0, 256, (_ROWS, 32, 32, 3)).astype(np.uint8)
    image = {"input": images[:1].transpose(0, 3, 1, 2).astype(np.float32, order="C") / 255}
    table = {"target": "y", "samples": 1}
    problems = {"Table of 100 categories": _Problem("mlp", answers.assign(y=labels), answers[:1], table)}
    if quick:
        return problems
    problems["Table of 30 numbers"] = _Problem("mlp", numbers.assign(y=labels), numbers[:1], table)
    for kind in (nn.RNN, nn.GRU, nn.LSTM):
        space = {"net": partial(_Recurrent, kind)}
        problems[kind.__name__] = _Problem(space, Task((series, labels)), {"input": series[:1]})
    text = {name: array[:1] for name, array in texts.items()}
    problems["Transformer with named inputs"] = _Problem({"net": _Text}, Task((texts, labels)), text)
    problems["convnet"] = _Problem("convnet", (images, labels), image, {"samples": 1})
    problems["Heavy cell"] = _Problem("nb201", (images, labels), image, {"cells": [TIMED_CELLS["heavy"]]})
    return problems


def _shipped(problem: _Problem, device: str) -> tuple[float, bytes]:
    """Return the latency that a search gives its winner, and that winner's ONNX file."""
    with TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):  # noise cannot be learned
        place = {"device": device, "threads": 1}
        options = {"steps": 2, "max_latency_ms": 1000, "workers": 1, **place, **problem.options}
        run = run_search(problem.space, problem.data, out=Path(folder, "run"), **options)
        trained = train_model(run, epochs=1, out=Path(folder, "trained"), **place)
        return run.best.value("latency_ms"), export_model(trained, Path(folder, "model.onnx")).path.read_bytes()


def _inputs(sample: Any, session: Any) -> dict[str, np.ndarray]:
    if not isinstance(sample, pd.DataFrame):
        return sample
    metadata = session.get_modelmeta().custom_metadata_map
    arrays = {
        "numbers": sample[json.loads(metadata["number_columns"])].to_numpy(float),
        "categories": sample[json.loads(metadata["category_columns"])].to_numpy(object),
    }
    return {each.name: arrays[each.name] for each in session.get_inputs()}


def _median_milliseconds(run: partial) -> float:
    """Time a function by the wall clock, with none of the search's code."""
    times = []
    end = time.perf_counter() + _SECONDS
    while (start := time.perf_counter()) < end:
        run()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


@contextmanager
def _training(processes: int) -> Iterator[None]:
    with ExitStack() as stack:
        for _ in range(processes):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", _TRAINING], stdout=subprocess.PIPE))
            stack.callback(process.kill)
            process.stdout.readline()
        yield
