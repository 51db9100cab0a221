"""However a file stores a picture, training and `predict` get that picture, or a refusal that names the cause."""

import struct
import zlib

import cv2
import numpy as np
import pytest

from gene_nas.errors import UserError
from gene_nas.tasks.images.datasets import load_own
from gene_nas.tasks.images.folder import read_images

COLOUR = np.random.default_rng(0).random((12, 16, 3))
COLOUR[5, :2] = [[0], [1]]
GREY = COLOUR[..., :1]
OPACITY = np.ones_like(GREY)
OPACITY[:2], OPACITY[2:4] = 0, 0.5

WHITE_IS_ZERO, BLACK_IS_ZERO, RGB, CMYK, LAB = 0, 1, 2, 5, 8
OTHER, PREMULTIPLIED, STRAIGHT = 0, 1, 2


def stored(fractions, dtype):
    if np.dtype(dtype).kind == "f":
        return fractions.astype(dtype)
    limits = np.iinfo(dtype)
    return np.rint(limits.min + fractions * (limits.max - limits.min)).astype(dtype)


def on_white(colours):
    return colours * OPACITY + 1 - OPACITY


def tiff(values, photometric, extra=None, planar=False):
    height, width, channels = values.shape
    order = ">" if values.dtype.byteorder == ">" else "<"
    pixels, number_format = values.tobytes(), "uif".index(values.dtype.kind) + 1
    tags = {256: width, 257: height, 258: 8 * values.itemsize, 259: 1, 262: photometric, 273: 8, 277: channels}
    tags |= {278: height, 279: len(pixels), 284: 1 + planar, 338: extra, 339: number_format}
    entries = [struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items() if value is not None]
    header = {"<": b"II", ">": b"MM"}[order] + struct.pack(f"{order}HI", 42, 8 + len(pixels))
    return header + pixels + struct.pack(f"{order}H", len(entries)) + b"".join(entries) + bytes(4)


def png(levels, bits, transparent):
    height, width, channels = levels.shape
    digits = (levels.reshape(height, -1, 1) >> np.arange(bits)[::-1]) & 1
    rows = np.pad(np.packbits(digits.reshape(height, -1), axis=1), [(0, 0), (1, 0)])
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", width, height, bits, channels - 1, 0, 0, 0),
        b"tRNS" + transparent.astype(">u2").tobytes(),
        b"IDAT" + zlib.compress(rows.tobytes()),
        b"IEND",
    ]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


@pytest.fixture
def read(tmp_path):
    def read(content, suffix):
        for name in "ab":
            (tmp_path / name).mkdir()
            (tmp_path / name / f"0.{suffix}").write_bytes(content)
        data = load_own(tmp_path)
        to_predict = read_images([tmp_path / f"a/0.{suffix}"], data.image_size(), data.pixel_range)
        assert (to_predict[0] == data.images[0]).all()
        return data.images[0] / 255

    return read


@pytest.mark.parametrize("dtype", ["u1", "u2", ">u2", "u4", "i2", "f4", "f8"])
def test_a_tiff_in_which_zero_is_white(read, dtype):
    assert read(tiff(stored(1 - GREY, dtype), WHITE_IS_ZERO), "tif") == pytest.approx(GREY, abs=0.01)


def test_a_tiff_of_signed_bytes(read):
    assert read(tiff(stored(GREY, "i1"), BLACK_IS_ZERO), "tif") == pytest.approx(GREY, abs=0.01)


def test_a_tiff_of_three_bands_of_floats(read):
    assert read(tiff(stored(COLOUR, "f4"), BLACK_IS_ZERO), "tif") == pytest.approx(COLOUR, abs=0.01)


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
@pytest.mark.parametrize(
    ("extra", "colours", "picture"),
    [
        (STRAIGHT, COLOUR, on_white(COLOUR)),
        (PREMULTIPLIED, COLOUR * OPACITY, on_white(COLOUR)),
        (OTHER, COLOUR, COLOUR),
    ],
)
def test_a_tiff_s_fourth_channel_means_what_its_tag_says(read, dtype, extra, colours, picture):
    values = stored(np.dstack([colours, OPACITY]), dtype)
    assert read(tiff(values, RGB, extra), "tif") == pytest.approx(picture, abs=0.01)


@pytest.mark.parametrize(
    ("fractions", "layout", "cause"),
    [
        (COLOUR, {"photometric": RGB, "planar": True}, "separate planes"),
        (COLOUR, {"photometric": BLACK_IS_ZERO}, "3 bands of grey"),
        (COLOUR, {"photometric": LAB}, "Lab"),
        (np.dstack([COLOUR, GREY]), {"photometric": CMYK}, "CMYK"),
        (np.dstack([GREY, OPACITY]), {"photometric": BLACK_IS_ZERO, "extra": STRAIGHT}, "grey with an alpha"),
    ],
)
def test_a_deep_tiff_that_would_be_misread_is_refused(read, fractions, layout, cause):
    with pytest.raises(UserError, match=rf"0\.tif .*{cause}"):
        read(tiff(stored(fractions, "u2"), **layout), "tif")


@pytest.mark.parametrize(("fractions", "bits"), [*((GREY, bits) for bits in (2, 4, 8, 16)), (COLOUR, 8), (COLOUR, 16)])
def test_a_png_s_transparent_level_becomes_white(read, fractions, bits):
    highest = 2**bits - 1
    levels = np.rint(fractions * highest).astype(int)
    levels[:2] = 1
    picture = np.where((levels == 1).all(-1, keepdims=True), 1, levels / highest)
    assert read(png(levels, bits, levels[0, 0]), "png") == pytest.approx(picture, abs=0.01)


@pytest.mark.parametrize("bits", [10, 12])
def test_the_opacity_of_an_avif_has_the_file_s_bits(read, bits):
    if not cv2.haveImageWriter("0.avif"):
        pytest.skip("this build of OpenCV writes no AVIF")
    values = np.rint(np.dstack([GREY, GREY, GREY, OPACITY]) * (2**bits - 1)).astype(np.uint16)
    _, content = cv2.imencode(".avif", values, [cv2.IMWRITE_AVIF_DEPTH, bits, cv2.IMWRITE_AVIF_QUALITY, 100])
    assert abs(read(content.tobytes(), "avif") - on_white(GREY)).max() < 0.02
