import functools
import http.server
import os
import sys
import threading
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from gene_nas.tasks.images.datasets import load_dataset

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)  # on tensors this small, threads only wait for each other

SLOW_FILES = "test_ray.py", "test_examples.py", "test_manual.py", "test_rivals.py", "test_reference_values.py"


def pytest_configure(config):
    config.option.loadscopereorder = False  # pytest-xdist would leave the files with the fewest tests to the end


def pytest_collection_modifyitems(items):
    """The slow files go first, so that parallel workers end together."""
    items.sort(key=lambda item: item.path.name not in SLOW_FILES)


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """A fixed seed, a cache of the test's own, and a proxy that lets no download leave this machine."""
    torch.manual_seed(0)
    monkeypatch.setattr(sys, "path", sys.path.copy())  # loading a space adds its folder
    monkeypatch.setenv("GENE_NAS_CACHE", str(tmp_path / "cache"))
    for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
        monkeypatch.setenv(name, "http://127.0.0.1:9")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "127.0.0.1,localhost")


@pytest.fixture(params=["cpu", *(["cuda"] if torch.cuda.is_available() else [])])
def device(request):
    return torch.device(request.param)


@pytest.fixture(scope="session")
def digits():
    return load_dataset("digits")


def _folder_from(variable, content):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} does not name a folder with {content}")
    return Path(os.environ[variable])


@pytest.fixture
def real_cifar():
    return _folder_from("GENE_NAS_TEST_CIFAR", "CIFAR-10 and CIFAR-100")


@pytest.fixture
def real_benchmark():
    return _folder_from("GENE_NAS_TEST_NB201", "NAS-Bench-201's accuracies")


@pytest.fixture
def server(tmp_path):
    """A folder, and the loopback address that serves it."""
    folder = tmp_path / "served"
    folder.mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield folder, f"http://127.0.0.1:{httpd.server_port}"
        httpd.shutdown()
