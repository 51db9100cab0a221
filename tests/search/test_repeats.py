from dataclasses import replace
from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from gene_nas.scores import SCORES
from gene_nas.search.engine import search
from gene_nas.search.ranking import rank
from gene_nas.search.repeats import averaged, with_noise
from gene_nas.spec import Resources
from gene_nas.trial import GeneScore, Trial
from tests.search.fakes import Staged, problem, settings


def repeated(index, genes):
    scores = (GeneScore(gene, 1.0, 1.0) for gene in genes)
    return reduce(averaged, (Trial(index=index, arch="", status="ok", epochs=(s,), **vars(s)) for s in scores))


def judged(*trials):
    return with_noise(rank(trials, SCORES["gene"]), SCORES["gene"])


@pytest.mark.slow
@given(st.integers(0, 1000), st.integers(2, 6))
def test_the_verdict_is_that_of_a_paired_t_test(seed, seeds):
    random = np.random.default_rng(seed)
    genes = random.normal(size=(6, seeds)) + 3 * random.normal(size=(6, 1)) + 10 * random.normal(size=seeds)
    best, *others = judged(*(repeated(index, row.tolist()) for index, row in enumerate(genes)))
    assert best.index == genes.mean(1).argmin()
    assert (best.gene, best.epochs[0].gene) == pytest.approx((genes.mean(1).min(),) * 2)
    for trial in others:
        assert trial.within_noise == (stats.ttest_rel(genes[trial.index], genes[best.index]).pvalue > 0.05)


def test_ties_steady_gaps_and_missing_repeats():
    ranking = judged(repeated(0, [1, 1]), repeated(1, [1, 1]), repeated(2, [2, 2, 2]), repeated(3, [9]))
    assert [trial.within_noise for trial in ranking] == [True, True, False, True]


@pytest.fixture
def run(digits, tmp_path):
    def run(worker, time_budget=None):
        chosen = settings(8, strategy={"screen": "logsynflow", "finalists": 4, "halvings": 1, "repeats": 3})
        resources = Resources(workers=1, time_budget=time_budget)
        return search(problem(digits), chosen, resources, tmp_path, make_runner=lambda: worker)

    return run


def test_only_the_last_stage_is_repeated_and_from_the_start(run):
    outcome = run(worker := Staged())
    repeats = [(job.seed, job.stop, job.checkpoint) for job in worker.jobs[8 + 4 + 2 :]]
    assert repeats == [(1, None, None)] * 2 + [(2, None, None)] * 2
    assert [(len(t.repeats), t.measures["logsynflow"] == t.index) for t in outcome.ranking()] == [(3, True)] * 2


def test_a_spent_budget_starts_no_repeat_and_a_resume_adds_them(run):
    cut = run(Staged(), time_budget=1e-11)
    assert (cut.finished, [trial.repeats for trial in cut.ranking()]) == (False, [()])
    assert sum(len(trial.repeats) == 3 for trial in run(Staged()).ranking()) == 2


def test_a_candidate_that_diverges_with_one_seed_fails_and_is_replaced(run):
    class Unlucky(Staged):
        def run(self, job):
            trial = super().run(job)
            is_first_repeat = sum(each.seed for each in self.jobs) == 1
            return replace(trial, status="failed", failure="diverged", reason="diverged") if is_first_repeat else trial

    summary = run(Unlucky()).summary()
    assert (summary["scored"], summary["failed"]) == (2, 1)
