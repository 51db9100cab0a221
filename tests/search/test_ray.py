"""On real Ray, each cluster in a process of its own."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import joblib
import psutil
import pytest

from gene_nas.api.search import run_search
from gene_nas.search.result import RunState
from gene_nas.search.samplers import random_pool
from gene_nas.storage.run_folder import RunFolder
from tests.api.own import QUICK, write_models
from tests.search.fakes import SPACE
from tests.search.faults import attempts, is_gone, wait_for

ROOT = Path(__file__).parents[2]

pytestmark = [pytest.mark.slow, pytest.mark.skipif(find_spec("ray") is None, reason="Ray is not installed")]


NEIGHBOUR = """
from search_spaces import NasBench201

class Base(NasBench201):
    pass
"""
OWN_SPACE = """
from own_base import Base

class Cells(Base):
    pass
"""
SEARCH = """
import runpy
from gene_nas.executors import ray_cluster

try:
    runpy.run_path("run_search.py", run_name="__main__")
finally:
    assert ray_cluster.can_start_privately()
"""


def python(*arguments):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True, timeout=400
    )
    assert done.returncode == 0, done.stderr


def trials(path):
    return RunState.read(path).trials


def scores(found):
    return {
        index: (trial.status, trial.gene, trial.train_loss, trial.u_sgd, trial.measures)
        for index, trial in found.items()
    }


def own_in_process(folder):
    ranking = run_search(write_models(folder), **QUICK, device="cpu", workers=1, out=folder / "alone")
    assert len(ranking) == 3
    return scores(trials(folder / "alone"))


def in_process(samples, out, **strategy):
    run_search(preset="smoke", samples=samples, workers=1, device="cpu", out=out, **strategy)
    found = trials(out)
    assert not any(trial.reason for trial in found.values())
    return scores(found)


@pytest.mark.skipif(joblib.cpu_count() < 2, reason="two workers need two cores")
def test_two_local_workers_stay_private_stop_when_asked_and_give_the_scores_of_one(tmp_path):
    """They import the user's file and its neighbour, under a long TMPDIR. A later search can have Ray too."""
    (tmp_path / "own_base.py").write_text(NEIGHBOUR)
    (tmp_path / "own_cells.py").write_text(OWN_SPACE)
    (long := tmp_path / ("scratch-of-a-job-" * 3)).mkdir()
    strategy = {"sampler": "evolution", "generations": 2, "screen": "logsynflow", "finalists": 6, "halvings": 1}
    strategy |= {"space": f"{tmp_path / 'own_cells.py'}:Cells"}
    flags = [f"--{k}={v}" for k, v in (strategy | {"preset": "smoke", "samples": 10, "device": "cpu"}).items()]
    folder = RunFolder(tmp_path / "ray")
    command = [sys.executable, "-c", SEARCH, *flags, "--workers", "2", "--out", folder.path]
    environment = os.environ | {"TMPDIR": str(long)}
    with psutil.Popen(command, cwd=ROOT, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_for(lambda: process.poll() is not None or len(folder.journal.lines()) > 11)
            family = process.children(recursive=True)
            sockets = [each for member in (process, *family) for each in member.net_connections()]
        finally:
            process.terminate()
        message = process.stderr.read()
    assert (process.returncode, message.splitlines()[-1]) == (
        130,
        f"Interrupted. The finished cells are in {folder.path}. The same command resumes.",
    )
    assert sum(each.status == psutil.CONN_LISTEN for each in sockets) > 3
    assert {end.ip for each in sockets for end in (each.laddr, each.raddr) if end} <= {"127.0.0.1", "::ffff:127.0.0.1"}
    wait_for(lambda: all(is_gone(member.pid) for member in family))
    assert [worker["address"] for worker in folder.read_record().launches[0]["workers"]] == ["127.0.0.1"] * 2
    assert in_process(10, folder.path, **strategy) == in_process(10, tmp_path / "alone", **strategy)


@pytest.fixture(scope="module")
def cluster_runs(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("Ray supports several nodes on Linux alone")
    out = tmp_path_factory.mktemp("cluster")
    python("-m", "tests.search.two_nodes", out)
    return out


def test_workers_get_distinct_gpus_on_both_nodes(cluster_runs):
    places = {(trial.node, trial.gpu) for trial in trials(cluster_runs / "gpus").values()}
    assert len(places) == 4
    assert len({node for node, _ in places}) == 2
    assert {gpu for _, gpu in places} == {"0", "1"}


def test_a_lost_node_costs_only_the_cells_that_it_had(cluster_runs):
    lines = RunFolder(cluster_runs / "gpus").journal.lines()
    assert [line.status for line in lines] == ["ok"] * 24
    assert len({line.node for line in lines[-6:]}) == 1
    assert len(attempts(cluster_runs / "gpus.log")) <= 24 + 2


def test_the_user_s_modules_travel_to_a_joined_cluster(cluster_runs, tmp_path):
    assert scores(trials(cluster_runs / "own")) == own_in_process(tmp_path)


def test_a_cell_that_kills_its_worker_or_hangs_is_tried_again_but_not_for_ever(cluster_runs):
    found, pool = trials(cluster_runs / "faults"), random_pool(len(SPACE), 6, 0)
    assert [index for index in pool if found[index].status != "ok"] == [pool[1]]
    assert found[pool[1]].reason.startswith("its worker died")
    assert [len(attempts(cluster_runs / "faults.log", index)) for index in pool] == [2, 3, 2, 1, 1, 1]


def test_a_request_larger_than_the_cluster_is_refused(cluster_runs):
    assert "cannot start 5 workers: there is room for 4" in (cluster_runs / "refusal").read_text()
