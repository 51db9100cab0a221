from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
from gene_nas.search.search import search
from scipy.stats import spearmanr

from gene_nas.config import Strategy
from gene_nas.errors import UserError
from gene_nas.evaluation.benchmark.comparisons import compare
from gene_nas.evaluation.benchmark.laboratory import Laboratory
from gene_nas.evaluation.benchmark.pools import Method, choose, resample, standard_error
from gene_nas.evaluation.benchmark.store import Store
from gene_nas.evaluation.benchmark.study import Study, draw_sample
from gene_nas.evaluation.truth import Truth
from gene_nas.executors.placement import Placement
from gene_nas.scores import SCORES
from gene_nas.search.samplers import random_pool
from tests.engine.fakes import SPACE, Staged, settings

STAGED = settings(60, strategy={"screen": "logsynflow", "finalists": 8, "halvings": 2}, steps=40)
METHOD = Method(STAGED.strategy, STAGED.recipe)


@pytest.fixture
def laboratory(digits, tmp_path):
    """Opens the same store each time."""
    with ExitStack() as stack:
        yield lambda load=lambda: digits, runner=Staged: Laboratory(
            SPACE, Store(tmp_path), load, Placement(workers=1), stack, make_runner=runner
        )


def refuse():
    raise AssertionError("nothing is missing, so nothing may be loaded")


def test_a_replay_selects_and_costs_what_a_search_does(laboratory, digits, tmp_path):
    outcome = search(SPACE, digits, STAGED, Placement(workers=1), tmp_path / "run", make_runner=Staged)
    expected = [outcome.ranking()[0].index], [outcome.summary()["worker_seconds"]]
    for each in (lambda: laboratory(), lambda: laboratory(refuse)):
        found = choose(each(), METHOD, [random_pool(len(SPACE), 60, 0)], seed=0)
        assert (found.selected, found.seconds.tolist()) == expected


def test_real_measurements_reload_as_they_were_taken(laboratory):
    recipe, cells = STAGED.recipe.override(steps=3, channels=2), [77, 0]
    for each, status in ((recipe, "ok"), (recipe.override(lr=1e30), "failed")):
        taken = laboratory(runner=None).trials(cells, SCORES["lga"], each, 0)
        assert laboratory(refuse).trials(cells, SCORES["lga"], each, 0) == taken
        assert {trial.status for trial in taken.values()} == {status}


def test_a_store_is_not_extended_on_other_images(laboratory, digits):
    laboratory().trials([1], SCORES["gene"], STAGED.recipe, 0)
    with pytest.raises(UserError, match="other images"):
        laboratory(lambda: replace(digits, labels=digits.labels[::-1])).trials([3], SCORES["gene"], STAGED.recipe, 0)


def test_the_standard_error_is_the_spread_over_samples_of_cells():
    random, means, errors = np.random.default_rng(0), [], []
    pools = resample(range(200), 20, 4000)
    for _ in range(60):
        truth = random.normal(size=200)
        picked = (truth + random.normal(size=200))[pools].argmax(1)
        regrets = truth[pools].max(1) - truth[pools[np.arange(len(pools)), picked]]
        means.append(regrets.mean())
        errors.append(standard_error(pools, regrets))
    assert 0.85 < np.sqrt(np.mean(np.square(errors))) / np.std(means) < 1.6


def test_the_tables_of_a_truth_that_the_screen_knows(laboratory, tmp_path, monkeypatch):
    monkeypatch.setattr("gene_nas.evaluation.benchmark.regret._POOLS", 50)
    accuracies = {index: index / 200 * SPACE.is_connected(SPACE.arch(index)) for index in range(len(SPACE))}
    study = Study(
        laboratory=laboratory(), truth=Truth("cifar10", "", accuracies), dataset="cifar10", method=METHOD,
        recipe_name="smoke", scores=["logsynflow"], half="odd", sample=draw_sample(len(SPACE), "odd", 200),
        random_cells=30, seed=0,
    )  # fmt: skip
    assert {index % 2 for index in study.sample} == {1}
    assert {index % 2 for index in draw_sample(len(SPACE), "even", 200)} == {0}
    staged, gene, screen = compare("regret", study, tmp_path)[0].rows
    assert (screen["regret"], screen["core-seconds"], staged["core-seconds"] < gene["core-seconds"]) == (0, 100, True)
    assert gene["regret"] > 0
    assert "| logsynflow | none | no training | 0.00 |" in (tmp_path / "cifar10-regret.md").read_text()
    assert "logsynflow" in (tmp_path / "cifar10-regret.svg").read_text()
    lone = replace(study, method=METHOD._replace(strategy=replace(METHOD.strategy, finalists=1)))
    assert compare("regret", lone, tmp_path)[0].rows[0]["regret"] == 0
    assert compare("paper-training", study, tmp_path)[0].note.startswith("12 finalists")
    some = study.sample[:30]
    expected = spearmanr(some, [accuracies[index] for index in some]).statistic
    assert compare("random-cells", study, tmp_path)[0].rows[1]["spearman"] == pytest.approx(expected)
    (free,) = compare("training-free", study, tmp_path)[0].rows
    assert (free["score"], free["spearman"]) == ("logsynflow", pytest.approx(expected))
    with pytest.raises(UserError, match="no score to compare"):
        compare("training-free", replace(study, method=METHOD._replace(strategy=Strategy()), scores=["tse"]), tmp_path)
    rows = {row["score"]: row for row in compare("paper-pools", study, tmp_path)[0].rows}
    assert rows["logsynflow"]["mean"] == rows["the pool's best"]["mean"]
    assert [table.rows[0]["deviation of regret"] for table in compare("ablation", study, tmp_path)] == pytest.approx(
        [0, 0]
    )
