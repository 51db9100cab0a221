"""Cross-validation: the folds of a split, and a search on them."""

import json

import numpy as np
import pytest

from gene_nas import plan_search, plan_training, run_search
from gene_nas.search.held_out import Validation
from gene_nas.storage.model_file import Member
from gene_nas.tasks.splits import Relations
from tests.api.test_ensemble import table, wide

SEARCH = {"target": "sales", "samples": 2, "steps": 8, "workers": 1, "threads": 1, "device": "cpu"}
AT_RANDOM = {"group": "none", "time": "none"}


@pytest.mark.parametrize("kind", ["copies", "groups", "times"])
@pytest.mark.parametrize("seed", range(5))
def test_folds_part_no_unit_and_validate_on_no_sample_twice(kind, seed):
    random = np.random.default_rng(seed)
    copies = random.integers(0, 200, 300)
    strata = copies % 3
    others = {"groups": {"groups": copies // 5}, "times": {"times": (copies // 2).astype(float)}}
    relations = Relations(copies, **others.get(kind, {}))
    units = relations.units()
    folds = [relations.fold(strata, 0.2, number) for number in range(5)]
    assert (folds[0][1] == relations.held_out(strata, 0.2)).all()
    for trains, validates in folds:
        assert 0.05 < validates.mean() < 0.3
        assert not set(units[trains]) & set(units[validates])
        if kind == "times":
            assert relations.times[trains].max() < relations.times[validates].min()
        else:
            assert (trains | validates).all()
    times_validated = sum(validates for _, validates in folds)
    assert times_validated.max() == 1
    assert times_validated.mean() > (0.6 if kind == "times" else 0.9)


def test_only_a_small_table_has_folds_and_none_holds_a_test_row(tmp_path):
    plan = plan_search(wide, table(), out=tmp_path, **SEARCH, **AT_RANDOM)
    task = plan.problem.task
    assert plan.spec.strategy.folds == 5
    searched = {*task.train.labels.ravel(), *task.validation.labels.ravel()}
    assert len(searched) == len(table()) - plan.held_out
    for fold in task.further_folds:
        assert (fold.test, fold.input_shape) == (None, task.input_shape)
        assert {*fold.train.labels.ravel(), *fold.validation.labels.ravel()} == searched
    large = table().sample(1500, replace=True, random_state=0).assign(u=np.random.default_rng(0).normal(size=1500))
    assert plan_search(wide, large, out=tmp_path, **SEARCH, **AT_RANDOM).spec.strategy.folds == 1


def test_there_are_only_as_many_folds_as_the_groups_allow(tmp_path):
    rows = table().assign(shop=np.arange(len(table())) % 4)
    flags = SEARCH | {"group": "shop", "time": "none", "holdout": 0, "out": tmp_path}
    assert 1 < plan_search(wide, rows, **flags).spec.strategy.folds < 5
    with pytest.raises(ValueError, match="of 5 folds"):
        plan_search(wide, rows, folds=5, **flags)


@pytest.mark.slow
def test_a_search_ranks_by_the_mean_over_folds_and_resumes(tmp_path):
    run = run_search(wide, table(), folds=3, out=tmp_path / "run", **SEARCH, **AT_RANDOM)
    losses = [each["validation_loss"] for each in run.best.repeats]
    assert len(set(losses)) == 3
    assert run.best.score == pytest.approx(np.mean(losses))
    assert run.best.gene is not None
    pooled = Validation(plan_training(run, out=tmp_path / "model"), trainer=None).evaluation(
        [Member(arch=run.best.arch)]
    )
    assert len(pooled.targets) > 0.9 * 0.8 * len(table())
    assert pooled.loss == pytest.approx(run.best.score, 0.1)

    journal = run.path / "trials.jsonl"
    journal.write_text("".join(journal.read_text().splitlines(keepends=True)[:-3]))
    resumed = run_search(wide, table(), workers=1, threads=1, out=run.path)
    assert [trial.score for trial in resumed] == [trial.score for trial in run]
    assert json.loads((run.path / "summary.json").read_text())["folds"] == 3
