"""Decoding image files whose numbers are not bytes, such as those of 16 bits or of floats.

Pillow has no type for such colour, so OpenCV decodes them. It gives the numbers as they are stored, and ignores most of
what a file says about their meaning. That is read with Pillow, and applied here.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from gene_nas.errors import needs_extra
from gene_nas.tasks.images import tiff
from gene_nas.tasks.images.image_set import WHITE

SIDEWAYS = (5, 6, 7, 8)  # of the EXIF orientations

_FORMATS_OF_UNTOLD_DEPTH = ("AVIF", "JPEG2000")  # Pillow does not say how many bits they have
_FEWEST_DEEP_BITS = 10


class DeepImage(NamedTuple):
    """A file's own numbers, upright.

    Attributes:
        colours: Of the shape (height, width, 1 or 3), with more for brighter.
        opacity: Of the shape (height, width, 1), from 0 to 1, or None if the file has no transparency.
    """

    colours: np.ndarray
    opacity: np.ndarray | None = None


def is_deep(path: Path) -> bool:
    """Say whether a file's numbers are anything but bytes."""
    if tags := tiff.read_tags(path):
        return tiff.is_deep(tags)
    with Image.open(path) as image:
        if image.mode[0] in "IF":
            return True
        if image.format in _FORMATS_OF_UNTOLD_DEPTH:
            return _decode(path).itemsize > 1
        if image.format == "PNG":
            return ";16" in str(image.tile[0].args)
        if image.format == "PPM" and image.mode == "RGB":
            layout = image.tile[0].args
            return isinstance(layout, tuple) and layout[-1] > WHITE
        return False


def read_deep(path: Path) -> DeepImage:
    """Decode a deep file. Raises `ValueError`, or a decoder's own error, if it cannot be read rightly."""
    tags = tiff.read_tags(path)
    image = _read_tiff(path, tags) if tags else _read_other(path)
    if not all(np.isfinite(values).all() for values in image if values is not None):
        raise ValueError("it has a pixel that is NaN or infinite")
    return image


def _read_tiff(path: Path, tags: tiff.Tags) -> DeepImage:
    """OpenCV turns a TIFF upright itself, and inverts bytes in which white is zero."""
    tiff.require_plain_layout(tags)
    values = _decode(path)
    if values.shape[-1] != tiff.channels(tags):
        raise ValueError(f"above 8 bits, {tiff.channels(tags)} bands of grey are not supported, and RGB is")
    colours, opacity = _split_alpha(values, _highest(values.dtype))
    if tiff.white_is_zero(tags) and values.itemsize > 1:
        colours = 1 - colours if colours.dtype.kind == "f" else ~colours
    if opacity is None or tiff.has_other_extra_sample(tags):
        return DeepImage(colours)
    if tiff.is_premultiplied(tags):
        colours = colours / np.where(opacity > 0, opacity, 1)
    return DeepImage(colours, opacity)


def _read_other(path: Path) -> DeepImage:
    with Image.open(path) as image:
        values = _upright(_decode(path), image.getexif().get(ExifTags.Base.Orientation))
        if values.shape[-1] == 1 and "transparency" in image.info:  # one level of grey is transparent
            return DeepImage(values, (values != image.info["transparency"]).astype(float))
        if image.format in _FORMATS_OF_UNTOLD_DEPTH:  # often 10 or 12 bits, which OpenCV does not stretch to 16
            bits = max(int(values.max()).bit_length(), _FEWEST_DEEP_BITS)
            return _split_alpha(values, 2**bits - 1)
        return _split_alpha(values, _highest(values.dtype))


def _decode(path: Path) -> np.ndarray:
    """Return the stored numbers as (height, width, channels): grey, RGB or RGBA."""
    with needs_extra("deep-images", f"the image {path}, which may have more than 8 bits a channel,"):
        import cv2

    values = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise ValueError("it is damaged, or of a kind that cannot be decoded")
    values = np.atleast_3d(values)
    channels = values.shape[-1]
    if channels == 1:
        return values
    if channels not in (3, 4):
        raise ValueError(f"it has {channels} channels")
    return values[..., [2, 1, 0, 3][:channels]]  # OpenCV puts blue first


def _split_alpha(values: np.ndarray, opaque: float) -> DeepImage:
    if values.shape[-1] != 4:
        return DeepImage(values)
    return DeepImage(values[..., :3], values[..., 3:] / opaque)


def _highest(dtype: np.dtype) -> int:
    return 1 if dtype.kind == "f" else np.iinfo(dtype).max


def _upright(values: np.ndarray, orientation: int | None) -> np.ndarray:
    if orientation in SIDEWAYS:
        values = values.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        values = values[:, ::-1]
    if orientation in (3, 4, 7, 8):
        values = values[::-1]
    return values
