"""A trained network with its preprocessing, as users take it away."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gene_nas.errors import DivergedError, UserError
from gene_nas.tasks.images.batches import resized
from gene_nas.tasks.images.image_set import ImageSet

_WHITE = 255
_SAMPLE_LOGITS = 10


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """Images of `input_shape` are brought to `network_size` and normalised. The statistics are on a scale to 255."""

    input_shape: tuple[int, int, int]  # channels, height and width
    network_size: tuple[int, int]
    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    pixel_range: tuple[float, float] = (0, _WHITE)  # the training data's own values for black and white

    @classmethod
    def of(cls, data: ImageSet, resolution: int | None) -> "Preprocessing":
        shape, size = (1 if data.grey else 3, *data.image_size()), data.image_size(resolution)
        return cls(
            input_shape=shape, network_size=size, mean=data.mean, deviation=data.deviation, pixel_range=data.pixel_range
        )

    def describe(self) -> str:
        channels, height, width = self.input_shape
        colours = "grey" if channels == 1 else "RGB"
        scale = "from 0 (black) to 1 (white)"
        if self.pixel_range not in ((0, 1), (0, _WHITE)):
            scale += ", which stand for {:g} and {:g} in your data".format(*self.pixel_range)
        return f"float32 of shape (batch, {channels}, {height}, {width}), {colours}, {scale}"


class Classifier(nn.Module):
    """From images of shape (batch, 1 or 3, height, width) to one logit for each of `class_names`.

    Pixels are floats from 0 to 1, or bytes. Images of another size than `input_shape` are stretched to it.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, network: nn.Module, preprocessing: Preprocessing, class_names: list[str]) -> None:
        super().__init__()
        self.network, self.class_names, self.pixel_range = network, class_names, preprocessing.pixel_range
        self.input_shape, self._network_size = preprocessing.input_shape, preprocessing.network_size
        for name in ("mean", "deviation"):
            self.register_buffer(name, torch.tensor(getattr(preprocessing, name))[:, None, None], persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        if images.ndim != 4 or images.shape[1] not in (1, 3):
            raise UserError(f"expected images of shape (batch, 1 or 3, height, width), not {tuple(images.shape)}")
        pixels = images.to(self.mean.dtype) * (_WHITE if images.is_floating_point() else 1)
        if pixels.shape[1] > self.input_shape[0]:
            pixels = pixels.mean(1, keepdim=True)
        if pixels.shape[2:] != self.input_shape[1:]:
            pixels = F.interpolate(pixels, self.input_shape[1:], mode="bilinear", antialias=True)  # as Pillow does
        logits = self.network((resized(pixels, self._network_size) - self.mean) / self.deviation)
        return logits.reshape(-1, len(self.class_names))  # an exported `squeeze` drops a batch of one


@torch.no_grad()
def sample_logits(classifier: Classifier) -> list[float]:
    """On the CPU, of a fixed image of noise: a model that is built again from code is known by them."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        image = torch.from_numpy(np.random.RandomState(0).rand(1, *classifier.input_shape)).float()
        return classifier(image).nan_to_num()[0, :_SAMPLE_LOGITS].tolist()


@torch.no_grad()
def count_correct(classifier: Classifier, data: ImageSet, batch_size: int) -> int:
    correct = 0
    for start in range(0, len(data), batch_size):
        batch = data.part(slice(start, start + batch_size))
        logits = classifier(torch.tensor(batch.images, device=classifier.mean.device).permute(0, 3, 1, 2)).cpu()
        if logits.isnan().any():
            raise DivergedError("the trained network's outputs are not numbers")
        correct += int((logits.argmax(1).numpy() == batch.labels).sum())
    return correct
