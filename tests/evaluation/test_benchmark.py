import json
import shutil
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import spearmanr

from gene_nas import Metric, Score, run_benchmark
from gene_nas.cli.benchmark import _COMPARISONS
from gene_nas.errors import UserError
from gene_nas.evaluation.benchmark.cache import TrialCache
from gene_nas.evaluation.benchmark.pools import replay, resample, standard_error
from gene_nas.evaluation.benchmark.run import COMPARISONS, compare
from gene_nas.evaluation.benchmark.sample import shuffled_half
from gene_nas.evaluation.benchmark.setup import Benchmark
from gene_nas.evaluation.regret import reachable
from gene_nas.evaluation.truth import Truth
from gene_nas.planning.own_metrics import OwnMetrics
from gene_nas.planning.spaces import find_space
from gene_nas.scores import SCORES
from gene_nas.search.engine import search
from gene_nas.search.samplers import random_pool
from gene_nas.spec import Resources, Strategy
from gene_nas.storage.score_folder import ScoreFolder
from gene_nas.tasks.images.cifar import CIFARS
from gene_nas.tasks.images.task import ImageTask
from search_spaces import Naap440, NasBench201, NasBenchMacro, NetworkShape
from tests.search.fakes import SPACE, Staged, problem, settings
from tests.tasks.files import write_cifar

STAGED = settings(60, strategy={"screen": "logsynflow", "finalists": 8, "halvings": 2}, steps=40)
TINY = STAGED.recipe.override(steps=3, channels=2)
RELEASED = Path(__file__).parents[1] / "released/format-1/benchmark"


@pytest.fixture
def cache(digits, tmp_path):
    """Opens the same folder each time."""
    with ExitStack() as stack:
        yield lambda load=lambda: ImageTask(digits), runner=Staged, own=None, path=tmp_path: TrialCache(
            ScoreFolder(path), NasBench201(), load, Resources(workers=1), stack, own, make_runner=runner
        )


@pytest.fixture
def truth(tmp_path):
    path = tmp_path / "truth.csv"
    path.write_text("index,cifar10_test\n" + "".join(f"{i},{50 + i % 41}\n" for i in range(15_625)))
    return path


def refuse():
    raise AssertionError("nothing is missing, so nothing may be loaded")


class Diverging(Staged):
    def run(self, job):
        trial = super().run(job)
        if job.stop != 0 and job.index % 3 == 0:
            return replace(job.failed("diverged", "diverged"), seconds=trial.seconds)
        return trial


@pytest.mark.parametrize("runner", [Staged, Diverging])
def test_a_replay_selects_and_costs_what_a_search_does(cache, digits, tmp_path, runner):
    run = search(problem(digits), STAGED, Resources(workers=1), tmp_path / "run", make_runner=runner)
    expected = [run.ranking()[0].index], [run.summary()["worker_seconds"]]
    for each in (lambda: cache(runner=runner), lambda: cache(refuse)):
        selected, seconds = replay(each(), STAGED.strategy, STAGED.recipe, [random_pool(len(SPACE), 60, 0)], seed=0)
        assert (selected, seconds.tolist()) == expected


def test_a_failed_finalist_is_replaced_only_by_a_trainable_cell(cache):
    pool = [index for index in range(300, 400) if SPACE.is_connected(SPACE.arch(index)) and index % 3 == 0][:1]
    pool += [index for index in range(200, 300) if SPACE.is_connected(SPACE.arch(index)) and index % 3][:1]
    strategy = Strategy(screen="logsynflow", finalists=1)
    for trainable, selected in ((set(), None), ({pool[1]}, pool[1])):
        assert replay(cache(runner=Diverging), strategy, TINY, [pool], 0, trainable).selected == [selected]


def test_real_measurements_reload_as_they_were_taken(cache):
    for recipe, status in ((TINY, "ok"), (TINY.override(lr=1e30), "failed")):
        taken = cache(runner=None).trials([77, 0], SCORES["lga"], recipe, 0)
        assert cache(refuse).trials([77, 0], SCORES["lga"], recipe, 0) == taken
        assert {trial.status for trial in taken.values()} == {status}


def test_a_folder_is_not_extended_on_other_images(cache, digits):
    cache().trials([1], SCORES["gene"], STAGED.recipe, 0)
    other = ImageTask(replace(digits, labels=digits.labels[::-1]))
    with pytest.raises(UserError, match="other images"):
        cache(lambda: other).trials([3], SCORES["gene"], STAGED.recipe, 0)


def test_a_torn_line_costs_only_its_own_cell(cache, tmp_path):
    whole = cache().trials([1, 3], SCORES["synflow"], TINY, 0)
    journal = tmp_path / "synflow-seed0.jsonl"
    journal.write_bytes(journal.read_bytes()[:-20])
    assert cache(refuse).stored([1, 3], SCORES["synflow"], TINY, 0).keys() == {1}
    cache().trials([1, 3], SCORES["synflow"], TINY, 0)
    assert cache(refuse).trials([1, 3], SCORES["synflow"], TINY, 0) == whole


def test_format_1_reloads_with_no_images_and_is_left_as_it_was(tmp_path, truth):
    out = shutil.copytree(RELEASED, tmp_path / "out")
    (out / "cifar10-regret.md").unlink()
    search = {"preset": "smoke", "steps": 3, "channels": 1, "screen": "flops", "finalists": 2}
    run_benchmark(**search, cells=110, against=["params", "tse"], truth=truth, data_dir=tmp_path / "none", out=out)
    for path in RELEASED.rglob("*.*"):
        assert (out / path.relative_to(RELEASED)).read_bytes() == path.read_bytes()


def test_format_1_is_extended(cache, digits, tmp_path):
    path = shutil.copytree(RELEASED / "scores/cifar10", tmp_path / "scores")
    manifest = json.loads((path / "manifest.json").read_text())
    manifest["data"] = {"images": len(digits), "classes": 10, "sha256": digits.fingerprint()}
    (path / "manifest.json").write_text(json.dumps(manifest))
    recipe = TINY.override(channels=1, probe_batch_norm="alone")
    extended = cache(path=path).trials([1901, 10], SCORES["gene"], recipe, 0)
    assert [trial.gene for trial in extended.values()] == [2.483566, 10 % 7]
    assert cache(refuse, path=path).trials([1901, 10], SCORES["gene"], recipe, 0) == extended
    (entry,) = ScoreFolder(path).read_record().journals.values()
    assert entry.hardware == ["AMD EPYC (AVX2)", "none"]


def test_a_stored_training_is_repeated_for_a_measurement_that_it_lacks(cache, digits, tmp_path):
    path = shutil.copytree(RELEASED / "scores/cifar10", tmp_path / "scores")
    manifest = json.loads((path / "manifest.json").read_text())
    manifest["data"] = {"images": len(digits), "classes": 10, "sha256": digits.fingerprint()}
    (path / "manifest.json").write_text(json.dumps(manifest))
    recipe, score = TINY.override(channels=1, probe_batch_norm="alone"), SCORES["recent-loss"]
    assert cache(refuse, path=path).stored([1901], SCORES["tse"], recipe, 0)
    assert not cache(refuse, path=path).stored([1901], score, recipe, 0)
    assert cache(runner=None, path=path).trials([1901], score, recipe, 0)[1901].value("recent_loss") > 0


class Steps(Metric):
    seen = 0

    def after_step(self, training):
        self.seen += 1

    def state_dict(self):
        return {"seen": self.seen}

    def load_state_dict(self, state):
        self.seen = state["seen"]

    def measure(self, candidate):
        return self.seen


def test_a_metric_that_watches_sees_every_step(cache):
    own = OwnMetrics()
    score, trials = own.scores[own.add(Steps(), "score", True)], cache(runner=None, own=own)
    trials.trials([77], SCORES["gene"], TINY, 0)  # whose checkpoint is of no use to it
    assert [trials.trials([77], score, TINY, 0, stop)[77].value("Steps") for stop in (2, 3)] == [2, 3]


def test_a_function_sees_the_trained_model_only_as_the_score(cache):
    def is_evaluated(model, inputs, targets):
        return float(not model.training)

    own = OwnMetrics()
    names = [own.add(is_evaluated, role, role == "score") for role in ("against", "score")]
    trials = [cache(runner=None, own=own).trials([77], own.scores[name], TINY, 0)[77] for name in names]
    assert [(trial.steps, trial.value(name)) for trial, name in zip(trials, names, strict=True)] == [(None, 0), (3, 1)]


PROXY = """
WEIGHTS = {{"size": {sign}}}
def size(model):  {comment}
    return WEIGHTS["size"] * sum(each.numel() for each in model.parameters()) {factor}
def proxy(model, inputs, targets):
    return size(model)
"""


def test_a_changed_function_never_reuses_stored_trials(tmp_path, truth, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    write_cifar(tmp_path / "data", CIFARS["cifar10"])

    def spearman(sign=1, comment="", factor="", data="data"):
        (tmp_path / "my_proxy.py").write_text(PROXY.format(sign=sign, comment=comment, factor=factor))
        against = [f"{tmp_path}/my_proxy.py:proxy", Score({"macs": 1}), Score({"macs": -1})]
        options = {"preset": "smoke", "probe_size": 8, "random_cells": 4, "workers": 1, "out": tmp_path / "out"}
        (table,) = run_benchmark("training-free", against=against, truth=truth, data_dir=tmp_path / data, **options)
        assert table.rows[1]["spearman"] == -table.rows[2]["spearman"] != 0
        return table.rows[0]["spearman"]

    first = spearman()
    assert spearman(comment="# only a comment", data="none") == first != 0
    assert spearman(sign=-1) == spearman(factor="* -1") == -first


def test_the_command_lists_every_comparison():
    assert tuple(COMPARISONS) == _COMPARISONS


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"against": "accuracy"}, "accuracy needs validation samples"),
        ({"score": "validation-loss"}, "needs validation samples"),
        ({"against": ["naswot", "luck"]}, "unknown score 'luck'"),
        ({"against": 3}, "`against` is a int"),
        ({"stepz": 3}, "'stepz'"),
        ({"cells": 100}, "cells must be"),
        ({"space": "convnet"}, "needs a numbered SearchSpace"),
    ],
)
def test_mistakes_are_named_and_leave_nothing(tmp_path, truth, arguments, cause):
    with pytest.raises(UserError, match=cause):
        run_benchmark(**arguments, truth=truth, data_dir=tmp_path / "none", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_no_network_is_in_both_halves():
    space = NasBenchMacro()
    even, odd = ([space.same_as(space.arch(index)) for index in shuffled_half(space, half)] for half in ("even", "odd"))
    assert len(even) + len(odd) == len(space) and set(even).isdisjoint(odd)
    assert (len(set(even)), len(set(odd))) == (1985, 1984)


class Outsiders(Naap440):
    name, public_tables = "mine", {}


@pytest.mark.parametrize("space", ["naap-440", Outsiders()])
def test_another_space_is_judged_on_the_cells_that_its_table_has(tmp_path, space):
    write_cifar(tmp_path / "data", CIFARS["cifar10"])
    networks, table = Naap440(), tmp_path / "table.csv"
    sizes = {networks.arch(i): networks.size(networks.arch(i), NetworkShape()).macs for i in range(440) if i % 3}
    table.write_text("arch,accuracy\n" + "".join(f"{arch},{50 + macs / 1e5}\n" for arch, macs in sizes.items()))
    options = {"space": space, "truth": table, "data_dir": tmp_path / "data", "out": tmp_path / "out", "workers": 1}
    options |= {"score": "flops", "against": ["params"], "probe_size": 8}
    (correlations,) = run_benchmark("training-free", **options)
    assert correlations.rows[0]["spearman"] == pytest.approx(1) and correlations.rows[1]["spearman"] < 0.95
    assert correlations.note.startswith("147 odd")
    (folder,) = (tmp_path / "out/scores").iterdir()
    assert folder.name.startswith("naap-440-" if space == "naap-440" else "Outsiders-")
    with pytest.raises(UserError, match="the paper's pools are cells of NAS-Bench-201"):
        run_benchmark("paper-pools", **options)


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


def test_the_tables_of_a_truth_that_the_screen_knows(cache, tmp_path, monkeypatch):
    monkeypatch.setattr("gene_nas.evaluation.benchmark.regret._POOLS", 50)
    accuracies = {index: index / 200 * SPACE.is_connected(SPACE.arch(index)) for index in range(len(SPACE))}

    def opened(benchmark):
        vars(benchmark).update(cache=cache(), recipe=STAGED.recipe, truth=Truth("cifar10", "", accuracies))
        return benchmark

    benchmark = opened(Benchmark(
        dataset="cifar10", data_dir=None, truth_path=None, judge_by="cifar10", out=tmp_path, strategy=STAGED.strategy,
        preset="smoke", recipe_changes={}, space=find_space("nb201"), baselines=["logsynflow"], own=OwnMetrics(),
        half="odd", cells=200, random_cells=30, seed=0, resources=Resources(), stack=None, on_progress=None,
    ))  # fmt: skip
    assert {index % 2 for index in benchmark.sample} == {1}
    assert {index % 2 for index in shuffled_half(SPACE, "even")} == {0}
    staged, gene, screen = compare("regret", benchmark)[0].rows
    assert (screen["regret"], screen["core-seconds"], staged["core-seconds"] < gene["core-seconds"]) == (0, 100, True)
    assert gene["regret"] > 0
    assert "| logsynflow | none | no training | 0.00 |" in (tmp_path / "cifar10-regret.md").read_text()
    assert "logsynflow" in (tmp_path / "cifar10-regret.svg").read_text()
    lone = replace(benchmark, strategy=replace(STAGED.strategy, finalists=1))
    assert compare("regret", opened(lone))[0].rows[0]["regret"] == 0
    assert compare("paper-training", benchmark)[0].note.startswith("12 finalists")
    some = benchmark.sample[:30]
    expected = spearmanr(some, [accuracies[index] for index in some]).statistic
    assert compare("random-cells", benchmark)[0].rows[1]["spearman"] == pytest.approx(expected)
    (free,) = compare("training-free", benchmark)[0].rows
    some = reachable(NasBench201(), benchmark.sample)[:30]
    expected = spearmanr(some, [accuracies[index] for index in some]).statistic
    assert (free["score"], free["spearman"]) == ("logsynflow", pytest.approx(expected))
    with pytest.raises(UserError, match="no score to compare"):
        compare("training-free", opened(replace(benchmark, strategy=Strategy(), baselines=["tse"])))
    rows = {row["score"]: row for row in compare("paper-pools", benchmark)[0].rows}
    assert rows["logsynflow"]["mean"] == rows["the pool's best"]["mean"]
    cifar100 = opened(replace(benchmark, dataset="cifar100"))
    for both_halves in ({}, {index: accuracy - 1 for index, accuracy in accuracies.items()}):
        vars(cifar100)["truth"] = Truth("cifar100", "", accuracies, both_halves=both_halves)
        means = {row["score"]: row["mean"] for row in compare("paper-pools", cifar100)[0].rows}
        assert means["logsynflow"] == pytest.approx(rows["logsynflow"]["mean"] - bool(both_halves))
        assert ("Gene, 2 epochs" in means) == bool(both_halves)
    assert [table.rows[0]["deviation of regret"] for table in compare("ablation", benchmark)] == pytest.approx([0, 0])


def test_under_a_limit_the_regret_is_against_the_best_cell_that_fits(tmp_path, truth):
    write_cifar(tmp_path / "data", CIFARS["cifar10"])
    table = tmp_path / "phone.csv"
    table.write_text("index,latency_ms\n" + "".join(f"{index},{1 + index % 41}\n" for index in range(0, 2000, 3)))
    options = {"data_dir": tmp_path / "data", "truth": truth, "out": tmp_path / "out", "score": "params", "against": []}
    options["probe_size"] = 8
    (result,) = run_benchmark(max_latency_ms=6, latency=table, **options)
    fitting = [index for index in shuffled_half(SPACE, "odd") if index < 2000 and index % 3 == 0 and index % 41 < 6]
    connected = [index for index in sorted(fitting) if SPACE.is_connected(SPACE.arch(index))]
    largest = max(connected, key=lambda index: SPACE.size(SPACE.arch(index), NetworkShape()).parameters)
    assert result.rows[0]["regret"] == 5 - largest % 41
    assert f"all {len(fitting)} odd-indexed cells within the limits" in result.note
    assert (tmp_path / "out/cifar10-regret-latency_ms-6.md").exists()
    with pytest.raises(UserError, match="give both"):
        run_benchmark(max_latency_ms=6, **options)
