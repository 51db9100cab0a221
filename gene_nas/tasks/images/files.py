"""Decoding image files, upright and with all their bits.

Pillow decodes the 8-bit files. It has no type for deeper colour, so OpenCV decodes every file of more than 8 bits.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from gene_nas.errors import MissingExtraError, UserError, needs_extra
from gene_nas.tasks.images.image_set import WHITE
from gene_nas.tasks.images.pixel_range import Range, find_pixel_range
from gene_nas.tasks.images.pixels import OUTLIER_LIMITS, Size, convert_bytes, convert_values, gather

SUFFIXES = {
    ".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".pnm",
    ".ppm", ".tga", ".tif", ".tiff", ".webp",
}  # fmt: skip
_HEIC_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif1", b"ftypmsf1")
_SIDEWAYS = (5, 6, 7, 8)  # of the EXIF orientations


class Header(NamedTuple):
    """An image file's upright size, and whether it has more than 8 bits a channel."""

    path: Path
    size: Size
    deep: bool


def read_header(path: Path) -> Header:
    """Return a file's size and depth. Raises `UserError`, naming the file, if it is no image that can be read."""
    with _naming(path):
        try:
            with Image.open(path) as image:
                # Pillow does not tell the depth of the last two formats.
                if not (_is_deep(image) or (image.format in ("AVIF", "JPEG2000") and _decode(path).itemsize > 1)):
                    return Header(path, _size(image, turned_already="TIFF"), deep=False)
        except UnidentifiedImageError:
            if path.suffix.lower() not in (".tif", ".tiff") or _decode(path).itemsize == 1:
                raise
    return Header(path, _deep_values(path).shape[:2], deep=True)


def files_range(headers: Sequence[Header], source: str) -> Range:
    """Return the values of black and white in the files of more than 8 bits."""
    deep = [header.path for header in headers if header.deep]
    if not deep:
        return 0, WHITE
    black, white = find_pixel_range(lambda place: _deep_values(deep[place])[..., :3], len(deep), source)
    if len(deep) < len(headers) and black >= 0 and white > WHITE:  # to match 8-bit files, white is all bits in use
        return 0, 2 ** int(white).bit_length() - 1
    return black, white


def read_files(headers: Sequence[Header], size: Size, pixel_range: Range) -> np.ndarray:
    """Return the files' pixels as (count, height, width, 3): uint8, or float32 if any has more than 8 bits."""

    def convert(place: int) -> np.ndarray:
        path, _, deep = headers[place]
        if not deep:
            with _naming(path), path.open("rb") as file:  # given a path, Pillow scrambles a sideways grey TIFF
                return convert_bytes(_upright(Image.open(file), size), size)
        values = _deep_values(path)
        opaque = np.iinfo(values.dtype).max if values.dtype.kind in "iu" else 1
        image = convert_values(values, size, pixel_range, opaque)
        if np.isin(image, OUTLIER_LIMITS).mean() > 0.5:
            _require_scale(path, values[..., :3], pixel_range)
        return image

    return gather(convert, (len(headers), *size, 3), pixel_type(headers))


def pixel_type(headers: Sequence[Header]) -> type:
    """Return the type that holds these files' pixels without loss."""
    return np.float32 if any(header.deep for header in headers) else np.uint8


def read_eight_bit_header(path: Path) -> tuple[Size, int]:
    """Return a file's size as runs of format 1 took it, and the bits that it has in use."""
    with _naming(path), Image.open(path) as image:
        depth = int(np.asarray(image).max()).bit_length() if image.mode[0] == "I" else 0
        return _size(image, turned_already="PNG"), max(depth, 8)


def read_eight_bit(path: Path, size: Size, depth: int) -> np.ndarray:
    """Return a file's pixels as runs of format 1 had them: the top 8 of `depth` bits."""
    with _naming(path), Image.open(path) as stored:
        image = _upright(stored, size)
        if image.mode[0] == "I":
            image = Image.fromarray((np.asarray(image) >> (depth - 8)).clip(0, WHITE).astype(np.uint8))
        return convert_bytes(image, size)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Turn a decoder's failure into a `UserError` that names the file."""
    try:
        yield
    except MissingExtraError:
        raise
    except Exception as error:  # a damaged file can raise nearly anything
        if isinstance(error, UnidentifiedImageError) and path.read_bytes()[4:12].startswith(_HEIC_BRANDS):
            raise UserError(f"the image {path} is HEIC, which is not supported: convert it to JPEG or PNG") from error
        raise UserError(f"the image {path} cannot be read ({error}): replace or remove it") from error


def _size(image: Image.Image, turned_already: str) -> Size:
    """Return the upright size. That of the format `turned_already` is taken as Pillow gives it."""
    if image.format != turned_already and image.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS:
        return image.width, image.height
    return image.height, image.width


def _upright(image: Image.Image, size: Size) -> Image.Image:
    image.draft(None, (max(size), max(size)))  # a large JPEG decodes at a fraction of its size
    return ImageOps.exif_transpose(image)


def _is_deep(image: Any) -> bool:
    """Say whether a file that Pillow has opened, and not yet decoded, has more than 8 bits a channel."""
    if image.mode[0] in "IF":
        return True
    if image.format == "TIFF":
        deep = max(image.tag_v2.get(ExifTags.Base.BitsPerSample, (1,))) > 8
        if deep and image.mode == "CMYK":
            raise ValueError("16-bit CMYK is not supported, and RGB is")
        return deep
    if image.format == "PPM":
        return image.mode == "RGB" and isinstance(layout := image.tile[0].args, tuple) and layout[-1] > WHITE
    return image.format == "PNG" and ";16" in image.tile[0].args


def _decode(path: Path) -> np.ndarray:
    with needs_extra("deep-images", f"the image {path}, which may have more than 8 bits a channel,"):
        import cv2

    values = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise ValueError("it is damaged, or of a kind that cannot be decoded")
    return values


def _deep_values(path: Path) -> np.ndarray:
    """Return a file's own numbers, upright, as (height, width, channels): grey, RGB or RGBA."""
    with _naming(path):
        values = np.atleast_3d(_decode(path))
        if values.shape[-1] not in (1, 3, 4):
            raise ValueError(f"it has {values.shape[-1]} channels")
        if not np.isfinite(values).all():
            raise ValueError("it has a pixel that is NaN or infinite")
        try:
            with Image.open(path) as image:  # OpenCV has turned a TIFF already
                orientation = 1 if image.format == "TIFF" else image.getexif().get(ExifTags.Base.Orientation)
        except UnidentifiedImageError:
            orientation = 1
    if orientation in _SIDEWAYS:
        values = values.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        values = values[:, ::-1]
    if orientation in (3, 4, 7, 8):
        values = values[::-1]
    return values if values.shape[-1] == 1 else values[..., [2, 1, 0, 3][: values.shape[-1]]]


def _require_scale(path: Path, values: np.ndarray, pixel_range: Range) -> None:
    """Refuse an image that is mostly outliers, unless these are a marker of missing data."""
    black, white = pixel_range
    if len(np.unique(values[(values < black) | (values > white)])) > 2:
        raise UserError(
            f"the image {path} has pixels from {values.min():g} to {values.max():g}, and the training images from "
            f"{black:g} to {white:g}: save it on their scale"
        )
