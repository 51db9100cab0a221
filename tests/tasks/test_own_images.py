import numpy as np
import pytest
from PIL import ExifTags, Image

from gene_nas.errors import UserError
from gene_nas.tasks.images.datasets import load_own, load_split
from gene_nas.tasks.images.folder import image_files, read_images
from gene_nas.tasks.images.npz import read_npz

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 5, 8, 3), dtype=np.uint8)
PIXELS[0, 0, :2] = [[0], [255]]
GREY, LABELS = PIXELS[..., 0], np.array([0, 0, 1, 1, 2, 2])


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)


def write_folder(root, images=PIXELS):
    for place, (image, label) in enumerate(zip(images, LABELS, strict=True)):
        save(root / ("ant", "bée", "train")[label] / f"{place}.PNG", image)
    return root


def npz(tmp_path, **arrays):
    np.savez(tmp_path / "set.npz", **arrays)
    return load_own(tmp_path / "set.npz")


def assert_holds(data, images):
    np.testing.assert_allclose(data.images, images.reshape(6, 5, 8, -1), atol=1e-4)
    assert (data.labels.tolist(), data.classes, data.grey) == (LABELS.tolist(), 3, images.ndim == 3)
    channels = np.broadcast_to(images.reshape(6 * 5 * 8, -1), (6 * 5 * 8, 3))
    assert (data.mean, data.deviation) == (pytest.approx(channels.mean(0)), pytest.approx(channels.std(0)))


@pytest.mark.parametrize("images", [PIXELS, GREY])
def test_a_folder_with_stray_files(tmp_path, images):
    write_folder(tmp_path, images)
    for stray in (".DS_Store", "ant/._0.PNG", "ant/Thumbs.db", "ant/notes.txt", "__MACOSX/ant/0.png", "docs/a.md"):
        (tmp_path / stray).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / stray).write_text("not an image")
    (tmp_path / "ant/loop").symlink_to(tmp_path / "ant")
    data = load_own(tmp_path)
    assert_holds(data, images)
    assert data.skipped == (str(tmp_path / "ant/notes.txt"), str(tmp_path / "docs"))


def test_deep_images_fill_the_scale(tmp_path):
    assert_holds(load_own(write_folder(tmp_path, GREY.astype(np.uint16) * 16)), GREY)


def test_splits_are_not_taken_for_classes(tmp_path):
    write_folder(tmp_path / "Train"), write_folder(tmp_path / "test", GREY)
    assert_holds(load_own(tmp_path), PIXELS)


def test_mixed_sizes_and_kinds(tmp_path):
    write_folder(tmp_path)
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    save(tmp_path / "train/a.tif", GREY[0].astype(np.uint16) * 257)
    save(tmp_path / "train/b.webp", np.rot90(PIXELS[0]).copy(), lossless=True, exif=turned)
    save(tmp_path / "train/c.png", Image.new("RGBA", (3, 30), (9, 9, 9, 0)))
    save(tmp_path / "train/d.gif", Image.new("RGB", (2, 2), (10, 20, 30)))
    save(tmp_path / "train/more/e.jpg", Image.new("CMYK", (400, 300), (255, 0, 255, 0)))
    deep, upright, clear, palette, photo = load_own(tmp_path).images[6:]
    assert np.allclose(deep, GREY[0, ..., None])
    assert (upright == PIXELS[0]).all()
    for image, colour in ((clear, 255), (palette, (10, 20, 30)), (photo, (0, 255, 0))):
        assert np.allclose(image, colour, atol=2)
    assert load_own(tmp_path, longest=6).image_size() == (5, 6)


@pytest.mark.parametrize("kept", [0, 60])
def test_an_unreadable_image_is_named(tmp_path, kept):
    damaged = write_folder(tmp_path) / "bée/3.PNG"
    damaged.write_bytes(damaged.read_bytes()[:kept])
    with pytest.raises(UserError, match=f"the image {damaged} cannot be read"):
        load_own(tmp_path)


def test_a_folder_that_cannot_be_used(tmp_path):
    write_folder(tmp_path / "set")
    with pytest.raises(UserError, match="needs one for each class"):
        load_own(tmp_path / "set/ant")
    save(tmp_path / "one/cat/1.png", GREY[0])
    with pytest.raises(UserError, match="only the class 'cat'"):
        load_own(tmp_path / "one")
    save(tmp_path / "large/cat/1.png", Image.new("L", (2000, 9)))
    with pytest.raises(UserError, match="lower `resolution`"):
        load_own(tmp_path / "large")


@pytest.mark.parametrize(
    ("arrays", "images"),
    [
        ({"images": PIXELS, "labels": LABELS}, PIXELS),
        ({"x_test": GREY[:2], "y_test": LABELS[:2], "X_train": GREY, "y_train": LABELS * 6 + 1}, GREY),
        ({"train_images": PIXELS / 255, "train_labels": LABELS[:, None], "val_images": GREY}, PIXELS),
        ({"kinds": np.array(list("aabbcc")), "photos": PIXELS.transpose(0, 3, 1, 2).astype(int)}, PIXELS),
        ({"x": (GREY[:, None] - 120.0) / 60, "y": np.eye(3)[LABELS]}, GREY),
        ({"x": GREY[..., None].repeat(3, -1), "y": LABELS * 1.0}, GREY),
        ({"x": np.pad(PIXELS, [(0, 0)] * 3 + [(0, 1)], constant_values=255), "y": LABELS}, PIXELS),
    ],
)
def test_arrays_as_people_save_them(tmp_path, arrays, images):
    assert_holds(npz(tmp_path, **arrays), images)


def test_a_folder_and_its_arrays_shrink_alike(tmp_path):
    assert load_own(write_folder(tmp_path, GREY), 4).fingerprint() == load_own((GREY, LABELS), 4).fingerprint()


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"a": GREY, "b": LABELS, "c": LABELS}, "needs the arrays x and y, or images and labels, and has a, b, c"),
        ({"x": GREY, "y": LABELS[:5]}, "6 images and 5 labels"),
        ({"x": GREY.reshape(6, -1), "y": LABELS}, r"the shape \(6, 40\)"),
        ({"x": GREY, "y": LABELS / 2}, "label 2 .* is 0.5"),
        ({"x": GREY, "y": np.ones((6, 3))}, "one class"),
        ({"x": GREY, "y": LABELS * 0}, "only the class '0'"),
        ({"x": GREY, "y": LABELS.astype(object)}, "labels as numbers or strings"),
        ({"x": np.where(LABELS[:, None, None] == 1, np.nan, GREY), "y": LABELS}, "image 2 .* is NaN"),
        ({"x": np.where(LABELS[:, None, None] == 2, -np.inf, GREY), "y": LABELS}, "image 4 .* is infinite"),
        ({"x": GREY, "y": [0, 1, 0, np.nan, 1, 1]}, "label 3 .* is NaN"),
        ({"x": GREY, "y": LABELS - 1}, "2 of the labels .* negative, such as -1, which usually means unlabelled"),
        ({"x": GREY, "y": [0, 0, 0, 0, 0, -1.0]}, "1 of the labels .* negative"),
        ({"x": GREY, "y": [0, 0, 1, 1, 1, -100]}, "such as -100"),
    ],
)
def test_bad_arrays_are_refused_with_the_cause(tmp_path, arrays, cause):
    with pytest.raises(UserError, match=cause):
        npz(tmp_path, **arrays)


def test_another_file_is_refused(tmp_path):
    np.save(tmp_path / "set.npy", GREY)
    with pytest.raises(UserError, match=r"not a whole \.npz"):
        load_own(tmp_path / "set.npy")


def test_minus_one_and_plus_one_are_two_classes():
    data = load_own((GREY, [1, -1, 1, 1, -1, -1]))
    assert (data.class_names, data.labels.tolist()) == (("-1", "1"), [1, 0, 1, 1, 0, 0])


def test_a_test_set_labelled_minus_one_is_unlabelled(tmp_path):
    arrays = {"x": GREY, "y": LABELS, "x_test": GREY, "y_test": -np.ones(6), "x_val": GREY, "y_val": LABELS - 1}
    data = npz(tmp_path, **arrays)
    assert load_split(tmp_path / "set.npz", data, "test") is None
    with pytest.raises(UserError, match=r"the val set .* unlabelled"):
        load_split(tmp_path / "set.npz", data, "validation")


@pytest.mark.parametrize("name", ["photo.HEIC", "photo.heif", "renamed.jpg"])
def test_heic_is_named(tmp_path, name):
    (write_folder(tmp_path) / "ant" / name).write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(99))
    with pytest.raises(UserError, match=f"{name} is HEIC.* convert it"):
        load_own(tmp_path)


def test_the_statistics_of_a_part_are_its_own_even_with_a_class_absent():
    for images in (PIXELS, PIXELS / 255):
        part = load_own((images, LABELS)).part(slice(2)).with_own_statistics()
        assert (part.classes, part.class_names) == (3, ("0", "1", "2"))
        assert part.mean == pytest.approx(PIXELS[:2].mean((0, 1, 2)))
        assert part.deviation == pytest.approx(PIXELS[:2].std((0, 1, 2)))


@pytest.mark.parametrize(
    ("names", "kinds"),
    [
        ("x_train y_train x_test y_test X_val Y_val", "train test validation"),
        ("features target test_features test_target x_valid other", "train test"),
        ("x y test_rows test_kinds values interval", "train test"),
        ("arr_0 arr_1", "train"),
    ],
)
def test_an_npz_of_rows_is_read_as_it_is(tmp_path, names, kinds):
    arrays = [each + split for split in range(3) for each in (GREY[:, 0] / 7, LABELS - 1.5)]
    np.savez(tmp_path / "rows.npz", **dict(zip(names.split(), arrays, strict=False)))
    splits = read_npz(tmp_path / "rows.npz")
    assert splits.keys() == {*kinds.split()}
    for place, kind in enumerate(kinds.split()):
        np.testing.assert_equal(splits[kind], arrays[2 * place : 2 * place + 2])


def test_files_to_predict_on_are_read_as_training_images_were(tmp_path):
    for name, images in (("bytes", PIXELS), ("deep", GREY.astype(np.uint16) * 9 + 700)):
        root = write_folder(tmp_path / name, images)
        (root / "ant/notes.txt").touch()
        data, files = load_own(root, longest=4), image_files([root / "train/5.PNG", root])
        assert [file.stem for file in files] == list("5012345")
        read = read_images(files[1:], data.image_size(), data.pixel_range)
        assert np.array_equal(read, np.broadcast_to(data.images, (6, 4, 4, 3)))
    with pytest.raises(UserError, match=r"5\.PNG has pixels from .* save it on their scale"):
        read_images(files, (4, 4), (0, 255))
    (tmp_path / "empty").mkdir()
    for name, cause in (("typo", "does not exist"), ("empty", "has no images")):
        with pytest.raises(UserError, match=cause):
            image_files([tmp_path / name])


COMPOSED, DECOMPOSED = "\u00e9cole", "e\u0301cole"


@pytest.mark.parametrize(("trained", "held_out"), [(COMPOSED, DECOMPOSED), (DECOMPOSED, COMPOSED)])
def test_a_class_is_the_same_however_its_accent_is_stored(tmp_path, trained, held_out):
    for split, names in (("train", (trained, "park")), ("val", (held_out,)), ("test", (held_out, "park"))):
        for name in names:
            save(tmp_path / split / name / "0.png", GREY[0])
    arrays = {"x": GREY[:2], "x_val": GREY[:1], "x_test": GREY[:2]}
    arrays |= {"y": [trained, "park"], "y_val": [held_out.encode()], "y_test": [held_out, "park"]}
    np.savez(tmp_path / "set.npz", **arrays)
    for source in (tmp_path, tmp_path / "set.npz"):
        data = load_own(source)
        assert data.class_names == tuple(sorted([trained, "park"]))
        for kind, expected in (("validation", {trained}), ("test", {trained, "park"})):
            assert {data.class_names[label] for label in load_split(source, data, kind)[0].labels} == expected


def test_two_spellings_among_the_training_images_are_one_class():
    data = load_own((GREY[:4], [COMPOSED, "park", DECOMPOSED, "park"]))
    assert (data.class_names, data.labels.tolist()) == ((DECOMPOSED, "park"), [0, 1, 0, 1])


def test_an_unknown_class_is_refused_with_the_one_that_it_resembles(tmp_path):
    data = npz(tmp_path, x=GREY[:2], y=["cat", "dog"], x_test=GREY[:2], y_test=["Cats", "dog"])
    with pytest.raises(UserError, match=r"class 'Cats', .* rename it if it is 'cat'"):
        load_split(tmp_path / "set.npz", data, "test")
