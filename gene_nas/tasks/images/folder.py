"""Labelled images from a folder of classes, and unlabelled ones from any files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gene_nas.errors import UserError
from gene_nas.tasks.images.files import files_range, pixel_type, read_files, read_header
from gene_nas.tasks.images.image_set import ImageSet, class_key, held_out_set, training_set
from gene_nas.tasks.images.layout import Split, files_below, find_splits, is_image
from gene_nas.tasks.images.pixel_range import Range
from gene_nas.tasks.images.pixels import Size, common_size


def load_folder(root: Path, longest: int | None) -> ImageSet:
    """Load the training images of a folder, with classes and files in the order of their names."""
    paths, labels, skipped = list_split(find_splits(root)[0])
    if not paths:
        raise UserError(f"{root} has no folders of images: it needs one for each class, as in {root / 'cat' / '1.png'}")
    headers = [read_header(path) for path in paths]
    size = common_size([header.size for header in headers], longest, pixel_type(headers))
    pixel_range = files_range(headers, str(root))
    images = read_files(headers, size, pixel_range)
    return replace(training_set(images, labels, pixel_range, str(root)), skipped=skipped)


def load_folder_split(root: Path, data: ImageSet, kind: str) -> tuple[ImageSet, str] | None:
    """Load a folder's split of that kind like `data`. Unlabelled images, as competitions give, are no split."""
    for split in sorted(find_splits(root), key=lambda split: len(split.name)):  # test comes before test_extra
        if split.kind == kind and _is_labelled(split, data):
            paths, labels, skipped = list_split(split)
            images = read_images(paths, data.image_size(), data.pixel_range)
            held_out = held_out_set(images, labels, data, str(root / split.name))
            return replace(held_out, skipped=skipped), split.name.lower()
    return None


def image_files(paths: Sequence[Path]) -> list[Path]:
    """List image files in the order given, with each folder replaced by the images below it in sorted order.

    Raises `UserError` if a path does not exist, or is a folder with no image.
    """
    files = []
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist")
        images = list(filter(is_image, files_below(path))) if path.is_dir() else [path]
        if not images:
            raise UserError(f"the folder {path} has no images")
        files += images
    return files


def read_images(files: Sequence[Path], size: Size, pixel_range: Range) -> np.ndarray:
    """Read image files exactly as training images are read.

    Args:
        files: The files, such as `image_files` lists.
        size: The height and the width to which each is stretched.
        pixel_range: Black and white in files of more than 8 bits, as the training set has them.

    Returns:
        An array of shape (count, height, width, 3), in which 0 is black and 255 is white. It is uint8, or float32 if
        any file has more than 8 bits.

    Raises:
        UserError: If a file cannot be read, or its pixels are on another scale.
    """
    return read_files([read_header(path) for path in files], (size[0], size[1]), pixel_range)


def list_split(split: Split) -> tuple[list[Path], np.ndarray, tuple[str, ...]]:
    """Return a split's images, their class names, and the other files and folders."""
    paths = []
    labels = []
    skipped = list(split.skipped)
    for name, folder in split.classes.items():
        for path in files_below(folder):
            if is_image(path):
                paths.append(path)
                labels.append(name)
            else:
                skipped.append(path)
    return paths, np.array(labels), tuple(map(str, sorted(skipped)))


def _is_labelled(split: Split, data: ImageSet) -> bool:
    """A lone folder that is named as no class, such as `test/images`, holds unlabelled images."""
    known = set(map(class_key, data.class_names))
    return len(split.classes) > 1 or any(class_key(name) in known for name in split.classes)
