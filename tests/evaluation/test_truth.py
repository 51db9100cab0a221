import bz2
import hashlib
import pickle
import shutil

import pytest

from gene_nas.errors import UserError
from gene_nas.evaluation.truth import load_truth
from search_spaces import Naap440, NasBench201, NasBenchMacro, NatsSize, PublicTable

SPACE = NasBench201()
NATS = "NATS-tss-v1_0-3ffb9-simple"


@pytest.mark.slow
@pytest.mark.parametrize("dataset", ["cifar10", "cifar100", "imagenet16-120"])
def test_a_nats_folder_agrees_with_the_table(real_benchmark, dataset):
    table = load_truth(real_benchmark / "table.csv", dataset, SPACE, []).accuracies
    found = load_truth(real_benchmark / NATS, dataset, SPACE, [0, 11, 284]).accuracies
    assert found == pytest.approx({index: table[index] for index in (0, 11, 284)}, abs=1e-3)


def test_a_cell_that_a_nats_folder_lacks_is_left_out(real_benchmark, tmp_path):
    for name in ("meta.pickle.pbz2", "000011.pickle.pbz2"):
        shutil.copy(real_benchmark / NATS / name, tmp_path)
    assert list(load_truth(tmp_path, "cifar10", SPACE, [5, 11]).accuracies) == [11]


@pytest.mark.slow
@pytest.mark.parametrize(("dataset", "other"), [("cifar10", "cifar100"), ("cifar100", "cifar10")])
def test_a_public_table_agrees_and_is_not_taken_for_another(real_benchmark, dataset, other):
    public = real_benchmark / "accuracies" / dataset / "accuracies.csv"
    table, found = (load_truth(path, dataset, SPACE, []) for path in (real_benchmark / "table.csv", public))
    assert found.accuracies == pytest.approx(table.accuracies, abs=1e-3)
    assert "assumed" not in found.source
    with pytest.raises(UserError, match=f"holds the accuracies of {dataset},"):
        load_truth(public, other, SPACE, [])


def test_without_a_path_the_public_table_is_fetched(server, monkeypatch):
    (folder, address), content = server, b"index,accuracy\n3,91.5\n"
    (folder / "cifar10.csv").write_bytes(content)
    table = SPACE.public_tables["cifar10"]._replace(url=f"{address}/cifar10.csv")
    monkeypatch.setitem(SPACE.public_tables, "cifar10", table)
    with pytest.raises(UserError, match="checksum"):
        load_truth(None, "cifar10", SPACE, [3])
    monkeypatch.setitem(SPACE.public_tables, "cifar10", PublicTable(table.url, hashlib.sha256(content).hexdigest()))
    assert load_truth(None, "cifar10", SPACE, [3]).accuracies == {3: 91.5}


def test_another_benchmark_s_numbered_table_is_refused_and_as_many_rows_of_one_s_own_are_not(tmp_path):
    def table(best):
        rows = "".join(f"{index},{best - index / 100}\n" for index in range(len(Naap440())))
        (tmp_path / "table.csv").write_text(f"index,accuracy\n{rows}")
        return tmp_path / "table.csv"

    with pytest.raises(UserError, match="440 cells of naap-440, and the run searched nas-bench-macro"):
        load_truth(table(75.04), "cifar10", NasBenchMacro(), [0])
    assert load_truth(table(91), "cifar10", NasBenchMacro(), [0]).accuracies[0] == 91


def test_a_table_that_numbers_the_cells_of_nb201_is_refused_elsewhere_whatever_its_best(tmp_path):
    rows = "".join(f"{index},80\n" for index in range(len(SPACE)))
    (tmp_path / "table.csv").write_text(f"index,accuracy\n{rows}")
    with pytest.raises(UserError, match="15,625 cells of nb201"):
        load_truth(tmp_path / "table.csv", "cifar10", NatsSize(), [0])


def test_the_size_space_has_its_own_accuracies(real_benchmark):
    found = load_truth(real_benchmark / "NATS-sss-v1_0-50262-simple", "cifar10", NatsSize(), [0, 5, 284])
    assert (found.epochs, found.accuracies) == (90, pytest.approx({0: 79.79, 284: 89.51}, abs=0.01))
    for path, cause in (
        (real_benchmark / NATS, "NATS-sss"),
        (real_benchmark / "accuracies/cifar10/accuracies.csv", "cells of nb201"),
        (None, "no public table"),
    ):
        with pytest.raises(UserError, match=cause):
            load_truth(path, "cifar10", NatsSize(), [0])


def test_another_folder_is_refused(tmp_path):
    with pytest.raises(UserError, match="not a NATS-Bench topology folder"):
        load_truth(tmp_path, "cifar10", SPACE, [0])


@pytest.mark.parametrize(("dataset", "chance"), [("cifar100", 1.0), ("imagenet16-120", 0.83)])
def test_an_accuracy_at_chance_is_no_fraction(tmp_path, dataset, chance):
    (path := tmp_path / "truth.csv").write_text(f"index,accuracy\n0,{chance}\n1,45\n")
    assert load_truth(path, dataset, SPACE, []).accuracies == {0: chance, 1: 45}
    path.write_text("index,accuracy\n0,0.44\n1,45\n")
    with pytest.raises(UserError, match="a fraction among percentages"):
        load_truth(path, dataset, SPACE, [])


def test_nothing_that_a_nats_folder_names_is_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "written"), "w")

    def write(name, content):
        (tmp_path / f"{name}.pickle.pbz2").write_bytes(bz2.compress(pickle.dumps(content)))

    write("meta", Payload())
    with pytest.raises(UserError, match="open, which is refused"):
        load_truth(tmp_path, "cifar10", SPACE, [0])
    write("meta", {"meta_archs": [""] * len(SPACE)})
    write("000000", Payload())
    write("000001", {"200": str(tmp_path / "000000.pickle.pbz2")})
    for cell, cause in enumerate(["open, which is refused", "holds no results"]):
        with pytest.raises(UserError, match=f"cell {cell} .*{cause}"):
            load_truth(tmp_path, "cifar10", SPACE, [cell])
    assert not (tmp_path / "written").exists()


@pytest.mark.slow
def test_cifar_100_has_the_paper_s_measure_where_the_source_holds_both_halves(real_benchmark):
    table = load_truth(real_benchmark / "table.csv", "cifar100", SPACE, [])
    assert table.both_halves[1] == pytest.approx((70.2933 + 69.8267) / 2)
    folder = load_truth(real_benchmark / NATS, "cifar100", SPACE, [0, 11, 284])
    assert folder.both_halves == pytest.approx({index: table.both_halves[index] for index in (0, 11, 284)}, abs=1e-3)
    public = load_truth(real_benchmark / "accuracies/cifar100/accuracies.csv", "cifar100", SPACE, [])
    assert public.is_half and not public.both_halves
