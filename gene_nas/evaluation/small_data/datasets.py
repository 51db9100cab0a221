"""The benchmark's data sets, and how a training set and a test set are drawn from each."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal
from zipfile import BadZipFile

import numpy as np
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits, load_wine, make_classification

from gene_nas.errors import UserError
from gene_nas.tasks.images.datasets import load_dataset

Arrays = tuple[np.ndarray, np.ndarray]
Kind = Literal["table", "text", "audio", "image"]

_MOST_TEST_SAMPLES = 2000
_MOST_DEVIATIONS = 5  # a column that is nearly constant in 100 rows would give the test rows vast values


@dataclass(frozen=True)
class Dataset:
    """One task of the benchmark.

    Attributes:
        sizes: The numbers of samples that a user is taken to have.
        tunes: Whether constants may be fitted on it. The other tasks judge them.
        source: A loader of scikit-learn, or the name of a folder in the data directory.
        label_noise: The share of all labels, the test's too, that are replaced at random.
    """

    name: str
    kind: Kind
    sizes: tuple[int, ...]
    tunes: bool
    source: Callable[..., Arrays] | str
    label_noise: float = 0.0

    def is_available(self, data_dir: Path | None) -> bool:
        """Return whether scikit-learn bundles it, or the data directory has its folder."""
        return callable(self.source) or (data_dir is not None and (data_dir / self.source).is_dir())

    def load(self, data_dir: Path | None) -> Arrays:
        """Return all inputs and targets.

        Raises `UserError` if the files are not as results/small-data/README.md describes them.
        """
        if callable(self.source):
            inputs, targets = self.source()
        else:
            assert data_dir is not None
            inputs, targets = (
                _read_cifar(data_dir) if self.kind == "image" else _read_npz(data_dir / self.source, self.kind)
            )
        if self.kind == "audio":
            inputs = _halved(inputs, axis=2)
        if self.kind in ("table", "text"):  # a repeated row would be in the test set and in the training set
            firsts = np.sort(np.unique(inputs, axis=0, return_index=True)[1])
            inputs, targets = inputs[firsts], targets[firsts]
        if len(inputs) <= max(self.sizes):
            raise UserError(f"{self.name} needs more than {max(self.sizes):,} samples, and has {len(inputs):,}")
        if self.label_noise:
            random = np.random.default_rng(0)
            is_replaced = random.random(len(targets)) < self.label_noise
            targets = np.where(is_replaced, random.integers(targets.max() + 1, size=len(targets)), targets)
        return inputs, targets

    def draw(self, samples: Arrays, size: int, split: int) -> tuple[Arrays, Arrays]:
        """Return `size` random samples, and other samples to test on. Both are scaled as the former suggest."""
        inputs, targets = samples
        order = np.random.default_rng([size, split]).permutation(len(inputs))[: size + _MOST_TEST_SAMPLES]
        inputs, targets = inputs[order], targets[order]
        if self.kind != "text":
            inputs = _standardised(inputs, size, axis=0 if self.kind == "table" else None)
        if targets.dtype.kind == "f":
            targets = _standardised(targets[:, None], size, axis=0)
        return (inputs[:size], targets[:size]), (inputs[size:], targets[size:])


def _standardised(values: np.ndarray, known: int, axis: int | None) -> np.ndarray:
    mean, deviation = values[:known].mean(axis), values[:known].std(axis)
    scaled = (values - mean) / np.where(deviation > 0, deviation, 1)
    return scaled.clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS).astype(np.float32)


def _halved(values: np.ndarray, axis: int) -> np.ndarray:
    """Average neighbouring pairs along an axis."""
    starts = np.arange(0, values.shape[axis], 2)
    return np.add.reduceat(values, starts, axis, dtype=np.float32) / 2


def _read_npz(folder: Path, kind: Kind) -> Arrays:
    path = folder / "data.npz"
    try:
        with np.load(path) as file:
            inputs, targets = (np.concatenate([file[f"{name}_train"], file[f"{name}_test"]]) for name in "xy")
    except (OSError, ValueError, KeyError, EOFError, BadZipFile) as error:
        raise UserError(f"{path} must hold the arrays x_train, y_train, x_test and y_test: {error}") from error
    axes = 3 if kind == "audio" else 2
    if inputs.ndim != axes or inputs.dtype.kind not in "iuf" or not np.isfinite(inputs).all():
        raise UserError(f"the inputs in {path} must be finite numbers, with {axes} axes")
    if kind == "text" and not _are_ids(inputs):
        raise UserError(f"the inputs in {path} must be word ids, which are whole numbers from 0")
    if targets.shape != inputs.shape[:1] or not _are_ids(targets):
        raise UserError(f"the targets in {path} must be one class for each sample, as a whole number from 0")
    return inputs.astype(np.int64) if kind == "text" else inputs, targets.astype(np.int64)


def _are_ids(values: np.ndarray) -> bool:
    return values.dtype.kind in "iu" and bool((values >= 0).all())


def _read_cifar(data_dir: Path) -> Arrays:
    """Return CIFAR-10's training images at 16 pixels, channels first."""
    cifar = load_dataset("cifar10", data_dir)
    return _halved(_halved(cifar.images, axis=1), axis=2).transpose(0, 3, 1, 2), cifar.labels


_digits = partial(load_digits, return_X_y=True)
_synthetic = partial(make_classification, 2300, n_features=24, n_informative=8, n_classes=3, flip_y=0, random_state=0)

DATASETS = {
    dataset.name: dataset
    for dataset in (
        Dataset("digits", "table", (100, 300, 1000), True, _digits),
        Dataset("noisy-digits", "table", (300,), True, _digits, label_noise=0.2),
        Dataset("wine", "table", (100,), True, partial(load_wine, return_X_y=True)),
        Dataset("spoken-digits", "audio", (100, 300, 1000), True, "spoken-digits"),
        Dataset("breast-cancer", "table", (100, 300), False, partial(load_breast_cancer, return_X_y=True)),
        Dataset("diabetes", "table", (100, 300), False, partial(load_diabetes, return_X_y=True)),
        Dataset("letter", "table", (100, 300, 1000, 10_000), False, "letter"),
        Dataset("noisy-letter", "table", (300,), False, "letter", label_noise=0.2),
        Dataset("noisy-synthetic", "table", (300,), False, _synthetic, label_noise=0.15),
        Dataset("banking77", "text", (300, 1000, 10_000), False, "banking77"),
        Dataset("cifar10", "image", (300, 1000, 10_000), False, "cifar-10-batches-py"),
    )
}
