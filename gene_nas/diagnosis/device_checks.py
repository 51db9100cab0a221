"""Short computations whose right answers are known, and which a device must reproduce. They need no data."""

import copy
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gene_nas.devices import backend_of, describe, widest_float
from gene_nas.gradients import gradient_moments
from gene_nas.metrics.gene import GeneTracker
from gene_nas.spec.presets import DEFAULT_PRESET, preset_recipe
from gene_nas.tasks.task import Task, reference_tensor
from gene_nas.training.forward import ForwardPass
from gene_nas.training.trainer import Trainer
from search_spaces import NasBench201, NetworkShape

Verdict = tuple[bool, str]  # whether it passed, and what was found

# A run of six steps, with the values that the method's authors' network and kernel give in float64.
REFERENCE: dict[str, Any] = {
    "arch": "|nor_conv_3x3~0|+|nor_conv_1x1~0|skip_connect~1|+|avg_pool_3x3~0|nor_conv_1x1~1|none~2|",
    "channels": 8,
    "cells_per_stage": 2,
    "classes": 10,
    "resolution": 16,
    "seed": 500,
    "lr": 0.01,
    "u_sgd": 0.034818496345243144,
    "train_loss": 2.8399693409363933,
}
TIMED_RECIPE = preset_recipe(DEFAULT_PRESET, "cifar10")

_FLOAT64_TOLERANCE = 1e-8
_FLOAT32_TOLERANCE = 1e-3  # TF32 is off by 3% in the median
_FLOAT32_TRAINING_TOLERANCE = 0.02  # six steps amplify rounding
_UNTIMED_STEPS, _TIMED_STEPS = 5, 10  # the first include a graph's capture and its checks


def reference_network(case: dict[str, Any]) -> nn.Module:
    """Build a reference run's network in float64, with weights that depend on no version of torch."""
    shape = NetworkShape(**{name: case[name] for name in ("classes", "resolution", "channels", "cells_per_stage")})
    model = NasBench201().build(case["arch"], shape).double()
    for k, (name, parameter) in enumerate(model.named_parameters()):
        z = torch.from_numpy(np.random.RandomState(case["seed"] + k).standard_normal(parameter.shape))
        value = z * math.sqrt(2 / (len(z) * z.shape[2:].numel())) if z.ndim > 1 else 0.1 * z + name.endswith("weight")
        parameter.detach().copy_(value)
    return model


def reference_batch(case: dict[str, Any], offset: int, count: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """Draw a batch of a reference run, on the device and in the precision of `like`."""
    random, side = np.random.RandomState(case["seed"] + offset), case["resolution"]
    images, labels = random.standard_normal((count, 3, side, side)), random.randint(0, case["classes"], count)
    return torch.from_numpy(images).to(like.dtype).to(like.device), torch.from_numpy(labels).long().to(like.device)


def check_reference_values(device: torch.device) -> Verdict:
    """Repeat the reference run, in float64 if the device has it."""
    model, lr = reference_network(REFERENCE).to(widest_float(device)).to(device), REFERENCE["lr"]
    like = reference_tensor(model)
    optimizer = torch.optim.SGD(model.parameters(), lr, momentum=0.9, weight_decay=5e-4, nesterov=True)
    tracker = GeneTracker(model, *reference_batch(REFERENCE, 5000, 12, like), train_size=50_000, batch_norm="alone")
    for step in range(6):
        tracker.step(lr)
        inputs, targets = reference_batch(REFERENCE, 6000 + step, 16, like)
        optimizer.zero_grad()
        F.cross_entropy(model(inputs), targets).backward()
        optimizer.step()
    score = tracker.score()
    errors = [getattr(score, name) / REFERENCE[name] - 1 for name in ("u_sgd", "train_loss")]
    return _verdict(errors, _FLOAT64_TOLERANCE if like.dtype == torch.float64 else _FLOAT32_TRAINING_TOLERANCE)


def check_moments(device: torch.device) -> Verdict:
    """Compare the moments in float32 with those of plain batches of one, in float64 on the CPU."""
    exact = reference_network(REFERENCE)
    model = copy.deepcopy(exact).float().to(device)
    moments = gradient_moments(model, *reference_batch(REFERENCE, 5000, 12, reference_tensor(model)))
    samples = zip(*reference_batch(REFERENCE, 5000, 12, reference_tensor(exact)), strict=True)
    rows = torch.stack([_gradient(exact, F.cross_entropy(exact(x[None]), y[None])) for x, y in samples])
    # The median passes over a sample in which rounding has switched a ReLU.
    typical = (moments.sample_grad_sq.cpu() / rows.square().sum(1) - 1).abs().median().item()
    return _verdict([typical, moments.mean_grad_sq / rows.mean(0).square().sum().item() - 1], _FLOAT32_TOLERANCE)


class _Awkward(nn.Module):
    """A smooth network of the layers whose kernels have been faulty on some device."""

    def __init__(self) -> None:
        super().__init__()
        pools = nn.AvgPool2d(3, 1, 1), nn.Conv2d(16, 16, 3, padding=1), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(3)
        self.images = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.Tanh(), *pools)
        self.images.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.recurrent = nn.LSTM(16, 10, batch_first=True).eval()

    def forward(self, images: Tensor) -> Tensor:
        features = self.images(images.contiguous(memory_format=torch.channels_last)).flatten(2).mT
        picks = torch.arange(3, device=images.device).square()
        return self.recurrent(features.index_select(1, picks))[0].sum(1)


def check_layers(device: torch.device) -> Verdict:
    """Compare a training's gradient in float32 with that in float64 on the CPU."""
    exact = _Awkward().double()
    model, gradients = copy.deepcopy(exact).float().to(device), []
    for each in (model, exact):
        like = reference_tensor(each)
        inputs, targets = reference_batch(REFERENCE, 5000, 12, like)
        with ForwardPass(each, like.device, "float32")():
            loss = F.cross_entropy(each(inputs), targets)
        gradients.append(_gradient(each, loss).cpu())
    return _verdict([((gradients[0] - gradients[1]).norm() / gradients[1].norm()).item()], _FLOAT32_TOLERANCE)


def check_step(device: torch.device) -> Verdict:
    """Time the steps of a default candidate. The check fails if a graph that the device should replay is given up."""
    precision = "bfloat16" if describe(device, 1).native_bfloat16 else "float32"
    recipe = TIMED_RECIPE.override(precision=precision)
    model = NasBench201().build(REFERENCE["arch"], recipe.network_shape(REFERENCE["classes"])).to(device)
    task = Task(reference_batch(REFERENCE, 0, recipe.batch_size, torch.empty(0)))
    trainer = Trainer(model, None, None, task.batches(recipe, 0, reference_tensor(model)), recipe, 0)
    times, replay = [f"{_milliseconds(trainer, device):.3g} ms in {precision}"], trainer.replay
    if replay and replay.obstacle:
        return False, f"{times[0]}, with no graph, since {replay.obstacle}"
    if replay:
        trainer.replay = None
        times.append(f"as a graph, and {_milliseconds(trainer, device):.3g} ms without")
    return True, " ".join(times)


def _milliseconds(trainer: Trainer, device: torch.device) -> float:
    trainer.train_until(trainer.step + _UNTIMED_STEPS)
    backend_of(device).synchronize(device)
    start = time.perf_counter()
    trainer.train_until(trainer.step + _TIMED_STEPS)
    _ = trainer.losses  # which waits for the device, and raises if a loss is not finite
    return 1000 * (time.perf_counter() - start) / _TIMED_STEPS


def _gradient(model: nn.Module, loss: Tensor) -> Tensor:
    parts = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])


def _verdict(errors: list[float], tolerance: float) -> Verdict:
    worst = float(np.abs(errors).max())
    return worst <= tolerance, f"relative error {worst:.0e}, where {tolerance:.0e} is allowed"


CHECKS: dict[str, Callable[[torch.device], Verdict]] = {
    "reference values": check_reference_values,
    "moments": check_moments,
    "layers": check_layers,
    "step": check_step,
}
