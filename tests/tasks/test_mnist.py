import gzip
import hashlib

import numpy as np
import pytest

from gene_nas.errors import UserError
from gene_nas.tasks.images import mnist
from gene_nas.tasks.images.mnist import load_mnist


def arrays():
    random = np.random.default_rng(0)
    return {
        f"{kind}_{part}": values
        for part, count in (("train", 30), ("test", 10))
        for kind, values in (
            ("x", random.integers(0, 256, (count, 28, 28), dtype=np.uint8)),
            ("y", np.arange(count, dtype=np.uint8) % 10),
        )
    }


def write_idx(folder, separator="-", compressed=False):
    folder.mkdir(parents=True)
    for name, array in zip(mnist._ORIGINALS, arrays().values(), strict=True):
        content = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()
        path = folder / f"{name}{separator}idx{array.ndim}-ubyte{'.gz' * compressed}"
        path.write_bytes(gzip.compress(content) if compressed else content)


def assert_whole(found):
    for array, expected in zip(found, arrays().values(), strict=True):
        np.testing.assert_array_equal(array.reshape(expected.shape), expected)


def test_every_layout_gives_the_same_images(tmp_path):
    np.savez(tmp_path / "mnist_1_7.npz", **arrays())
    write_idx(tmp_path / "torchvision/MNIST/raw")
    write_idx(tmp_path / "downloaded", compressed=True)
    write_idx(tmp_path / "dotted", separator=".")
    for name in (".", "mnist_1_7.npz", "torchvision", "torchvision/MNIST", "downloaded", "dotted"):
        assert_whole(load_mnist(tmp_path / name))


def test_a_download_is_checked_and_kept(server, monkeypatch):
    folder, address = server
    np.savez(folder / "mnist.npz", **arrays())
    monkeypatch.setattr(mnist, "URLS", [f"{address}/mnist.npz"])
    with pytest.raises(UserError, match="checksum"):
        load_mnist(None)
    monkeypatch.setattr(mnist, "CHECKSUM", "sha256:" + hashlib.sha256((folder / "mnist.npz").read_bytes()).hexdigest())
    (folder / "other").mkdir()
    with pytest.raises(UserError, match=r"other has no mnist.* leave it out"):
        load_mnist(folder / "other")
    assert_whole(load_mnist(None))
    (folder / "mnist.npz").unlink()
    assert_whole(load_mnist(None))


def test_damage_is_named(tmp_path):
    with pytest.raises(UserError, match="does not exist"):
        load_mnist(tmp_path / "absent")
    write_idx(tmp_path / "idx")
    (tmp_path / "idx/t10k-labels-idx1-ubyte").unlink()
    with pytest.raises(UserError, match="t10k-labels file is missing"):
        load_mnist(tmp_path / "idx")
    np.savez(tmp_path / "mnist.npz", **arrays() | {"y_test": np.zeros(3)})
    with pytest.raises(UserError, match="one label per image"):
        load_mnist(tmp_path)
    (tmp_path / "mnist_2.npz").write_bytes((tmp_path / "mnist.npz").read_bytes()[:999])
    with pytest.raises(UserError, match="give `data_dir` one"):
        load_mnist(tmp_path)
    with pytest.raises(UserError, match="does not hold a whole MNIST"):
        load_mnist(tmp_path / "mnist_2.npz")
