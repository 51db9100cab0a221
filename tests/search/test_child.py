"""The child process as a user's code finds it. test_faults.py kills it and lets it hang during a search."""

import multiprocessing
import os
import pickle
import signal
import sys
import time
import warnings
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from gene_nas.errors import UserError
from gene_nas.executors.child import ChildExecutor, WorkerSlot
from gene_nas.executors.pickling import SharedPickle, array_bytes
from gene_nas.spec import Recipe
from gene_nas.trial import Hardware, Job, Trial
from tests.search.faults import is_gone, wait_for

JOB = Job(0, "a", Recipe(), 0)


def reasons(action, jobs=1):
    """What `action` returns in the child, or why it did not, for each job."""

    def run(job):
        return Trial(index=0, arch="a", status="failed", reason=str(action()))

    runner = SimpleNamespace(hardware=Hardware("cpu", "", 1, False), run=run)
    with closing(ChildExecutor(lambda: runner, 2, [WorkerSlot()])) as child:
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
        executor = ChildExecutor(make_runner, None, [WorkerSlot()])
        with closing(executor), pytest.raises(UserError, match=f"a worker could not start: {cause}"):
            executor.start()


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
        def send_half(pipe, message):
            pipe.write(pickle.dumps(message)[:30])
            pipe.flush()
            os.kill(os.getpid(), signal.SIGKILL)

        sys.modules["__main__"].send = send_half

    assert list(reasons(action)) == ["its worker died: Killed"]


@pytest.mark.skipif(sys.platform == "win32", reason="it forks")
def test_a_child_that_dies_takes_the_processes_that_it_started_with_it(tmp_path):
    def action():
        if (forked := os.fork()) == 0:
            time.sleep(3600)
        (tmp_path / "pid").write_text(str(forked))
        os._exit(5)

    assert list(reasons(action)) == ["its worker died: exit code 5"]
    wait_for(lambda: is_gone(int((tmp_path / "pid").read_text())))


def test_a_child_starts_whatever_python_prints_first_and_without_the_functions_of_posix(tmp_path, monkeypatch):
    startup = "import os\nprint('Welcome', end='')\nfor name in ('setsid', 'fork', 'killpg'): vars(os).pop(name, None)"
    (tmp_path / "sitecustomize.py").write_text(startup)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert list(reasons(lambda: hasattr(os, "setsid"))) == ["False"]


def test_a_child_s_warning_is_given_in_the_search_s_process():
    with pytest.warns(FutureWarning, match="from the model"):
        list(reasons(lambda: warnings.warn("from the model", FutureWarning, stacklevel=1)))


def test_arrays_are_mapped_from_one_file_which_a_write_does_not_change(tmp_path):
    arrays = [np.arange(5, dtype=np.uint8), np.empty(0), np.asfortranarray(np.eye(3, 4)), np.arange(9.0)[::2]]
    pickled = SharedPickle.dump(arrays, tmp_path)
    written = pickled.load()
    written[2][:] = 7
    assert not written[2].flags.owndata and written[2].flags.aligned
    np.testing.assert_equal(pickled.load(), arrays)
    assert array_bytes(arrays) == 5 + 12 * 8
