"""Images and labels as arrays, from an .npz file or from memory."""

import re
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from gene_nas.errors import UserError
from gene_nas.tasks.images.image_set import ImageSet
from gene_nas.tasks.images.pictures import Size, common_size, gather, normalised_set

_IMAGE_NAMES = ("images", "x", "data", "imgs", "inputs", "arr0")
_LABEL_NAMES = ("labels", "y", "targets", "target", "label", "arr1")
_WHITE = 255


def load_npz(path: Path, longest: int | None) -> ImageSet:
    if not zipfile.is_zipfile(path):
        raise UserError(f"{path} is not a whole .npz file: give one that numpy.savez wrote, or a folder of classes")
    try:
        with np.load(path, allow_pickle=False) as file:
            if not (names := _array_names(file.files)):
                raise ValueError(f"it needs the arrays images and labels, and has {_some(file.files)}")
            images, labels = (np.asarray(file[name]) for name in names)
    except Exception as error:  # a damaged archive can raise nearly anything
        advice = ": save images of one size, and labels as numbers or strings" if "allow_pickle" in str(error) else ""
        raise UserError(f"{path} cannot be read ({error}){advice}") from error
    return from_arrays(*sorted((images, labels), key=lambda array: -array.ndim), longest=longest, source=str(path))


def from_arrays(images: np.ndarray, labels: np.ndarray, *, longest: int | None, source: str) -> ImageSet:
    images, labels = _channels_last(images, source), _class_labels(labels, source)
    if len(images) != len(labels):
        raise UserError(f"{source} has {len(images):,} images and {len(labels):,} labels")
    pixel_range = _pixel_range(images, source)
    size = common_size([(images.shape[2], images.shape[1])] * len(images), longest)
    return replace(normalised_set(_as_bytes(images, pixel_range, size), labels, source), pixel_range=pixel_range)


def like(data: ImageSet, images: np.ndarray, source: str) -> np.ndarray:
    """More images of the kind that `data` was made from, converted as those were."""
    images, (height, width) = _channels_last(images, source), data.image_size()
    _pixel_range(images, source)  # they must be finite numbers
    return _as_bytes(images, data.pixel_range, (width, height))


def _array_names(names: list[str]) -> list[str] | None:
    """The usual names, with `train` before or after them or without it; or the only two that there are."""
    plain = {re.sub(r"[\W_]", "", name.lower()): name for name in names}
    for form in ("{}train", "train{}", "{}"):
        found = [
            next((plain[form.format(name)] for name in usual if form.format(name) in plain), "")
            for usual in (_IMAGE_NAMES, _LABEL_NAMES)
        ]
        if all(found):
            return found
    return names if len(names) == 2 else None


def _some(names: list[str]) -> str:
    return ", ".join(names[:8]) + ", ..." * (len(names) > 8) or "none"


def _channels_last(images: np.ndarray, source: str) -> np.ndarray:
    if images.size and images.ndim == 3:
        return images[..., None]
    if images.size and images.ndim == 4:
        for counts in ((1, 3), (4,)):
            for axis in (3, 1):
                if images.shape[axis] in counts:
                    return np.moveaxis(images, axis, 3)
    raise UserError(
        f"the images of {source} have the shape {images.shape}: give (count, height, width), "
        "or that with 1, 3 or 4 channels last or after the count"
    )


def _pixel_range(images: np.ndarray, source: str) -> tuple[float, float]:
    """Bytes stay as they are, and 0 to 1 is black to white. Any other range is stretched to that."""
    if images.dtype == np.uint8:
        return 0, _WHITE
    if images.dtype.kind not in "biuf":
        raise UserError(f"the images of {source} are of the type {images.dtype}, not numbers")
    low, high = float(images.min()), float(images.max())
    if not np.isfinite([low, high]).all():
        first = next(place for place, image in enumerate(images) if not np.isfinite(image).all())
        raise UserError(f"image {first} of {source} has a value that is not finite")
    if low >= 0 and high <= 1:
        return 0, 1
    if low >= 0 and high <= _WHITE and not any((image % 1).any() for image in images):
        return 0, _WHITE
    return low, high


def _as_bytes(images: np.ndarray, pixel_range: tuple[float, float], size: Size) -> np.ndarray:
    pixels, (low, high) = images, pixel_range
    if images.dtype != np.uint8 or pixel_range != (0, _WHITE):
        pixels = np.empty(images.shape, np.uint8)
        for place, image in enumerate(images):
            pixels[place] = np.rint((image.astype(float) - low) * (_WHITE / (high - low or 1))).clip(0, _WHITE)
    if size == (images.shape[2], images.shape[1]) and pixels.shape[-1] != 4:
        return pixels
    planes = pixels[..., 0] if pixels.shape[-1] == 1 else pixels
    return gather(lambda place: Image.fromarray(planes[place]), len(planes), size)


def _class_labels(labels: np.ndarray, source: str) -> np.ndarray:
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        labels = labels.argmax(1)
    if labels.ndim != 1:
        raise UserError(f"the labels of {source} have the shape {labels.shape}: give each image one class, or one-hot")
    if labels.dtype.kind == "f" and len(odd := np.flatnonzero(~np.isfinite(labels) | (labels != labels.round()))):
        raise UserError(f"label {odd[0]} of {source} is {labels[odd[0]]}: a class is a whole number or a string")
    return labels
