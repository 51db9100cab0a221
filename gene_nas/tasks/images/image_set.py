"""A training set, as it travels to the workers."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True, eq=False)
class ImageSet:
    """`images` is uint8 of shape (count, height, width, 3 or 1).

    `mean` and `deviation` are on its scale, one for each of the three channels that a network is given.
    """

    images: np.ndarray
    labels: np.ndarray
    classes: int
    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    flips: bool = True  # whether a mirrored image keeps its class
    grey: bool = False  # whether the channels are equal
    pixel_range: tuple[float, float] = (0, 255)  # the values of black and white in its source
    skipped: tuple[str, ...] = ()  # the files and folders that gave no image

    def __len__(self) -> int:
        return len(self.labels)

    def image_size(self, resolution: int | None = None) -> tuple[int, int]:
        """The height and the width, at a recipe's resolution."""
        return (resolution, resolution) if resolution else (self.images.shape[1], self.images.shape[2])

    def part(self, picks: np.ndarray | slice) -> "ImageSet":
        return replace(self, images=self.images[picks], labels=self.labels[picks])

    def fingerprint(self) -> str:
        digest = hashlib.sha256(np.ascontiguousarray(self.images).data)
        digest.update(self.labels.astype("<i8").tobytes())
        return digest.hexdigest()
