"""A search begins in its own process, and moves to Ray when that pays. The clock and Ray are stand-ins here."""

from types import SimpleNamespace

import pytest
import torch

from gene_nas.errors import UserError
from gene_nas.executors import deferred, launch
from gene_nas.executors.placement import Placement
from gene_nas.executors.protocol import InProcess
from gene_nas.search.engine import search
from gene_nas.storage.run_folder import RunFolder
from gene_nas.tasks.images.datasets import load_dataset
from tests.search.fakes import ByIndex, problem, settings


@pytest.fixture
def searched(tmp_path, monkeypatch):
    """Search on two cores with candidates of `steps` steps of `seconds` each. Gives the nodes, and the steps here."""
    clock = SimpleNamespace(now=0.0, steps=0)
    monkeypatch.setattr(deferred, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(launch.joblib, "cpu_count", lambda: 2)

    def on_ray(*_):
        executor = InProcess(ByIndex)
        executor.workers = [executor.workers[0]._replace(node="ray")] * 2
        return executor

    def run(samples, steps, seconds, start_ray=on_ray, budget=float("inf"), **placement):
        class Slow(ByIndex):
            def run(self, job):
                optimizer = torch.optim.SGD([torch.zeros(1)])
                for _ in range(steps):
                    clock.now, clock.steps = clock.now + seconds, clock.steps + 1
                    optimizer.step()
                return super().run(job)

        monkeypatch.setattr(launch, "_start_ray", start_ray)
        where, data = Placement(device="cpu", **placement), load_dataset("digits")
        state = search(problem(data), settings(samples), where, tmp_path, make_runner=Slow, seconds=budget)
        assert state.finished and [line.status for line in state.lines] == ["ok"] * samples
        (launched,) = RunFolder(tmp_path).read_record().launches
        assert {worker["node"] for worker in launched["workers"]} == {state.lines[-1].node}
        return [line.node for line in state.lines], clock.steps

    return run


def test_a_short_search_never_starts_ray(searched):
    assert searched(10, 4, 0.25) == (["local"] * 10, 40)


def test_many_quick_candidates_move_as_soon_as_three_are_timed(searched):
    assert searched(30, 4, 0.25) == (["local"] * 3 + ["ray"] * 27, 12)


def test_a_long_training_is_not_waited_for(searched):
    assert searched(8, 1000, 1.0) == (["ray"] * 8, 4)


@pytest.mark.parametrize("options", [{"workers": 2}, {"timeout": 1.0}, {"budget": 600.0}])
def test_workers_that_are_counted_on_start_at_once(searched, options):
    assert searched(3, 1, 0.1, **options) == (["ray"] * 3, 0)


def test_without_ray_the_search_goes_on_and_says_why(searched, caplog):
    def refuse(*_):
        raise UserError("Ray is not installed")

    assert searched(3, 20, 1.0, refuse)[0] == ["local"] * 3
    assert caplog.text.count("Ray is not installed") == 1


def test_a_job_that_failed_on_ray_is_tried_again_there(searched):
    class FailingOnce(ByIndex):
        def run(self, job):
            trial = super().run(job)
            return job.failed("worker_died", "its worker died") if len(self.jobs) == 2 else trial

    def on_ray(*_):
        executor = InProcess(FailingOnce)
        executor.workers = [executor.workers[0]._replace(node="ray")]
        return executor

    assert searched(2, 1000, 1.0, on_ray)[0] == ["ray"] * 2
