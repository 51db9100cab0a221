"""Which executor a search gets, and what reaches its workers."""

import os
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path
from types import ModuleType, SimpleNamespace
from unittest.mock import Mock

import joblib
import pytest

from gene_nas.devices import usable_gpus
from gene_nas.errors import UserError
from gene_nas.executors import ray_cluster
from gene_nas.executors.launch import ExecutorKind, choose_executor, launch
from gene_nas.spec import Recipe, Resources
from gene_nas.trial import Job
from tests.devices.cards import describe_cards
from tests.search.faults import Faulty, attempts

JOB = Job(0, "a", Recipe(), 0)


@pytest.mark.parametrize(
    ("options", "cards", "with_ray", "without_ray"),
    [
        ({}, 0, "CHILDREN", "CHILDREN"),
        ({"timeout": 1}, 0, "CHILDREN", "CHILDREN"),
        ({"workers": 1}, 0, "IN_PROCESS", "IN_PROCESS"),
        ({"workers": 1}, 2, "IN_PROCESS", "IN_PROCESS"),
        ({"workers": 1, "timeout": 1}, 0, "CHILDREN", "CHILDREN"),
        ({"workers": 2}, 0, "LOCAL_RAY", "CHILDREN"),
        ({}, 1, "CHILDREN", "CHILDREN"),
        ({"workers": 2}, 1, "CHILDREN", "CHILDREN"),
        ({}, 2, "LOCAL_RAY", "CHILDREN"),
        ({"device": "cuda:1"}, 2, "CHILDREN", "CHILDREN"),
        ({"device": "cpu"}, 2, "CHILDREN", "CHILDREN"),
        ({"ray_address": "auto", "workers": 1}, 0, "CLUSTER", "CLUSTER"),
    ],
)
def test_the_rule(monkeypatch, options, cards, with_ray, without_ray):
    describe_cards(monkeypatch, *[(9, 0)] * cards)
    resources = Resources(**options)
    for has_ray, expected in ((True, with_ray), (False, without_ray)):
        monkeypatch.setattr(ray_cluster, "can_start_privately", partial(bool, has_ray))
        assert choose_executor(resources, usable_gpus(resources.device)) is ExecutorKind[expected]


@pytest.mark.parametrize("ray", [None, SimpleNamespace(is_initialized=lambda: False)])
def test_no_ray_is_started_that_is_missing_or_that_the_program_has_imported_with_its_own_settings(monkeypatch, ray):
    monkeypatch.setitem(sys.modules, "ray", ray)
    monkeypatch.setattr(ray_cluster, "_is_imported_privately", False)
    assert choose_executor(Resources(workers=2), []) is ExecutorKind.CHILDREN


@pytest.mark.parametrize(
    ("flags", "message"), [({"workers": 2}, "Ray could not start.* `workers`"), ({"ray_address": "auto"}, "at auto")]
)
def test_a_start_of_ray_that_times_out_is_a_clear_error(monkeypatch, tmp_path, flags, message):
    ray = Mock(__spec__=Mock(), is_initialized=bool)
    ray.init.side_effect = Exception("The current node timed out during startup.")
    monkeypatch.setitem(sys.modules, "ray", ray)
    monkeypatch.setattr(ray_cluster, "_is_imported_privately", True)
    monkeypatch.setattr(joblib, "cpu_count", lambda: 2)
    starting = launch(Resources(device="cpu", **flags), partial(Faulty, tmp_path), 2)
    with pytest.raises(UserError, match=f"{message}: The current node timed out"), starting:
        pass
    ray.shutdown.assert_called_once()


@pytest.mark.slow
def test_the_private_ray_keeps_this_python_under_uv_run():
    pytest.importorskip("ray")
    program = """
from gene_nas.executors.ray_cluster import private_environment
with private_environment():
    from ray._private import worker
    from ray._private.runtime_env import uv_runtime_env_hook
    uv_runtime_env_hook._get_uv_run_cmdline = lambda: ["uv", "run", "--no-project", "gene-nas", "search"]
    assert not worker._maybe_modify_runtime_env(None, False)
"""
    subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parents[2], check=True)


@pytest.mark.parametrize("name", ["cuda:1", "mps"])
def test_a_cluster_takes_no_device_of_this_machine(name):
    resources = Resources(device=name, ray_address="127.0.0.1:9")
    with pytest.raises(UserError, match="this machine alone"), launch(resources, Faulty, 1):
        pass


@pytest.fixture(params=["cannot be pickled", "No module named 'of_this_process'"])
def stranded(request, monkeypatch):
    """An object that cannot reach a child, and the cause."""
    if "pickled" in request.param:
        return threading.Lock(), request.param
    module = ModuleType("of_this_process")
    exec("def metric(): pass", vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    return module.metric, request.param


def test_what_cannot_reach_a_child_runs_here_unless_a_child_was_asked_for(stranded, tmp_path, caplog):
    own, cause = stranded
    make_runner = partial(Faulty, tmp_path / "log")
    with launch(Resources(device="cpu"), make_runner, 1, [own]) as executor:
        assert [trial.status for trial in executor.run([JOB])] == ["ok"]
    assert attempts(tmp_path / "log") == [os.getpid()]
    assert "this one process" in caplog.text and cause in caplog.text
    with pytest.raises(UserError, match=cause), launch(Resources(device="cpu", timeout=1), make_runner, 1, [own]):
        pass


UNGUARDED = """
import ctypes, os, pathlib, sys
sys.modules["ray"] = None
import joblib, torch
from gene_nas import register_rule, run_search

print("started")
joblib.cpu_count = lambda: 1


class Gain(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(2))

    def forward(self, x):
        return x * self.gain


def rule(layer, inputs, gradient):
    pathlib.Path(f"rule-{os.getpid()}").touch()
    return {"gain": inputs[0] * gradient}


class Crashing(torch.nn.Linear):
    def forward(self, x):
        if torch.is_grad_enabled() and not pathlib.Path("crashed").exists():
            pathlib.Path("crashed").touch()
            ctypes.string_at(0)
        return super().forward(x)


def models(width):
    return {
        "gain": lambda _: torch.nn.Sequential(torch.nn.Linear(width, 2), Gain()),
        "crash": lambda _: Crashing(width, 2),
    }


register_rule(Gain, rule)
inputs = torch.randn(100, 4)
result = run_search(models(4), (inputs, (inputs[:, 0] > 0).long()), steps=3, device="cpu", out="run")
print(len(result), pathlib.Path(f"rule-{os.getpid()}").exists())
"""


@pytest.mark.slow
def test_a_script_without_a_guard_runs_once_and_outlives_its_model_s_segfault(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED)
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stdout == "started\n2 False\n", done.stderr
    assert (tmp_path / "crashed").exists() and list(tmp_path.glob("rule-*"))
