"""Loading a command's images, and saying what they are."""

import sys
from pathlib import Path

from gene_nas.presets import DATASETS
from gene_nas.tasks.images.cifar import CIFARS
from gene_nas.tasks.images.datasets import load_dataset
from gene_nas.tasks.images.image_set import ImageSet


def load_images(dataset: str, data_dir: Path | None) -> ImageSet:
    data = load_dataset(dataset, data_dir)
    announce(data, dataset, data_dir)
    return data


def announce(data: ImageSet, dataset: str, data_dir: Path | None) -> None:
    if data_dir and dataset not in CIFARS:
        advice = "It is for CIFAR: name that, or your own folder, in --dataset."
        print(f"Warning: {dataset} does not use --data-dir. {advice}", file=sys.stderr)
    height, width = data.image_size()
    kind = f", held at {width} x {height} pixels in {'grey' if data.grey else 'colour'}" * (dataset not in DATASETS)
    print(f"{len(data):,} training images in {data.classes} classes{kind}", file=sys.stderr)
    if data.skipped:
        more = f" and {len(data.skipped) - 1:,} more" * (len(data.skipped) > 1)
        print(f"Skipped, as no image of a class: {data.skipped[0]}{more}", file=sys.stderr)
