import csv
import errno
import html
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from gene_nas.cli import main
from gene_nas.cli.search_output import print_search
from gene_nas.report import charts
from gene_nas.report.view import RunView
from gene_nas.scores import SCORES
from gene_nas.search.cell_list import listed_cells
from gene_nas.search.result import RunState
from gene_nas.storage.files import hold
from gene_nas.trial import GeneScore
from tests.evaluation.runs import trial, write_run
from tests.search.fakes import SPACE

ROOT = Path(__file__).parents[2]
LINES = [trial(1, 3.0), trial(2, 4.0), trial(3, 2.0), trial(4, 2.5)]
TRUTH = "index,cifar10_test\n1,90\n2,94\n3,91\n4,80\n"


@pytest.fixture(autouse=True)
def inside(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    Path("truth.csv").write_text(TRUTH)


def command(line):
    """The exit status or the error's message. Any exception but an exit fails the test."""
    with pytest.raises(SystemExit) as stop:
        main(line.split())
    return stop.value.code


def page(arguments):
    """Its words."""
    assert command(f"report {arguments} --out page.html") == 0
    text = re.sub(r"<(script|style).*?</\1>|</?(b|wbr|code)\b.*?>", "", Path("page.html").read_text(), flags=re.S)
    return " ".join(html.unescape(re.sub("<.*?>", " ", text, flags=re.S)).split())


def rows(arguments):
    assert command(f"report {arguments} --out ranking.csv") == 0
    with Path("ranking.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def drawn(found):
    return {c.title: {each.label: [point[:2] for point in each.points] for each in c.series} for c in found}


@pytest.mark.slow
def test_a_stored_run_is_reported_without_torch():
    run = ROOT / "tests/released/format-1/oldest-cut"
    code = "import sys, gene_nas.cli as cli; cli.app(standalone_mode=False); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, "report", run, "--out", Path.cwd() / "a/b.html"], cwd=ROOT, check=True)
    text, best = Path("a/b.html").read_text(), json.loads((run / "summary.json").read_text())["best"]
    assert f"Best so far: cell {best['index']}" in text
    edges = re.findall(r'class="edge (\w+)" data-edge="(\d)_\d"', text)
    assert [f"{operation}~{source}" for operation, source in edges] == re.findall(r"\w+~\d", best["arch"])


def test_the_winner_its_lead_and_its_regret():
    write_run(Path("run"), LINES)
    words = page("run --truth truth.csv")
    for part in (
        "Selected: cell 3 The score is Gene: 2.0000 (lower",
        "leads cell 4 by 0.5.",
        "One seed",
        "This run has no curves",
        "gene-nas train run",
    ):
        assert part in words
    assert "Regret: 3.00 points Cell 3 reaches 91.00%, which is rank 2 of 4. The pool's best is cell 2" in words
    assert "Regret" not in page("run")


@pytest.mark.parametrize(("other", "verdict"), [((2.0, 3.1), "exceeds the noise"), ((0.9, 3.1), "not a clear win")])
def test_repeats_say_how_clear_the_win_is(other, verdict):
    seeds = {1: (1.0, 2.0), 2: other}
    lines = [trial(i, sum(genes) / 2, repeats=tuple({"gene": g} for g in genes)) for i, genes in seeds.items()]
    write_run(Path("run"), lines, repeats=2)
    assert all(part in page("run") for part in ("1.5000 ± 0.71 over 2 seeds", verdict))


def test_the_charts_hold_what_can_be_compared():
    others = [trial(5, 0.1, "stopped"), trial(6, 0.2, connected=False), trial(7, status="failed", reason="no")]
    found = drawn(charts.score_charts(RunView.read(write_run(Path("run"), [*LINES, *others]))))
    parts, progress = found["L_S against U_sgd"], found["Best score over time"]
    assert (parts["cell 3"], parts["scored in full"]) == ([(0.5, 1)], [(0.625, 1.25), (0.75, 1.5), (1, 2)])
    assert [loss + 2 * u for u, loss in parts["equal Gene"]] == pytest.approx([2] * len(parts["equal Gene"]))
    assert progress["best so far"] == [(10, 3), (30, 3), (30, 2), (70, 2)]


def test_a_lucky_first_seed_is_not_the_best_over_time():
    lines = [trial(1, 0.5), trial(2, 2.0), trial(1, 3.0, stage=1), trial(2, 2.5, stage=1)]
    found = drawn(charts.score_charts(RunView.read(write_run(Path("run"), lines))))
    assert [score for _, score in found["Best score over time"]["best so far"]] == [3, 3, 2.5, 2.5]


def test_curves_come_from_whatever_the_journal_has():
    curve = ({"step": 1, "batch_loss": 2.0, "u_sgd": 0.1}, {"step": 30, "batch_loss": 1.0, "u_sgd": 0.3})
    epochs = GeneScore(5.0, 1, 2), GeneScore(4.0, 2, 1)
    cases = {
        "curve": ([trial(1, 4.0, curve=curve)], {
            "Training loss": [(1, 2), (30, 1)], "U_sgd during training": [(1, 0.1), (30, 0.3)],
        }),
        "epochs": ([trial(1, 4.0, epochs=epochs)], {"Gene by epoch": [(1, 5), (2, 4)]}),
        "stages": ([trial(1, 6.0, "stopped", steps=15), trial(1, 4.0)], {"Gene by stage": [(15, 6), (30, 4)]}),
        "one point": ([trial(1, 4.0, epochs=epochs[1:])], {}),
    }  # fmt: skip
    for name, (lines, expected) in cases.items():
        found = drawn(charts.curve_charts(RunView.read(write_run(Path(name), lines))))
        assert {title: series["cell 1"] for title, series in found.items()} == expected


@pytest.mark.parametrize("score", ["train-loss", "flow-loss", "params", "synflow", "az-nas"])
def test_each_kind_of_score_points_its_own_way(score):
    chosen = SCORES[score]
    names = [name for name in chosen.weights if name not in ("train_loss", "parameters", "macs")]
    lines = [trial(i, 5.0 - i if chosen.needs_training else None, measures=dict.fromkeys(names, 10.0 ** (9 * i)))
             for i in (1, 3, 2)]  # fmt: skip
    lines.append(trial(0, 9.0 if chosen.needs_training else None, measures=dict.fromkeys(names)))
    run = RunView.read(write_run(Path("run"), lines, score=score))
    words = page("run")
    assert "Selected: cell 3" in words
    assert ("L_S against U_sgd" in words) == chosen.needs_training == ("trains nothing" not in words)
    assert drawn(charts.score_charts(run))["Best score over time"]["best so far"][-1][1] == run.ranking()[0].score


@pytest.mark.parametrize(("score", "is_shown"), [("validation-loss", False), ("gene-plus-validation", True)])
def test_gene_stands_beside_a_validation_loss_only_if_it_selects(score, is_shown):
    lines = [trial(i, 13.5 + i, measures={"validation_loss": 0.04 * i, "validation_accuracy": 0.9}) for i in (1, 2)]
    write_run(Path("run"), lines, score=score, metric="accuracy")
    words = page("run")
    assert ("14.5" in words) == ("U_sgd" in words) == ("no estimate of the test loss" in words) == is_shown


def test_a_staged_search_at_every_moment():
    strategy = {"screen": "logsynflow", "finalists": 2, "halvings": 1}
    staged = [trial(i, status="screened", measures={"logsynflow": float(i)}, seconds=1.0) for i in (1, 2, 3)]
    staged += [trial(i, float(i), "stopped", stage=1, steps=15, seconds=15.0) for i in (2, 3)]
    write_run(Path("run"), [*staged, trial(2, 1.5, stage=2, seconds=15.0)], **strategy)
    found = rows("run")
    assert [(row["rank"], row["status"]) for row in found] == [("1", "ok"), ("", "stopped"), ("", "screened")]
    assert [float(row["seconds"]) for row in found] == [31, 16, 1]
    assert "Of 3 cells: 1 scored in full, 1 stopped early, 1 screened out." in page("run")

    journal, summary = Path("run/trials.jsonl"), Path("run/summary.json")
    lines = journal.read_text().splitlines(keepends=True)
    summary.write_text(summary.read_text().replace('"finished": true', '"finished": false'))
    with hold(Path("run"), "search"):
        for count, fates in ((0, "3 not yet tried"), (2, "2 screened out, 1 not"), (5, "2 stopped early, 1 screened")):
            journal.write_text(torn := "".join(lines[:count]) + lines[count][:40])
            words = page("run")
            assert all(part in words for part in ("unfinished", "No cell has been scored in full yet", fates))
            assert journal.read_text() == torn


def test_a_run_that_has_just_started():
    with hold(Path("run"), "search"):
        assert "run has recorded nothing yet" in page("run --truth truth.csv")
        assert "needs its folder empty" in command("report run --out run/page.html")
    write_run(Path("run"), [], finished=False)
    Path("run/summary.json").unlink()
    assert "So far: nothing." in page("run --truth truth.csv")


def test_a_run_with_nothing_to_select():
    write_run(Path("run"), [trial(1, status="failed", reason="MemoryError: 3 GB"), trial(2, status="over_limit")])
    words = page("run --truth truth.csv")
    assert all(part in words for part in ("No cell can be selected", "1 over a limit, 1 failed", "MemoryError: 3 GB"))
    assert "gene-nas train" not in words


def test_only_runs_of_the_same_settings_share_a_mean():
    write_run(Path("a"), LINES)
    write_run(Path("b"), LINES[:2], seed=1, finished=False)
    write_run(Path("c"), LINES[1:2], score="train-loss")
    words = page("a b c ./a --truth truth.csv")
    assert "3 runs Their settings differ" in words
    assert "Accuracy 90.50 ± 0.71%, regret 3.50 ± 0.71 points" in words
    assert "Mean 90.50 94.00 3.50 2.5000" in words
    assert "over 2 runs, 1 of them unfinished" in words
    assert [row["run"] for row in rows("a b c")] == [*"aaaabbc"]


def test_the_csv_keeps_every_digit_and_is_a_list_of_cells():
    write_run(Path("run"), [trial(1, 1 / 3, measures={"tse": -0.1}), trial(2, 0.25)])
    assert command("report run --truth truth.csv --csv both.csv") == 0
    last = rows("run --truth truth.csv")[-1]
    assert [float(last[name]) for name in ("rank", "index", "score", "accuracy", "tse")] == [2, 1, 1 / 3, 90, -0.1]
    assert Path("both.csv").read_bytes() == Path("ranking.csv").read_bytes()
    assert sorted(listed_cells(Path("both.csv"), SPACE)) == [1, 2]


def test_no_text_in_the_csv_is_a_formula():
    texts = {"=1+1": "'=1+1", " @a": "' @a", "-2a": "'-2a", "a;+b\n=c": "a;'+b\n'=c", 'é, "b"-c': 'é, "b"-c'}
    texts["\udc80"] = "\\udc80"  # as in the name of a file that is not UTF-8
    lines = [trial(i, status="failed", arch=text, reason=text) for i, text in enumerate(texts)]
    write_run(Path("=run"), lines, space="absent.py")
    found = [(row["run"], row["arch"], row["reason"]) for row in rows("=run")]
    assert found == [("'=run", text, text) for text in texts.values()]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--out run/trials.jsonl", "a file of the run"),
        ("--csv other/../other/run.json", "a file of the run"),
        ("--out link.html", "a file of the run"),
        ("--out run/checkpoints/1-2.pt", "a file of the run"),
        ("--out run", "is a folder"),
        ("--out model.safetensors", "neither a page nor a CSV"),
        ("--truth truth.csv --out truth.csv", "is an input"),
        ("--out a.html --csv a.html", "both"),
        ("--out a.csv --csv b.csv", "both"),
        ("--dataset cifar100", "--truth"),
        ("absent", "absent is not a run folder"),
        ("other --truth truth.csv", "only the built-in benchmarks have known accuracies"),
    ],
)
def test_what_is_refused_changes_no_file(flags, cause):
    write_run(Path("run"), LINES)
    write_run(Path("other"), LINES, space="models")
    Path("model.safetensors").write_text("weights")
    Path("link.html").symlink_to("run/summary.json")

    def files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    before = files()
    assert cause in command(f"report run {flags}")
    assert files() == before


@pytest.mark.parametrize("name", ["evaluate", "report"])
@pytest.mark.parametrize(
    ("truth", "cause"),
    [
        (TRUTH.replace("cifar10", "cifar100"), "holds the accuracies of cifar100, not cifar10"),
        (TRUTH.replace("3,91\n", ""), "no accuracy for cell 3, which run selected"),
    ],
)
def test_the_wrong_truth_is_named(name, truth, cause):
    write_run(Path("run"), LINES)
    Path("truth.csv").write_text(truth)
    assert cause in command(f"{name} run --truth truth.csv")
    assert not Path("report.html").exists()


def test_the_page_and_the_terminal_open_with_the_same_alarm_and_count_alike(capsys):
    lines = [trial(1, 3.0, beats_constant=False), trial(2, 1.0, connected=False), trial(3, status="over_limit")]
    write_run(Path("run"), [*lines, trial(4, status="failed", connected=False, reason="no room")])
    print_search(RunState.read(Path("run")), "image")
    shown, words = capsys.readouterr().out, page("run")
    alarm = "No cell does better than a constant prediction"
    assert shown.startswith(alarm) and words.index(alarm) < words.index("Selected")
    for part in ("Of 4 cells: 1 scored in full, 1 disconnected, 1 over a limit, 1 failed.", "no room"):
        assert part in shown and part in words


@pytest.mark.parametrize(("rival", "verdict"), [(0.99, "may be chance that the model is behind"), (1.0, "is beaten")])
def test_every_loss_to_a_baseline_is_told_and_only_a_clear_one_comes_first(capsys, rival, verdict):
    own = {"metric": "accuracy", "value": 0.98, "low": 0.96, "high": 0.995, "samples": 287, "support": None}
    write_run(Path("run"), [trial(1, 3.0, assessment=own)], record={"baselines": {"a CNN": own | {"value": rival}}})
    print_search(RunState.read(Path("run")), "image")
    for words in (capsys.readouterr().out, page("run")):
        assert (words.index(verdict) < words.index("Validation accuracy: 98.0%")) == (rival > own["high"])


def test_a_search_of_data_from_python_is_not_sent_to_the_command_line():
    write_run(Path("run"), [trial(1, 3.0)], dataset="task")
    words = page("run")
    assert "train_model(result)" in words and "gene-nas train" not in words


def test_a_long_front_is_not_printed_whole(capsys):
    write_run(Path("run"), [trial(index, 1000.0 - index / 2, parameters=index) for index in range(1, 500)])
    run = RunState.read(Path("run"))
    print_search(run, "image")
    assert (len(run.summary()["front"]["parameters"]), len(capsys.readouterr().out.splitlines()) < 70) == (499, True)


@pytest.mark.parametrize("name", ["page.html", "ranking.csv"])
def test_a_full_disk_leaves_the_earlier_file(name, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_run(Path("run"), LINES)
    Path(name).write_text("rank,arch")
    monkeypatch.setattr("os.fsync", full)
    assert "No space left on device" in command(f"report run --out {name}")
    assert (Path(name).read_text(), {path.name for path in Path().iterdir()}) == (
        "rank,arch",
        {name, "run", "truth.csv"},
    )
