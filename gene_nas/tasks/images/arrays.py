"""Images and labels as arrays, from an .npz file or from memory."""

import re
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

from gene_nas.errors import UserError
from gene_nas.tasks.images.image_set import WHITE, ImageSet, held_out_set, training_set
from gene_nas.tasks.images.layout import SPLIT_WORDS
from gene_nas.tasks.images.pixel_range import Range, conventional_range, find_pixel_range, typical_range
from gene_nas.tasks.images.pixels import Size, common_size, convert_bytes, convert_values, gather, scaled

Pair = tuple[np.ndarray, np.ndarray]

_INPUT_NAMES = ("images", "x", "data", "imgs", "inputs", "arr0", "features")
_TARGET_NAMES = ("labels", "y", "targets", "target", "label", "arr1")
_SCALE_RATIO = 10  # by which the ranges of two splits may differ


def read_npz(path: Path) -> dict[str, Pair]:
    """Read the inputs and the targets of an .npz file as they are stored, whether or not they are images.

    Returns:
        The pair under "train", and under "validation" and "test" if the file has both arrays of such a split.

    Raises:
        UserError: If the file is damaged, holds Python objects, or has no pair of arrays to train on.
    """
    return {kind: pair for kind, (pair, _) in _read_splits(path, *SPLIT_WORDS).items()}


def load_npz(path: Path, longest: int | None, eight_bit: bool) -> ImageSet:
    """Load the training images of an .npz file."""
    return from_arrays(*_read_splits(path, "train")["train"][0], longest, eight_bit, str(path))


def from_arrays(images: np.ndarray, labels: np.ndarray, longest: int | None, eight_bit: bool, source: str) -> ImageSet:
    """Make a training set of images and labels. Raises `UserError`, naming `source`, if they are not that."""
    images, labels = _checked(images, labels, source)
    if not eight_bit:
        require_labelled(labels, source)
    low, high, whole = float(images.min()), float(images.max()), _is_whole(images)
    pixel_range = (0, WHITE) if images.dtype == np.uint8 else conventional_range(low, high, whole)
    as_bytes = eight_bit or (whole and low >= 0 and high <= WHITE)
    size = common_size([images.shape[1:3]] * len(images), longest, np.uint8 if as_bytes else np.float32)
    if not as_bytes:
        pixel_range = find_pixel_range(images[..., :3].__getitem__, len(images), source)
    converted = _as_bytes(images, size, pixel_range) if as_bytes else _as_floats(images, size, pixel_range, source)
    return training_set(converted, labels, pixel_range, source)


def load_npz_split(path: Path, data: ImageSet, kind: str, eight_bit: bool) -> tuple[ImageSet, str] | None:
    """Load an .npz file's split of that kind like `data`. One whose labels are all -1 is unlabelled, and no split."""
    splits = _read_splits(path, "train", kind)
    if kind not in splits:
        return None
    (pair, name), (training_images, training_labels) = splits[kind], splits["train"][0]
    source = f"the {name} set of {path}"
    images, labels = _checked(*pair, source)
    if labels.dtype.kind in "if" and "-1" not in data.class_names:
        if (labels == -1).all():
            return None
        require_labelled(labels, source)
    if (labels.dtype.kind in "SU") != (training_labels.dtype.kind in "SU"):
        raise UserError(f"{source} cannot be used: its labels are {labels.dtype}, the others {training_labels.dtype}")
    _require_alike(images, _channels_last(training_images, str(path)), source)
    size, (black, white) = data.image_size(), data.pixel_range
    fits_bytes = data.images.dtype == np.uint8 and _is_whole(images) and black <= images.min() <= images.max() <= white
    if eight_bit or fits_bytes:
        return held_out_set(_as_bytes(images, size, data.pixel_range), labels, data, source), name
    return held_out_set(_as_floats(images, size, data.pixel_range, source), labels, data, source), name


def _read_splits(path: Path, *kinds: str) -> dict[str, tuple[Pair, str]]:
    """Return those of the splits `kinds` that the file has, each with the word that its arrays' names have for it."""
    if not zipfile.is_zipfile(path):
        raise UserError(f"{path} is not a whole .npz file: give one that numpy.savez wrote, or a folder of classes")
    splits = {}
    try:
        with np.load(path, allow_pickle=False) as file:
            for kind, (names, word) in _name_splits(file.files).items():
                if kind in kinds:
                    inputs, targets = (np.asarray(file[name]) for name in names)
                    if targets.ndim > inputs.ndim and not re.search("(?i)^y|y$|label|target", names[1]):
                        inputs, targets = targets, inputs
                    splits[kind] = (inputs, targets), word
    except Exception as error:  # a damaged archive can raise nearly anything
        advice = ": save inputs of one size, and labels as numbers or strings" if "allow_pickle" in str(error) else ""
        raise UserError(f"{path} cannot be read ({error}){advice}") from error
    return splits


def _name_splits(names: list[str]) -> dict[str, tuple[list[str], str]]:
    """Return the names of each split's inputs and targets, and the word for the split that they begin or end with."""
    plain = {re.sub(r"[\W_]", "", name.lower()): name for name in names}
    splits = {}
    for kind, words in SPLIT_WORDS.items():
        for word in (*sorted(words, key=len), *([""] if kind == "train" else [])):
            forms = [
                [plain[form] for stem in stems for form in (stem + word, word + stem) if form in plain]
                for stems in (_INPUT_NAMES, _TARGET_NAMES)
            ]
            worded = [name for name in names if word and word in re.split(r"[\W_]", name.lower())]
            if all(forms) or (kind != "train" and len(worded) == 2):
                splits[kind] = ([form[0] for form in forms] if all(forms) else _inputs_first(worded)), word
                break
    if "train" in splits:
        return splits
    if len(names) != 2:
        held = ", ".join(names if len(names) <= 8 else [*names[:8], "..."]) or "none"
        raise ValueError(f"it needs the arrays x and y, or images and labels, and has {held}")
    return {"train": (_inputs_first(names), "")}


def _inputs_first(names: list[str]) -> list[str]:
    return sorted(names, key=lambda name: not {*re.split(r"[\W_]", name.lower())}.isdisjoint(_TARGET_NAMES))


def _checked(images: np.ndarray, labels: np.ndarray, source: str) -> Pair:
    """Return finite images with their channels last, and one label for each."""
    images, labels = _channels_last(images, source), _class_labels(labels, source)
    if len(images) != len(labels):
        raise UserError(f"{source} has {len(images):,} images and {len(labels):,} labels")
    if images.dtype.kind not in "biuf":
        raise UserError(f"the images of {source} are of the type {images.dtype}, not numbers")
    if not np.isfinite([images.min(), images.max()]).all():
        place = next(place for place, image in enumerate(images) if not np.isfinite(image).all())
        value = "NaN" if np.isnan(images[place]).any() else "infinite"
        raise UserError(f"image {place} of {source} has a pixel that is {value}: give it a number, or remove the image")
    return images, labels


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


def _class_labels(labels: np.ndarray, source: str) -> np.ndarray:
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        labels = labels.argmax(1)
    if labels.ndim != 1:
        raise UserError(f"the labels of {source} have the shape {labels.shape}: give each image one class, or one-hot")
    if labels.dtype.kind == "f" and len(odd := np.flatnonzero(~np.isfinite(labels) | (labels != labels.round()))):
        value = "NaN" if np.isnan(labels[odd[0]]) else labels[odd[0]]
        raise UserError(f"label {odd[0]} of {source} is {value}: a class is a whole number or a string")
    return labels


def require_labelled(labels: np.ndarray, source: str) -> None:
    """Refuse negative labels, which usually mark unlabelled images. -1 and +1 alone are the usual two classes."""
    if labels.dtype.kind in "SU":
        names = {each.decode(errors="replace") if isinstance(each, bytes) else each for each in labels.tolist()}
        if (gaps := names & {"", "nan", "-1"}) and not names <= {"-1", "1", "+1"}:
            raise UserError(
                f"some labels of {source} are {min(gaps)!r}, which usually means unlabelled: "
                "remove those samples, or give the class another name"
            )
    if labels.dtype.kind in "if" and (negative := labels < 0).any() and set(np.unique(labels)) != {-1, 1}:
        raise UserError(
            f"{negative.sum():,} of the labels of {source} are negative, such as {labels[negative][0]:g}, which "
            "usually means unlabelled: remove those samples, or number the classes from 0 if it is a class"
        )


def _require_alike(images: np.ndarray, training: np.ndarray, source: str) -> None:
    if images.shape[1:] != training.shape[1:]:
        shapes = f"its images have the shape {images.shape[1:]}, and the others {training.shape[1:]}"
        raise UserError(f"{source} cannot be used: {shapes}")
    ranges = [typical_range(each.__getitem__, len(each)) for each in (images, training)]
    narrow, wide = sorted(high - low for low, high in ranges)
    if narrow and wide > _SCALE_RATIO * narrow:
        theirs, ours = (f"{low:g} to {high:g}" for low, high in ranges)
        raise UserError(f"{source} cannot be used: its pixels are on another scale, {theirs} against {ours}")


def _is_whole(images: np.ndarray) -> bool:
    return images.dtype.kind != "f" or not any((image % 1).any() for image in images)


def _as_bytes(images: np.ndarray, size: Size, pixel_range: Range) -> np.ndarray:
    pixels = images
    if images.dtype != np.uint8 or pixel_range != (0, WHITE):
        pixels = gather(lambda place: np.rint(scaled(images[place], pixel_range)).clip(0, WHITE), images.shape, "u1")
    if size == images.shape[1:3] and images.shape[-1] != 4:
        return pixels
    planes = pixels[..., 0] if pixels.shape[-1] == 1 else pixels
    return gather(lambda place: convert_bytes(Image.fromarray(planes[place]), size), (len(images), *size, 3), np.uint8)


def _as_floats(images: np.ndarray, size: Size, pixel_range: Range, source: str) -> np.ndarray:
    opacity = images[..., 3:]
    if opacity.min(initial=0) < 0:
        raise UserError(f"the fourth channel of {source} is negative, so it is no opacity: give 1 or 3 channels")
    opaque, shape = float(opacity.max(initial=0)) or 1.0, (len(images), *size, min(images.shape[-1], 3))
    return gather(lambda place: convert_values(images[place], size, pixel_range, opaque), shape, np.float32)
