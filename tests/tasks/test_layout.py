import pytest
from PIL import Image

from gene_nas.errors import UserError
from gene_nas.tasks.images.datasets import load_own, load_split


def write(root, outer, inner="cat dog"):
    """Put two images in each OUTER/INNER. Their shade is the place of OUTER."""
    for shade, first in enumerate(outer.split()):
        for second in inner.split():
            (root / first / second).mkdir(parents=True, exist_ok=True)
            for name in ("1.png", "2.png"):
                Image.new("L", (4, 4), shade).save(root / first / second / name)
    return root


@pytest.mark.parametrize(
    ("folders", "kind", "name"),
    [
        ("training_set test_set", "test", "test_set"),
        ("training_set/training_set test_set/test_set", "test", "test_set"),
        ("archive/seg_train archive/seg_test archive/seg_pred", "test", "seg_test"),
        ("TrainData ValidationData", "validation", "validationdata"),
        ("trainset2017 valset2017", "validation", "valset2017"),
        ("train test train_extra test_extra", "test", "test"),
    ],
)
def test_splits_are_found_under_the_names_that_people_give_them(tmp_path, folders, kind, name):
    data = load_own(write(tmp_path, folders))
    assert (data.class_names, data.labels.tolist(), data.images.max()) == (("cat", "dog"), [0, 0, 1, 1], 0)
    held_out, found_name = load_split(tmp_path, data, kind)
    assert (found_name, held_out.labels.tolist(), held_out.images.mean()) == (name, [0, 0, 1, 1], 1)
    assert load_split(tmp_path, data, "test" if kind == "validation" else "validation") is None


def test_splits_may_lie_inside_the_classes(tmp_path):
    data = load_own(write(tmp_path, "cat dog", "train test"))
    test, _ = load_split(tmp_path, data, "test")
    assert (data.class_names, data.labels.tolist(), test.labels.tolist()) == (("cat", "dog"), *[[0, 0, 1, 1]] * 2)


@pytest.mark.parametrize(
    "outer", ["bus car train", "bus car test train", "lernen pruefen", "fold1 fold2 fold3 fold4", "a test"]
)
def test_folders_that_could_be_splits_or_classes_are_refused_and_the_advice_works(tmp_path, outer):
    with pytest.raises(UserError, match=r"could be classes, or splits with the classes day, night.* folder .*training"):
        load_own(write(tmp_path / "set", outer, "day night"))
    assert load_own(write(tmp_path / "new/training", outer, "day night").parent).class_names == tuple(outer.split())


def test_a_class_named_like_a_split_is_a_class(tmp_path):
    assert load_own(write(tmp_path / "a", "bus test_tube train", ".")).class_names == ("bus", "test_tube", "train")
    write(tmp_path / "b", "bus", "red blue"), write(tmp_path / "b", "freight_train", "long short")
    assert load_own(tmp_path / "b").class_names == ("bus", "freight_train")
    assert load_own(write(tmp_path / "c/train", "n01 n02", "images").parent).class_names == ("n01", "n02")
    assert load_own(write(tmp_path / "d", "cat/cat dog/dog", ".")).class_names == ("cat", "dog")


def test_no_class_is_lost_beside_a_class_named_train(tmp_path):
    write(tmp_path, "bus car", "."), write(tmp_path, "train", "steam diesel")
    with pytest.raises(UserError, match=r"bus, car, train .* could be classes"):
        load_own(tmp_path)


def test_splits_without_classes_are_not_learned_as_classes(tmp_path):
    with pytest.raises(UserError, match="train is a split with no folders of classes"):
        load_own(write(tmp_path, "train test1", "."))


def test_a_folder_beside_the_splits_is_noted_and_an_unlabelled_test_set_is_none(tmp_path):
    write(tmp_path, "train extra"), write(tmp_path, "test", "unknown")
    data = load_own(tmp_path)
    assert (data.skipped, load_split(tmp_path, data, "test")) == ((str(tmp_path / "extra"),), None)


@pytest.mark.parametrize(
    ("flat", "nested"),
    [
        ("test", "learn"),
        ("cat dog", "test"),
        ("cat dog", "backup"),
        ("cat dog val", ""),
        ("cats_train dogs_train cats_test dogs_test", ""),
        ("trainA trainB testA testB", ""),
    ],
)
def test_a_split_beside_the_classes_is_not_learned_as_one(tmp_path, flat, nested):
    for root in (tmp_path / "set", tmp_path / "new/training"):
        write(root, flat, "."), write(root, nested)
    with pytest.raises(UserError, match=r"split.* move .* into a new folder .*training"):
        load_own(tmp_path / "set")
    assert load_own(tmp_path / "new").class_names == tuple(sorted(f"{flat} {nested}".split()))
