"""Bringing the user's own pictures to one size and kind, wherever they come from."""

import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

from gene_nas.errors import UserError
from gene_nas.tasks.images.image_set import ImageSet

Size = tuple[int, int]  # width and height, in Pillow's order

_LONGEST_SIDE = 1024
_MOST_BYTES = 16 * 2**30
_CHUNK = 256  # pictures


def common_size(sizes: Sequence[Size], longest: int | None) -> Size:
    """The median width and height, which are the size of most pictures if there is one. Neither exceeds `longest`."""
    width, height = (statistics.median_low(sides) for sides in zip(*sizes, strict=True))
    if longest:
        width, height = min(width, longest), min(height, longest)
    if max(width, height) > _LONGEST_SIDE or 3 * width * height * len(sizes) > _MOST_BYTES:
        raise UserError(f"{len(sizes):,} images of {width} x {height} pixels are too large: give a lower --resolution")
    return width, height


def gather(picture: Callable[[int], Image.Image], count: int, size: Size) -> np.ndarray:
    """Pictures of 8 bits, as RGB bytes of that size. What is transparent becomes white."""
    images = np.empty((count, size[1], size[0], 3), np.uint8)

    def fill(start: int) -> None:
        for place in range(start, min(start + _CHUNK, count)):
            image = picture(place)
            if image.has_transparency_data:
                image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
            images[place] = np.asarray(image.convert("RGB").resize(size, Image.Resampling.BILINEAR))

    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, range(0, count, _CHUNK)))
    return images


def normalised_set(images: np.ndarray, labels: np.ndarray, source: str) -> ImageSet:
    """Classes are numbered in the order of their labels. If no image has colour, one channel is kept."""
    names, numbers = np.unique(labels, return_inverse=True)
    if len(names) < 2:
        raise UserError(f"{source} has only the class {str(names[0])!r}: at least two are needed")
    chunks = np.split(images, range(_CHUNK, len(images), _CHUNK))
    grey = all((chunk == chunk[..., :1]).all() for chunk in chunks)
    levels, means, deviations = np.arange(256), [], []
    for channel in range(images.shape[-1]):
        counts = sum(np.bincount(chunk[..., channel].ravel(), minlength=len(levels)) for chunk in chunks)
        means.append(float(np.average(levels, weights=counts)))
        deviations.append(float(np.average((levels - means[-1]) ** 2, weights=counts) ** 0.5) or 1.0)
    copies, kept = 3 // images.shape[-1], np.ascontiguousarray(images[..., :1] if grey else images)
    return ImageSet(
        kept, numbers.astype(np.int64), len(names), tuple(means * copies), tuple(deviations * copies), grey=grey
    )
