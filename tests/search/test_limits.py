"""Searches under a limit, with latencies from a table or from a device, and for a whole front."""

import sys
import threading
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch import nn

from gene_nas import evaluate_runs, plan_search, plan_training, run_search, write_report
from gene_nas.errors import UserError
from gene_nas.models import onnx_graph
from gene_nas.models.onnx_file import OnnxFile
from gene_nas.scores import SCORES, Portfolio
from gene_nas.search import latency_sources
from gene_nas.search.engine import search
from gene_nas.search.ranking import rank
from gene_nas.search.samplers import random_pool
from gene_nas.search.stages import plan_stages, run_stages
from gene_nas.spec import Resources, Strategy
from gene_nas.trial import Trial
from search_spaces import NamedModels, Rung, Space
from tests.search.fakes import SPACE, Staged, problem, settings

COSTS = {"nor_conv_3x3": 3.0, "nor_conv_1x1": 1.1, "avg_pool_3x3": 1.7, "skip_connect": 0.1}
WIDTHS = (2, 4, 8, 16, 32, 64)
MODELS = {str(width): lambda n, w=width: nn.Sequential(nn.Linear(4, w), nn.ReLU(), nn.Linear(w, n)) for width in WIDTHS}
LIMIT = 7.0


def true_latency(arch):
    """A sum over the operations, and up to 6% that no count explains."""
    return (2 + sum(cost * arch.count(name) for name, cost in COSTS.items())) * (1 + SPACE.index(arch) % 7 / 100)


class Device:
    """It counts its timings, and those whose numbers are in `faults` end as those functions do."""

    def __init__(self, faults=None):
        self.timed, self.faults = [], faults or {}

    def __call__(self, path, candidate):
        self.timed.append(candidate.arch)
        assert SPACE.arch(candidate.index) == candidate.arch
        return self.faults.get(len(self.timed), lambda: true_latency(candidate.arch))()


@pytest.fixture
def on_device(digits, tmp_path, monkeypatch):
    """Search 150 cells, with workers that do not train and no real export."""
    monkeypatch.setattr(latency_sources, "shipped_file", lambda _: OnnxFile(b"", {}, {}))

    def run(device, out="run", timeout=None, watch=lambda trials, _: trials, **fields):
        strategy = {
            "screen": "logsynflow",
            "finalists": 16,
            "halvings": 1,
            "max_latency_ms": LIMIT,
            "latency": "device",
        }
        spec = replace(settings(150, strategy=strategy | fields, steps=40), redraws=True)
        timed = replace(problem(digits), latency=device)
        with monkeypatch.context() as patch:  # a timeout would start child processes
            patch.setattr("gene_nas.search.latencies._TIMEOUT_MINUTES", timeout or 1)
            return search(timed, spec, Resources(workers=1), tmp_path / out, watch, Staged)

    return run


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    inputs = torch.randn(100, 4, generator=torch.Generator().manual_seed(0))
    return inputs, (inputs[:, 0] > 0).long()


@pytest.mark.parametrize("strategy", [{}, {"score": "logsynflow", "screen": "none", "halvings": 0}])
def test_a_device_is_asked_little_and_always_about_the_winner(on_device, strategy):
    device = Device()
    run = on_device(device, **strategy)
    best = run.ranking()[0]
    assert best.value("latency_ms") == true_latency(best.arch) <= LIMIT
    assert len(device.timed) == len(set(device.timed)) <= 20 and len(run.trials) > 400
    refused = [true_latency(trial.arch) for trial in run.trials.values() if trial.status == "over_limit"]
    assert min(refused) > 0.9 * LIMIT
    assert all((trial.value("latency_ms") is not None) == (trial.arch in device.timed) for trial in run.ranking())
    assert on_device(pytest.fail, **strategy).lines == run.lines


@pytest.mark.parametrize("stop", [3, 9])
def test_a_resume_repeats_no_timing_and_decides_alike(on_device, stop, monkeypatch):
    whole_device, device = Device(), Device()
    whole = on_device(whole_device, "whole")
    assert len(whole_device.timed) > stop

    def export(_):
        if len(device.timed) == stop:
            raise KeyboardInterrupt
        return OnnxFile(b"", {}, {})

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(latency_sources, "shipped_file", export)
        on_device(device)
    assert on_device(device).ranking() == whole.ranking()
    assert device.timed == whole_device.timed


def test_a_function_that_fails_or_hangs_costs_that_timing_only(on_device, caplog):
    release = threading.Event()
    device = Device({1: lambda: 1 / 0, 2: release.wait, 4: sys.exit, 5: lambda: None, 7: lambda: -1})
    run = on_device(device, timeout=0.005)
    release.set()
    assert not run.failures()
    assert run.finished and run.ranking()[0].value("latency_ms") <= LIMIT
    for cause in ("ZeroDivisionError", "ran past", "SystemExit", "None is not", "-1 is not"):
        assert cause in caplog.text


def test_a_device_that_is_gone_ends_the_search_and_a_resume_goes_on(on_device):
    with pytest.raises(UserError, match=r"5 timings in a row failed.*no phone"):
        on_device(lambda *_: sys.exit("no phone"))
    assert on_device(Device()).finished


def test_a_winner_that_cannot_be_timed_gives_way(on_device):
    first, second, *_ = on_device(Device(), "sound", max_latency_ms=99).ranking()
    run = on_device(lambda _, candidate: 1 / (candidate.arch != first.arch), max_latency_ms=99)
    assert run.ranking()[0].arch == second.arch
    assert "could not be timed" in run.trials[first.index].reason


def test_none_is_screened_that_is_larger_than_one_timed_over_the_limit(on_device, monkeypatch):
    """The device is so far from a sum of costs that the estimates settle little."""
    monkeypatch.setattr(Space, "rung", lambda _, arch: Rung("cells", (arch.count("nor_conv_3x3"),)))
    run = on_device(lambda _, candidate: 8 if "nor_conv_3x3" in candidate.arch else 0.1)
    refused = (trial for trial in run.lines if trial.status == "over_limit" and not trial.stage)
    least = min(trial.arch.count("nor_conv_3x3") for trial in refused if trial.value("latency_ms"))
    assert max(trial.arch.count("nor_conv_3x3") for trial in run.lines if trial.status == "screened") < least


def test_every_member_of_a_front_is_timed(on_device):
    run = on_device(Device(), front="latency_ms", max_latency_ms=None)
    members = [run.trials[index] for index in run.summary()["front"]["latency_ms"]]
    assert len(members) > 1
    assert [trial.value("latency_ms") for trial in members] == [true_latency(trial.arch) for trial in members]


@pytest.mark.slow
@pytest.mark.skipif(not onnx_graph.has_onnx(), reason="the extra `onnx` is not installed")
def test_a_function_gets_the_onnx_file_and_is_found_again(rows):
    Path("board.py").write_text(
        "import onnx\n"
        "def weights(path, candidate):\n"
        "    return sum(onnx.numpy_helper.to_array(each).size for each in onnx.load(path).graph.initializer)\n"
    )
    options = {"score": "params", "workers": 1, "out": "run"}
    result = run_search(MODELS, rows, latency="board.py:weights", max_latency_ms=100, **options)
    assert (result.best.arch, result.best.value("latency_ms")) == ("8", result.best.parameters)
    assert run_search(MODELS, rows, **options).trials == result.trials
    assert 'latency = "board.py:weights"' in plan_search(MODELS, rows, **options).to_toml()


def test_a_table_gives_the_front_and_train_takes_the_best_that_fits(rows):
    Path("phone.csv").write_text("Arch;Latency ms\n2;1,5\n4;9\n8;3\n8;2\n16;n/a\n32;8\n64;20\n")
    result = run_search(MODELS, rows, score="params", front="latency_ms", latency="phone.csv", workers=1, out="run")
    assert [(t.arch, t.value("latency_ms")) for t in result.front] == [("64", 20), ("32", 8), ("8", 3), ("2", 1.5)]
    assert [(t.arch, "no row" in t.reason) for t in result.failures] == [("16", True)]
    assert plan_training(result, max_latency_ms=7.9).spec.arch == "8"
    assert plan_training(result, max_latency_ms=10, max_params=40).spec.arch == "4"
    assert "max-latency-ms = 8" in plan_training(result, max_latency_ms=8).to_toml()
    with pytest.raises(UserError, match=r"at least 1\.5 latency_ms"):
        plan_training(result, max_latency_ms=1)
    with pytest.raises(UserError, match="has not measured naswot"):
        plan_training(result, limits={"naswot": 1})
    with pytest.raises(UserError, match="chooses within a run"):
        plan_training("8", MODELS, rows, max_params=99)


@pytest.mark.parametrize("lines", ['2,"1,500"\n4,"1,207.5"', "2;1.500\n4;1.207,5", "2;1 500\n4;1207,500"])
def test_a_thousands_separator_is_not_taken_for_a_decimal_mark(tmp_path, lines):
    path = tmp_path / "phone.csv"
    path.write_text(f"arch{lines[1]}latency_ms\n{lines}\n")
    assert latency_sources.read_latencies(path, NamedModels(MODELS)) == {"2": 1500, "4": 1207.5}


def test_a_front_may_be_of_the_user_s_own_cost(rows):
    def energy(model, inputs, targets):
        return abs(model[0].out_features - 8)

    result = run_search(MODELS, rows, score="params", front=energy, workers=1, out="run")
    assert [trial.arch for trial in result.front] == ["64", "32", "16", "8"]
    assert plan_training(result, limits={"energy": 8}).spec.arch == "16"
    assert "Score against energy" in write_report(result).read_text()


def test_evaluate_judges_by_the_best_that_is_known_to_fit(rows):
    Path("phone.csv").write_text("index,latency_ms\n0,1\n1,2\n2,3\n3,9\n")
    result = run_search(MODELS, rows, score="params", max_latency_ms=5, latency="phone.csv", workers=1, out="run")
    figures = evaluate_runs(result, {"2": 50, "4": 61, "8": 60, "16": 70, "32": 80, "64": 90})
    assert (figures["regret"], figures["cells_judged"], figures["limits"]) == (1, 3, {"latency_ms": 5})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("arch,ms\n2,1\n", "needs a header with the column latency_ms"),
        ("arch,latency_ms\n2,1\n4,fast\n", "line 3: the latency 'fast' is not"),
        ("arch,latency_ms\n2,0\n", "line 2: the latency '0' is not"),
        ('arch,latency_ms\n2,"1,500"\n', "line 2: the latency '1,500' could have three decimals or be thousands"),
        ("index,latency_ms\n6,1\n", "line 2: index 6 is out of range"),
        ("arch,latency_ms\n2,\n", "no row with a latency_ms"),
    ],
)
def test_a_bad_table_is_refused_before_anything_is_written(rows, text, message):
    Path("phone.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        run_search(MODELS, rows, max_latency_ms=5, latency="phone.csv", out="run")
    assert not Path("run").exists()


@pytest.mark.parametrize("listed", [{}, {"cells": range(0, 15_625, 50)}])
def test_a_benchmark_replaces_draws_only_under_a_limit(tmp_path, listed):
    options = {"score": "flops", "samples": 20, "seed": 1, "workers": 1, **listed}
    free = run_search("nb201", "digits", out=tmp_path / "free", **options)
    limited = run_search("nb201", "digits", max_macs=7e6, out=tmp_path / "limited", **options)
    fits = Counter(trial.macs <= 7e6 for trial in limited.trials)
    assert (fits[True], fits[False] > 20, len(free.trials)) == (20, True, 20)
    assert {trial.index for trial in free.trials} < {trial.index for trial in limited.trials}
    assert listed or {trial.index for trial in free.trials} == set(random_pool(len(SPACE), 20, 1))
    assert run_search("nb201", "digits", max_macs=7e6, out=tmp_path / "limited", **options).trials == limited.trials


@pytest.mark.parametrize(
    ("space", "flags", "screen", "score"),
    [
        ("naap-440", {}, "reuse-flow", "size-flow-loss"),
        ("naap-440", {"limits": {"gene": 5}}, "reuse-flow", "size-flow-loss"),
        ("nb201", {}, "meco-flow", "meco-flow-loss"),
        ("nb201", {"front": "macs"}, "meco-flow", "meco-flow"),
        ("nb201", {"front": "macs", "score": "gene"}, "meco-flow", "gene"),
        ("nb201", {"max_params": 10**5}, "meco-flow", "meco-flow-loss"),
        ("naap-440", {"front": "macs"}, "mixed-flow", "size-flow-loss"),
        ("nb201", {"max_macs": 10**7, "screen": "naswot", "score": "gene"}, "naswot", "gene"),
        ("nb201", {"max_macs": 10**7, "preset": "paper"}, "none", "gene"),
    ],
)
def test_the_space_and_a_limit_on_size_change_only_the_default_screen_and_score(space, flags, screen, score, tmp_path):
    strategy = plan_search(space, "digits", out=tmp_path / "run", **flags).spec.strategy
    assert (strategy.screen, strategy.score) == (screen, score)


def test_a_portfolio_takes_the_best_of_each_score_in_turn():
    values = {"a": (9, 1), "b": (8, 2), "c": (1, 9), "d": (2, 8), "e": (5, 5), "f": (None, None)}
    trials = [
        Trial(index=index, arch=arch, status="ok", measures={"naswot": first, "zico": second})
        for index, (arch, (first, second)) in enumerate(values.items())
    ]
    assert [trial.arch for trial in rank(trials, Portfolio.of(SCORES["zico"], SCORES["naswot"]))] == list("cadbef")


@pytest.mark.parametrize(
    ("screen", "latencies", "finalists"),
    [
        ("reuse-flow", {}, ["a1", "a2"]),
        ("meco-flow", {}, ["a1", "b1"]),
        ("meco-flow", {"a1": 3, "a2": 2, "b1": 9, "b2": 9, "c1": 1}, ["a2", "b1"]),
    ],
)
def test_a_default_screen_passes_only_the_fastest_of_equivalent_candidates(screen, latencies, finalists):
    def screened(place, arch):
        measures = {"logsynflow": 9 - place, "gradient_norm": 1, "meco": 1, "latency_ms": latencies.get(arch)}
        return Trial(index=place, arch=arch, status="screened", parameters=1, macs=1, measures=measures)

    pool = [screened(*each) for each in enumerate(["a1", "a2", "b1", "b2", "c1"])]
    stages = plan_stages(Strategy(screen=screen), 1)[:1]
    passed = run_stages(stages, pool, 2, lambda _, entrants: entrants, formula=lambda arch: arch[0])
    assert [trial.arch for trial in passed] == finalists
