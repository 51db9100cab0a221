import numpy as np
import pytest

from benchmarks.mirroring import marks_on_noise, printed, stamp
from gene_nas.tasks.images.datasets import built_in_task, load_dataset, load_own
from gene_nas.tasks.images.mirroring import mirroring_is_safe
from gene_nas.tasks.images.task import ImageTask


@pytest.fixture
def random():
    return np.random.RandomState(0)


def tinted(labels, random, side=16):
    """Noise whose colour tells the class, and which a mirror leaves as it is."""
    tints = 50 * np.stack(np.unravel_index(labels, (3, 3, 3)), axis=1)
    return (random.randint(0, 100, (len(labels), side, side, 3)) + tints[:, None, None]).astype(np.uint8)


def is_safe(images, labels):
    return mirroring_is_safe(load_own((images, labels)))


@pytest.mark.parametrize("side", [2, 16, 70])
def test_classes_that_a_mirror_leaves_alone_are_mirrored(random, side):
    labels = np.arange(150) % 3
    assert is_safe(tinted(labels, random, side), labels)


def test_images_that_are_their_own_mirror_image_are_mirrored():
    labels = np.arange(46) % 2
    assert is_safe(np.ones((46, 8, 8), np.uint8) * labels[:, None, None], labels)


def test_a_small_mark_anywhere_is_not_mirrored(random):
    assert not is_safe(*marks_on_noise(16, 255, random))


def test_print_is_not_mirrored(random):
    assert not is_safe(*printed(["was", "saw"], random))


def test_a_mark_that_is_too_small_to_be_seen_is_not_mirrored(random):
    images, labels = random.randint(0, 200, (100, 128, 128), np.uint8), np.arange(100) % 2
    images[labels == 0, 0, 0] = images[labels == 1, 0, -1] = 201
    assert not is_safe(images, labels)


def test_two_affected_classes_among_many_are_enough(random):
    labels = np.arange(400) % 10
    images = tinted(labels, random)
    assert is_safe(images, labels)
    first = np.flatnonzero(labels == 0)
    points_left = np.arange(len(first)) % 2
    images[first] = stamp(images[first], points_left, random)
    labels[first] = 10 * points_left
    assert not is_safe(images, labels)


def test_a_mark_counts_even_if_the_background_hints_at_the_class(random):
    labels = np.arange(300) % 2
    images = tinted(labels ^ (random.rand(300) < 0.2), random)
    assert is_safe(images, labels)
    assert not is_safe(stamp(images, labels, random), labels)


def test_a_few_images_show_nothing(random):
    labels = np.arange(12) % 2
    task = ImageTask(load_own((tinted(labels, random), labels)))
    assert not task.may_mirror
    assert "Not mirrored" in task.describe()[1]


def test_digits_are_found_out_and_the_built_in_ones_are_not_asked(digits):
    assert not mirroring_is_safe(digits)
    task = built_in_task("digits", None, test=True)
    assert (task.may_mirror, task.train.flips, task.describe()) == (True, False, [])


def test_photos_are_mirrored(real_cifar):
    assert mirroring_is_safe(load_dataset("cifar10", real_cifar).part(slice(2000)))
