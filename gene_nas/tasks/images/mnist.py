"""MNIST, from the archive that Keras uses or from the original files."""

import gzip
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gene_nas.errors import UserError
from gene_nas.tasks.download import fetch

URLS = ("https://storage.googleapis.com/tensorflow/tf-keras-datasets/mnist.npz",)
CHECKSUM = "sha256:731c5ac602752760c8e48fbffcf8c3b850d9dc2a2aedcf2cc48468fc17b673d1"

_SIDE = 28
_ARRAYS = ("x_train", "y_train", "x_test", "y_test")
_ORIGINALS = ("train-images", "train-labels", "t10k-images", "t10k-labels")
_LAYOUTS = "mnist*.npz, or the four idx files"


class Mnist(NamedTuple):
    """MNIST's two splits. Each image is a row of uint8 pixels."""

    train_images: np.ndarray
    train_labels: np.ndarray
    test_images: np.ndarray
    test_labels: np.ndarray


def load_mnist(data_dir: Path | None) -> Mnist:
    """Load MNIST from `data_dir`, which may also be torchvision's root or an archive itself, or else download it.

    Raises `UserError` if `data_dir` lacks the set, or a file is damaged.
    """
    path: Path | None
    if data_dir is None:
        path = fetch(URLS, CHECKSUM, "mnist.npz", f"Give `data_dir` a folder that holds {_LAYOUTS}")
    elif not data_dir.exists():
        raise UserError(f"`data_dir` {data_dir} does not exist: give a folder that holds {_LAYOUTS}")
    elif (path := _find(data_dir)) is None:
        raise UserError(f"`data_dir` {data_dir} has no {_LAYOUTS}: correct the path, or leave it out to download MNIST")
    try:
        arrays = [_read_idx(path, name) for name in _ORIGINALS] if path.is_dir() else _read_archive(path)
        return Mnist(*_checked(*arrays[:2]), *_checked(*arrays[2:]))
    except Exception as error:  # a damaged archive can raise nearly anything
        raise UserError(f"{path} does not hold a whole MNIST: {error}") from error


def _find(root: Path) -> Path | None:
    if root.is_file():
        return root
    for folder in (root, root / "raw", root / "MNIST", root / "MNIST" / "raw"):
        if archives := sorted(folder.glob("[mM][nN][iI][sS][tT]*.npz")):
            if len(archives) > 1:
                raise UserError(f"{folder} holds {', '.join(path.name for path in archives)}: give `data_dir` one")
            return archives[0]
        if any(_idx_files(folder, name) for name in _ORIGINALS):
            return folder
    return None


def _read_archive(path: Path) -> list[np.ndarray]:
    with np.load(path) as archive:
        return [archive[name] for name in _ARRAYS]


def _idx_files(folder: Path, name: str) -> list[Path]:
    return sorted(path for path in folder.glob(f"{name}[-.]idx?-ubyte*") if path.is_file())


def _read_idx(folder: Path, name: str) -> np.ndarray:
    if not (paths := _idx_files(folder, name)):
        raise ValueError(f"the {name} file is missing")
    content = gzip.decompress(paths[0].read_bytes()) if paths[0].suffix == ".gz" else paths[0].read_bytes()
    shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)


def _checked(images: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if images.dtype != np.uint8 or labels.ndim != 1 or images.shape[:1] != labels.shape:
        raise ValueError("it does not have one label per image of bytes")
    return images.reshape(len(labels), _SIDE * _SIDE), labels.astype(np.int64)
