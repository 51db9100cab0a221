"""What the tags of a TIFF file say about its numbers."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from PIL import TiffImagePlugin
from PIL.ExifTags import Base as Tag

Tags = Mapping[int, Any]

_BIG_TIFF = 43  # in the header
_UNSIGNED = 1  # of SampleFormat
_SEPARATE_PLANES = 2  # of PlanarConfiguration
_UNSPECIFIED = 0  # of ExtraSamples, as is the next
_PREMULTIPLIED = 1
_WHITE_IS_ZERO = 0  # of PhotometricInterpretation, as are the next
_BLACK_IS_ZERO = 1
_RGB = 2
_COLOUR_SPACES = {3: "a palette", 5: "CMYK", 6: "YCbCr", 8: "Lab", 9: "Lab", 10: "Lab"}


def read_tags(path: Path) -> Tags:
    """Return the tags of a file's first page, or none if it is no TIFF. `Image.open` refuses many deep files."""
    with path.open("rb") as file:
        header = file.read(16)
        if not header.startswith(tuple(TiffImagePlugin.PREFIXES)):
            return {}
        if _BIG_TIFF in header[2:4]:  # Pillow knows this header in one byte order alone
            tags = TiffImagePlugin.ImageFileDirectory_v2(b"II+\0" + header[4:], prefix=header[:2])
        else:
            tags = TiffImagePlugin.ImageFileDirectory_v2(header[:8])
        file.seek(tags.next)
        tags.load(file)
    return tags


def is_deep(tags: Tags) -> bool:
    """Say whether the numbers have more than 8 bits, or a sign."""
    bits = max(tags.get(Tag.BitsPerSample, (1,)))
    return bits > 8 or max(tags.get(Tag.SampleFormat, (_UNSIGNED,))) != _UNSIGNED


def channels(tags: Tags) -> int:
    """Return how many numbers a pixel has."""
    return tags.get(Tag.SamplesPerPixel, 1)


def white_is_zero(tags: Tags) -> bool:
    """Say whether more stands for darker."""
    return tags.get(Tag.PhotometricInterpretation) == _WHITE_IS_ZERO


def is_premultiplied(tags: Tags) -> bool:
    """Say whether the colours are stored multiplied by their opacity."""
    return tags.get(Tag.ExtraSamples, ())[-1:] == (_PREMULTIPLIED,)


def has_other_extra_sample(tags: Tags) -> bool:
    """Say whether the fourth channel is something else than opacity, such as infrared."""
    return tags.get(Tag.ExtraSamples, ())[-1:] == (_UNSPECIFIED,)


def require_plain_layout(tags: Tags) -> None:
    """Refuse a deep file that is not grey, RGB or RGBA pixel by pixel. OpenCV gives wrong numbers for many others."""
    photometric = tags.get(Tag.PhotometricInterpretation, _BLACK_IS_ZERO)
    if photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB):
        space = _COLOUR_SPACES.get(photometric, f"the photometric interpretation {photometric}")
        raise ValueError(f"above 8 bits, {space} is not supported, and grey and RGB are")
    if channels(tags) == 2:
        raise ValueError("above 8 bits, grey with an alpha channel for transparency is not supported, and RGBA is")
    if channels(tags) > 1 and tags.get(Tag.PlanarConfiguration) == _SEPARATE_PLANES:
        raise ValueError("above 8 bits, channels in separate planes are not supported, and interleaved ones are")
