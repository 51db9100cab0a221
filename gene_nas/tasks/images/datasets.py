"""Loading a set of images: a built-in one by its name, or the user's own."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gene_nas.errors import require_choice
from gene_nas.tasks.images.arrays import from_arrays, load_npz, load_npz_split
from gene_nas.tasks.images.built_in import BUILT_IN_IMAGES
from gene_nas.tasks.images.cifar import CIFARS, load_cifar
from gene_nas.tasks.images.folder import load_folder, load_folder_split
from gene_nas.tasks.images.image_set import WHITE, ImageSet, fewest_channels
from gene_nas.tasks.images.task import ImageTask

Source = Path | tuple[Any, Any]

_DIGITS_WHITE = 16


def built_in_task(name: str, data_dir: Path | None, test: bool) -> ImageTask:
    """Load one of `BUILT_IN_IMAGES` as a task. With `test`, it has the published test images, if there are any.

    >>> built_in_task("digits", None, test=True).built_in.default_space
    'convnet'
    """
    built_in = BUILT_IN_IMAGES[name]
    task = ImageTask(load_dataset(name, data_dir), built_in)
    if test and built_in.is_benchmark:
        task.test = load_cifar(CIFARS[name], data_dir, test=True)
    return task


def load_dataset(name: str, data_dir: Path | None = None) -> ImageSet:
    """Load the training images of `digits`, `cifar10` or `cifar100`. Without `data_dir`, CIFAR is downloaded.

    >>> load_dataset("digits").images.shape
    (1797, 8, 8, 3)
    """
    return _load_digits() if name == "digits" else load_cifar(CIFARS[name], data_dir)


def load_own(source: Source, longest: int | None = None, eight_bit: bool = False) -> ImageSet:
    """Load the user's training images.

    Args:
        source: A folder of classes, an .npz file, or a pair of images and labels.
        longest: The most pixels that a side keeps.
        eight_bit: Read the source as runs of format 1 did, whose fingerprints are of pixels rounded to 8 bits.

    Raises:
        UserError: If the source cannot be read, or could be read in more than one way.

    >>> load_own((np.zeros((3, 8, 8), np.uint8), ["dog", "cat", "dog"])).class_names
    ('cat', 'dog')
    """
    if isinstance(source, Path):
        return (load_folder if source.is_dir() else load_npz)(source, longest, eight_bit)
    images, labels = map(np.asarray, source)
    return from_arrays(images, labels, longest, eight_bit, "the dataset")


def load_split(source: Source, data: ImageSet, kind: str, eight_bit: bool = False) -> tuple[ImageSet, str] | None:
    """Load the labelled test or validation images that a source has beside its training images.

    Args:
        source: What `load_own` was given.
        data: The training images, whose size, scale, class numbers and statistics the split gets.
        kind: "test" or "validation".
        eight_bit: As for `load_own`.

    Returns:
        The images and the source's name for them in lower case, such as "val", or None if it has none.

    Raises:
        UserError: If the split has another scale than the training images, or a class that they lack.
    """
    require_choice("split", kind, ("test", "validation"))
    if not isinstance(source, Path):
        return None
    split = (load_folder_split if source.is_dir() else load_npz_split)(source, data, kind, eight_bit)
    if split is None:
        return None
    held_out, name = split
    if not eight_bit:
        images = fewest_channels(held_out.images)
        if images.shape[-1] < data.images.shape[-1]:
            images = images.repeat(3, axis=-1)
        held_out = replace(held_out, images=images, grey=data.grey and images.shape[-1] == 1)
    return held_out, name.lower()


def _load_digits() -> ImageSet:
    """Load scikit-learn's 1,797 digits of 8 pixels. Batching enlarges them to the recipe's resolution."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    grey = np.rint(digits.images * WHITE / _DIGITS_WHITE).astype(np.uint8)
    mean, deviation = (float(grey.mean()),) * 3, (float(grey.std()),) * 3
    images, labels = grey[..., None].repeat(3, axis=-1), digits.target.astype(np.int64)
    return ImageSet(images, labels, 10, mean, deviation, flips=False, grey=True)
