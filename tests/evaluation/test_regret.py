import pytest
from gene_nas.search.search import search

from gene_nas.errors import UserError
from gene_nas.evaluation.regret import evaluate
from gene_nas.executors.placement import Placement
from tests.engine.fakes import SPACE, ByIndex, settings

# The pools of seeds 0 and 1, each in the order of its fake Gene.
ACCURACIES = {2732: 90, 3264: 93, 9845: 85, 10799: 80, 235: 94, 5192: 92, 12172: 91, 13349: 70}


@pytest.fixture
def judge(digits, tmp_path):
    def judge(seeds, epoch=None, without=None, dataset="cifar10"):
        rows = [f"{index},{accuracy}" for index, accuracy in ACCURACIES.items() if index != without]
        (tmp_path / "truth.csv").write_text("\n".join(["index,cifar10_test", *rows]))
        runs = [tmp_path / f"{dataset}-{seed}" for seed in seeds]
        for seed, out in zip(seeds, runs, strict=True):
            search(SPACE, digits, settings(4, seed, dataset), Placement(workers=1), out, make_runner=ByIndex)
        return evaluate(runs, tmp_path / "truth.csv", epoch, None)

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
