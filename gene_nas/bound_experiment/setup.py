"""What the experiment trains, and on what."""

import hashlib
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gene_nas.errors import UserError, require_choice, require_positive, require_range, require_seed
from gene_nas.gradients.per_sample import Pair
from gene_nas.spec.data import dataset_name
from gene_nas.tasks.images.datasets import load_dataset
from gene_nas.tasks.images.mnist import load_mnist
from gene_nas.theory.flow import GradientFlow

PRESETS: dict[str, dict[str, Any]] = {
    "smoke": {"train_size": 100, "sets": 5, "time": 500.0, "records": 10},
    "paper": {},
}

_HELD_OUT_SHARE = 0.2  # where there is no test set
_SOFTPLUS_BETA = 10
_WHITE = 255

_logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """The settings of a bound experiment. The defaults are the paper's.

    `lr` is the learning rate of gradient descent, and the time for which a batch lasts.
    """

    dataset: str
    seed: int
    train_size: int = 1000
    sets: int = 20
    time: float = 1000.0
    width: int = 100
    hidden_layers: int = 1
    batch_size: int | None = None
    lr: float = 10.0
    tolerance: float = 1e-5
    records: int = 20

    def __post_init__(self) -> None:
        require_seed("seed", self.seed)
        require_range("train_size", self.train_size, 1, 50_000)
        require_range("sets", self.sets, 2, 1_000)
        require_range("width", self.width, 1, 100_000)
        require_positive("time", self.time)
        require_range("time", self.time, 0, 10_000_000)
        if self.batch_size is not None:
            require_range("batch_size", self.batch_size, 1, self.train_size)

    @property
    def flow(self) -> GradientFlow:
        interval = self.lr if self.batch_size else None
        return GradientFlow(
            self.time, batch_size=self.batch_size, interval=interval, seed=self.seed, tolerance=self.tolerance,
            records=self.records,
        )  # fmt: skip

    @property
    def descent(self) -> GradientFlow:
        """Gradient descent, with a step that ends on each of the flow's records."""
        between_records = self.time / self.records
        step = self.lr if self.batch_size else between_records / math.ceil(between_records / self.lr)
        return replace(self.flow, solver="Euler", step=step)


def preset_experiment(preset: str, dataset: str, seed: int, **overrides: Any) -> Experiment:
    """Return a preset's settings with the overrides. One that is None keeps the preset's value."""
    dataset = dataset_name(dataset)
    require_choice("dataset", dataset, tuple(PROBLEMS))
    require_choice("preset", preset, tuple(PRESETS))
    fields = PRESETS[preset] | {name: value for name, value in overrides.items() if value is not None}
    return Experiment(dataset=dataset, seed=seed, hidden_layers=PROBLEMS[dataset].hidden_layers, **fields)


class TwoClasses(NamedTuple):
    """The images to draw from and those held out, as rows of pixels in [0, 1] with labels of -1 or 1."""

    pool: Pair
    held_out: Pair

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for tensor in (*self.pool, *self.held_out):
            digest.update(tensor.contiguous().numpy().data)
        return digest.hexdigest()


def _digits(data_dir: Path | None) -> TwoClasses:
    if data_dir:
        _logger.warning("The digits need no data directory. For MNIST or CIFAR-10, name that data set too.")
    digits = load_dataset("digits")
    return _split(*_two_of(digits.images[..., 0], digits.labels, 1, 7))


def _mnist(data_dir: Path | None) -> TwoClasses:
    mnist = load_mnist(data_dir)
    return TwoClasses(_two_of(*mnist[:2], 1, 7), _two_of(*mnist[2:], 1, 7))


def _cats_and_dogs(data_dir: Path | None) -> TwoClasses:
    cifar = load_dataset("cifar10", data_dir)
    return _split(*_two_of(cifar.images, cifar.labels, 3, 5))


class Problem(NamedTuple):
    """Two classes of a data set, and the depth of the network that the paper trains on them."""

    load: Callable[[Path | None], TwoClasses]
    hidden_layers: int = 1


PROBLEMS = {"digits": Problem(_digits), "mnist": Problem(_mnist), "cifar10": Problem(_cats_and_dogs, hidden_layers=2)}


def _split(inputs: Tensor, labels: Tensor) -> TwoClasses:
    order = torch.from_numpy(np.random.default_rng(0).permutation(len(labels)))
    held_out, pool = order.tensor_split([math.ceil(_HELD_OUT_SHARE * len(order))])
    return TwoClasses((inputs[pool], labels[pool]), (inputs[held_out], labels[held_out]))


def _two_of(images: np.ndarray, labels: np.ndarray, first: int, second: int) -> Pair:
    if first not in labels or second not in labels:
        raise UserError(f"the experiment needs images of the classes {first} and {second}, and the data lacks one")
    kept = np.isin(labels, (first, second))
    pixels = images[kept].reshape(kept.sum(), -1) / _WHITE
    return torch.from_numpy(pixels).float(), torch.from_numpy(np.where(labels[kept] == first, -1, 1)).float()


def draw(data: TwoClasses, experiment: Experiment, label_noise: float, device: torch.device) -> tuple[Pair, list[Pair]]:
    """Return the held-out set, and the training set S followed by the sets S'. The noise changes only labels."""
    random = np.random.default_rng(experiment.seed)
    (inputs, labels), held_out = (
        (x.to(device), torch.where(torch.from_numpy(random.random(len(y)) < label_noise), -y, y).to(device))
        for x, y in data
    )
    picks = torch.from_numpy(random.integers(len(labels), size=(1 + experiment.sets, experiment.train_size)))
    return held_out, [(inputs[each], labels[each]) for each in picks]


class WideNetwork(nn.Module):
    """The paper's network: no biases, N(0, 1) weights, and each layer's output divided by the root of its fan-in."""

    def __init__(self, features: int, width: int = 100, hidden_layers: int = 1, seed: int = 0) -> None:
        super().__init__()
        generator, sizes = torch.Generator().manual_seed(seed), (features, *[width] * hidden_layers, 1)
        self.layers = nn.ParameterList(
            torch.randn(outputs, inputs, generator=generator) for inputs, outputs in pairwise(sizes)
        )

    def forward(self, x: Tensor) -> Tensor:
        for depth, weight in enumerate(self.layers):
            x = F.linear(F.softplus(x, _SOFTPLUS_BETA) if depth else x, weight) / math.sqrt(weight.shape[1])
        return x[:, 0]


def logistic_loss(outputs: Tensor, labels: Tensor) -> Tensor:
    return F.softplus(-labels * outputs).mean()
