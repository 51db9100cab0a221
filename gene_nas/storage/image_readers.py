"""The readers of the user's images that a record can name. Work that began in format 1 goes on with that one's.

Its digests and its checkpoints are of those very bytes. Format 1 cut every image to 8 bits before it resized it,
kept outliers in the scale, took negative labels for classes, and knew a split by a few names alone.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from gene_nas.errors import UserError
from gene_nas.tasks.images.arrays import checked_pair, full_range
from gene_nas.tasks.images.datasets import Source, own_task
from gene_nas.tasks.images.deep_files import SIDEWAYS
from gene_nas.tasks.images.files import naming_errors, upright
from gene_nas.tasks.images.folder import list_split
from gene_nas.tasks.images.image_set import WHITE, fewest_channels, held_out_set, training_set
from gene_nas.tasks.images.layout import classes_in, holds_classes
from gene_nas.tasks.images.npz import ArraySplit, read_splits
from gene_nas.tasks.images.pixels import Size, as_bytes, common_size, convert_bytes, gather
from gene_nas.tasks.images.task import ImageTask

_TRAINING_NAMES = ("train", "training")
_TEST_NAMES = ("test", "testing", "val", "valid", "validation")  # the first that exists is taken


def format_1_task(source: Source, longest: int | None, validation: bool, test: bool) -> ImageTask:
    """Load images as `own_task` does. Format 1 had no validation images, and tested on them if it had no others."""
    if not isinstance(source, Path):
        inputs, targets = map(np.asarray, source)
        return _array_task({"train": ArraySplit(inputs, targets, "")}, longest, "the dataset")
    if source.is_dir():
        return _folder_task(source, longest, test)
    kinds = ("train", "test", "validation") if test else ("train",)
    return _array_task(read_splits(source, *kinds), longest, str(source))


IMAGE_READERS = {"standard": own_task, "format-1": format_1_task}


def _array_task(splits: dict[str, ArraySplit], longest: int | None, source: str) -> ImageTask:
    images, labels = checked_pair(splits["train"].inputs, splits["train"].targets, source)
    pixel_range = full_range(images)
    size = common_size([images.shape[1:3]], longest, np.uint8)
    task = ImageTask(training_set(as_bytes(images, size, pixel_range), labels, pixel_range, source))
    if split := splits.get("test") or splits.get("validation"):
        images, labels = checked_pair(split.inputs, split.targets, source)
        _set_test(task, as_bytes(images, size, pixel_range), labels, split.name)
    return task


def _folder_task(root: Path, longest: int | None, test: bool) -> ImageTask:
    folders = {name.lower(): folder for name, folder in classes_in(root, "train", root.name).classes.items()}
    named_as_training = [folders[name] for name in _TRAINING_NAMES if name in folders]
    training = next(filter(holds_classes, named_as_training), root)
    paths, labels, skipped = list_split(classes_in(training, "train", training.name))
    if not paths:
        raise UserError(f"{root} has no folders of images: give the `dataset` that this was started on")
    sizes, depths = zip(*map(_size_and_depth, paths), strict=True)
    size = common_size(sizes, longest, np.uint8)
    depth = max(depths)
    data = training_set(_read(paths, size, depth), labels, (0, 2**depth - 1), str(root))
    task = ImageTask(replace(data, skipped=skipped))
    if not test or training == root:
        return task
    for name in filter(folders.__contains__, _TEST_NAMES):
        split = classes_in(folders[name], "test", name)
        if len(split.classes) > 1:
            paths, labels, _ = list_split(split)
            _set_test(task, fewest_channels(_read(paths, size, depth)), labels, name)
            break
    return task


def _set_test(task: ImageTask, images: np.ndarray, labels: np.ndarray, name: str) -> None:
    """The test images keep their own number of channels, whatever that of the training images."""
    task.test = replace(held_out_set(images, labels, task.train, f"the {name} set"), images=images)
    task.test_name = name


def _size_and_depth(path: Path) -> tuple[Size, int]:
    """Return a file's size, and the bits that it has in use."""
    with naming_errors(path), Image.open(path) as image:
        depth = 8
        if image.mode[0] == "I":
            depth = max(depth, int(np.asarray(image).max()).bit_length())
        if image.format != "PNG" and image.getexif().get(ExifTags.Base.Orientation) in SIDEWAYS:
            return (image.width, image.height), depth
        return (image.height, image.width), depth


def _read(paths: list[Path], size: Size, depth: int) -> np.ndarray:
    """Return the files' pixels: of a deep grey file, the top 8 of `depth` bits."""

    def convert(place: int) -> np.ndarray:
        with naming_errors(paths[place]), Image.open(paths[place]) as stored:
            image = upright(stored, size)
            if image.mode[0] == "I":
                image = Image.fromarray((np.asarray(image) >> (depth - 8)).clip(0, WHITE).astype(np.uint8))
            return convert_bytes(image, size)

    return gather(convert, (len(paths), *size, 3), np.uint8)
