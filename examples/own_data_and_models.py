"""Rank your own models on your own images, and see whether the differences exceed the noise.

The command line does the same: gene-nas search --space own_data_and_models.py --dataset FOLDER --no-flip --repeats 3
"""

import tempfile
from functools import partial
from pathlib import Path

from PIL import Image
from sklearn.datasets import load_digits
from torch import nn

from gene_nas import run_search


def perceptron(width: int, classes: int) -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(8 * 8, width), nn.ReLU(), nn.Linear(width, classes))


def convolutional(classes: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 6 * 6, classes))


MODELS = {"perceptron-4": partial(perceptron, 4), "perceptron-64": partial(perceptron, 64), "conv": convolutional}


def write_images(root: Path) -> None:
    """A stand-in for your data: a folder of images for each class."""
    digits = load_digits()
    for number, (pixels, label) in enumerate(zip(digits.images[:600], digits.target, strict=False)):
        (root / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray((pixels * 15).astype("uint8")).save(root / str(label) / f"{number}.png")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        images, out = Path(scratch, "images"), Path(scratch, "run")
        write_images(images)
        result = run_search(MODELS, images, flip=False, steps=100, repeats=3, workers=1, out=out)
    print(f"Selected by {result.summary['selected_by']}:")
    for trial in result:
        verdict = "best" if trial is result.best else "within the noise" if trial.within_noise else "worse"
        accuracy = trial.value("validation_accuracy")
        print(f"{trial.arch:14} score {trial.score:.3f} +- {trial.deviation:.3f}, accuracy {accuracy:.0%}: {verdict}")
