"""What the user's own folder or .npz holds besides its training images: the classes' names, and perhaps a test set."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from gene_nas.errors import UserError
from gene_nas.tasks.images.arrays import _array_names, _class_labels, like
from gene_nas.tasks.images.folder import _entries, _is_training_split, load_folder
from gene_nas.tasks.images.image_set import ImageSet

_TEST_SPLITS = ("test", "testing", "val", "valid", "validation")  # the first that exists is taken
_COMPARED, _SCALE_RATIO = 1000, 10  # so many images of two sets, whose deviations may differ so much


def class_names(source: Path, data: ImageSet) -> list[str]:
    """In the order of their numbers."""
    if source.is_dir():
        root = next(filter(_is_training_split, _entries(source)), source)
        skipped = {Path(each).absolute() for each in data.skipped}
        return sorted(each.name for each in _entries(root) if each.absolute() not in skipped)
    with np.load(source) as file:
        return _names(_pair(file, _array_names(file.files))[1], source)


def find_test_set(source: Path, data: ImageSet) -> tuple[ImageSet, str] | None:
    """The test images, at the size and the scale of the training images, and what the source calls them."""
    return (_from_folder if source.is_dir() else _from_npz)(source, data)


def _from_folder(root: Path, data: ImageSet) -> tuple[ImageSet, str] | None:
    """A folder of unlabelled images, as competitions give, is no test set."""
    splits = {each.name.lower(): each for each in _entries(root) if each.is_dir()}
    labelled = (name for name in _TEST_SPLITS if name in splits and sum(map(Path.is_dir, _entries(splits[name]))) > 1)
    if not any(map(_is_training_split, splits.values())) or not (split := next(labelled, None)):
        return None
    test = load_folder(splits[split], None, like=data)
    labels = _numbers(class_names(splits[split], test), class_names(root, data), splits[split])[test.labels]
    return replace(data, images=test.images, labels=labels), split


def _from_npz(path: Path, data: ImageSet) -> tuple[ImageSet, str] | None:
    with np.load(path) as file:
        for split in _TEST_SPLITS:
            as_training = {name.lower().replace(split, "train"): name for name in file.files if split in name.lower()}
            if (found := _array_names([*as_training])) and len(file.files) > len(found):
                break
        else:
            return None
        try:
            training, test = _pair(file, _array_names(file.files)), _pair(file, [as_training[name] for name in found])
            _require_alike(training, test)
        except Exception as error:  # a damaged archive can raise nearly anything
            raise UserError(f"the {split} set of {path} cannot be used ({error}): mend it or give --holdout") from error
    place = f"the {split} set of {path}"
    own_numbers = np.unique(_class_labels(test[1], place), return_inverse=True)[1]
    labels = _numbers(_names(test[1], path), _names(training[1], path), place)[own_numbers]
    return replace(data, images=like(data, test[0], place), labels=labels), split


def _require_alike(training: list[np.ndarray], test: list[np.ndarray]) -> None:
    (images, labels), (test_images, test_labels) = training, test
    if len(test_images) != len(test_labels) or not len(test_labels):
        raise ValueError(f"it has {len(test_images):,} images and {len(test_labels):,} labels")
    if test_images.shape[1:] != images.shape[1:]:
        raise ValueError(f"its images have the shape {test_images.shape[1:]}, and the others {images.shape[1:]}")
    if (test_labels.dtype.kind in "SU") != (labels.dtype.kind in "SU"):
        raise ValueError(f"its labels are {test_labels.dtype}, and the training labels {labels.dtype}")
    ours, theirs = (each[:: len(each) // _COMPARED + 1].std(dtype=float) for each in (images, test_images))
    if max(ours, theirs) > _SCALE_RATIO * min(ours, theirs):
        raise ValueError(f"its pixels are on another scale: their deviation is {theirs:.3g}, against {ours:.3g}")


def _pair(file: np.lib.npyio.NpzFile, names: list[str] | None) -> list[np.ndarray]:
    """The images, then the labels."""
    return sorted((file[name] for name in names or ()), key=lambda array: -array.ndim)


def _names(labels: np.ndarray, source: Path) -> list[str]:
    unique = np.unique(_class_labels(labels, str(source)))
    names = unique.astype(int) if unique.dtype.kind == "f" else unique
    return [name.decode(errors="replace") if isinstance(name, bytes) else str(name) for name in names.tolist()]


def _numbers(names: list[str], known: list[str], place: object) -> np.ndarray:
    if unknown := sorted({*names} - {*known}):
        raise UserError(f"{place} has the class {unknown[0]!r}, and no training image has: remove it or give --holdout")
    return np.array([known.index(name) for name in names])
