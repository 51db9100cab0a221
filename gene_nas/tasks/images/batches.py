"""Batches made on the device by tensor operations. A batch follows from the seed and the step alone."""

import warnings
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gene_nas.devices import send
from gene_nas.spec import Recipe
from gene_nas.tasks.images.image_set import ImageSet

_PROBE_STREAM = 0
_EPOCH_STREAM = 1
_SIDE_PER_PADDING = 8  # 4 pixels at 32


class DeviceImages:
    """A set of images that stays on the device, with the statistics of the training set."""

    def __init__(self, data: ImageSet, training: ImageSet, device: torch.device) -> None:
        with warnings.catch_warnings():  # Ray's shared arrays are read-only, and these tensors are only ever read
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            self.images = send(torch.from_numpy(data.images), device)
            self.labels = send(torch.from_numpy(data.labels), device)
        self._mean = send(torch.tensor(training.mean), device)[:, None, None]
        self._deviation = send(torch.tensor(training.deviation), device)[:, None, None]
        self.device = device
        self.flips = data.flips
        self.network_size = training.network_size
        self._input_size = training.input_size if training.shown_size else None

    def __len__(self) -> int:
        return len(self.labels)

    def pixels(self, picks: Tensor | slice, size: tuple[int, int]) -> Tensor:
        pixels = self.images[picks].permute(0, 3, 1, 2).float()
        if self._input_size and pixels.shape[2:] != self._input_size:
            pixels = F.interpolate(pixels, self._input_size, mode="bilinear", antialias=True)  # as `predict` reads them
        return resized(pixels, size)

    def normalise(self, pixels: Tensor) -> Tensor:
        return ((pixels - self._mean) / self._deviation).contiguous(memory_format=torch.channels_last)


class ImageBatches:
    """The probe and the training batches of one recipe and seed, in channels-last float32."""

    def __init__(self, data: DeviceImages, recipe: Recipe, seed: int) -> None:
        self._data = data
        self._recipe = recipe
        self._seed = seed
        self._size = data.network_size(recipe.resolution)
        self._padding = min(self._size) // _SIDE_PER_PADDING
        self._drawn: dict[int, Tensor] = {}

    def __len__(self) -> int:
        return len(self._data)

    def probe(self, size: int) -> tuple[Tensor, Tensor]:
        picks = send(torch.tensor(_probe_order(self._seed, len(self._data))[:size]), self._data.device)
        return self._data.normalise(self._data.pixels(picks, self._size)), self._data.labels[picks]

    def batch(self, step: int) -> tuple[Tensor, Tensor]:
        """An epoch's last batch may be partial. A lone image, on which BatchNorm can fail, gets the one before it."""
        epoch, position = divmod(step, self._recipe.steps_per_epoch(len(self._data)))
        if epoch not in self._drawn:
            self._drawn = {epoch: self._draw(epoch)}
        start = position * self._recipe.batch_size
        stop = start + self._recipe.batch_size
        is_lone = start == len(self._data) - 1 and self._recipe.batch_size > 1
        if is_lone and start > 0:
            start -= 1
        picks, top, left, flip = self._drawn[epoch][:, start:stop]
        pixels = self._data.pixels(picks, self._size)
        if self._recipe.augment:
            pixels = flip_and_crop(pixels, flip.bool(), top, left, self._padding)
        return self._data.normalise(pixels), self._data.labels[picks]

    def _draw(self, epoch: int) -> Tensor:
        """All of an epoch's random choices, moved to the device in one copy."""
        random = np.random.default_rng([self._seed, _EPOCH_STREAM, epoch])
        count = len(self._data)
        order = random.permutation(count)
        top, left = random.integers(0, 2 * self._padding + 1, (2, count))
        flip = random.integers(0, 2, count) * (self._data.flips and self._recipe.flip)
        return send(torch.from_numpy(np.stack([order, top, left, flip])), self._data.device)


@lru_cache(maxsize=1)
def _probe_order(seed: int, count: int) -> np.ndarray:
    """Shuffle the images once for all the candidates of a screen, each of which reads only the first few."""
    return np.random.default_rng([seed, _PROBE_STREAM]).permutation(count)


def resized(pixels: Tensor, size: tuple[int, int]) -> Tensor:
    """Return a batch of shape (count, channels, height, width) at another size."""
    if pixels.shape[2:] == size:
        return pixels
    shrinks = max(size) < min(pixels.shape[2:])
    return F.interpolate(pixels, size, mode="area" if shrinks else "bilinear")


def flip_and_crop(pixels: Tensor, flip: Tensor, top: Tensor, left: Tensor, padding: int) -> Tensor:
    """Mirror the images marked in `flip`, pad all with black, and cut each back to size at its own offset."""
    count, _, height, width = pixels.shape
    padded = F.pad(pixels.permute(0, 2, 3, 1), (0, 0, *[padding] * 4))
    rows = top[:, None] + torch.arange(height, device=pixels.device)
    columns = left[:, None] + torch.arange(width, device=pixels.device)
    columns = torch.where(flip[:, None], width + 2 * padding - 1 - columns, columns)
    each = torch.arange(count, device=pixels.device)
    return padded[each[:, None, None], rows[:, :, None], columns[:, None, :]].permute(0, 3, 1, 2)
