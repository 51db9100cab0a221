"""Loading a set of images: a built-in one by its name, or the user's own."""

from pathlib import Path
from typing import Any

import numpy as np

from gene_nas.errors import require_choice
from gene_nas.tasks.images.arrays import from_arrays, load_npz, load_npz_split
from gene_nas.tasks.images.built_in import BUILT_IN_IMAGES
from gene_nas.tasks.images.cifar import CIFARS, load_cifar
from gene_nas.tasks.images.folder import load_folder, load_folder_split
from gene_nas.tasks.images.image_set import WHITE, ImageSet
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


def own_task(source: Source, longest: int | None, validation: bool, test: bool) -> ImageTask:
    """Load the user's images as a task, with those of the source's validation and test images that are asked for.

    `source` and `longest` are as for `load_own`.
    """
    data = load_own(source, longest)
    task = ImageTask(data)
    if validation and (split := load_split(source, data, "validation")):
        task.validation, task.validation_name = split
    if test and (split := load_split(source, data, "test")):
        task.test, task.test_name = split
    return task


def load_own(source: Source, longest: int | None = None) -> ImageSet:
    """Load the user's training images.

    Args:
        source: A folder of classes, an .npz file, or a pair of images and labels.
        longest: The most pixels that a side keeps.

    Raises:
        UserError: If the source cannot be read, or could be read in more than one way.

    >>> load_own((np.zeros((3, 8, 8), np.uint8), ["dog", "cat", "dog"])).class_names
    ('cat', 'dog')
    """
    if not isinstance(source, Path):
        images, labels = map(np.asarray, source)
        return from_arrays(images, labels, longest, "the dataset")
    if source.is_dir():
        return load_folder(source, longest)
    return load_npz(source, longest)


def load_split(source: Source, data: ImageSet, kind: str) -> tuple[ImageSet, str] | None:
    """Load the labelled test or validation images that a source has beside its training images.

    Args:
        source: What `load_own` was given.
        data: The training images, whose size, scale, class numbers and statistics the split gets.
        kind: "test" or "validation".

    Returns:
        The images and the source's name for them in lower case, such as "val", or None if it has none.

    Raises:
        UserError: If the split has another scale than the training images, or a class that they lack.
    """
    require_choice("split", kind, ("test", "validation"))
    if not isinstance(source, Path):
        return None
    if source.is_dir():
        return load_folder_split(source, data, kind)
    return load_npz_split(source, data, kind)


def _load_digits() -> ImageSet:
    """Load scikit-learn's 1,797 digits of 8 pixels. Batching enlarges them to the recipe's resolution."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    grey = np.rint(digits.images * WHITE / _DIGITS_WHITE).astype(np.uint8)
    return ImageSet(
        images=grey[..., None].repeat(3, axis=-1),
        labels=digits.target.astype(np.int64),
        classes=10,
        mean=(float(grey.mean()),) * 3,
        deviation=(float(grey.std()),) * 3,
        flips=False,
        grey=True,
    )
