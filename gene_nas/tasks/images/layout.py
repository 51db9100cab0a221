"""Which folders are classes, and which are the training, validation and test splits."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gene_nas.errors import UserError
from gene_nas.tasks.images.files import SUFFIXES

SPLIT_WORDS = {
    "train": ("training", "train"),
    "validation": ("validation", "valid", "val", "dev"),
    "test": ("testing", "test", "evaluation", "eval", "holdout"),
}
_HELD_OUT_WORDS = (*SPLIT_WORDS["validation"], *SPLIT_WORDS["test"])
_SYSTEM_NAMES = {"__macosx", "__pycache__", "@eadir", "thumbs.db", "desktop.ini"}


class Split(NamedTuple):
    """One split of a data set: its kind, the name that it has on disk, and the folder of each class."""

    kind: str
    name: str
    classes: dict[str, Path]
    skipped: tuple[Path, ...] = ()  # what lies beside the classes


def find_splits(root: Path) -> list[Split]:
    """Return the splits of a folder of images, the training split first.

    The images may lie in `CLASS/`, `SPLIT/CLASS/` or `CLASS/SPLIT/`. Raises `UserError` if the folders could as well be
    splits as classes.
    """
    folders = _image_folders(root)
    kinds = {folder: _kind(folder.name) for folder in folders}
    training = [folder for folder in folders if kinds[folder] == "train"]
    held_out = [folder for folder in folders if kinds[folder] in ("validation", "test")]
    if len(training) > 1 or not held_out:  # such as freight_train, which is a class
        training = [folder for folder in training if folder.name.lower() in SPLIT_WORDS["train"]]
    others = [folder for folder in folders if folder not in training + held_out]

    if len(training) == 1 and _holds_classes(training[0]):
        if (others and not held_out) or sum(_has_classes_of(each, training[0]) for each in others) > 1:
            raise _ambiguous(root, folders, training[0])
        splits = [_split("train", training[0], beside=others)]
        return splits + [_split(str(kinds[each]), each) for each in held_out if _holds_classes(each)]
    if len(folders) == 1 and _holds_classes(folders[0]):  # as unpacking an archive leaves it
        return find_splits(folders[0])
    if training and held_out and not others:
        raise UserError(
            f"{training[0]} is a split with no folders of classes: "
            f"sort its images into one for each class, as in {training[0] / 'cat' / '1.png'}"
        )

    inner = {folder: _image_folders(folder) for folder in folders}
    if splits := _splits_within_classes(inner):
        return splits
    repeats = Counter(each.name.lower() for below in inner.values() for each in below)
    names = Counter(folder.name.lower() for folder in folders if not (folder / folder.name).is_dir())  # not cat/cat
    shares_classes = sum(count > 1 for count in (repeats + names).values()) > 1
    nested = [folder for folder in folders if _holds_classes(folder)]
    has_test_folder = any(folder.name.lower() in _HELD_OUT_WORDS for folder in folders)
    if (shares_classes and repeats) or (has_test_folder and nested):
        raise _ambiguous(root, folders, next(folder for folder in (*nested, *folders) if inner[folder]))
    if has_test_folder or (held_out and all(kinds.values()) and "train" in kinds.values()):
        raise UserError(
            f"{held_out[0]} is named like a split, and would be learned as a class. If it is a split, arrange the "
            f"images as in {root / 'train' / 'cat' / '1.png'} and {root / 'test' / 'cat' / '2.png'}. "
            f"If it is a class, move all the classes into a new folder {root / 'training'}"
        )
    return [_classes_in(root, "train", root.name)]


def find_eight_bit_splits(root: Path) -> list[Split]:
    """Return the splits as runs of format 1 took them: by the name `train` alone."""
    folders = _image_folders(root)
    training = [each for each in folders if each.name.lower() in SPLIT_WORDS["train"] and _holds_classes(each)]
    if not training:
        return [_classes_in(root, "train", root.name)]
    held_out = [each for each in folders if re.fullmatch("test(ing)?|val(id|idation)?", each.name.lower())]
    return [_classes_in(each, str(_kind(each.name)), each.name) for each in (training[0], *held_out)]


def files_below(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield the files at any depth in the order of their names, without hidden and system files."""
    if (real := folder.resolve()) not in above:  # a link may lead back
        for entry in _entries(folder):
            yield from files_below(entry, (*above, real)) if entry.is_dir() else [entry]


def is_image(path: Path) -> bool:
    """Say whether a file is named as an image."""
    return path.suffix.lower() in SUFFIXES


def _entries(folder: Path) -> list[Path]:
    return sorted(each for each in folder.iterdir() if each.name[0] != "." and each.name.lower() not in _SYSTEM_NAMES)


def _image_folders(folder: Path) -> list[Path]:
    """Return the subfolders that have an image at some depth."""
    above = (folder.resolve(),)
    return [each for each in _entries(folder) if each.is_dir() and any(map(is_image, files_below(each, above)))]


def _holds_classes(folder: Path) -> bool:
    """Say whether a folder has more folders of images than images of its own."""
    return len(_image_folders(folder)) > sum(map(is_image, _entries(folder)))


def _has_classes_of(folder: Path, training: Path) -> bool:
    """Say whether a folder whose name speaks of no split has the same subfolders as the training split."""
    own, theirs = ({each.name for each in _image_folders(parent)} for parent in (folder, training))
    return _kind(folder.name) is None and own == theirs


def _kind(name: str) -> str | None:
    """Return the kind of split that a name such as `Training_Set`, `seg_test` or `val2017` speaks of, if just one."""
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    stems = {re.sub("(data)?(set)?$", "", word) for word in words}
    kinds = [kind for kind, usual in SPLIT_WORDS.items() if stems.intersection(usual)]
    return kinds[0] if len(kinds) == 1 else None


def _split(kind: str, folder: Path, beside: list[Path] | None = None) -> Split:
    """Return the split in `folder`, whose classes may lie a level deeper, as in `test_set/test_set/cat`."""
    root = folder
    while len(inner := _image_folders(root)) == 1 and _holds_classes(inner[0]):
        root = inner[0]
    split = _classes_in(root, kind, folder.name)
    return split._replace(skipped=(*split.skipped, *(beside or ())))


def _classes_in(root: Path, kind: str, name: str) -> Split:
    classes = {folder.name: folder for folder in _image_folders(root)}
    return Split(kind, name, classes, tuple(entry for entry in _entries(root) if entry.name not in classes))


def _splits_within_classes(inner: dict[Path, list[Path]]) -> list[Split]:
    """Return the splits of the layout `CLASS/SPLIT/`, or none if the subfolders of each class are something else."""
    splits: dict[str, Split] = {}
    for folder, below in inner.items():
        kinds = [_kind(each.name) for each in below]
        if None in kinds or kinds.count("train") != 1 or not _holds_classes(folder):
            return []
        for kind, each in zip(kinds, below, strict=True):
            key = "" if kind == "train" else each.name.lower()
            splits.setdefault(key, Split(str(kind), each.name, {})).classes[folder.name] = each
    return [splits[key] for key in sorted(splits)]


def _ambiguous(root: Path, folders: list[Path], example: Path) -> UserError:
    names = ", ".join(folder.name for folder in folders[:6])
    inner = ", ".join(folder.name for folder in _image_folders(example)[:6])
    return UserError(
        f"the folders {names} of {root} could be classes, or splits with the classes {inner}. "
        f"If they are splits, name them train, val and test, or give the training split alone, such as {example}. "
        f"If they are classes, move them all into a new folder {root / 'training'}"
    )
