import functools
import gc
import http.server
import importlib
import os
import re
import sys
import threading
import traceback
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from threadpoolctl import threadpool_limits

from gene_nas.devices import resolve_device, visible_devices
from gene_nas.executors.child_main import YOUNG_OBJECTS
from gene_nas.tasks.images.datasets import load_dataset

os.environ["HF_HUB_CACHE"] = os.devnull  # the hub's client reads it once, and no test may find weights there
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
# On arrays this small threads only wait for each other, and on busy cores that takes up to 80 times as long.
torch.set_num_threads(1)
threadpool_limits(1)
os.environ["OMP_NUM_THREADS"] = "1"  # for the libraries that load later, and for subprocesses
gc.set_threshold(YOUNG_OBJECTS)

SLOW_FILES = "test_manual.py", "test_examples.py", "test_ray.py", "test_first_run.py", "test_reference_values.py"
FAKE_MPS_FILES = "test_rivals.py", "test_contract.py", "test_train.py", "test_score.py"
FLOAT64_FOLDERS = "gradients", "theory"


def pytest_addoption(parser):
    parser.addoption("--fake-device", action="store_true", help="run the tests that take a device, on a simulated GPU")


def pytest_configure(config):
    if config.option.fake_device:  # torch takes it for the machine's accelerator for good, so it gets a run of its own
        importlib.import_module("tests.devices.fake")
    config.option.loadscopereorder = False  # pytest-xdist would leave the files with the fewest tests to the end


def pytest_ignore_collect(collection_path, config):
    if collection_path.name == "fake.py":
        return True
    if config.option.fake_device and collection_path.is_file():
        is_test = collection_path.match("test_*.py") and re.search(
            r"\b(device|gpu|fake)\b", collection_path.read_text()
        )
        return None if is_test else True
    return None


def pytest_generate_tests(metafunc):
    """`gpu` is each kind of usable GPU, and `device` the CPU too. The fake GPU is slow, so a `device` has one guise."""
    path = metafunc.definition.path
    if metafunc.config.option.fake_device:
        gpus, devices = ["fake-cuda", "fake-mps"], ["fake-mps" if path.name in FAKE_MPS_FILES else "fake-cuda"]
    else:
        gpus = sorted({each.type for each, fault in visible_devices().items() if not fault} - {"cpu"})
        devices = ["cpu", *(kind for kind in gpus if kind != "mps" or path.parent.name not in FLOAT64_FOLDERS)]
    for name, kinds in (("gpu", gpus), ("device", devices)):
        if name in metafunc.fixturenames:
            metafunc.parametrize(name, kinds, indirect=True)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Skip a test whose own tensors are float64, on a device that has none. The package's must not be."""
    try:
        return (yield)
    except TypeError as error:
        files = [each.filename for each in traceback.extract_tb(error.__traceback__) if "/torch/" not in each.filename]
        asker = next(Path(file) for file in reversed(files) if not file.endswith("fake.py"))
        if "doesn't support float64" in str(error) and asker.is_relative_to(Path(__file__).parent):
            pytest.skip("the test needs float64")
        raise


def pytest_collection_modifyitems(config, items):
    """The slow files go first, so that parallel workers end together."""
    if config.option.fake_device:
        items[:] = [item for item in items if {"device", "gpu", "fake"} & {*getattr(item, "fixturenames", ())}]
    items.sort(key=lambda item: item.path.name not in SLOW_FILES)
    gc.freeze()  # no collection need look at the imported libraries again


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """A fixed seed, a cache of the test's own, and a proxy that lets no download leave this machine."""
    torch.manual_seed(0)
    monkeypatch.setattr(sys, "path", sys.path.copy())  # loading a space adds its folder
    monkeypatch.setattr(os, "fsync", lambda _: None)  # it takes 4 ms for a journal's line, and no test cuts the power
    monkeypatch.setenv("GENE_NAS_CACHE", str(tmp_path / "cache"))
    for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
        monkeypatch.setenv(name, "http://127.0.0.1:9")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "127.0.0.1,localhost")


@pytest.fixture
def fake(request):
    """The module of the simulated GPU, for tests that read its counts or make it fail. It starts as a CUDA card."""
    if not request.config.option.fake_device:
        pytest.skip("needs --fake-device")
    module = importlib.import_module("tests.devices.fake")
    module.reset("cuda")
    return module


@pytest.fixture
def device(request):
    name, _, guise = request.param.partition("-")
    if guise:
        request.getfixturevalue("fake").reset(guise)
    return resolve_device(name)


gpu = pytest.fixture(device.__wrapped__, name="gpu")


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
