import json
import socket
import subprocess
import sys

import numpy as np
import pytest

from gene_nas.cli import main
from gene_nas.tasks.images.cifar import CIFARS
from search_spaces import NasBench201
from tests.api.own import write_models
from tests.tasks.files import write_cifar

QUICK = "--preset smoke --steps 3 --channels 4"
SEARCH = f"search {QUICK} --samples 3 --workers 1"


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """Exit status, standard output and standard error. Any exception but an exit fails the test."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        out, err = capsys.readouterr()
        code = stop.value.code
        return (1, out, err + code) if isinstance(code, str) else (code, out, err)

    return run


def test_search_score_and_evaluate_agree(run, tmp_path):
    write_cifar(tmp_path / "data", CIFARS["cifar10"])
    data = "--dataset CIFAR-10 --data-dir data"
    status, out, err = run(f"{SEARCH} {data} --seed 1 --train-seed 5 --out run --json")
    best = json.loads(out)["best"]
    assert status == 0
    assert f"3 of 3. Best so far: cell {best['index']}, with {best['score']:#.3g}" in err
    assert json.loads((tmp_path / "run/summary.json").read_text())["best"] == best
    for cell in (best["index"], best["arch"]):
        assert json.loads(run(f"score {cell} {QUICK} {data} --seed 5 --json")[1])["gene"] == best["gene"]
    assert best["arch"] in run(f"{SEARCH} {data} --seed 1 --train-seed 5 --out run")[1]

    accuracies = {13349: 91.25, 235: 92.25, 12172: 93.25}
    (tmp_path / "truth.csv").write_text("index,cifar10_test\n" + "".join(f"{i},{a}\n" for i, a in accuracies.items()))
    assert json.loads(run("evaluate run --truth truth.csv --json")[1])["selected_accuracy"] == accuracies[best["index"]]
    shown = run("evaluate run --truth truth.csv")[1]
    assert all(words in shown for words in ("cifar10 test accuracy after 200 epochs", "93.25"))
    assert "gene-nas evaluate run\n" in run("search --out run")[1]
    assert run(f"{SEARCH} {data} --seed 1 --samples 2 --out two")[0] == 0
    shown = run("evaluate two --truth truth.csv")[1]
    assert "There is no rank correlation" in shown and "undefined" not in shown


def test_the_legend_explains_u_sgd_when_the_training_loss_is_the_score(run):
    assert "Gene = L_S + 2 U_sgd" in run(f"{SEARCH} --score train-loss")[1]


def test_flags_override_single_fields_of_the_stored_recipe(run, tmp_path):
    assert run(f"{SEARCH} --lr 0.02 --augment --probe-schedule EVERY")[0] == 0
    stored = json.loads((tmp_path / "runs/digits-smoke-seed0/run.json").read_text())
    recipe = stored["settings"]["recipe"]
    assert [recipe[name] for name in ("lr", "augment", "probe_schedule", "batch_size")] == [0.02, True, "every", 32]
    assert "torch" in stored["launches"][0]["versions"]


def test_a_search_cut_by_its_budget_counts_the_cells_it_never_tried(run):
    shown = run(f"{SEARCH} --seed 1 --time-budget 1e-9")[1]
    assert "Of 3 cells: 1 scored in full, 2 not yet tried." in shown
    assert "Of 3 cells: 3 scored in full." in run(f"{SEARCH} --seed 1")[1]


def test_a_staged_search_says_what_chose_and_is_judged_on_its_whole_pool(run, tmp_path):
    flags = "--screen Params --finalists 2 --halvings 1 --score TRAIN_LOSS --out run"
    shown = run(f"{SEARCH} --seed 1 {flags}")[1]
    assert "Selected by train-loss, after a screen by params" in shown
    assert "1 scored in full, 1 stopped early, 1 screened out" in shown
    (tmp_path / "truth.csv").write_text("index,cifar10_test\n13349,92\n235,92\n12172,94\n")
    report = json.loads(run("evaluate run --truth truth.csv --dataset cifar10 --json")[1])
    assert (report["selected_by"], report["pool_best_index"], report["regret"]) == ("train-loss", 12172, 2)


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["--space nb201 --no-stages", "--preset paper", "--preset smoke"])
def test_plain_searches_train_every_cell_and_select_by_gene(run, flags):
    tiny = "--steps 1 --channels 1 --cells-per-stage 1 --batch-size 4 --probe-size 4 --workers 1 --json"
    summary = json.loads(run(f"search --samples 9 {flags} {tiny}")[1])
    assert (summary["scored"], summary["selected_by"], summary["screened_by"]) == (9, "gene", None)


def test_a_training_free_score_is_shown_without_gene(run):
    assert "Gene" not in run("search --space nb201 --score logsynflow --samples 2 --workers 1")[1]
    assert "logsynflow" in run("score 5 --score logsynflow")[1]


def test_the_user_s_models_on_the_user_s_images(run, tmp_path, digits, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")  # the progress bar is drawn
    np.savez(tmp_path / "Mine.npz", images=digits.images[:40, ..., 0], labels=digits.labels[:40])
    own = f"--space {write_models(tmp_path)} --dataset Mine.npz --steps 3"
    status, out, err = run(f"search {own} --score gene --repeats 2 --workers 1")
    assert status == 0
    assert all(words in out for words in ("[/bold] net :x:", "paired t-test over 2 seeds", "Selected by Gene: model"))
    assert "kept unseen for the final test\nClasses: 0 (" in err
    assert "Model broken failed: ZeroDivisionError" in err
    report = json.loads(run(f"search {own} --score gene --repeats 2 --workers 1 --json")[1])
    wide = next(trial for trial in report["ranking"] if trial["arch"] == "wide")
    assert json.loads(run(f"score wide {own} --seed 1 --json")[1])["gene"] == wide["repeats"][1]["gene"]
    assert "only the built-in benchmarks have known accuracies" in run(f"evaluate {report['run']}")[2]


def test_a_list_of_the_size_space_is_searched_and_judged(run, tmp_path, real_benchmark):
    (tmp_path / "list.csv").write_text("\ufeffNote;ARCH\r\na;8:8:8:8:8\r\nb;8:8:8:16:32\r\n", encoding="utf-8")
    found = json.loads(run(f"search {QUICK} --space nats-size --cells list.csv --workers 1 --json")[1])
    assert (found["run"], found["scored"]) == ("runs/nats-size-list-digits-smoke-seed0", 2)
    truth = real_benchmark / "NATS-sss-v1_0-50262-simple"
    report = json.loads(run(f"evaluate {found['run']} --dataset cifar10 --truth {truth} --json")[1])
    assert (report["truth"]["epochs"], report["cells_judged"], report["pool_best_index"]) == (90, 2, 11)


@pytest.mark.slow
def test_a_benchmark_reloads_without_the_images(run, tmp_path, monkeypatch):
    monkeypatch.setattr("gene_nas.evaluation.benchmark.regret._POOLS", 50)
    write_cifar(tmp_path / "data", CIFARS["cifar10"])
    (tmp_path / "truth.csv").write_text("index,cifar10_test\n" + "".join(f"{i},{50 + i % 41}\n" for i in range(15625)))
    line = f"benchmark {QUICK} --truth truth.csv --cells 110 --screen flops --finalists 2"
    line += " --against params,tse --workers 1 --json --data-dir"
    measured, reloaded = (json.loads(run(f"{line} {folder}")[1]) for folder in ("data", "nowhere"))
    assert [row["score"] for row in measured["tables"][0]["rows"]] == ["gene", "params", "tse"]
    assert reloaded == measured


def test_a_web_server_or_a_silent_port_is_not_taken_for_ray(run, server, monkeypatch):
    assert "something else listens there" in run(f"search --ray-address {server[1].removeprefix('http://')}")[2]
    monkeypatch.setattr("gene_nas.executors.ray_cluster._CONNECT_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert "timed out" in run(f"search --ray-address 127.0.0.1:{silent.getsockname()[1]}")[2]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("search --dataset mnist", "unknown dataset 'mnist'"),
        ("search --preset quick", "unknown preset 'quick'"),
        ("search --samples 0", "samples must be"),
        ("search --samples many", "--samples"),
        ("search --seed -1", "seed must be"),
        ("search --seed " + "9" * 400, "seed must be"),
        ("search --workers 100000", "cannot start 100000 workers"),
        ("search --device cuda:99", "cuda:99 is not available"),
        ("search --probe-size 5000", "lower --probe-size"),
        ("search --dataset cifar10 --data-dir nowhere", "nowhere is not a folder"),
        ("search --ray-address 127.0.0.1:9", "no Ray cluster answers"),
        (f"{SEARCH} --lr 1e30", "3 of 3 failed (the first: diverged"),
        ("search --score luck", "unknown score 'luck'"),
        ("search --screen gene", "unknown screen 'gene'"),
        ("search --no-stages --finalists 3", "--finalists cannot apply, since it needs a screen"),
        ("search --time-budget 0", "time_budget must be"),
        (f"{SEARCH} --halvings 2", "2 halvings need at least 4 steps"),
        (f"{SEARCH} --max-params 10", "are over a limit, with at least 73,306 parameters"),
        ("search --space nb301", "unknown space 'nb301'"),
        ("search --cells nowhere.txt", "nowhere.txt is not a file"),
        ("search --cells list.txt --screen params", "leave out --screen"),
        ("search --repeats 0", "repeats must be"),
        ("benchmark speed", "unknown comparison 'speed'"),
        ("benchmark --dataset digits", "unknown dataset 'digits'"),
        ("score 15625", "out of range"),
        ("score conv", "malformed cell"),
        (f"score {NasBench201().arch(5)} {QUICK} --lr 1e30", "cell 5 has no score: diverged"),
        ("evaluate nowhere", "nowhere is not a run folder"),
    ],
)
def test_a_mistake_gets_a_message_and_no_traceback(run, line, cause):
    status, out, err = run(line)
    assert (status != 0, out) == (True, "")
    assert cause in err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("main(['search', '--help'])", {"torch", "numpy"}),
        ("from gene_nas import GeneTracker", {"ray", "nats_bench", "matplotlib", "sklearn"}),
        (f"main({SEARCH.split()})", {"ray", "nats_bench"}),
    ],
)
def test_only_what_is_needed_is_imported(tmp_path, code, unwanted):
    program = f"import atexit, sys; atexit.register(lambda: print(*sys.modules)); from gene_nas.cli import main; {code}"
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True)
    loaded = set(done.stdout.splitlines()[-1].split())
    assert "gene_nas" in loaded
    assert not loaded & unwanted


PROBLEM = """
import torch
from torch import nn
from gene_nas import Task

inputs = torch.randn(120, 3, generator=torch.Generator().manual_seed(0))
task = Task((inputs, inputs.sum(1)), loss_fn=nn.MSELoss())

def build(trial, task):
    width = trial.suggest_categorical("width", [1, 2, 3, 4, 5, 6])
    return nn.Sequential(nn.Linear(3, width), nn.Linear(width, task.outputs))

def Wide_Score(model, inputs, targets):
    return model[0].out_features

def broken(trial):
    return nn.Linear(3 + trial.suggest_int("extra", 0, 3), 1)
"""


def test_one_file_gives_the_space_the_task_and_a_score_and_a_config_the_flags(run, tmp_path):
    (tmp_path / "mine.py").write_text(PROBLEM)
    flags = 'space = "mine.py:build"\ndataset = "mine.py"\nsteps = 30\n[search]\nscreen = "mine.py:Wide_Score"\n'
    (tmp_path / "flags.toml").write_text(f"{flags}finalists = 5\nno-flip = true\nlimit = {{parameters = 26}}\n")
    status, out, err = run("search --config flags.toml --finalists 2 --workers 1 --out run")
    header, first = out[out.index("rank") :].splitlines()[:2]
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert (status, header.split()[1], header.split()[-1]) == (0, "score", "width"), err
    assert float(first.split()[1]) == pytest.approx(summary["score"], rel=1e-2) and out.startswith("Validation RMSE")
    resumed = json.loads(run("search --out run --workers 1 --json")[1])
    assert ({trial["params"]["width"] for trial in resumed["ranking"]}, resumed["over_limit"]) == ({4, 5}, 1)
    assert run('score {"width":3} --config flags.toml --score mine.py:Wide_Score')[1].startswith("Score 3 (Wide_Score")
    for text, cause in (
        ("sample = 3", "'sample', which is no flag"),
        ("samples = 2.5", "--samples"),
        ("[", "not a TOML"),
    ):
        (tmp_path / "flags.toml").write_text(text)
        assert cause in run("search --config flags.toml")[2]


def test_a_search_whose_models_mostly_fail_shows_them_and_exits_with_an_error(run, tmp_path):
    (tmp_path / "mine.py").write_text(PROBLEM)
    status, out, _ = run("search --space mine.py:broken --dataset mine.py:task --steps 30 --workers 1")
    assert (status, out.splitlines()[0], out.count("Failed: model")) == (
        1,
        "Most of the trained models failed: 3 of 4.",
        3,
    )


@pytest.mark.slow
def test_a_table_is_searched_and_trained_with_its_evidence(run, tmp_path, monkeypatch):
    monkeypatch.setattr("gene_nas.search.winner.export_program", lambda *_: b"")
    random = np.random.default_rng(0)
    spend, plan = random.exponential(5000, 300), random.choice(["free", "pro"], 300)
    churned = np.where((spend > 6000) & (plan == "pro"), "Yes", "No")
    rows = (f"C{1000 + i};{spend[i]:.1f};{plan[i]};{churned[i]}\n".replace(".", ",") for i in range(300))
    (tmp_path / "customers.csv").write_text("Customers\nid;spend;plan;churned\n" + "".join(rows))
    assert "needs --target" in run("search --dataset customers.csv")[2]
    status, out, err = run("search --dataset customers.csv --target churned --samples 2 --workers 1 --out run")
    assert (status, "Left out as identifiers (1): id" in err, "for boosted trees" in out, "recall" in out) == (
        0,
        True,
        True,
        True,
    )
    result = json.loads(run("train run --threads 1 --json")[1])
    assert (result["class_names"], result["test_samples"], result["accuracy"] > 94) == (["No", "Yes"], 60, True)
    assert result["parameters"] == json.loads((tmp_path / "run/summary.json").read_text())["best"]["parameters"]
    assert len(result["validation_curve"]) > 10 and sum(map(sum, result["quality"]["confusion"])) == 60
