"""The truth of numbered spaces outside NATS-Bench, from tables and from published files that the tests make up."""

import gzip
import hashlib
import json
import pickle
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from gene_nas import evaluate_runs, plan_training, run_search, write_report
from gene_nas.errors import UserError
from gene_nas.evaluation.regret import reachable
from gene_nas.evaluation.truth import load_truth
from search_spaces import BENCHMARKS, NasBench201, PublicTable
from search_spaces.nas_bench_101.cell import Cell
from search_spaces.nas_bench_101.published import cell_hash, read_accuracies
from tests.evaluation.runs import trial, write_run

NAAP, MACRO, NB101 = (BENCHMARKS[name]() for name in ("naap-440", "nas-bench-macro", "nas-bench-101"))


class Outsider:
    """Three of NAAP-440's networks, with nothing that a numbered space need not have."""

    name = "outsider"
    arch, index, build, size, is_connected = NAAP.arch, NAAP.index, NAAP.build, NAAP.size, NAAP.is_connected

    def __len__(self):
        return 3

    def neighbours(self, arch):
        return []


def write_table(path, space, accuracies):
    path.write_text("arch,accuracy\n" + "".join(f"{space.arch(i)},{value}\n" for i, value in accuracies.items()))
    return path


@pytest.fixture
def publish(server, monkeypatch):
    def publish(space, content):
        (server[0] / "file").write_bytes(content)
        read = space.public_tables["cifar10"].read
        table = PublicTable(f"{server[1]}/file", hashlib.sha256(content).hexdigest(), read)
        monkeypatch.setitem(space.public_tables, "cifar10", table)

    return publish


@pytest.mark.parametrize("space", [NAAP, MACRO, NB101, Outsider()], ids=lambda space: space.name)
def test_a_table_of_strings_judges_a_run_and_goes_into_its_report(space, tmp_path):
    table = write_table(tmp_path / "table.csv", space, {2: 71.5, 1: 70})
    truth = load_truth(table, "cifar10", space, [])
    assert (truth.accuracies, truth.epochs) == ({1: 70, 2: 71.5}, getattr(space, "full_epochs", None))
    assert "None" not in truth.describe()
    lines = [trial(index, gene, arch=space.arch(index)) for index, gene in enumerate([3.0, 1.0, 2.0])]
    figures = evaluate_runs(run := write_run(tmp_path / "run", lines, space=space.name), table)
    assert (figures["regret"], figures["cells_judged"], figures["pool_size"]) == (1.5, 2, 3)
    page = write_report(run, tmp_path / "page.html", truth=table).read_text()
    assert "Regret: 1.5" in page and ('class="drawing"' in page) == hasattr(space, "drawing")
    with pytest.raises(UserError, match=r"covers 1 of that run's 3 .*`cells`"):
        evaluate_runs(run, write_table(table, space, {2: 71.5}))


def test_what_is_not_the_benchmark_s_truth_is_refused(tmp_path):
    table = write_table(tmp_path / "table.csv", MACRO, {3: 70})
    for path, dataset, cause in (
        (table, "cifar100", "no accuracies for cifar100: give `dataset` cifar10. If .* cifar100_test"),
        (None, "cifar100", "no accuracies for cifar100"),
        (tmp_path, "cifar10", "no part of NATS-Bench"),
    ):
        with pytest.raises(UserError, match=cause):
            load_truth(path, dataset, MACRO, [])
    with pytest.raises(UserError, match="no public table"):
        load_truth(None, "cifar10", Outsider(), [])
    table.write_text(table.read_text().replace("00000010", "10"))
    with pytest.raises(UserError, match=r"line 2: .* leading zeros"):
        load_truth(table, "cifar10", MACRO, [])


def test_naap_440_s_file_is_fetched_and_converted_once(publish, server):
    rows = "".join(f"{number},0,{0.7504 - number % 440 / 1e4:.4f}\r\n" for number in range(440, 0, -1))
    publish(NAAP, f"ModelId,IsTest,MaxAccuracy\r\n{rows}".encode())
    truth = load_truth(None, "cifar10", NAAP, [])
    assert [truth.accuracies[index] for index in (0, 1, 439)] == [75.03, 75.02, 75.04]
    assert "assumed" not in truth.source
    (server[0] / "file").unlink()
    assert load_truth(None, "cifar10", NAAP, []) == truth


def test_nas_bench_macro_s_file_is_fetched_and_must_have_the_benchmark_s_best(publish):
    records = {MACRO.arch(index): {"mean_acc": 93.13 - index / 1000} for index in reversed(range(len(MACRO)))}
    publish(MACRO, json.dumps(records).encode())
    assert load_truth(None, "cifar10", MACRO, []).accuracies[MACRO.index("00000010")] == pytest.approx(93.127)
    publish(MACRO, json.dumps(records | {"00000000": {"mean_acc": 99}}).encode())
    with pytest.raises(UserError, match=r"its best is 99, not 93\.13"):
        load_truth(None, "cifar10", MACRO, [])


@pytest.mark.parametrize(("protocol", "row_numbers"), [(3, int), (4, float), (5, int)])
def test_nas_bench_101_s_rows_are_in_the_order_of_the_hashes(protocol, row_numbers):
    by_hash = sorted(range(91), key=lambda index: cell_hash(Cell.parse(NB101.arch(index))))
    fractions = [(index + 0.5) / 100 for index in by_hash]
    table = pd.DataFrame({"index": np.arange(91, dtype=row_numbers), "accuracy": fractions})
    percentages = read_accuracies(gzip.compress(pickle.dumps(table, protocol)), 91)
    assert percentages == pytest.approx([index + 0.5 for index in range(91)])


def published_file(space):
    """A file in the layout and the unit of the real one, with its best accuracy."""
    if space is NAAP:
        return ("ModelId,MaxAccuracy\n" + "".join(f"{number},0.7504\n" for number in range(1, 441))).encode()
    if space is MACRO:
        return json.dumps({MACRO.arch(index): {"mean_acc": 93.1267} for index in range(len(MACRO))}).encode()
    return gzip.compress(pickle.dumps(pd.DataFrame({"index": range(91), "accuracy": 0.943176})))


@pytest.mark.parametrize("space", [NAAP, MACRO, NB101], ids=lambda space: space.name)
@pytest.mark.parametrize("is_on_disk", [True, False])
def test_each_published_file_is_read_whether_fetched_or_given(space, is_on_disk, publish, server, monkeypatch):
    monkeypatch.setattr(type(NB101), "__len__", lambda _: 91)  # hashing all its cells takes a minute
    publish(space, published_file(space))
    truth = load_truth(server[0] / "file" if is_on_disk else None, "cifar10", space, [])
    assert len(truth.accuracies) == len(space)
    assert truth.accuracies[5] == pytest.approx(space.best_accuracies["cifar10"], abs=0.005)


def test_nothing_that_nas_bench_101_s_file_names_is_run(publish, tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "written"), "w")

    publish(NB101, gzip.compress(pickle.dumps(Payload())))
    with pytest.raises(UserError, match="0 columns of 423,624 accuracies"):
        load_truth(None, "cifar10", NB101, [])
    assert not (tmp_path / "written").exists()


def test_the_reachable_cells_are_the_published_ones(real_benchmark):
    published = sorted(map(int, (real_benchmark / "reachable.txt").read_text().split()))
    assert reachable(NasBench201(), range(15_625)) == published
    assert reachable(NAAP, [5, 3]) == [5, 3]


@pytest.mark.filterwarnings("ignore:No cell does better")
def test_a_pool_is_drawn_from_a_table_and_screened(tmp_path):
    listed = range(0, 440, 11)
    table = write_table(tmp_path / "table.csv", NAAP, {index: 50 + index / 100 for index in listed})

    def search(seed):
        options = {"preset": "smoke", "steps": 2, "screen": "flops", "finalists": 2, "workers": 1, "seed": seed}
        return run_search("naap-440", cells=table, samples=5, out=tmp_path / str(seed), **options)

    first, other = ({trial.index for trial in search(seed).trials} for seed in (0, 1))
    assert len(first) == 5 and first != other and first | other <= set(listed)
    assert len(search(0)) == 2 and search(0) == run_search(out=tmp_path / "0", workers=1)
    assert evaluate_runs(tmp_path / "0", table)["cells_judged"] == 5


def test_a_space_sets_its_own_long_training(tmp_path):
    def recipe(space, **flags):
        return plan_training(1, space, out=tmp_path, **flags).spec.recipe

    naap, space = recipe("naap-440"), Outsider()
    assert (naap.epochs, naap.augment, naap.weight_decay) == (90, False, 1e-4)
    space.full_training = {"lr": 0.4, "batch_size": 64}
    assert (recipe(space).lr, recipe(space, batch_size=16).lr) == (0.4, 0.1)
    space.full_training = {"rate": 0.4}
    with pytest.raises(UserError, match="full_training"):
        recipe(space)


@pytest.mark.parametrize(
    ("space", "arch", "groups"),
    [(NAAP, "k3w16s2-k3w24s2-k3w24s1r", 3), (MACRO, "02210001", 8), (NB101, "i3mo:01-02-03-13-23", 9)],
)
def test_a_drawing_has_a_group_for_each_block_or_each_node_and_edge(space, arch, groups):
    assert len(ElementTree.fromstring(space.drawing(arch)).findall("{*}g")) == groups
