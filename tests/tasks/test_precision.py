import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from gene_nas.errors import UserError
from gene_nas.tasks.images.datasets import load_own, load_split

LABELS = np.arange(24) % 2
UNIT = np.random.default_rng(0).random((24, 12, 16, 3))
DEEP = (UNIT * 4000).astype(np.uint16)


def write(root, images, suffix="png"):
    """The files are named so that they load in the order given."""
    for place, image in enumerate(images):
        (folder := root / "ab"[2 * place // len(images)]).mkdir(parents=True, exist_ok=True)
        cv2.imwrite(
            folder / f"{place:02}.{suffix}", image if image.ndim == 2 else image[..., [2, 1, 0, 3][: len(image.T)]]
        )
    return root


def assert_intact(data, values, ordinary=True):
    """The ordinary pixels reach the network as the float64 standardisation of those pixels alone."""
    values = np.ma.array(values, float, mask=np.broadcast_to(~np.array(ordinary), values.shape))
    rows = values.reshape(-1, data.images.shape[-1])
    shown = ((data.images - data.mean[: rows.shape[1]]) / data.deviation[: rows.shape[1]]).reshape(rows.shape)
    assert data.images.dtype == np.float32
    assert abs(shown - (rows - rows.mean(0)) / rows.std(0)).max() < 1e-4
    assert abs(shown).max() < 15


@pytest.mark.parametrize("share", [0, 0.3, 0.9])
@pytest.mark.parametrize(
    ("values", "outliers"),
    [
        (UNIT, [-9999]),
        (UNIT, [-9999, -8888]),
        (UNIT.astype(np.float32) * 40 + 270, [np.finfo(np.float32).min, 1e20]),
        (UNIT / 100, [1]),
        (DEEP, [65535]),
        (DEEP.astype(np.int16), [-32768]),
        (DEEP // 16, [65535]),
    ],
)
def test_outliers_cost_the_other_pixels_nothing(values, outliers, share):
    random, spoiled = np.random.default_rng(1), values.copy()
    hit = random.random(values.shape) < share
    spoiled[hit] = random.choice(outliers, hit.sum())
    spoiled[5, 5, : len(outliers), 0] = outliers
    assert_intact(load_own((spoiled, LABELS)), values, spoiled == values)


@pytest.mark.parametrize("longest", [None, 8])
def test_hot_pixels_in_files_leave_the_scale_alone(tmp_path, longest):
    spoiled = DEEP[..., 0].copy()
    spoiled[[1, 9, 20], 3, 3] = 65535, 30000, 51000
    data, clean = load_own(write(tmp_path, spoiled), longest), load_own((DEEP[..., 0], LABELS), longest)
    assert data.pixel_range == clean.pixel_range
    assert np.array_equal(data.images[10:20], clean.images[10:20])
    assert data.deviation == pytest.approx(clean.deviation, rel=0.02)


def test_a_long_tail_and_bright_objects_are_no_outliers():
    for values in (np.exp(10 * UNIT**9), np.where(UNIT > 0.9, DEEP * 9, DEEP // 100)):
        data = load_own((values, LABELS))
        assert data.pixel_range == (values.min(), values.max())
        assert data.deviation == pytest.approx(values.std((0, 1, 2)) * 255 / np.ptp(values))


def test_outliers_that_may_be_the_signal_are_refused():
    values = UNIT.copy()
    values[:, 4, 4, 0] = np.linspace(100, 900, len(values))
    with pytest.raises(UserError, match=r"outliers from 100 to 900.* one value"):
        load_own((values, LABELS))


@pytest.mark.parametrize(
    ("suffix", "values"),
    [
        ("png", DEEP),
        ("tif", DEEP),
        ("ppm", DEEP),
        ("pgm", DEEP[..., 0]),
        ("tif", UNIT.astype(np.float32)),
        ("tif", UNIT[..., 0]),
        ("tif", DEEP[..., 0].astype(np.int16) - 1000),
    ],
)
def test_deep_files_keep_every_level(tmp_path, suffix, values):
    assert_intact(load_own(write(tmp_path, values, suffix)), values)


def test_what_is_transparent_in_a_deep_file_becomes_white(tmp_path):
    values = np.pad(DEEP, [(0, 0)] * 3 + [(0, 1)], constant_values=65535)
    values[:, 0, :, 3] = 0
    images = load_own(write(tmp_path, values)).images
    assert (images[:, 0] == 255).all()
    np.testing.assert_allclose(images[:, 1:], load_own((DEEP, LABELS)).images[:, 1:], atol=1e-4)


def test_nan_in_a_file_is_named(tmp_path):
    with pytest.raises(UserError, match=r"00\.tif .* NaN"):
        load_own(write(tmp_path, np.where(UNIT < 0.01, np.nan, UNIT).astype(np.float32), "tif"))


def test_a_sentinel_in_a_test_set_is_no_other_scale(tmp_path):
    test = UNIT[:2].copy()
    test[0, 0, 0] = -9999
    np.savez(tmp_path / "set.npz", x=UNIT, y=LABELS, x_test=test, y_test=LABELS[:2])
    data = load_own(tmp_path / "set.npz")
    assert np.array_equal(load_split(tmp_path / "set.npz", data, "test")[0].images[:, 1:], data.images[:2, 1:])


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("values", [(DEEP >> 4).astype(np.uint8), (DEEP[..., 0] >> 4).astype(np.uint8), DEEP[..., 0]])
def test_every_orientation_is_turned_upright(tmp_path, suffix, values):
    stored_as = {
        2: np.fliplr,
        3: lambda image: np.rot90(image, 2),
        4: np.flipud,
        5: lambda image: image.swapaxes(0, 1),
        6: np.rot90,
        7: lambda image: np.rot90(image, 2).swapaxes(0, 1),
        8: lambda image: np.rot90(image, -1),
    }
    for place, (orientation, turn) in enumerate(stored_as.items()):
        (folder := tmp_path / "ab"[place // 4]).mkdir(exist_ok=True)
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        Image.fromarray(turn(values[place])).save(folder / f"{place}.{suffix}", exif=exif)
    assert np.array_equal(load_own(tmp_path).images, load_own((values[:7], LABELS[:7])).images)
