from dataclasses import replace

import pytest

from gene_nas import evaluate_runs
from gene_nas.errors import UserError
from gene_nas.trial import GeneScore
from tests.evaluation.runs import trial, write_run

# Two pools of four, each in the order of its Gene.
ACCURACIES = {2732: 90, 3264: 93, 9845: 85, 10799: 80, 235: 94, 5192: 92, 12172: 91, 13349: 70}


def scored(index):
    """Gene is the cell's index, and after the first of two epochs the reverse."""
    early, late = GeneScore(20_000.0 - index, 1.0, 1.0), GeneScore(float(index), 1.0, 1.0)
    return replace(trial(index), epochs=(early, late), **vars(late))


@pytest.fixture
def judge(tmp_path):
    def judge(seeds, epoch=None, without=None, dataset="cifar10"):
        rows = [f"{index},{accuracy}" for index, accuracy in ACCURACIES.items() if index != without]
        (tmp_path / "truth.csv").write_text("\n".join(["index,cifar10_test", *rows]))
        pools = {seed: [scored(index) for index in list(ACCURACIES)[4 * seed :][:4]] for seed in seeds}
        runs = [write_run(tmp_path / f"{seed}-{epoch}", pool, dataset=dataset) for seed, pool in pools.items()]
        return evaluate_runs(runs, tmp_path / "truth.csv", epoch=epoch)

    return judge


def test_one_run(judge):
    report = judge([0])
    names = "selected_index", "selected_accuracy", "pool_best_accuracy", "regret", "selected_rank"
    assert [report[name] for name in names] == [2732, 90, 93, 3, 2]
    assert report["correlations"]["gene"] == pytest.approx({"spearman": 0.8, "kendall": 2 / 3})
    assert report["correlations"]["u_sgd"] == {"spearman": None, "kendall": None}


def test_several_runs(judge):
    aggregate = judge([0, 1])["aggregate"]
    assert aggregate["selected_accuracy"] == pytest.approx({"mean": 92, "deviation": 8**0.5, "best": 94})
    assert aggregate["regret"]["best"] == 0


def test_the_choice_after_an_epoch(judge):
    assert [judge([0], epoch)["selected_accuracy"] for epoch in (1, 2)] == [80, 90]


def test_a_partial_table_says_how_many_cells_it_covers(judge):
    report = judge([0], without=3264)
    assert (report["cells_judged"], report["pool_size"], report["regret"]) == (3, 4, 0)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"epoch": 3}, "no score for epoch 3"),
        ({"without": 2732}, "no accuracy for cell 2732"),
        ({"dataset": "digits"}, "digits"),
    ],
)
def test_what_cannot_be_judged_is_named(judge, options, cause):
    with pytest.raises(UserError, match=cause):
        judge([0], **options)


def test_a_run_counts_once_under_any_of_its_paths(judge, tmp_path):
    once = judge([0])
    (tmp_path / "link").symlink_to(run := tmp_path / "0-None")
    assert evaluate_runs([run, f"{run}/../{run.name}", tmp_path / "link"], tmp_path / "truth.csv") == once


def test_cifar_100_is_also_given_on_all_its_test_images(tmp_path):
    (path := tmp_path / "truth.csv").write_text("index,cifar100_valid,cifar100_test\n1,70,72\n2,60,64\n")
    runs = [write_run(tmp_path / str(index), [scored(index)], dataset="cifar100") for index in (1, 2)]
    figures = evaluate_runs(runs, path)
    means = [figures["aggregate"][name]["mean"] for name in ("selected_accuracy", "selected_accuracy_all_test_images")]
    assert means == [68, 66.5]
    path.write_text("index,cifar100_test\n1,72\n")
    assert "selected_accuracy_all_test_images" not in evaluate_runs(runs[0], path)
