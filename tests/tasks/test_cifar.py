import gzip
import hashlib
import ntpath
import os
import pickle
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from gene_nas.errors import UserError
from gene_nas.tasks.archive import unpack
from gene_nas.tasks.download import cache_dir
from gene_nas.tasks.images.cifar import CIFARS, load_cifar
from tests.tasks.files import write_cifar

CIFAR10 = CIFARS["cifar10"]


@pytest.mark.parametrize("layout", ["python", "binary"])
@pytest.mark.parametrize("name", CIFARS)
def test_both_layouts_from_their_folder_or_its_parent(tmp_path, name, layout):
    images, labels = write_cifar(tmp_path / "data", CIFARS[name], layout)
    for folder in (tmp_path / "data", *(tmp_path / "data").iterdir()):
        data = load_cifar(CIFARS[name], folder)
        assert np.array_equal(data.images, images)
        assert np.array_equal(data.labels, labels)
        test = load_cifar(CIFARS[name], folder, test=True)
        assert np.array_equal(test.images, ~images[:20])
        assert np.array_equal(test.labels, labels[:20])


@pytest.mark.slow
@pytest.mark.parametrize("name", CIFARS)
def test_the_real_images_have_the_published_statistics(real_cifar, name):
    data = load_cifar(CIFARS[name], real_cifar)
    assert np.bincount(data.labels).tolist() == [50_000 // data.classes] * data.classes
    assert data.images.mean((0, 1, 2)) == pytest.approx(data.mean, abs=0.06)
    assert data.images[::10].std((0, 1, 2)) == pytest.approx(data.deviation, abs=1)


@pytest.mark.parametrize("layout", ["python", "binary"])
def test_a_short_or_missing_file_is_named(tmp_path, layout):
    write_cifar(tmp_path, CIFAR10, layout)
    (file,) = tmp_path.glob("*/data_batch_3*")
    file.write_bytes(file.read_bytes()[:5000])
    with pytest.raises(UserError, match=r"data_batch_3.* is not a whole CIFAR-10 file"):
        load_cifar(CIFAR10, tmp_path)
    file.unlink()
    with pytest.raises(UserError, match=r"data_batch_3.* is missing"):
        load_cifar(CIFAR10, tmp_path)


def test_a_binary_file_cut_between_records_is_named(tmp_path):
    write_cifar(tmp_path, CIFAR10, "binary")
    os.truncate(tmp_path / CIFAR10.binary_folder / "data_batch_2.bin", 7 * 3073)
    with pytest.raises(UserError, match=r"data_batch_2.bin is not a whole .* 7 images, and another 20"):
        load_cifar(CIFAR10, tmp_path)


def test_a_pickle_cannot_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "written"), "w")

    write_cifar(tmp_path, CIFAR10)
    (tmp_path / CIFAR10.python_folder / "data_batch_1").write_bytes(pickle.dumps(Payload()))
    with pytest.raises(UserError, match="open, which is refused"):
        load_cifar(CIFAR10, tmp_path)
    assert not (tmp_path / "written").exists()


@pytest.fixture
def served(tmp_path, server):
    folder, address = server
    images, _ = write_cifar(tmp_path / "source", CIFAR10)
    archive = Path(shutil.make_archive(folder / "cifar", "gztar", tmp_path / "source"))
    return (
        replace(CIFAR10, urls=(f"{address}/{archive.name}",), md5=hashlib.md5(archive.read_bytes()).hexdigest()),
        archive,
        images,
    )


def test_a_download_happens_once(served):
    cifar, archive, images = served
    assert np.array_equal(load_cifar(cifar, None).images, images)
    archive.unlink()
    assert np.array_equal(load_cifar(cifar, None).images, images)


def test_a_bad_download_is_not_kept(served):
    cifar, archive, _ = served
    archive.write_bytes(archive.read_bytes()[:-10])
    with pytest.raises(UserError, match="checksum"):
        load_cifar(cifar, None)
    archive.unlink()
    with pytest.raises(UserError, match=r"could not download .*`data_dir`"):
        load_cifar(cifar, None)
    assert not [path for path in cache_dir().iterdir() if path.suffix != ".lock"]


@pytest.mark.parametrize("layout", ["python", "binary"])
def test_an_archive_in_the_folder_is_read_and_left_as_it_is(tmp_path, layout):
    images, _ = write_cifar(tmp_path / "source", CIFAR10, layout)
    archive = Path(shutil.make_archive(tmp_path / "data" / f"cifar-10-{layout}", "gztar", tmp_path / "source"))
    assert np.array_equal(load_cifar(CIFAR10, archive.parent).images, images)
    assert list(archive.parent.iterdir()) == [archive]
    content = archive.read_bytes()
    for damaged in (content[:-5000], content[:9000] + bytes([content[9000] ^ 1]) + content[9001:], b"<html>"):
        archive.write_bytes(damaged)
        with pytest.raises(UserError, match=f"{archive.name} cannot be unpacked"):
            load_cifar(CIFAR10, archive.parent)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"name": "a/../../escaped"}, "outside the destination"),
        ({"name": "pipe", "type": tarfile.FIFOTYPE}, "special file"),
        ({"name": "link", "type": tarfile.SYMTYPE, "linkname": "../escaped"}, "is a link"),
        ({"name": "huge", "size": 2**31}, "more than 1 GiB"),
        ({"name": "other"}, "holds neither"),
    ],
)
def test_a_hostile_or_foreign_archive_is_refused(tmp_path, fields, cause):
    member = tarfile.TarInfo()
    for name, value in fields.items():
        setattr(member, name, value)
    (tmp_path / "cifar-10-python.tar.gz").write_bytes(gzip.compress(member.tobuf() + bytes(1024)))
    with pytest.raises(UserError, match=cause):
        load_cifar(CIFAR10, tmp_path)


def test_a_downloaded_archive_cannot_leave_its_folder(served):
    cifar, archive, _ = served
    with tarfile.open(archive, "w:gz") as tar:
        tar.addfile(tarfile.TarInfo("../escaped"))
    with pytest.raises(UserError, match=r"cannot be unpacked: .*escaped"):
        load_cifar(replace(cifar, md5=hashlib.md5(archive.read_bytes()).hexdigest()), None)
    assert not (cache_dir() / "escaped").exists()


def test_a_mistyped_folder_starts_no_download(served, tmp_path):
    with pytest.raises(UserError, match="is not a folder"):
        load_cifar(served[0], tmp_path / "typo")
    with pytest.raises(UserError, match=r"has no cifar-10-batches-py/.* leave it out"):
        load_cifar(served[0], tmp_path)
    assert not cache_dir().exists()


def test_an_absolute_path_stays_in_its_folder(tmp_path, monkeypatch):
    archive, folder = tmp_path / "set.tar.gz", tmp_path / "unpacked"
    archive.write_bytes(gzip.compress(tarfile.TarInfo(str(tmp_path / "escaped")).tobuf() + bytes(1024)))
    unpack(archive, folder)
    assert [folder in path.parents for path in tmp_path.rglob("escaped")] == [True]
    archive.write_bytes(gzip.compress(tarfile.TarInfo("C:/x").tobuf() + bytes(1024)))
    monkeypatch.setattr(tarfile, "os", SimpleNamespace(**vars(os) | {"path": ntpath, "sep": "\\"}))  # as on Windows
    with pytest.raises(UserError, match="'C:/x' has an absolute path"):
        unpack(archive, folder)
