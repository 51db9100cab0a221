"""Images and labels as arrays, from an .npz file or from memory."""

from pathlib import Path

import numpy as np

from gene_nas.errors import UserError
from gene_nas.tasks.images.image_set import WHITE, ImageSet, held_out_set, label_name, training_set
from gene_nas.tasks.images.npz import read_splits
from gene_nas.tasks.images.pixel_range import Range, conventional_range, find_pixel_range, typical_range
from gene_nas.tasks.images.pixels import Size, as_bytes, as_floats, common_size, full_opacity

IMAGE_SHAPES = "(count, height, width), or that with 1, 3 or 4 channels last or after the count"

_SCALE_RATIO = 10  # by which the ranges of two splits may differ


def load_npz(path: Path, longest: int | None) -> ImageSet:
    """Load the training images of an .npz file."""
    training = read_splits(path, "train")["train"]
    return from_arrays(training.inputs, training.targets, longest, str(path))


def from_arrays(images: np.ndarray, labels: np.ndarray, longest: int | None, source: str) -> ImageSet:
    """Make a training set of images and labels. Raises `UserError`, naming `source`, if they are not that."""
    images, labels = checked_pair(images, labels, source)
    require_labelled(labels, source)
    sizes = [images.shape[1:3]] * len(images)
    if _are_whole_within(images, (0, WHITE)):
        pixel_range = full_range(images)
        converted = as_bytes(images, common_size(sizes, longest, np.uint8), pixel_range)
    else:
        size = common_size(sizes, longest, np.float32)
        pixel_range = find_pixel_range(images[..., :3].__getitem__, len(images), source)
        converted = _as_floats(images, size, pixel_range, source)
    return training_set(converted, labels, pixel_range, source)


def load_npz_split(path: Path, data: ImageSet, kind: str) -> tuple[ImageSet, str] | None:
    """Load an .npz file's split of that kind like `data`. One whose labels are all -1 is unlabelled, and no split."""
    splits = read_splits(path, "train", kind)
    if kind not in splits:
        return None
    training = splits["train"]
    split = splits[kind]
    source = f"the {split.name} set of {path}"
    images, labels = checked_pair(split.inputs, split.targets, source)
    if labels.dtype.kind in "if" and "-1" not in data.class_names:
        if (labels == -1).all():
            return None
        require_labelled(labels, source)
    if _is_text(labels) != _is_text(training.targets):
        raise UserError(f"{source} cannot be used: its labels are {labels.dtype}, the others {training.targets.dtype}")
    _require_alike(images, channels_last(training.inputs, str(path)), source)
    if data.images.dtype == np.uint8 and _are_whole_within(images, data.pixel_range):
        converted = as_bytes(images, data.image_size(), data.pixel_range)
    else:
        converted = _as_floats(images, data.image_size(), data.pixel_range, source)
    return held_out_set(converted, labels, data, source), split.name


def checked_pair(images: np.ndarray, labels: np.ndarray, source: str) -> tuple[np.ndarray, np.ndarray]:
    """Return finite images with their channels last, and one label for each. Raises `UserError` for other arrays."""
    images = channels_last(images, source)
    labels = _class_labels(labels, source)
    if len(images) != len(labels):
        raise UserError(f"{source} has {len(images):,} images and {len(labels):,} labels")
    if images.dtype.kind not in "biuf":
        raise UserError(f"the images of {source} are of the type {images.dtype}, not numbers")
    if not np.isfinite([images.min(), images.max()]).all():
        place = next(place for place, image in enumerate(images) if not np.isfinite(image).all())
        value = "NaN" if np.isnan(images[place]).any() else "infinite"
        raise UserError(f"image {place} of {source} has a pixel that is {value}: give it a number, or remove the image")
    return images, labels


def channel_axis(shape: tuple[int, ...]) -> int | None:
    """Return the axis that holds the channels of an array of four dimensions, or None if none can."""
    for counts in ((1, 3), (4,)):  # 4 is as likely to be a side
        for axis in (3, 1):
            if shape[axis] in counts:
                return axis
    return None


def channels_last(images: np.ndarray, source: str) -> np.ndarray:
    """Return images as (count, height, width, channels). Raises `UserError` unless they have one of `IMAGE_SHAPES`."""
    if images.size and images.ndim == 3:
        return images[..., None]
    if images.size and images.ndim == 4 and (axis := channel_axis(images.shape)):
        return np.moveaxis(images, axis, 3)
    raise UserError(f"the images of {source} have the shape {images.shape}: give {IMAGE_SHAPES}")


def full_range(images: np.ndarray) -> Range:
    """Return values of black and white between which all the pixels lie."""
    if images.dtype == np.uint8:
        return 0, WHITE
    return conventional_range(float(images.min()), float(images.max()), _are_whole(images))


def require_labelled(labels: np.ndarray, source: str) -> None:
    """Refuse negative labels, which usually mark unlabelled images. -1 and +1 alone are the usual two classes."""
    if _is_text(labels):
        names = set(map(label_name, labels.tolist()))
        gaps = names & {"", "nan", "-1"}
        if gaps and not names <= {"-1", "1", "+1"}:
            raise UserError(
                f"some labels of {source} are {min(gaps)!r}, which usually means unlabelled: "
                "remove those samples, or give the class another name"
            )
    if labels.dtype.kind in "if":
        negative = labels[labels < 0]
        if len(negative) and set(np.unique(labels)) != {-1, 1}:
            raise UserError(
                f"{len(negative):,} of the labels of {source} are negative, such as {negative[0]:g}, which "
                "usually means unlabelled: remove those samples, or number the classes from 0 if it is a class"
            )


def _class_labels(labels: np.ndarray, source: str) -> np.ndarray:
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        labels = labels.argmax(1)
    if labels.ndim != 1:
        raise UserError(f"the labels of {source} have the shape {labels.shape}: give each image one class, or one-hot")
    if labels.dtype.kind == "f":
        odd = np.flatnonzero(~np.isfinite(labels) | (labels != labels.round()))
        if len(odd):
            value = "NaN" if np.isnan(labels[odd[0]]) else labels[odd[0]]
            raise UserError(f"label {odd[0]} of {source} is {value}: a class is a whole number or a string")
    return labels


def _require_alike(images: np.ndarray, training: np.ndarray, source: str) -> None:
    if images.shape[1:] != training.shape[1:]:
        shapes = f"its images have the shape {images.shape[1:]}, and the others {training.shape[1:]}"
        raise UserError(f"{source} cannot be used: {shapes}")
    ranges = [typical_range(each.__getitem__, len(each)) for each in (images, training)]
    narrow, wide = sorted(high - low for low, high in ranges)
    if narrow and wide > _SCALE_RATIO * narrow:
        theirs, ours = (f"{low:g} to {high:g}" for low, high in ranges)
        raise UserError(f"{source} cannot be used: its pixels are on another scale, {theirs} against {ours}")


def _is_text(labels: np.ndarray) -> bool:
    return labels.dtype.kind in "SU"


def _are_whole(images: np.ndarray) -> bool:
    return images.dtype.kind != "f" or not any((image % 1).any() for image in images)


def _are_whole_within(images: np.ndarray, limits: Range) -> bool:
    low, high = limits
    return low <= float(images.min()) and float(images.max()) <= high and _are_whole(images)


def _as_floats(images: np.ndarray, size: Size, pixel_range: Range, source: str) -> np.ndarray:
    if images[..., 3:].min(initial=0) < 0:
        raise UserError(f"the fourth channel of {source} is negative, so it is no opacity: give 1 or 3 channels")
    return as_floats(images, size, pixel_range, full_opacity(images))
