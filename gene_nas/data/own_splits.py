"""What the user's own folder or .npz holds besides its training images: the classes' names, and perhaps a test set."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from gene_nas.data.arrays import _array_names, _class_labels, from_arrays
from gene_nas.data.folder import _entries, _is_training_split, load_folder
from gene_nas.data.images import ImageSet
from gene_nas.data.pictures import gather
from gene_nas.errors import UserError

_TEST_SPLITS = ("test", "testing", "val", "valid", "validation")  # the first that exists is taken


def class_names(source: Path, data: ImageSet) -> list[str]:
    """In the order of their numbers."""
    if source.is_dir():
        root = next(filter(_is_training_split, _entries(source)), source)
        skipped = {Path(each).absolute() for each in data.skipped}
        return sorted(each.name for each in _entries(root) if each.absolute() not in skipped)
    with np.load(source) as file:
        return _names(_pair(file, _array_names(file.files))[1], source)


def with_test_set(source: Path, data: ImageSet, longest: int | None) -> tuple[ImageSet, ImageSet, str] | None:
    """The training images, the test images, and what the source calls those."""
    return (_from_folder if source.is_dir() else _from_npz)(source, data, longest)


def _from_folder(root: Path, data: ImageSet, longest: int | None) -> tuple[ImageSet, ImageSet, str] | None:
    """A folder of unlabelled images, as competitions give, is no test set."""
    splits = {each.name.lower(): each for each in _entries(root) if each.is_dir()}
    labelled = (name for name in _TEST_SPLITS if name in splits and sum(map(Path.is_dir, _entries(splits[name]))) > 1)
    if not any(map(_is_training_split, splits.values())) or not (split := next(labelled, None)):
        return None
    test, names = load_folder(splits[split], longest), class_names(root, data)
    own_names = class_names(splits[split], test)
    _require_known(own_names, names, splits[split])
    images, (height, width) = test.images, data.image_size()
    if test.image_size() != (height, width):
        planes = images[..., 0] if test.grey else images
        images = gather(lambda place: Image.fromarray(planes[place]), len(planes), (width, height))
    labels = np.array([names.index(name) for name in own_names])[test.labels]
    return data, replace(data, images=images, labels=labels), split


def _from_npz(path: Path, data: ImageSet, longest: int | None) -> tuple[ImageSet, ImageSet, str] | None:
    """Both parts are converted together, so that their pixels get one scale."""
    with np.load(path) as file:
        for split in _TEST_SPLITS:
            as_training = {name.lower().replace(split, "train"): name for name in file.files if split in name.lower()}
            if (found := _array_names([*as_training])) and len(file.files) > len(found):
                break
        else:
            return None
        try:
            training, test = _pair(file, _array_names(file.files)), _pair(file, [as_training[name] for name in found])
            if len(test[0]) != len(test[1]) or not len(test[1]):
                raise ValueError(f"it has {len(test[0]):,} images and {len(test[1]):,} labels")
            for name, ours, theirs in zip(("images", "labels"), training, test, strict=True):
                if _kind(ours) != _kind(theirs):
                    raise ValueError(f"its {name} are {theirs.dtype}, and the training {name} {ours.dtype}")
            images, labels = (np.concatenate(parts) for parts in zip(training, test, strict=True))
        except Exception as error:  # a damaged archive can raise nearly anything
            raise UserError(f"the {split} set of {path} cannot be used ({error}): mend it or give --holdout") from error
    _require_known(_names(test[1], path), _names(training[1], path), f"the {split} set of {path}")
    both = from_arrays(images, labels, longest=longest, source=str(path))
    return both.part(slice(len(data))), both.part(slice(len(data), None)), split


def _pair(file: np.lib.npyio.NpzFile, names: list[str] | None) -> list[np.ndarray]:
    """The images, then the labels."""
    return sorted((file[name] for name in names or ()), key=lambda array: -array.ndim)


def _kind(array: np.ndarray) -> bool:
    """Fractions or whole numbers for images, and text or numbers for labels: mixed, they would be misread."""
    return array.dtype.kind in ("f" if array.ndim > 2 else "SU")


def _names(labels: np.ndarray, source: Path) -> list[str]:
    unique = np.unique(_class_labels(labels, str(source)))
    names = unique.astype(int) if unique.dtype.kind == "f" else unique
    return [name.decode(errors="replace") if isinstance(name, bytes) else str(name) for name in names.tolist()]


def _require_known(names: list[str], known: list[str], place: object) -> None:
    if unknown := sorted({*names} - {*known}):
        raise UserError(f"{place} has the class {unknown[0]!r}, and no training image has: remove it or give --holdout")
