from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F

from gene_nas.spec import Recipe
from gene_nas.tasks.images.batches import DeviceImages, ImageBatches, flip_and_crop
from gene_nas.tasks.images.image_set import ImageSet

IMAGES = np.random.default_rng(0).integers(0, 256, (10, 32, 32, 3), dtype=np.uint8)
NUMBERED = ImageSet(IMAGES, np.arange(10), 10, (100.0, 110.0, 120.0), (50.0, 60.0, 70.0))


def batches(device, seed=0, **fields):
    return ImageBatches(DeviceImages(NUMBERED, NUMBERED, device), Recipe(batch_size=4, **fields), seed)


def normalised(picks):
    return torch.tensor((IMAGES[picks.cpu()] - NUMBERED.mean) / NUMBERED.deviation).permute(0, 3, 1, 2).float()


def test_augmentation_is_a_flip_then_a_crop_of_black_padding():
    pixels, flip, (top, left) = torch.rand(20, 3, 8, 6), torch.rand(20) < 0.5, torch.randint(5, (2, 20))
    expected = [
        F.pad(image.flip(2) if flipped else image, [2] * 4)[:, row : row + 8, column : column + 6]
        for image, flipped, row, column in zip(pixels, flip, top, left, strict=True)
    ]
    assert torch.equal(flip_and_crop(pixels, flip, top, left, 2), torch.stack(expected))


def test_an_epoch_shows_each_image_once_and_keeps_the_partial_batch(device):
    labels = [batches(device).batch(step)[1].tolist() for step in range(6)]
    assert [len(each) for each in labels] == [4, 4, 2] * 2
    first, second = np.concatenate(labels).reshape(2, 10).tolist()
    assert sorted(first) == sorted(second) == list(range(10))
    assert first != second


def test_a_batch_follows_from_seed_and_step(device):
    used = batches(device)
    for step in (0, 7, 1, 4):
        assert torch.equal(used.batch(step)[0], batches(device).batch(step)[0])
        assert not torch.equal(used.batch(step)[0], batches(device, seed=1).batch(step)[0])


def test_only_training_batches_are_augmented(device):
    for (inputs, labels), plain in (
        (batches(device).probe(6), True),
        (batches(device, augment=False).batch(0), True),
        (batches(device).batch(0), False),
    ):
        assert torch.allclose(inputs.cpu(), normalised(labels), atol=1e-5) == plain


def test_flipping_can_be_turned_off(device):
    ramp = np.broadcast_to(np.arange(1, 33, dtype=np.uint8)[:, None], IMAGES.shape).copy()
    data = DeviceImages(replace(NUMBERED, images=ramp), NUMBERED, device)
    for flip in (True, False):
        inputs, _ = ImageBatches(data, Recipe(flip=flip), 0).batch(0)
        assert (inputs[:, 0, 16, 12] > inputs[:, 0, 16, 20]).any() == flip


def test_no_resolution_is_the_images_own_and_grey_fills_three_channels(device):
    grey = replace(NUMBERED, images=IMAGES[:, :9, :14, :1].copy())
    data = DeviceImages(grey, grey, device)
    assert ImageBatches(data, Recipe(resolution=None), 0).batch(0)[0].shape == (10, 3, 9, 14)


def test_no_batch_is_a_lone_image_unless_that_is_asked_for(device):
    data = DeviceImages(NUMBERED, NUMBERED, device)
    assert [len(ImageBatches(data, Recipe(batch_size=3), 0).batch(step)[1]) for step in range(4)] == [3, 3, 3, 2]
    assert len(ImageBatches(data, Recipe(batch_size=1), 0).batch(9)[1]) == 1


def test_a_lower_resolution_averages_pixels(device):
    inputs, labels = batches(device, resolution=16).probe(6)
    torch.testing.assert_close(inputs.cpu(), F.avg_pool2d(normalised(labels), 2))
