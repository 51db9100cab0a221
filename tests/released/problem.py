"""The models and the images that the stored folders were made with. Never change them."""

import numpy as np
from torch import nn

MODELS = {
    "linear": lambda classes: nn.Sequential(nn.Flatten(), nn.Linear(64, classes)),
    "conv": lambda classes: nn.Sequential(
        nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.Dropout(0.1), nn.Flatten(), nn.Linear(72, classes)
    ),
    "broken": lambda classes: 1 / 0,
}


def write_images(path):
    """Dark and light squares, as fractions."""
    light = np.arange(60) % 2
    images = 0.4 * np.random.RandomState(0).rand(60, 8, 8) + 0.5 * light[:, None, None]
    np.savez(path, images=images, labels=np.array(["dark", "light"])[light])
