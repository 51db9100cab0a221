"""Images are read into the bytes whose digest a run or a training of format 1 has stored."""

import numpy as np
import pytest
from PIL import Image

from gene_nas.storage.image_readers import format_1_task
from tests.tasks.test_precision import DEEP, LABELS, UNIT, write

BYTES = (DEEP >> 4).astype(np.uint8)


def training_bytes(source, longest=None):
    return format_1_task(source, longest, validation=False, test=False).train.images


def test_pixels_are_cut_to_8_bits(tmp_path):
    signed = UNIT * 7 - 3
    stretched = np.rint((signed - signed.min()) * (255 / np.ptp(signed)))
    for source, expected in (
        ((UNIT, LABELS), np.rint(UNIT * 255)),
        ((signed, LABELS - 1), stretched),
        (write(tmp_path / "grey", DEEP[..., 0]), DEEP[..., :1] >> 4),
        (write(tmp_path / "colour", DEEP), DEEP >> 8),
    ):
        assert training_bytes(source).tobytes() == expected.astype(np.uint8).tobytes()


def test_pixels_are_cut_before_they_are_resized():
    rounded = Image.fromarray(np.rint(UNIT[0] * 255).astype(np.uint8))
    assert np.array_equal(training_bytes((UNIT, LABELS), 8)[0], rounded.resize((8, 8), Image.Resampling.BILINEAR))


def test_other_names_than_train_are_classes(tmp_path):
    for name in ("test_set", "training_set"):
        write(tmp_path / name, BYTES)
    assert format_1_task(tmp_path, None, validation=True, test=True).class_names == ["test_set", "training_set"]


@pytest.mark.parametrize("names", [("val",), ("test", "val")])
def test_the_first_held_out_split_is_the_test_set(tmp_path, names):
    write(tmp_path / "Train", BYTES)
    arrays = {"x_train": BYTES, "y_train": LABELS}
    for place, name in enumerate(names):
        write(tmp_path / name, BYTES[place : place + 4])
        arrays |= {f"x_{name}": BYTES[place : place + 4], f"y_{name}": LABELS[:4]}
    np.savez(tmp_path / "set.npz", **arrays)
    for source in (tmp_path, tmp_path / "set.npz"):
        task = format_1_task(source, None, validation=True, test=True)
        assert (task.test_name, task.validation) == (names[0], None)
        assert np.array_equal(task.test.images, BYTES[:4])
