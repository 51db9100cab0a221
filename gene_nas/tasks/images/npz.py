"""Which arrays of an .npz file are the inputs and the targets of its splits."""

import re
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gene_nas.errors import UserError
from gene_nas.tasks.images.layout import SPLIT_WORDS

_INPUT_NAMES = ("images", "x", "data", "imgs", "inputs", "arr0", "features")
_TARGET_NAMES = ("labels", "y", "targets", "target", "label", "arr1")
_MOST_NAMES_SHOWN = 8


class ArraySplit(NamedTuple):
    """One split's arrays as they are stored, and the word that their names have for it, such as "val"."""

    inputs: np.ndarray
    targets: np.ndarray
    name: str


def read_npz(path: Path) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Read the inputs and the targets of an .npz file as they are stored, whether or not they are images.

    Returns:
        The pair under "train", and under "validation" and "test" if the file has both arrays of such a split.

    Raises:
        UserError: If the file is damaged, holds Python objects, or has no pair of arrays to train on.
    """
    return {kind: (split.inputs, split.targets) for kind, split in read_splits(path, *SPLIT_WORDS).items()}


def read_splits(path: Path, *kinds: str) -> dict[str, ArraySplit]:
    """Return those of the splits `kinds` that the file has. Raises `UserError` as `read_npz` does."""
    if not zipfile.is_zipfile(path):
        raise UserError(f"{path} is not a whole .npz file: give one that numpy.savez wrote, or a folder of classes")
    try:
        with np.load(path, allow_pickle=False) as file:
            named = _name_splits(file.files)
            return {kind: _read_split(file, *named[kind]) for kind in named if kind in kinds}
    except Exception as error:  # a damaged archive can raise nearly anything
        advice = ": save inputs of one size, and labels as numbers or strings" if "allow_pickle" in str(error) else ""
        raise UserError(f"{path} cannot be read ({error}){advice}") from error


def _read_split(file: np.lib.npyio.NpzFile, names: list[str], word: str) -> ArraySplit:
    """The array of more dimensions is the inputs, unless its name says that it is the targets."""
    first, second = (np.asarray(file[name]) for name in names)
    if second.ndim > first.ndim and not re.search("(?i)^y|y$|label|target", names[1]):
        return ArraySplit(second, first, word)
    return ArraySplit(first, second, word)


def _name_splits(names: list[str]) -> dict[str, tuple[list[str], str]]:
    """Return the names of each split's inputs and targets, and the word for the split that they begin or end with."""
    splits = {kind: found for kind in SPLIT_WORDS if (found := _name_split(names, kind))}
    if "train" in splits:
        return splits
    if len(names) == 2:
        return {"train": (_inputs_first(names), "")}
    shown = ", ".join(names[:_MOST_NAMES_SHOWN]) or "none"
    if len(names) > _MOST_NAMES_SHOWN:
        shown += ", ..."
    raise ValueError(f"it needs the arrays x and y, or images and labels, and has {shown}")


def _name_split(names: list[str], kind: str) -> tuple[list[str], str] | None:
    words = sorted(SPLIT_WORDS[kind], key=len)
    if kind == "train":
        words.append("")  # plain x and y
    for word in words:
        inputs = _usual_name(names, _INPUT_NAMES, word)
        targets = _usual_name(names, _TARGET_NAMES, word)
        if inputs and targets:
            return [inputs, targets], word
        with_word = [name for name in names if word in _words_of(name)]
        if kind != "train" and len(with_word) == 2:
            return _inputs_first(with_word), word
    return None


def _usual_name(names: list[str], stems: tuple[str, ...], word: str) -> str | None:
    """Return the name that is one of the stems with the word before or after it, as `X_train` is."""
    by_letters = {"".join(_words_of(name)): name for name in names}
    for stem in stems:
        if name := by_letters.get(stem + word) or by_letters.get(word + stem):
            return name
    return None


def _inputs_first(names: list[str]) -> list[str]:
    return sorted(names, key=lambda name: any(word in _TARGET_NAMES for word in _words_of(name)))


def _words_of(name: str) -> list[str]:
    return re.split(r"[\W_]", name.lower())
