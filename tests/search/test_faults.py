"""Real processes that are killed, hang or cannot write. test_ray.py has the same on Ray."""

import multiprocessing
import os
import random
import tempfile
import time
from functools import partial
from pathlib import Path

import joblib
import pytest

from gene_nas.search.engine import search
from gene_nas.search.samplers import random_pool
from gene_nas.spec import Resources
from gene_nas.storage.run_folder import RunFolder
from tests.search.fakes import SPACE, Staged, problem, settings
from tests.search.faults import Faulty, attempts, is_gone, wait_for

resource = pytest.importorskip("resource", reason="these tests fork, and send POSIX signals")
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")]

POOL = random_pool(len(SPACE), 6, 0)
FUNNEL = {"screen": "logsynflow", "finalists": 6, "halvings": 2}
NOBODY = 65534


@pytest.fixture
def run(digits, tmp_path):
    def run(faults=None, out=tmp_path / "run", chosen=None, timeout=None, seconds=0.0, workers=1):
        runner = partial(Faulty, tmp_path / "log", faults, seconds)
        resources = Resources(workers=workers, timeout=timeout, device="cpu")
        return search(problem(digits), chosen or settings(), resources, out, make_runner=runner)

    return run


def forked(function, *arguments, **options):
    process = multiprocessing.get_context("fork").Process(target=function, args=arguments, kwargs=options)
    process.start()
    return process


def ended(process):
    process.join()
    return process.exitcode


@pytest.mark.parametrize(
    ("strategy", "samples"),
    [({}, 30), (FUNNEL | {"repeats": 2}, 12), (FUNNEL | {"sampler": "evolution", "generations": 3}, 18)],
)
def test_a_search_that_is_killed_again_and_again_ends_as_an_unbroken_one(run, tmp_path, strategy, samples):
    chosen, faults = settings(samples, strategy=strategy), {POOL[1]: "ValueError"}
    run(faults, tmp_path / "whole", chosen)
    whole, journal = (tmp_path / "whole/trials.jsonl").read_bytes(), tmp_path / "run/trials.jsonl"
    moments = random.Random(0)
    for share in sorted(moments.uniform(0, 0.6) for _ in range(4)):
        process = forked(run, faults, chosen=chosen, seconds=0.01)
        wait_for(lambda share=share: journal.exists() and journal.stat().st_size >= share * len(whole))
        time.sleep(moments.uniform(0, 0.01))
        process.kill()
        process.join()
        assert whole.startswith(journal.read_bytes())
    assert run(faults, chosen=chosen).finished
    assert journal.read_bytes() == whole
    assert {path.name for path in journal.parent.iterdir()} == {path.name for path in (tmp_path / "whole").iterdir()}


def test_each_kind_of_failure_has_three_attempts_and_the_search_goes_on(run, tmp_path):
    faults = dict(zip(POOL, ["kill", "kill once", "hang", "MemoryError once", "AcceleratorError"], strict=False))
    trials = run(faults, timeout=0.01).trials
    assert [trials[index].reason for index in POOL] == [
        "its worker died: Killed (tried 3 times)",
        None,
        "it ran past the timeout of 0.01 minutes (tried 3 times)",
        None,
        "AcceleratorError: on purpose (tried 3 times)",
        None,
    ]
    processes = [attempts(tmp_path / "log", index) for index in POOL]
    assert [len(each) for each in processes] == [3, 2, 3, 2, 3, 1]
    assert [len(set(each)) for each in processes] == [3, 2, 3, 1, 3, 1]
    assert all(map(is_gone, attempts(tmp_path / "log")))


@pytest.mark.parametrize("cores", [1, 2])
def test_with_no_flags_a_candidate_that_kills_its_process_costs_only_itself(run, monkeypatch, cores):
    monkeypatch.setattr(joblib, "cpu_count", lambda: cores)
    for _ in range(2):  # the resume has that one job left
        trials = run({POOL[2]: "kill"}, workers=None).trials
        assert [trials[index].status for index in POOL] == ["ok", "ok", "failed", "ok", "ok", "ok"]


def test_a_busy_child_does_not_outlive_a_killed_search_and_nor_does_its_data(run, tmp_path, monkeypatch):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    process = forked(run, {POOL[0]: "hang"}, timeout=60)
    (child,) = wait_for(lambda: attempts(tmp_path / "log"))
    assert child != process.pid and list(scratch.iterdir())
    process.kill()
    process.join()
    wait_for(lambda: is_gone(child))
    assert not list(scratch.iterdir())


def test_a_damaged_checkpoint_costs_only_time(digits, tmp_path):
    class Fussy(Staged):
        def run(self, job):
            return Faulty(tmp_path / "log", {job.index: "EOFError"}).run(job) if job.checkpoint else super().run(job)

    chosen = settings(strategy={"halvings": 1})
    outcome = search(problem(digits), chosen, Resources(workers=1), tmp_path / "run", make_runner=Fussy)
    assert (outcome.summary()["failed"], outcome.summary()["scored"], len(attempts(tmp_path / "log"))) == (0, 3, 6)


def failure_in(prepare, work, note):
    """The message of the OSError that `work` raises in a process that `prepare` has restricted."""
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def attempt():
        prepare()
        try:
            work()
        except OSError as error:
            sender.send(str(error))

    assert ended(forked(attempt)) == 0
    assert receiver.poll(), note
    return receiver.recv()


@pytest.mark.parametrize(("room", "name"), [(100, "run.json"), (4000, "trials.jsonl")])
def test_a_run_that_finds_no_room_says_so_and_resumes(run, tmp_path, room, name):
    chosen, limit = settings(20), partial(resource.setrlimit, resource.RLIMIT_FSIZE, (room, room))
    message = failure_in(limit, partial(run, chosen=chosen), "it fitted")
    assert f"cannot write to {tmp_path / 'run' / name}: File too large" in message
    assert run(chosen=chosen).lines == run(out=tmp_path / "whole", chosen=chosen).lines
    assert len(RunFolder(tmp_path / "run").journal.lines()) == 20


def test_a_read_only_run_says_so_and_resumes(run, tmp_path):
    run(chosen=settings(3))
    paths = [tmp_path / "run", *(tmp_path / "run").iterdir()]

    def restrict():
        os.chdir(tmp_path)
        if os.geteuid() == 0:  # root may write anywhere
            os.seteuid(NOBODY)

    for path in (tmp_path, *paths):
        path.chmod(0o555)
    message = failure_in(restrict, partial(run, out=Path("run")), "it could write")
    for path in (tmp_path, *paths):
        path.chmod(0o755)
    assert "cannot write to run: Permission denied" in message
    assert run().summary()["scored"] == 6


def test_a_torn_line_is_dropped_even_if_nothing_is_left_to_do(run, tmp_path):
    run()
    journal = tmp_path / "run/trials.jsonl"
    whole = journal.read_bytes()
    journal.write_bytes(whole + b'{"index": 3\0\0')
    run()
    assert journal.read_bytes() == whole
