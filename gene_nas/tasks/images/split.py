"""The images that a full training learns from, and those that judge it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gene_nas.errors import UserError
from gene_nas.presets import DATASETS
from gene_nas.tasks.images.cifar import CIFARS, load_cifar
from gene_nas.tasks.images.datasets import load_split
from gene_nas.tasks.images.image_set import ImageSet

HELD_OUT = "held-out"

_HOLDOUT = 0.2  # where there is no test set


@dataclass(frozen=True)
class Split:
    train: ImageSet
    test: ImageSet | None
    test_name: str | None  # `test`, `val`, or HELD_OUT
    holdout: float
    class_names: list[str]


def split_images(data: ImageSet, dataset: str, data_dir: Path | None, holdout: float | None) -> Split:
    """`dataset` is the name or the path that `data` was loaded from. A share held out takes a test set's place."""
    is_own, parts = dataset not in DATASETS, None
    names = list(data.class_names)
    if not holdout and dataset in CIFARS:
        parts = data, load_cifar(CIFARS[dataset], data_dir, test=True), "test"
    elif (
        not holdout
        and is_own
        and (found := load_split(Path(dataset), data, "test") or load_split(Path(dataset), data, "validation"))
    ):
        parts = data, *found
    if holdout is None:
        holdout = 0.0 if parts else _HOLDOUT
    if holdout:
        parts = *hold_out(data, holdout), HELD_OUT
    train, test, test_name = parts or (data, None, None)
    if dataset not in CIFARS:  # whose published statistics are the benchmark's
        train = train.with_own_statistics()
    return Split(train, test, test_name, holdout, names)


def hold_out(data: ImageSet, share: float) -> tuple[ImageSet, ImageSet]:
    """That share of each class, which keeps at least one image to train on. All seeds and models get one split."""
    order = np.random.RandomState(0).permutation(len(data))
    held = np.zeros(len(data), bool)
    for label in range(data.classes):
        members = order[data.labels[order] == label]
        held[members[1:][: round(share * len(members))]] = True
    if not held.any():
        raise UserError(
            f"a share of {share} holds out none of the {len(data):,} images: raise --holdout, or give 0 for no accuracy"
        )
    return data.part(~held), data.part(held)
