"""The work that `compare` times. It uses the public interface alone, so that any revision of the package can run it.

As a program, it answers each line `[name, arguments]` of JSON with the line `[seconds, values]`. The values are the
results, on which the revisions must agree.
"""

import copy
import inspect
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook

import gene_nas
from benchmarks import contenders
from benchmarks.textbook import textbook_network

Result = tuple[float, list[float]]

DEPTHWISE_ARCH = "22212220"  # the best network of NAS-Bench-Macro

# The `fast` recipe on CIFAR-10 as it was released, in full, so that no revision's defaults enter.
_RECIPE = {
    "resolution": 16, "init": "pytorch", "batch_size": 64, "augment": False, "lr": 0.02, "warmup_steps": 40,
    "decay": "linear", "momentum": 0.9, "weight_decay": 5e-4, "probe_size": 600, "probe_gradients": 128,
    "probe_schedule": "geometric", "probe_growth": 1.3,
}  # fmt: skip
_PAPER_STEPS, _PAPER_PROBES = 392, 26  # two epochs of CIFAR-10; of the probes, two close the epochs


def _search(data_dir: str | None, **options: Any) -> list[Any]:
    """Run a search in this process, on CIFAR-10 or else on digits, and return its trials as they ended."""
    trials: list[Any] = []
    options |= {"dataset": "cifar10", "data_dir": data_dir} if data_dir else {"dataset": "digits"}
    with tempfile.TemporaryDirectory() as out:
        gene_nas.run_search(
            **{"preset": "fast"} | options, seed=0, workers=1, device="cpu", out=out, on_trial=trials.append
        )
    return trials


def finalist(data_dir: str | None, arch: str, steps: int, precision: str) -> Result:
    """Train one cell, with its probes."""
    recipe = _RECIPE | {"channels": 16, "cells_per_stage": 3, "steps": steps, "precision": precision}
    if "batch_norm" in inspect.signature(gene_nas.GeneTracker).parameters:  # else the paper's rule is the only one
        recipe["probe_batch_norm"] = "alone"
    (trial,) = _search(data_dir, space="nb201", cells=[arch], score="gene", **recipe)
    return trial.seconds, [trial.train_loss, trial.u_sgd]


def paper_cell(data_dir: str | None, arch: str, batch_size: int, probe_size: int) -> Result:
    """Time a probe and three steps of the paper's protocol, and extrapolate to a cell with geometric probes."""
    recipe = {"steps": 5, "batch_size": batch_size, "probe_size": probe_size}
    recipe |= {"probe_schedule": "geometric", "probe_growth": 100}  # so only the first two steps have a probe
    ends: list[float] = []
    with register_optimizer_step_post_hook(lambda *_: ends.append(time.perf_counter())):
        (trial,) = _search(data_dir, preset="paper", cells=[arch], **recipe)
    probed, *plain = (after - before for before, after in pairwise(ends))
    step = statistics.median(plain)
    return _PAPER_STEPS * step + _PAPER_PROBES * (probed - step), [trial.train_loss]


class _Bottleneck(nn.Sequential):
    def __init__(self, inputs: int, kernel: int, expansion: int, stride: int) -> None:
        wide = inputs * expansion
        depthwise = _unit(wide, wide, kernel, stride, groups=wide)
        super().__init__(*_unit(inputs, wide), *depthwise, *_unit(wide, inputs * stride)[:-1])
        self.is_residual = stride == 1

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x) if self.is_residual else super().forward(x)


def _unit(inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]


def depthwise_network(classes: int) -> nn.Module:
    """Build `DEPTHWISE_ARCH` as a user would write it."""
    layers, width = _unit(3, 32, 3), 32
    for place, digit in enumerate(DEPTHWISE_ARCH.rstrip("0")):
        stride = 2 if place in (0, 2, 5) else 1
        layers.append(_Bottleneck(width, *{"1": (3, 3), "2": (5, 6)}[digit], stride))
        width *= stride
    return nn.Sequential(*layers, *_unit(width, 1280), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1280, classes))


def depthwise_step(data_dir: str | None, steps: int, precision: str) -> Result:
    """Take the median time from one step of a search's training to the next. Few steps have a probe between them.

    Only L_S is compared. The probe normalises each sample over 2x2 values, so rounding alone moves U_sgd by percents.
    """
    recipe = _RECIPE | {"steps": steps, "precision": precision, "probe_size": 8, "probe_gradients": 8}
    recipe["probe_growth"] = 100
    recipe |= {"validation_share": 0, "holdout": 0}
    ends: list[float] = []
    with register_optimizer_step_post_hook(lambda *_: ends.append(time.perf_counter())):
        (trial,) = _search(data_dir, space={"depthwise": depthwise_network}, score="gene", **recipe)
    seconds = statistics.median(after - before for before, after in pairwise(ends[-steps:]))
    return seconds, [trial.train_loss]


def screen(data_dir: str | None, cells: int) -> Result:
    """Score random cells by `stable-flow`, and take the mean time of one."""
    trials = sorted(_search(data_dir, space="nb201", samples=cells, score="stable-flow"), key=lambda each: each.index)
    values = [trial.measures[name] for trial in trials for name in ("logsynflow", "gradient_norm")]
    return statistics.fmean(trial.seconds for trial in trials), values


@cache
def _moments_of(arch: str, contender: str | None) -> contenders.Measure:
    """Prepare a contender, or else `gradient_moments`, whose one check of a model is not timed."""
    torch.manual_seed(0)
    model = textbook_network(arch)
    measure = contenders.installed()[contender](model) if contender else partial(gene_nas.gradient_moments, model)
    measure(torch.randn(4, 3, 32, 32), torch.arange(4))
    return measure


def moments(arch: str, images: int, contender: str | None = None) -> Result:
    """Compute both moments on a textbook network."""
    measure = _moments_of(arch, contender)
    torch.manual_seed(1)
    seconds, result = _timed(partial(measure, torch.randn(images, 3, 32, 32), torch.randint(10, (images,))))
    return seconds, [result.mean_grad_sq, result.sample_grad_sq.mean().item()]


def _regression() -> tuple[nn.Module, Tensor, Tensor]:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1))
    inputs = torch.randn(1000, 20)
    return model, inputs, inputs[:, :1].sin() + inputs[:, 1:2]


def _own_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    return F.mse_loss(outputs, targets)


def mlp_score(steps: int) -> Result:
    """Call `gene_score` on a small MLP with a `loss_fn`."""
    model, *data = _regression()
    options = {"loss_fn": _own_loss, "steps": steps, "batch_size": 64, "lr": 0.02}
    seconds, score = _timed(partial(gene_nas.gene_score, model, tuple(data), **options))
    return seconds, [score.train_loss, score.u_sgd]


def mlp_training(steps: int) -> Result:
    """Do the training of `mlp_score` with nothing that watches it. Only today's code has this `Trainer`."""
    from gene_nas.spec import Recipe
    from gene_nas.spec.schedules import with_warmup
    from gene_nas.training.trainer import Trainer

    model, inputs, targets = _regression()
    recipe = with_warmup(Recipe(epochs=None, steps=steps, batch_size=64, lr=0.02, decay="linear"), len(inputs))

    def train() -> None:
        batches = gene_nas.Task((inputs, targets), loss_fn=_own_loss).batches(recipe, 0, inputs)
        Trainer(copy.deepcopy(model), None, _own_loss, batches, recipe, seed=0).train_until(steps)

    return _timed(train)[0], []


def first_result(data_dir: str | None, workers: int | None) -> Result:
    """Run the command of a small screen, and take the time until its journal has a line."""
    flags = ["--dataset", "cifar10", "--data-dir", data_dir] if data_dir else []
    flags += ["--workers", str(workers)] if workers else []
    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryFile("w+") as printed:
        command = [sys.executable, "-P", "-m", "gene_nas", "search", "--samples", "8", "--score", "stable-flow"]
        journal, start = Path(out, "trials.jsonl"), time.perf_counter()
        command += [*flags, "--device", "cpu", "--out", out]
        # Ray's workers import from the current folder first, so that must not hold another revision.
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=printed, stderr=printed, cwd=out) as search:
            while search.poll() is None and not (journal.exists() and journal.stat().st_size):
                time.sleep(0.02)
            seconds = time.perf_counter() - start
        if search.returncode:
            printed.seek(0)
            raise RuntimeError(f"the search failed:\n{printed.read()}")
        trials = sorted(map(json.loads, journal.read_text().splitlines()), key=lambda each: each["index"])
    return seconds, [trial["measures"]["logsynflow"] for trial in trials]


def native_build() -> Result:
    """Compile today's C operations into an empty cache. The value says whether this machine can."""
    from gene_nas.executors.ray_cluster import environment
    from gene_nas.native.library import library

    with tempfile.TemporaryDirectory() as folder, environment({"XDG_CACHE_HOME": folder}):
        seconds, built = _timed(library.__wrapped__)
    return seconds, [built is not None]


def _timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def _serve(tree: Path) -> None:
    if not Path(gene_nas.__file__).resolve().is_relative_to(tree.resolve()):
        sys.exit(f"gene_nas was imported from {gene_nas.__file__}, and not from {tree}")
    for line in sys.stdin:
        name, arguments = json.loads(line)
        with redirect_stdout(sys.stderr):
            result = globals()[name](**arguments)
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
