"""Reading image files, upright and with all their bits."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from gene_nas.errors import MissingExtraError, UserError
from gene_nas.tasks.images.deep_files import SIDEWAYS, DeepImage, is_deep, read_deep
from gene_nas.tasks.images.image_set import WHITE
from gene_nas.tasks.images.pixel_range import Range, find_pixel_range
from gene_nas.tasks.images.pixels import OUTLIER_LIMITS, Size, convert_bytes, convert_colours, gather

SUFFIXES = {
    ".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".pnm",
    ".ppm", ".tga", ".tif", ".tiff", ".webp",
}  # fmt: skip
_HEIC_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif1", b"ftypmsf1")
_HIGHEST_LEVELS = {"L;2": 3, "L;4": 15}  # of a grey PNG of few bits, by Pillow's name for it


class Header(NamedTuple):
    """An image file's upright size, and whether its numbers are anything but bytes."""

    path: Path
    size: Size
    deep: bool


def read_header(path: Path) -> Header:
    """Return a file's size and depth. Raises `UserError`, naming the file, if it is no image that can be read."""
    with naming_errors(path):
        if is_deep(path):
            return Header(path, read_deep(path).colours.shape[:2], deep=True)
        with Image.open(path) as image:
            is_sideways = image.getexif().get(ExifTags.Base.Orientation) in SIDEWAYS
            if is_sideways and image.format != "TIFF":  # whose size Pillow gives upright
                return Header(path, (image.width, image.height), deep=False)
            return Header(path, (image.height, image.width), deep=False)


def files_range(headers: Sequence[Header], source: str) -> Range:
    """Return the values of black and white in the deep files."""
    deep = [header.path for header in headers if header.deep]
    if not deep:
        return 0, WHITE
    black, white = find_pixel_range(lambda place: _deep_image(deep[place]).colours, len(deep), source)
    if len(deep) < len(headers) and black >= 0 and white > WHITE:  # to match 8-bit files, white is all bits in use
        return 0, 2 ** int(white).bit_length() - 1
    return black, white


def read_files(headers: Sequence[Header], size: Size, pixel_range: Range) -> np.ndarray:
    """Return the files' pixels as (count, height, width, 3): uint8, or float32 if any file is deep."""

    def convert(place: int) -> np.ndarray:
        header = headers[place]
        if header.deep:
            return _convert_deep(header.path, size, pixel_range)
        return _convert_ordinary(header.path, size)

    return gather(convert, (len(headers), *size, 3), pixel_type(headers))


def pixel_type(headers: Sequence[Header]) -> type:
    """Return the type that holds these files' pixels without loss."""
    return np.float32 if any(header.deep for header in headers) else np.uint8


def upright(image: Image.Image, size: Size) -> Image.Image:
    """Decode a file that Pillow has opened, turned as its EXIF orientation says and no smaller than `size`."""
    image.draft(None, (max(size), max(size)))  # a large JPEG decodes at a fraction of its size
    return ImageOps.exif_transpose(image)


@contextmanager
def naming_errors(path: Path) -> Iterator[None]:
    """Turn a decoder's failure into a `UserError` that names the file."""
    try:
        yield
    except MissingExtraError:
        raise
    except Exception as error:  # a damaged file can raise nearly anything
        if isinstance(error, UnidentifiedImageError) and path.read_bytes()[4:12].startswith(_HEIC_BRANDS):
            raise UserError(f"the image {path} is HEIC, which is not supported: convert it to JPEG or PNG") from error
        raise UserError(f"the image {path} cannot be read ({error}): replace or remove it") from error


def _convert_ordinary(path: Path, size: Size) -> np.ndarray:
    with naming_errors(path), path.open("rb") as file:  # given a path, Pillow scrambles a sideways grey TIFF
        image = Image.open(file)
        if image.format == "PNG":
            _stretch_transparent_level(image)
        return convert_bytes(upright(image, size), size)


def _stretch_transparent_level(png: ImageFile.ImageFile) -> None:
    """Pillow stretches the pixels of a grey PNG of 2 or 4 bits to bytes, and not its transparent level."""
    highest = _HIGHEST_LEVELS.get(str(png.tile[0].args))
    level = png.info.get("transparency")
    if highest and level and level <= highest:
        png.info["transparency"] = level * WHITE // highest


def _deep_image(path: Path) -> DeepImage:
    with naming_errors(path):
        return read_deep(path)


def _convert_deep(path: Path, size: Size, pixel_range: Range) -> np.ndarray:
    colours, opacity = _deep_image(path)
    image = convert_colours(colours, opacity, size, pixel_range)
    if np.isin(image, OUTLIER_LIMITS).mean() > 0.5:
        _require_scale(path, colours, pixel_range)
    return image


def _require_scale(path: Path, values: np.ndarray, pixel_range: Range) -> None:
    """Refuse an image that is mostly outliers, unless these are a marker of missing data."""
    black, white = pixel_range
    if len(np.unique(values[(values < black) | (values > white)])) > 2:
        raise UserError(
            f"the image {path} has pixels from {values.min():g} to {values.max():g}, and the training images from "
            f"{black:g} to {white:g}: save it on their scale"
        )
