"""Without an extra, the rest of the package works, and the feature that needs it says what to install."""

import importlib
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gene_nas.errors import MissingExtraError
from gene_nas.executors import ray_cluster
from gene_nas.tasks.images.files import read_header
from gene_nas.tasks.tables.reading import read_table

EXTRAS = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]["optional-dependencies"]


def remove(monkeypatch, package):
    for name in {package, *(name for name in sys.modules if name.startswith(f"{package}."))}:
        monkeypatch.setitem(sys.modules, name, None)


def names(extra):
    assert extra in EXTRAS
    return pytest.raises(MissingExtraError, match=rf"pip install 'gene-nas\[{extra}\]'$")


def test_a_table_names_its_extra(monkeypatch, tmp_path):
    (tmp_path / "rows.csv").write_text("a,b\n1,2\n")
    remove(monkeypatch, "pyarrow")
    with names("tables"):
        read_table(tmp_path / "rows.csv")


def test_only_a_deep_image_needs_its_extra(monkeypatch, tmp_path):
    for kind in (np.uint8, np.uint16):
        Image.fromarray(np.zeros((4, 4), kind)).save(tmp_path / f"{kind.__name__}.png")
    remove(monkeypatch, "cv2")
    assert read_header(tmp_path / "uint8.png").size == (4, 4)
    with names("deep-images"):
        read_header(tmp_path / "uint16.png")


def test_a_cluster_is_not_refused_for_want_of_its_extra(monkeypatch, server, caplog):
    remove(monkeypatch, "grpc")
    ray_cluster._require_listener(server[1].removeprefix("http://"))
    assert "cluster" in EXTRAS and "the extra `cluster`" in caplog.text


@pytest.mark.parametrize(
    ("module", "package", "extra"),
    [
        ("optuna", "optuna", "optuna"),
        ("ray_tune", "ray", "tune"),
        ("nni", "nni", "nni"),
        ("lightning", "lightning", "lightning"),
        ("huggingface", "accelerate", "huggingface"),
    ],
)
def test_an_adapter_names_its_extra(monkeypatch, module, package, extra):
    remove(monkeypatch, package)
    monkeypatch.delitem(sys.modules, f"gene_nas.integrations.{module}", raising=False)
    with names(extra):
        importlib.import_module(f"gene_nas.integrations.{module}")
