"""Workers on GPUs: how many start, where, and what follows a GPU's failure. The cards here are only described."""

import os
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import pytest

from gene_nas.errors import UserError
from gene_nas.executors import launch, ray_cluster
from gene_nas.executors.child import ChildExecutor, WorkerSlot
from gene_nas.executors.idle import IdleWorkers
from gene_nas.executors.retries import Retrying
from gene_nas.spec import Recipe, Resources
from gene_nas.trial import Job, Trial
from tests.devices.cards import describe_cards
from tests.search.faults import Faulty, attempts, is_gone

JOBS = [Job(index, str(index), Recipe(), 0) for index in range(6)]


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    monkeypatch.setattr(launch.joblib, "cpu_count", lambda: 2)
    monkeypatch.setattr(ray_cluster, "can_start_privately", lambda: False)
    describe_cards(monkeypatch, (9, 0))


def run(make_runner, **resources):
    with launch.launch(Resources(**resources), make_runner, len(JOBS)) as executor:
        return list(executor.run(JOBS))


@pytest.mark.slow
def test_several_children_share_one_card_and_each_is_replaced_alone(tmp_path):
    faults = {0: "AcceleratorError once", 1: "crowded", 3: "kill once"}
    trials = run(partial(Faulty, tmp_path / "log", faults))
    assert sorted((trial.index, trial.status) for trial in trials) == [(index, "ok") for index in range(6)]
    assert trials[-1].index == 1  # when it had the card to itself
    processes = set(attempts(tmp_path / "log"))
    assert 2 <= len(processes) <= 4
    assert all(map(is_gone, processes))


def test_without_ray_each_child_sees_its_own_card_and_none_that_torch_cannot_use(monkeypatch):
    describe_cards(monkeypatch, (8, 0), (7, 0), (8, 6))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6")

    def report(job):
        return Trial(index=job.index, arch=os.environ["CUDA_VISIBLE_DEVICES"], status="ok")

    with pytest.warns(UserWarning, match="cuda:1 is left out"):
        trials = run(partial(SimpleNamespace, hardware=Faulty.hardware, run=report))
    assert {(trial.gpu, trial.arch) for trial in trials} == {("0", "4"), ("2", "6")}


def test_a_card_that_torch_cannot_use_leaves_the_search_all_cores(monkeypatch, tmp_path):
    describe_cards(monkeypatch, (9, 0), has_driver=False)
    with pytest.warns(UserWarning, match="its driver does not start"):
        run(partial(Faulty, tmp_path / "log"))
    assert len(set(attempts(tmp_path / "log"))) == 2


def test_after_an_error_of_its_gpu_this_process_fails_no_other_candidate(tmp_path):
    with pytest.raises(UserError, match=r"2 left the GPU unusable.*leave out `workers`"):
        run(partial(Faulty, tmp_path / "log", {2: "AcceleratorError"}), workers=1)
    assert attempts(tmp_path / "log") == [os.getpid()] * 3


@pytest.mark.parametrize("rooms", ["01", "10", "0001"])
def test_workers_without_room_on_the_card_cost_no_candidate(tmp_path, rooms):
    def attempt(job):
        if os.environ["HAS_ROOM"] == "0":
            return job.failed("gpu_full", "CUDA out of memory")
        return Faulty(tmp_path / "log", seconds=0.02).run(job)

    runner = SimpleNamespace(hardware=Faulty.hardware, run=attempt)
    slots = [WorkerSlot({"HAS_ROOM": room}) for room in rooms]
    with closing(ChildExecutor(lambda: runner, None, slots)) as children:
        children.start()
        assert [trial.status for trial in Retrying(children).run(JOBS)] == ["ok"] * 6


def test_a_worker_that_keeps_finding_the_card_full_rests_until_it_is_woken():
    idle, full = IdleWorkers(), JOBS[0].failed("gpu_full", "CUDA out of memory")
    idle.add("roomy")
    idle.add("starved", full)
    assert [idle.take(), idle.take()] == ["roomy", "starved"]
    idle.add("starved", full)
    assert not idle
    idle.add("roomy")
    idle.wake()
    assert [idle.take(), idle.take()] == ["roomy", "starved"]


def test_a_child_that_the_card_does_not_admit_is_left_out(tmp_path, caplog):
    def make_runner():
        return Faulty(tmp_path / os.environ["ADMITTED"])

    with closing(ChildExecutor(make_runner, None, [WorkerSlot(), WorkerSlot({"ADMITTED": "log"})])) as children:
        children.start()
        assert (len(children.workers), len(list(children.run(JOBS)))) == (1, 6)
    assert "without 1 of its workers" in caplog.text


@pytest.mark.parametrize(("given", "visible"), [([], ""), ([3], "3")])
def test_an_actor_that_ray_gave_no_gpu_sees_none(monkeypatch, given, visible):
    ray = pytest.importorskip("ray")
    from gene_nas.executors import ray_executor

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    monkeypatch.setattr(ray, "get_gpu_ids", lambda: given)
    monkeypatch.setattr(ray_executor.gc, "set_threshold", lambda _: None)
    ray_executor._Actor(None)
    assert os.environ["CUDA_VISIBLE_DEVICES"] == visible
