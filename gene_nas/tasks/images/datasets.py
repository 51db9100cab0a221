"""The data sets: built in by name, or the user's own."""

from pathlib import Path
from typing import Any

import numpy as np

from gene_nas.tasks.images.arrays import from_arrays, load_npz
from gene_nas.tasks.images.cifar import CIFARS, load_cifar
from gene_nas.tasks.images.folder import load_folder
from gene_nas.tasks.images.image_set import ImageSet

_DIGITS_WHITE = 16


def load_dataset(name: str, data_dir: Path | None = None) -> ImageSet:
    return _load_digits() if name == "digits" else load_cifar(CIFARS[name], data_dir)


def load_own(source: Path | tuple[Any, Any], longest: int | None = None) -> ImageSet:
    """From a folder of classes, an .npz file, or images and labels. No side is kept longer than `longest`."""
    if isinstance(source, Path):
        return (load_folder if source.is_dir() else load_npz)(source, longest)
    return from_arrays(*map(np.asarray, source), longest=longest, source="the dataset")


def _load_digits() -> ImageSet:
    """scikit-learn's 1,797 digits of 8 pixels. Batching enlarges them to the recipe's resolution."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    grey = np.rint(digits.images * 255 / _DIGITS_WHITE).astype(np.uint8)
    mean, deviation = (float(grey.mean()),) * 3, (float(grey.std()),) * 3
    images, labels = grey[..., None].repeat(3, axis=-1), digits.target.astype(np.int64)
    return ImageSet(images, labels, 10, mean, deviation, flips=False, grey=True)
