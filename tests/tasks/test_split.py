from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gene_nas import plan_training
from gene_nas.errors import UserError
from gene_nas.tasks.task import HELD_OUT

IMAGES = np.random.default_rng(0).integers(0, 256, (30, 6, 4, 3), dtype=np.uint8)
LABELS = np.repeat([7, 10, 3], [20, 9, 1])


def split(path, holdout=None):
    return plan_training(0, dataset=path, holdout=holdout, join_copies=False).task  # these sets repeat images


def write_classes(folder, shades, side=6):
    for name, shade in shades.items():
        (folder / name).mkdir(parents=True)
        for number in range(5):
            Image.new("L", (side, side), shade).save(folder / name / f"{number}.png")


def test_a_holdout_takes_its_share_of_each_class_and_leaks_nothing(tmp_path):
    np.savez(tmp_path / "own.npz", x=IMAGES, y=LABELS)
    parts = split(tmp_path / "own.npz")
    assert (parts.test_name, parts.class_names) == (HELD_OUT, ["3", "7", "10"])
    assert np.bincount(parts.test.labels).tolist() == [0, 4, 2]
    assert sorted(map(bytes, [*parts.train.images, *parts.test.images])) == sorted(map(bytes, IMAGES))
    assert parts.train.mean == pytest.approx(parts.train.images.mean((0, 1, 2)))
    assert np.bincount(split(tmp_path / "own.npz", 0.99).train.labels).tolist() == [1, 1, 1]
    everything = split(tmp_path / "own.npz", 0)
    assert (len(everything.train), everything.test) == (30, None)
    with pytest.raises(UserError, match="holds out none"):
        split(tmp_path / "own.npz", 0.001)


@pytest.mark.parametrize(
    "names",
    ["x_train y_train x_test y_test", "images labels Test_Images Test_Labels", "trainX trainY validX validY"],
)
def test_the_test_set_of_an_npz_gets_the_training_scale_and_classes(tmp_path, names):
    standardised = (IMAGES - 100.0) / 60
    arrays = standardised, LABELS, standardised[25:26], LABELS[25:26]
    np.savez(tmp_path / "own.npz", **dict(zip(names.split(), arrays, strict=True)))
    parts = split(tmp_path / "own.npz")
    assert np.array_equal(parts.train.images, IMAGES)
    assert np.array_equal(parts.test.images, IMAGES[25:26])
    assert [parts.class_names[label] for label in parts.test.labels] == ["10"]
    assert split(tmp_path / "own.npz", 0.5).test_name == HELD_OUT


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (IMAGES[:2], [7, 99], "the class '99'"),
        (IMAGES[:2], [7], "2 images and 1 labels"),
        (IMAGES[:2], ["7", "3"], "its labels are <U1"),
        (IMAGES[:2] / 255, [7, 3], "on another scale"),
        (IMAGES[:2, :3], [7, 3], "cannot be used"),
    ],
)
def test_a_test_set_that_does_not_fit_is_refused(tmp_path, images, labels, message):
    np.savez(tmp_path / "own.npz", x_train=IMAGES, y_train=LABELS, x_test=images, y_test=labels)
    with pytest.raises(UserError, match=message):
        split(tmp_path / "own.npz")


def test_the_test_folder_is_matched_by_class_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    root = Path("pets")
    write_classes(root / "train", {"ant": 0, "cat": 100, "dog": 200})
    (root / "train/a note.txt").touch()
    (root / "test").mkdir()
    Image.new("L", (6, 6)).save(root / "test/unlabelled.png")
    assert split(root).test_name == HELD_OUT
    write_classes(root / "val", {"cat": 100, "dog": 200}, side=9)
    parts = split(root)
    assert (parts.test_name, parts.class_names, len(parts.train)) == ("val", ["ant", "cat", "dog"], 15)
    assert parts.test.image_size() == (6, 6)
    assert np.array_equal(parts.test.images[:, 0, 0, 0], 100 * parts.test.labels)
    write_classes(root / "val", {"eel": 50})
    with pytest.raises(UserError, match="val has the class 'eel'"):
        split(root)


def test_a_test_set_never_moves_the_scale_of_the_pixels(tmp_path):
    np.savez(tmp_path / "own.npz", x_train=IMAGES - 100.0, y_train=LABELS, x_test=IMAGES[:1] - 50.0, y_test=[7])
    parts = split(tmp_path / "own.npz")
    assert parts.train.pixel_range == (-100, 155)
    assert np.array_equal(parts.test.images, IMAGES[:1] + 50.0)
    for part, shades in (("train", (1600, 4000)), ("test", (1600, 320))):
        for name, shade in zip("ab", shades, strict=True):
            (folder := tmp_path / "deep" / part / name).mkdir(parents=True)
            Image.fromarray(np.full((4, 4), shade, np.uint16)).save(folder / "0.png")
    assert split(tmp_path / "deep").test.images[:, 0, 0, 0].tolist() == [0, -136]
