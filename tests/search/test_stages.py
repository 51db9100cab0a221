import cProfile
import json
import time
from collections import Counter
from dataclasses import replace
from itertools import islice

import pytest

from gene_nas.errors import UserError
from gene_nas.search.engine import search
from gene_nas.search.samplers import random_pool
from gene_nas.spec import Resources
from gene_nas.storage.run_folder import RunFolder
from search_spaces import NetworkShape
from tests.search.fakes import SPACE, Staged, problem, settings

FUNNEL = {"screen": "logsynflow", "finalists": 8, "halvings": 2}
POOL = random_pool(len(SPACE), 60, 0)
CONNECTED = [index for index in POOL if SPACE.is_connected(SPACE.arch(index))]


@pytest.fixture
def run(digits, tmp_path):
    def run(strategy, out="run", runner=Staged, samples=60, seconds=None, **options):
        worker, chosen = runner(), settings(samples, strategy=strategy, steps=40)
        resources = Resources(workers=1, time_budget=seconds and seconds / 60)
        outcome = search(problem(digits), chosen, resources, tmp_path / out, make_runner=lambda: worker, **options)
        return outcome, worker.jobs

    return run


def test_each_stage_keeps_its_best_and_survivors_continue(run, tmp_path):
    outcome, jobs = run(FUNNEL)
    eight = sorted(CONNECTED)[-8:]
    four = sorted(eight, key=lambda index: (index % 100, index))[:4]
    lines = RunFolder(tmp_path / "run").journal.lines()
    by_stage = [{line.index for line in lines if line.stage == stage} for stage in range(4)]
    assert by_stage == [set(POOL), set(eight), set(four), set(four[:2])]
    assert len(lines) == 60 + 8 + 4 + 2
    assert Counter(trial.status for trial in outcome.trials.values()) == {"screened": 52, "stopped": 6, "ok": 2}
    assert outcome.ranking()[0].index == min(four[:2], key=lambda index: (index % 7, index))
    assert outcome.ranking()[0].measures["logsynflow"] == outcome.ranking()[0].index
    own = [(job.stop, job.checkpoint) for job in jobs if job.index == four[0]]
    assert own == [(0, None), (10, None), (20, b"10 %d" % four[0]), (None, b"20 %d" % four[0])]
    assert outcome.summary()["worker_seconds"] == 60 + 8 * 10 + 4 * 10 + 2 * 20
    assert not (tmp_path / "run/checkpoints").exists()


@pytest.mark.parametrize("sampler", ["random", "evolution"])
@pytest.mark.parametrize("after", [5, 33, 63, 70])
def test_a_resumed_search_is_an_uninterrupted_one(run, sampler, after):
    strategy, seen = FUNNEL | {"sampler": sampler, "generations": 2}, []

    def interrupt(trials, _):
        for trial in trials:
            yield trial
            seen.append(trial)
            if len(seen) == after:
                raise KeyboardInterrupt

    whole, all_jobs = run(strategy, "whole")
    with pytest.raises(KeyboardInterrupt):
        run(strategy, watch=interrupt)
    resumed, jobs = run(strategy)
    assert (resumed.lines, jobs) == (whole.lines, all_jobs[after:])


def test_a_training_free_score_trains_nothing(run):
    outcome, jobs = run({"score": "logsynflow"})
    assert {job.stop for job in jobs} == {0}
    assert outcome.summary()["best"]["index"] == max(CONNECTED)
    assert outcome.summary()["selected_by"] == "logsynflow"


@pytest.mark.parametrize(("limit", "size", "most"), [("max_params", "parameters", 400_000), ("max_macs", "macs", 5e7)])
def test_a_cell_over_a_limit_is_never_measured(run, limit, size, most):
    outcome, jobs = run({limit: most})
    over = {index for index in POOL if getattr(SPACE.size(SPACE.arch(index), NetworkShape()), size) > most}
    assert 0 < len(over) < len(POOL)
    assert {index for index, trial in outcome.trials.items() if trial.status == "over_limit"} == over
    assert {job.index for job in jobs} == set(POOL) - over
    assert run({limit: most})[0].lines == outcome.lines


def test_no_cell_beats_one_on_the_front_in_both_rank_and_size(run):
    outcome, _ = run({})
    ranking = outcome.ranking()
    expected = [t.index for i, t in enumerate(ranking) if all(t.parameters < u.parameters for u in ranking[:i])]
    assert len(expected) > 1
    assert outcome.summary()["front"]["parameters"] == expected


def test_each_stage_of_a_search_for_a_front_keeps_all_that_nothing_cheaper_beats(run):
    outcome, _ = run(FUNNEL | {"finalists": 3, "front": "parameters"})
    stages = [{t.index: t for t in outcome.lines if t.stage == stage and t.connected} for stage in range(4)]
    merits = [lambda t: t.index, lambda t: (-t.gene, -t.index), lambda t: (-t.gene, -t.index)]
    for before, after, merit in zip(stages, stages[1:], merits, strict=False):
        trials = before.values()
        unbeaten = {
            t.index for t in trials if not any(u.parameters <= t.parameters and merit(u) > merit(t) for u in trials)
        }
        assert unbeaten <= after.keys()
        assert len(after) == max(len(unbeaten), 3 if before is stages[0] else -(-len(before) // 2))
    assert min(t.parameters for t in outcome.ranking()) == min(t.parameters for t in stages[0].values())


@pytest.fixture
def ticking(monkeypatch):
    """A worker whose trials move the clock."""
    clock = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])

    class Ticking(Staged):
        def run(self, job):
            trial = super().run(job)
            clock[0] += trial.seconds
            return trial

    return Ticking


@pytest.mark.slow
def test_evolution_shares_a_time_budget_among_its_generations(run, ticking):
    strategy = {"sampler": "evolution", "screen": "logsynflow", "finalists": 100}
    cut, _ = run(strategy, runner=ticking, samples=1000, seconds=1500)
    assert 1400 < time.monotonic() <= 1500 + 40
    assert {trial.generation for trial in cut.ranking()} == set(range(5))
    resumed, _ = run(strategy, samples=1000)
    assert {trial.generation for trial in resumed.lines[len(cut.lines) :]} == {4}


class FailingOneCell(Staged):
    def run(self, job):
        trial = super().run(job)
        is_first = job.stop != 0 and job.index == next(each.index for each in self.jobs if each.stop != 0)
        return replace(trial, status="failed", failure="error", reason="no room") if is_first else trial


def test_a_generation_that_has_bred_is_not_tried_again(run):
    strategy = FUNNEL | {"sampler": "evolution", "generations": 2}
    first, _ = run(strategy, runner=FailingOneCell)
    assert first.summary()["failed"] == 1
    again, jobs = run(strategy)
    assert (again.lines, jobs) == (first.lines, [])


def test_past_the_deadline_a_failure_is_followed_by_another_cell(run):
    outcome, _ = run({}, runner=FailingOneCell, seconds=1e-9)
    assert [trial.status for trial in outcome.lines] == ["failed", "ok"]


def test_a_time_budget_leaves_a_selection_and_a_run_to_go_on_with(run, ticking, tmp_path):
    cut, _ = run(FUNNEL, runner=ticking, seconds=120)
    assert 80 < time.monotonic() <= 120 + 20
    assert (len(cut.ranking()) > 0, len(cut.trials)) == (True, 41)
    assert json.loads((tmp_path / "run/summary.json").read_text())["finished"] is False
    resumed, whole = run(FUNNEL)[0], run(FUNNEL, "whole")[0]
    assert resumed.finished
    assert {t.index for t in whole.ranking()} <= {t.index for t in resumed.ranking()}
    assert len(run(FUNNEL, "instant", ticking, seconds=1e-9)[0].ranking()) == 1


def test_the_whole_space_is_each_cell_once(run):
    def stop_early(trials, leg):
        assert leg.size == len(SPACE)
        yield from islice(trials, 30)

    outcome, jobs = run({"sampler": "exhaustive"}, watch=stop_early)
    assert outcome.pool_size == len(SPACE)
    assert len({job.index for job in jobs}) == 30


def test_another_strategy_does_not_continue_a_run(run):
    run(FUNNEL)
    with pytest.raises(UserError, match="finalists was 8 and is now 9"):
        run(FUNNEL | {"finalists": 9})
    run({"sampler": "evolution"}, "bred")
    with pytest.raises(UserError, match="samples was 60"):
        run({"sampler": "evolution"}, "bred", samples=70)


@pytest.mark.parametrize("stop", [10, 20, None])
def test_a_finalist_that_fails_gives_its_place_to_the_next(run, stop):
    doomed = set(sorted(CONNECTED)[-8:][::2])

    class Failing(Staged):
        def run(self, job):
            trial = super().run(job)
            return job.failed("diverged", "diverged") if job.index in doomed and job.stop == stop else trial

    outcome, _ = run(FUNNEL, runner=Failing)
    failed = {trial.index for trial in outcome.failures()}
    trained = {line.index for line in outcome.lines if line.stage == 1}
    assert failed and trained == set(sorted(CONNECTED)[-8 - len(failed) :])
    assert len(outcome.ranking()) >= 2 and not outcome.mostly_failed
    assert run(FUNNEL, runner=Failing)[1] == []


def test_a_recipe_under_which_all_fail_does_not_try_the_whole_pool(run):
    class Failing(Staged):
        def run(self, job):
            return job.failed("diverged", "diverged") if job.stop != 0 else super().run(job)

    outcome, _ = run({"screen": "logsynflow", "finalists": 2}, runner=Failing)
    assert (outcome.mostly_failed, len(outcome.failures()), outcome.ranking()) == (True, 34, [])


@pytest.mark.parametrize("sampler", ["random", "evolution"])
@pytest.mark.parametrize("stage", range(4))
@pytest.mark.parametrize("damage", ["", "{garbled\n"])
def test_a_damaged_line_costs_that_one_job(run, tmp_path, sampler, stage, damage):
    strategy = FUNNEL | {"sampler": sampler, "generations": 2}
    whole, _ = run(strategy)
    for victim in (whole.ranking()[0], min(whole.ranking(), key=lambda trial: trial.generation)):
        journal = tmp_path / "run/trials.jsonl"
        mark = f'"index": {victim.index},', f'"stage": {stage},'
        lines = journal.read_text().splitlines(keepends=True)
        journal.write_text("".join(damage if all(each in line for each in mark) else line for line in lines))
        resumed, jobs = run(strategy)
        assert [job.index for job in jobs] == [victim.index]
        assert [(t.index, t.score) for t in resumed.ranking()] == [(t.index, t.score) for t in whole.ranking()]


@pytest.mark.slow
@pytest.mark.parametrize("value", [None, 3.0])
def test_a_score_that_cannot_tell_candidates_apart_never_chooses(run, value):
    class Blind(Staged):
        def run(self, job):
            return replace(super().run(job), measures={"logsynflow": value})

    screened, _ = run({"screen": "logsynflow", "finalists": 2}, "screened", Blind)
    assert {trial.index for trial in screened.ranking()} == set(CONNECTED)
    scored, _ = run({"score": "logsynflow"}, "scored", Blind)
    with pytest.raises(UserError, match="cannot tell them apart" if value else "not finite"):
        scored.require_ranking()
    assert scored.summary()["best"] is None
    with pytest.raises(UserError, match="cannot choose among them"):
        run({"screen": "logsynflow"}, "vast", Blind, samples=1200)


def test_each_candidate_is_counted_once(run):
    outcome, _ = run(FUNNEL | {"max_params": 900_000}, samples=200)
    counts = outcome.counts()
    assert counts["disconnected"] and counts["over_limit"]
    assert sum(counts.values()) == outcome.pool_size == len(random_pool(len(SPACE), 200, 0))


@pytest.mark.slow
@pytest.mark.parametrize("screens", [False, True])
def test_failing_candidates_cost_work_in_proportion_to_their_number(run, screens):
    class HalfFailing(Staged):
        def run(self, job):
            return job.failed("diverged", "diverged") if job.stop != 0 and job.index % 2 else super().run(job)

    def calls(samples):
        strategy = FUNNEL | {"finalists": samples // 10} if screens else {}
        with cProfile.Profile() as profile:
            run(strategy, str(samples), HalfFailing, samples)
        return sum(entry.callcount for entry in profile.getstats())

    calls(40)  # what is loaded once
    assert calls(800) < 5 * calls(200)
