"""The child process as a user's code finds it. test_faults.py kills it and lets it hang during a search."""

import multiprocessing
import os
import signal
import struct
import sys
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from gene_nas.errors import UserError
from gene_nas.executors.child import ChildExecutor
from gene_nas.spec import Recipe
from gene_nas.trial import Hardware, Job, Trial
from tests.search.faults import is_gone, wait_for

JOB = Job(0, "a", Recipe(), 0)


def reasons(action, jobs=1):
    """What `action` returns in the child, or why it did not, for each job."""

    def run(job):
        return Trial(index=0, arch="a", status="failed", reason=str(action()))

    with closing(ChildExecutor(lambda: SimpleNamespace(hardware=Hardware("cpu", "", 1, False), run=run), 2)) as child:
        child.start()
        for trial in child.run([JOB] * jobs):
            yield trial.reason


def test_the_user_s_code_has_its_imports_but_not_the_terminal(tmp_path, monkeypatch, capfd):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/own_module.py").write_text("print('chatter')")
    (tmp_path / "random.py").write_text("raise SystemExit('not the real one')")
    monkeypatch.syspath_prepend(tmp_path / "code")
    monkeypatch.chdir(tmp_path)
    group = os.getpgrp()

    def action():
        __import__("own_module")
        sys.stdout.flush()
        helper = multiprocessing.Process(target=int)  # as a DataLoader starts its workers
        helper.start()
        helper.join()
        return os.getpgrp() == group, os.read(0, 1), sys.argv[1:], helper.exitcode

    assert list(reasons(action)) == ["(False, b'', [], 0)"]
    assert capfd.readouterr() == ("", "chatter\n")


def test_a_child_imports_torch_only_for_a_runner_that_needs_it():
    assert list(reasons(lambda: "torch" in sys.modules)) == ["False"]


def test_a_runner_that_cannot_be_built_is_named():
    for make_runner, cause in ((lambda: 1 / 0, "division by zero"), (lambda: os._exit(3), "exit code 3")):
        with pytest.raises(UserError, match=f"a worker could not start: {cause}"):
            ChildExecutor(make_runner, None).start()


def test_a_candidate_that_exits_does_not_end_the_search():
    assert list(reasons(lambda: sys.exit(4))) == ["its worker died: SystemExit(4)"]


@pytest.mark.skipif(sys.platform == "win32", reason="it sends SIGKILL")
def test_a_child_that_is_killed_between_two_jobs_is_replaced():
    answers = reasons(os.getpid, jobs=3)
    first = int(next(answers))
    os.kill(first, signal.SIGKILL)
    wait_for(lambda: is_gone(first))
    assert next(answers) == "its worker died: Killed"
    assert [int(pid) != first for pid in answers] == [True]


@pytest.mark.skipif(sys.platform == "win32", reason="it sends SIGKILL")
def test_a_child_that_is_killed_while_it_sends_its_trial_is_named():
    def action():
        def send_half(connection, message):
            connection._send(struct.pack("!i", len(message)) + message[:10])
            os.kill(os.getpid(), signal.SIGKILL)

        multiprocessing.connection.Connection._send_bytes = send_half

    assert list(reasons(action)) == ["its worker died: Killed"]


@pytest.mark.slow
def test_a_child_whose_memory_grows_is_kept():
    def action():
        sys.held = getattr(sys, "held", None) or b"1" * 320_000_000
        time.sleep(0.6)  # loky looks at the memory once a second
        return os.getpid()

    assert len(set(reasons(action, jobs=3))) == 1
