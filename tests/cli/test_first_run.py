"""What a newcomer types works, and what they read is short, round, and ends with the next command."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from gene_nas import Score, run_search
from gene_nas.cli import display, progress
from gene_nas.models.onnx_graph import has_onnx
from gene_nas.scores import SCORES
from gene_nas.search.runner import StageProgress
from gene_nas.search.stages import Stage
from tests.cli.test_commands import run  # noqa: F401
from tests.evaluation.runs import trial, write_run

WITH_NO_EXTRA = """
from importlib.machinery import PathFinder
from gene_nas.cli import main

hidden, find = {"pyarrow", "cv2", "grpc", "onnx", "onnxruntime", "onnxscript", "optuna"}, PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name in hidden else find(name, *rest)
main()
"""


def next_command(*outputs):
    """Check what a command printed, and return the arguments that its last paragraph says to go on with."""
    for line in "".join(outputs).splitlines():
        assert len(line) <= 100, line
        assert not re.search(r"\d\.\d{7}", line), line
    match = re.search(r"^Next(?:: gene-nas|, in Python:) (.*)\n(?:  or: gene-nas .*\n)?\Z", outputs[-1], flags=re.M)
    assert match, outputs[-1]
    return match[1]


@pytest.fixture
def follow(run):  # noqa: F811
    def follow(line):
        status, out, err = run(line)
        assert status == 0, err
        return next_command(err, out)

    return follow


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only there does torch use GNU's OpenMP")
@pytest.mark.parametrize(("own", "spins"), [({}, 10000), ({"GOMP_SPINCOUNT": "7"}, 7)])
def test_a_command_lowers_the_spinning_of_threads_before_torch_loads(tmp_path, monkeypatch, own, spins):
    monkeypatch.delenv("GOMP_SPINCOUNT", raising=False)
    arguments = [sys.executable, "-m", "gene_nas", "predict", "missing", "new.csv"]
    environment = os.environ | own | {"OMP_DISPLAY_ENV": "verbose"}
    done = subprocess.run(arguments, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert f"GOMP_SPINCOUNT = '{spins}'" in done.stderr


@pytest.mark.slow
def test_the_first_two_commands_reach_97_percent_with_no_extra(tmp_path):
    line = "search"
    for flags in ("--workers 1", "--threads 1"):
        arguments = [sys.executable, "-c", WITH_NO_EXTRA, *f"{line} {flags}".split()]
        done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        line = next_command(done.stderr, done.stdout)
    result = json.loads((tmp_path / line.split()[1] / "training.json").read_text())["result"]
    assert (result["accuracy"] >= 97, result["test_samples"], result["seen_by_search"]) == (True, 359, False)


def test_each_command_leads_to_the_next(run, follow):  # noqa: F811
    assert follow("doctor --device cpu") == "search"
    train = follow("search --samples 2 --steps 4 --workers 1")
    predict = follow(f"{train} --epochs 1 --threads 1")
    Path("IMAGES").mkdir()
    Image.fromarray(np.zeros((8, 8), np.uint8)).save("IMAGES/blank.png")
    export = next_command(run(predict)[2])
    assert export.startswith("export trained/")
    if has_onnx():
        assert follow(export) == "onnxruntime.InferenceSession('model.onnx')"


def test_a_search_of_cells_and_its_evaluation_fit_too(follow):
    assert follow("search --preset smoke --samples 2 --steps 2 --channels 1 --workers 1 --out cells") == "train cells"
    write_run(Path("run"), [trial(index, 1 / 3 + index / 7) for index in range(1, 5)])
    Path("truth.csv").write_text("index,cifar10_test\n1,90.123456789\n2,94\n3,91\n4,80\n")
    assert follow("evaluate run --truth truth.csv") == "report run --truth truth.csv"


def test_a_wide_table_goes_on_below_and_loses_nothing(capsys):
    header = ["row", *(f"column_{number}" for number in range(20))]
    display.print_table(header, [["first", *range(100, 120)], ["short", 7]], text="row")
    blocks = [[line.split() for line in block.splitlines()] for block in capsys.readouterr().out.split("\n\n")]
    assert len(blocks) == 3 and all(len("  ".join(block[0])) <= 100 for block in blocks)
    assert [cell for block in blocks for cell in block[1][1:]] == [str(number) for number in range(100, 120)]
    assert {block[1][0] for block in blocks} == {"first"}


@pytest.mark.parametrize(
    ("workers", "waits", "estimates"),
    [
        (1, (100, 10), ["", ", about 60 s left"]),
        (2, (100, 6, 54, 6), ["", "", ", about 2 min left", ", about 2 min left"]),  # a job takes a minute
        (3, (100, 6, 6, 48), ["", "", "", ", about 80 s left"]),
    ],
)
def test_a_search_takes_its_pace_from_whole_rounds_after_the_first(monkeypatch, capsys, workers, waits, estimates):
    clock = [0]
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock[0]))

    def trials():
        for index, seconds in enumerate(waits):
            clock[0] += seconds
            yield trial(index, 1.0)

    stage = Stage(0, "ok", "gene", SCORES["gene"], start=0, stop=5, time_share=1)
    list(progress.watch_stage(trials(), StageProgress(stage, 8, [], 1000, workers), "cell"))
    counts = [line.partition(".")[0] for line in capsys.readouterr().err.splitlines()[1:]]
    assert counts == [f"{done} of 8{estimate}" for done, estimate in enumerate(estimates, start=1)]


@pytest.mark.parametrize(
    ("weights", "name"), [({"parameters": -1, "macs": -0.5}, "parameters + 0.5 macs"), ({"synflow": -1}, "own synflow")]
)
def test_a_sum_of_the_user_s_goes_by_its_formula(run, weights, name):  # noqa: F811
    assert run_search(score=Score(weights), samples=2, workers=1, out="run").summary["selected_by"] == name
    assert f"Selected by {name}: model" in run("search --out run --workers 1")[1]
