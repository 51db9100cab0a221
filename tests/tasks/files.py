"""Tiny data sets in CIFAR's two layouts."""

import pickle

import numpy as np


def write_cifar(root, cifar, layout="python", per_file=20):
    """Returns the training images, as (count, height, width, channel), and their labels.

    The test file has the first file's images, inverted.
    """
    folder = root / (cifar.python_folder if layout == "python" else cifar.binary_folder)
    folder.mkdir(parents=True)
    random = np.random.default_rng(0)
    images = random.integers(0, 256, (len(cifar.files), per_file, 32, 32, 3), dtype=np.uint8)
    labels = random.integers(0, cifar.classes, (len(cifar.files), per_file), dtype=np.uint8)
    files = [*zip(cifar.files, images, labels, strict=True), (cifar.test_file, ~images[0], labels[0])]
    for name, some_images, some_labels in files:
        rows = np.hstack([some_images[..., channel].reshape(per_file, -1) for channel in range(3)])
        if layout == "python":
            (folder / name).write_bytes(pickle.dumps({"data": rows, cifar.label_key: some_labels.tolist()}, protocol=4))
        else:
            coarse = np.zeros((per_file, cifar.label_bytes - 1), np.uint8)
            (folder / f"{name}.bin").write_bytes(np.hstack([coarse, some_labels[:, None], rows]).tobytes())
    return images.reshape(-1, 32, 32, 3), labels.ravel()
