import json
from dataclasses import replace

import numpy as np
import pytest

from gene_nas.errors import UserError
from gene_nas.scores import SCORES
from gene_nas.search.engine import search
from gene_nas.search.ranking import rank
from gene_nas.spec import Resources
from gene_nas.storage.run_folder import RunFolder
from gene_nas.trial import Trial
from tests.search.fakes import SPACE, ByIndex, problem, settings


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def run(digits, out):
    """Searches in `out`, and returns the jobs that it took."""

    def run(chosen, data=digits, native_bfloat16=False, **options):
        runner = ByIndex(native_bfloat16)
        search(problem(data), chosen, Resources(workers=1), out, make_runner=lambda: runner, **options)
        return runner.jobs

    return run


def lines(out):
    return [json.loads(line) for line in (out / "trials.jsonl").read_text().splitlines()]


def test_each_distinct_cell_of_the_pool_has_one_line(run, out):
    run(settings(400, seed=3))
    drawn = np.random.RandomState(3).randint(0, 15625, 400)
    assert len(set(drawn)) < 400
    assert sorted(line["index"] for line in lines(out)) == sorted(set(drawn))
    best = json.loads((out / "summary.json").read_text())["best"]
    assert best["index"] == min(index for index in drawn if SPACE.is_connected(SPACE.arch(index)))
    assert best["arch"] == SPACE.arch(best["index"])


def test_failed_and_disconnected_cells_are_never_selected():
    trials = [
        Trial(index=0, arch="", status="ok", gene=0.1, connected=False),
        Trial(index=1, arch="", status="failed"),
        Trial(index=4, arch="", status="ok", gene=2.0),
        Trial(index=3, arch="", status="ok", gene=2.0),
        Trial(index=5, arch="", status="ok", gene=1.0),
    ]
    assert [trial.index for trial in rank(trials, SCORES["gene"])] == [5, 3, 4]


def test_an_interrupted_run_resumes_past_a_torn_line(run, out):
    def interrupt(trials, _):
        yield next(trials)
        yield next(trials)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(settings(), watch=interrupt)
    assert json.loads((out / "summary.json").read_text())["finished"] is False
    kept = (out / "trials.jsonl").read_text()
    (out / "trials.jsonl").write_text(kept + '{"index": 9845, "ar')
    assert len(run(settings())) == 4
    assert (out / "trials.jsonl").read_text().startswith(kept)
    assert len({line["index"] for line in lines(out)}) == len(lines(out)) == 6
    assert run(settings()) == []
    assert len(run(settings(9))) == 3


def test_a_resume_tries_failures_again_unless_they_diverged(run, out):
    def failing(trials, _):
        for trial, failure in zip(trials, ("diverged", "error"), strict=True):
            yield Trial(index=trial.index, arch=trial.arch, status="failed", failure=failure, reason="no")

    _, second = run(settings(2), watch=failing)
    assert run(settings(2)) == [second]
    assert [line["status"] for line in lines(out)] == ["failed", "failed", "ok"]


def test_a_resume_keeps_the_first_precision(run):
    jobs = run(settings(1, precision="auto"), native_bfloat16=True) + run(settings(2, precision="auto"))
    assert [job.recipe.precision for job in jobs] == ["bfloat16", "bfloat16"]


def test_a_run_is_not_continued_differently(run, out, digits):
    run(settings())
    before = {path: path.read_bytes() for path in out.glob("*.json*")}
    for chosen, data, cause in (
        (settings(lr=0.5), digits, "lr was 0.05 and is now 0.5"),
        (settings(seed=1), digits, "seed was 0"),
        (settings(3), digits, "samples was 6"),
        (settings(), replace(digits, labels=digits.labels[::-1]), "other images"),
    ):
        with pytest.raises(UserError, match=cause):
            run(chosen, data)
    assert before == {path: path.read_bytes() for path in out.glob("*.json*")}


def test_someone_else_s_folder_is_left_alone(run, out):
    out.mkdir()
    (out / "summary.json").write_text("mine")
    with pytest.raises(UserError, match="is not a run"):
        run(settings())
    assert [path.read_text() for path in out.iterdir()] == ["mine"]


def test_one_search_at_a_time(run, out):
    with RunFolder(out).locked(), pytest.raises(UserError, match="another search"):
        run(settings())


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("run.json", '"format_version": 3', '"format_version": 99', "format version 99"),
        ("run.json", '"settings"', '"other"', "does not describe a run"),
        ("trials.jsonl", '"status"', "status", "line 1, is not a trial"),
    ],
)
def test_damage_is_named(run, out, name, old, new, cause):
    run(settings())
    (out / name).write_text((out / name).read_text().replace(old, new))
    with pytest.raises(UserError, match=cause):
        run(settings())


def test_a_run_is_not_continued_on_another_kind_of_device(run, digits, out):
    class OnGpu(ByIndex):
        def __init__(self):
            super().__init__()
            self.hardware = replace(self.hardware, device="cuda:0")

    run(settings())
    with pytest.raises(UserError, match="measured on cpu, and scores from cuda"):
        search(problem(digits), settings(9), Resources(workers=1), out, make_runner=OnGpu)
    assert len(lines(out)) == 6
