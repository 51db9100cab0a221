"""Which folders are classes, and which are the training, validation and test splits."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gene_nas.errors import UserError
from gene_nas.tasks.images.files import SUFFIXES
from gene_nas.tasks.images.image_set import class_key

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
    training, held_out, others = _by_kind(folders)
    if len(training) == 1 and holds_classes(training[0]):
        if others and not held_out:
            raise _ambiguous(root, folders, training[0])
        if sum(_has_classes_of(folder, training[0]) for folder in others) > 1:
            raise _ambiguous(root, folders, training[0])
        splits = [_split("train", training[0], beside=others)]
        return splits + [_split(str(_kind(folder.name)), folder) for folder in held_out if holds_classes(folder)]
    if len(folders) == 1 and holds_classes(folders[0]):  # as unpacking an archive leaves it
        return find_splits(folders[0])
    if training and held_out and not others:
        raise UserError(
            f"{training[0]} is a split with no folders of classes: "
            f"sort its images into one for each class, as in {training[0] / 'cat' / '1.png'}"
        )
    inner = {folder: _image_folders(folder) for folder in folders}
    if splits := _splits_within_classes(inner):
        return splits
    _require_classes(root, inner, held_out)
    return [classes_in(root, "train", root.name)]


def classes_in(root: Path, kind: str, name: str) -> Split:
    """Return the split whose classes are the subfolders of `root`."""
    classes = {folder.name: folder for folder in _image_folders(root)}
    return Split(kind, name, classes, tuple(entry for entry in _entries(root) if entry.name not in classes))


def holds_classes(folder: Path) -> bool:
    """Say whether a folder has more folders of images than images of its own."""
    return len(_image_folders(folder)) > sum(map(is_image, _entries(folder)))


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


def _by_kind(folders: list[Path]) -> tuple[list[Path], list[Path], list[Path]]:
    """Return the folders that are named as training splits, those named as held-out splits, and the others."""
    training = [folder for folder in folders if _kind(folder.name) == "train"]
    held_out = [folder for folder in folders if _kind(folder.name) in ("validation", "test")]
    if len(training) > 1 or not held_out:  # such as freight_train, which is a class
        training = [folder for folder in training if folder.name.lower() in SPLIT_WORDS["train"]]
    others = [folder for folder in folders if folder not in training + held_out]
    return training, held_out, others


def _require_classes(root: Path, inner: dict[Path, list[Path]], held_out: list[Path]) -> None:
    """Refuse folders that could as well be splits as classes. `inner` has the subfolders of each."""
    folders = list(inner)
    nested = [folder for folder in folders if holds_classes(folder)]
    has_test_folder = any(folder.name.lower() in _HELD_OUT_WORDS for folder in folders)
    if _repeats_classes(inner) or (has_test_folder and nested):
        raise _ambiguous(root, folders, next(folder for folder in (*nested, *folders) if inner[folder]))
    kinds = {_kind(folder.name) for folder in folders}
    all_are_splits = held_out and "train" in kinds and None not in kinds
    if has_test_folder or all_are_splits:
        raise UserError(
            f"{held_out[0]} is named like a split, and would be learned as a class. If it is a split, arrange the "
            f"images as in {root / 'train' / 'cat' / '1.png'} and {root / 'test' / 'cat' / '2.png'}. "
            f"If it is a class, move all the classes into a new folder {root / 'training'}"
        )


def _repeats_classes(inner: dict[Path, list[Path]]) -> bool:
    """Say whether two names each recur among the folders and their subfolders, as the classes of splits do."""
    if not any(inner.values()):
        return False
    counts: Counter[str] = Counter()
    for folder, below in inner.items():
        counts.update(class_key(each.name).lower() for each in below)
        if class_key(folder.name) not in _class_keys(below):  # cat/cat is one class
            counts[class_key(folder.name).lower()] += 1
    return sum(count > 1 for count in counts.values()) > 1


def _has_classes_of(folder: Path, training: Path) -> bool:
    """Say whether a folder whose name speaks of no split has the same subfolders as the training split."""
    if _kind(folder.name):
        return False
    return _class_keys(_image_folders(folder)) == _class_keys(_image_folders(training))


def _class_keys(folders: list[Path]) -> set[str]:
    return {class_key(folder.name) for folder in folders}


def _kind(name: str) -> str | None:
    """Return the kind of split that a name such as `Training_Set`, `seg_test` or `val2017` speaks of, if just one."""
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    stems = {re.sub("(data)?(set)?$", "", word) for word in words}
    kinds = [kind for kind, usual in SPLIT_WORDS.items() if stems.intersection(usual)]
    return kinds[0] if len(kinds) == 1 else None


def _split(kind: str, folder: Path, beside: list[Path] | None = None) -> Split:
    """Return the split in `folder`, whose classes may lie a level deeper, as in `test_set/test_set/cat`."""
    root = folder
    while len(inner := _image_folders(root)) == 1 and holds_classes(inner[0]):
        root = inner[0]
    split = classes_in(root, kind, folder.name)
    return split._replace(skipped=(*split.skipped, *(beside or ())))


def _splits_within_classes(inner: dict[Path, list[Path]]) -> list[Split]:
    """Return the splits of the layout `CLASS/SPLIT/`, or none if the subfolders of each class are something else."""
    splits: dict[str, Split] = {}
    for folder, below in inner.items():
        kinds = [_kind(each.name) for each in below]
        if None in kinds or kinds.count("train") != 1 or not holds_classes(folder):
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
