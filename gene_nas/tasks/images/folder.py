"""A folder with a folder of images for each class."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from gene_nas.errors import UserError
from gene_nas.tasks.images.image_set import ImageSet
from gene_nas.tasks.images.pictures import Size, common_size, gather, normalised_set

_SUFFIXES = {
    ".avif", ".bmp", ".gif", ".heic", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".pnm", ".ppm",
    ".tga", ".tif", ".tiff", ".webp",
}  # fmt: skip
_SYSTEM_NAMES = {"__macosx", "__pycache__", "@eadir", "thumbs.db", "desktop.ini"}
_TRAINING_SPLITS = ("train", "training")
_SIDEWAYS = (5, 6, 7, 8)  # of the EXIF orientations


def load_folder(root: Path, longest: int | None, like: ImageSet | None = None) -> ImageSet:
    """Classes and files are taken in the order of their names. If a folder `train` holds the classes, it is read.

    With `like`, the images get the size and the scale that it got.
    """
    root = next((each for each in _entries(root) if _is_training_split(each)), root)
    paths, labels, skipped = [], [], []
    for entry in _entries(root):
        files = list(_files(entry)) if entry.is_dir() else []
        found = [path for path in files if path.suffix.lower() in _SUFFIXES]
        skipped += sorted({*files} - {*found}) if found else [entry]
        paths += found
        labels += [entry.name] * len(found)
    if not paths:
        raise UserError(f"{root} has no folders of images: it needs one for each class, as in {root / 'cat' / '1.png'}")
    sizes, depths = zip(*map(_size_and_depth, paths), strict=True)
    if like:
        size, depth = like.image_size()[::-1], int(like.pixel_range[1]).bit_length()
    else:
        size, depth = common_size(sizes, longest), max(depths)
    images = gather(lambda place: _picture(paths[place], size, depth), len(paths), size)
    data = normalised_set(images, np.array(labels), str(root))
    return replace(data, pixel_range=(0, 2**depth - 1), skipped=tuple(map(str, skipped)))


def _entries(folder: Path) -> list[Path]:
    return sorted(each for each in folder.iterdir() if each.name[0] != "." and each.name.lower() not in _SYSTEM_NAMES)


def _is_training_split(path: Path) -> bool:
    """As opposed to a class of railway pictures."""
    if path.name.lower() not in _TRAINING_SPLITS or not path.is_dir():
        return False
    entries = _entries(path)
    return sum(each.is_dir() for each in entries) > sum(each.suffix.lower() in _SUFFIXES for each in entries)


def _files(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    if (real := folder.resolve()) not in above:  # a link may lead back
        for entry in _entries(folder):
            yield from _files(entry, (*above, real)) if entry.is_dir() else [entry]


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except Exception as error:  # a damaged file can raise nearly anything
        raise UserError(f"the image {path} cannot be read ({error}): replace or remove it") from error


def _size_and_depth(path: Path) -> tuple[Size, int]:
    """The depth is the bits in use: a camera may fill only 12 of a file's 16."""
    with _opened(path) as image:
        depth = 8
        if image.mode[0] in "IF":
            if image.mode == "F" or (pixels := np.asarray(image)).min() < 0:
                raise ValueError("its pixels are fractions or negative, which only an .npz may hold")
            depth = max(depth, int(pixels.max()).bit_length())
        sideways = image.format != "PNG" and image.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS
        return ((image.height, image.width) if sideways else image.size), depth


def _picture(path: Path, size: Size, depth: int) -> Image.Image:
    with _opened(path) as image:
        image.draft(None, (max(size), max(size)))  # a large JPEG decodes at a fraction of its size
        upright = ImageOps.exif_transpose(image)
        if upright.mode[0] != "I":
            return upright
        return Image.fromarray((np.asarray(upright) >> (depth - 8)).clip(0, 255).astype(np.uint8))
