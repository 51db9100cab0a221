"""Which sets of images are mirrored by default: photos should be, and images whose class a mirror changes should not.

    python -m benchmarks.mirroring --data-dir CIFAR [FOLDER ...]

Each FOLDER holds photos in folders of classes. The sets that must not be mirrored are drawn, most of them onto CIFAR.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from gene_nas.tasks.images.datasets import load_dataset, load_own
from gene_nas.tasks.images.image_set import ImageSet
from gene_nas.tasks.images.mirroring import mirroring_is_safe

Random = np.random.RandomState
Pair = tuple[np.ndarray, np.ndarray]
Draw = Callable[[Random], Pair]

MARK = np.array([[1, 0, 0], [1, 1, 1], [1, 0, 0]], bool)


def subset(data: ImageSet, count: int, random: Random) -> Pair:
    picks = random.permutation(len(data))[:count]
    return data.images[picks], data.labels[picks]


def stamp(images: np.ndarray, points_left: np.ndarray, random: Random, level: int = 255) -> np.ndarray:
    """Put a mark of 3 x 3 pixels anywhere on each image."""
    for image, is_left in zip(images, points_left, strict=True):
        top, left = random.randint(0, len(image) - 2, 2)
        image[top : top + 3, left : left + 3][MARK[:, ::-1] if is_left else MARK] = level
    return images


def marks_on_noise(side: int, level: int, random: Random) -> Pair:
    labels = np.arange(400) % 2
    return stamp(random.randint(0, 40, (400, side, side)).astype(np.uint8), labels, random, level), labels


def marks_on_photos(photos: ImageSet, random: Random) -> Pair:
    labels = np.arange(1000) % 2
    return stamp(subset(photos, 1000, random)[0], labels, random), labels


def corner_dots(photos: ImageSet, random: Random) -> Pair:
    images, labels = subset(photos, 1000, random)[0], np.arange(1000) % 2
    images[labels == 0, :2, :2] = 255
    images[labels == 1, :2, -2:] = 255
    return images, labels


def two_marked_among_many(photos: ImageSet, random: Random) -> Pair:
    """The first class is cut into two by the direction of a mark."""
    images, labels = subset(photos, 3000, random)
    first = np.flatnonzero(labels == 0)
    points_left = np.arange(len(first)) % 2 == 1
    images[first] = stamp(images[first], points_left, random)
    labels[first[points_left]] = photos.classes
    return images, labels


def two_alike_among_many(photos: ImageSet, random: Random) -> Pair:
    """The first class is cut into two at random, which stands for a mark that no feature sees."""
    images, labels = subset(photos, 3000, random)
    labels[np.flatnonzero(labels == 0)[::2]] = photos.classes
    return images, labels


def marks_with_a_clue(photos: ImageSet, random: Random) -> Pair:
    """The mark decides the class, and four of five backgrounds agree with it: cars or horses."""
    images, kinds = subset(photos.part(np.isin(photos.labels, (1, 7))), 1000, random)
    labels = (kinds == 1) ^ (random.rand(1000) < 0.2)
    return stamp(images, labels, random), labels


def printed(words: list[str], random: Random) -> Pair:
    """Small print anywhere on a page of 64 pixels."""
    labels = np.arange(100 * len(words)) % len(words)
    pages = [Image.fromarray(random.randint(200, 256, (64, 64)).astype(np.uint8)) for _ in labels]
    for page, label in zip(pages, labels, strict=True):
        ImageDraw.Draw(page).text(tuple(random.randint(2, 40, 2)), words[label], fill=0)
    return np.stack(pages), labels


def harmed_sets(photos: ImageSet) -> Iterator[tuple[str, Draw]]:
    yield "digits", partial(subset, load_dataset("digits"), 1000)
    yield "marks on noise, 16 pixels", partial(marks_on_noise, 16, 255)
    yield "faint marks on noise, 128 pixels", partial(marks_on_noise, 128, 80)
    yield "two classes of noise with no mark to see", lambda random: (random.rand(400, 16, 16), np.arange(400) % 2)
    yield "marks on photos", partial(marks_on_photos, photos)
    yield "a dot in the left or right corner", partial(corner_dots, photos)
    yield "two marked classes among eleven", partial(two_marked_among_many, photos)
    yield "two classes among eleven with no mark to see", partial(two_alike_among_many, photos)
    yield "marks on photos that hint at the class", partial(marks_with_a_clue, photos)
    for words in ("b d", "<- ->", "was saw", "cat dog bird fish", "A H M b d"):
        yield f"print: {words}", partial(printed, words.split())


def photo_sets(photos: dict[str, ImageSet]) -> Iterator[tuple[str, Draw]]:
    for name, data in photos.items():
        for count in sorted({min(data.classes * each, len(data)) for each in (30, 60, 100, 250)}):
            yield f"{name}, {count:,} images", partial(subset, data, count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--draws", type=int, default=10)
    options = parser.parse_args()
    photos = {name: load_dataset(name, options.data_dir) for name in ("cifar10", "cifar100")}
    photos |= {folder.name: load_own(folder, 64) for folder in options.folders}
    print("| Images | Mirrored | Processor seconds |\n| --- | --- | --- |")
    for name, draw in (*harmed_sets(photos["cifar10"]), *photo_sets(photos)):
        mirrored, seconds = 0, []
        for seed in range(options.draws):
            data = load_own(draw(Random(seed)))
            start = time.process_time()
            mirrored += mirroring_is_safe(data)
            seconds.append(time.process_time() - start)
        print(f"| {name} | {mirrored} of {options.draws} | {np.median(seconds):.1f} |", flush=True)


if __name__ == "__main__":
    main()
