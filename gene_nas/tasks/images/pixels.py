"""Bringing the user's images to one size and scale, whether they come from files or from arrays."""

import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import DTypeLike
from PIL import Image

from gene_nas.errors import UserError
from gene_nas.tasks.images.image_set import WHITE
from gene_nas.tasks.images.pixel_range import Range

Size = tuple[int, int]  # height and width

OUTLIER_LIMITS = (-WHITE, 2 * WHITE)  # near enough to train on, and unlike any ordinary pixel

_LONGEST_SIDE = 1024
_MOST_BYTES = 16 * 2**30
_CHUNK = 256  # images


def common_size(sizes: Sequence[Size], longest: int | None, dtype: DTypeLike) -> Size:
    """Return the median height and width, each at most `longest`. Raises `UserError` if they need too much memory."""
    height, width = (statistics.median_low(sides) for sides in zip(*sizes, strict=True))
    if longest:
        height = min(height, longest)
        width = min(width, longest)
    memory = 3 * height * width * len(sizes) * np.dtype(dtype).itemsize
    if max(height, width) > _LONGEST_SIDE or memory > _MOST_BYTES:
        raise UserError(f"{len(sizes):,} images of {width} x {height} pixels are too large: give a lower `resolution`")
    return height, width


def gather(convert: Callable[[int], np.ndarray], shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Fill an array of images with `convert(place)`, in several threads."""
    images = np.empty(shape, dtype)

    def fill(start: int) -> None:
        for place in range(start, min(start + _CHUNK, len(images))):
            images[place] = convert(place)

    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, range(0, len(images), _CHUNK)))
    return images


def scaled(values: np.ndarray, pixel_range: Range) -> np.ndarray:
    """Map values so that `pixel_range` becomes 0 to 255, and bring outliers within `OUTLIER_LIMITS`.

    >>> scaled(np.array([0, 0.5, 1, -9999]), (0, 1)).tolist()
    [0.0, 127.5, 255.0, -255.0]
    """
    black, white = pixel_range
    with np.errstate(over="ignore"):  # the largest float is a common marker of missing data
        return ((values.astype(float) - black) * (WHITE / (white - black or 1))).clip(*OUTLIER_LIMITS)


def convert_bytes(image: Image.Image, size: Size) -> np.ndarray:
    """Return an 8-bit image as RGB bytes of that size. What is transparent becomes white."""
    if image.mode == "La":  # premultiplied grey, which Pillow converts to nothing else
        image = image.convert("LA")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB").resize(size[::-1], Image.Resampling.BILINEAR))


def convert_colours(colours: np.ndarray, opacity: np.ndarray | None, size: Size, pixel_range: Range) -> np.ndarray:
    """Return an image of shape (height, width, 1 or 3) as floats of that size, on the scale of 0 to 255.

    `opacity` is from 0 to 1. What is transparent becomes white.
    """
    image = scaled(colours, pixel_range)
    if opacity is not None:
        image = WHITE + (image - WHITE) * opacity
    if image.shape[:2] == size:
        return image
    planes = (Image.fromarray(plane) for plane in np.moveaxis(image, -1, 0).astype(np.float32))
    return np.stack([np.asarray(plane.resize(size[::-1], Image.Resampling.BILINEAR)) for plane in planes], axis=-1)


def as_bytes(images: np.ndarray, size: Size, pixel_range: Range) -> np.ndarray:
    """Return an array of shape (count, height, width, 1, 3 or 4) as grey or RGB bytes of that size."""

    def rounded(place: int) -> np.ndarray:
        return np.rint(scaled(images[place], pixel_range)).clip(0, WHITE)

    pixels = images
    if images.dtype != np.uint8 or pixel_range != (0, WHITE):
        pixels = gather(rounded, images.shape, np.uint8)
    channels = images.shape[-1]
    if size == images.shape[1:3] and channels != 4:
        return pixels
    if channels == 1:
        pixels = pixels[..., 0]
    return gather(lambda place: convert_bytes(Image.fromarray(pixels[place]), size), (len(images), *size, 3), np.uint8)


def as_floats(images: np.ndarray, size: Size, pixel_range: Range, opaque: float) -> np.ndarray:
    """Return an array of shape (count, height, width, 1, 3 or 4) as grey or RGB floats of that size, from 0 to 255.

    A fourth channel is opacity, from 0 to `opaque`.
    """
    channels = images.shape[-1]

    def convert(place: int) -> np.ndarray:
        opacity = images[place, ..., 3:] / opaque if channels == 4 else None
        return convert_colours(images[place, ..., :3], opacity, size, pixel_range)

    return gather(convert, (len(images), *size, min(channels, 3)), np.float32)


def full_opacity(images: np.ndarray) -> float:
    """Return the value that stands for opaque in an array's fourth channel, which is its greatest."""
    return float(images[..., 3:].max(initial=0)) or 1.0
