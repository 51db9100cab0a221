import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from gene_nas import run_bound_experiment
from gene_nas.storage.bound_folder import BoundFolder
from gene_nas.tasks.images.cifar import CIFARS
from tests.cli.test_commands import run  # noqa: F401
from tests.tasks.files import write_cifar
from tests.tasks.test_mnist import arrays

TINY = "--train-size 6 --sets 2 --width 4"


@pytest.fixture
def bound(run):  # noqa: F811
    return lambda flags: run(f"bound {flags}")


@pytest.mark.slow
def test_smoke_gives_a_bound_below_one_and_a_machine_that_agrees(bound, tmp_path):
    status, out, err = bound("--dataset digits --preset smoke --sets 2 --seed 1 --out here --json")
    report = json.loads(out)
    assert status == 0
    assert "Bound from 2 runs: 100%" in err
    assert report["equivalence_error"] < 1e-4 < report["descent_error"]
    assert report["gap"] == report["held_out_loss"] - report["train_loss"]
    assert 0 < report["bound"] == 2 * min(report["u1"], report["u2"]) < 1 - report["confidence_term"]
    assert report == {"out": "here", **json.loads((tmp_path / "here/bound.json").read_text())}
    assert {path.name for path in (tmp_path / "here").glob("*.png")} == {"bound.png", "kernel-machine.png"}


@pytest.mark.slow
def test_a_sweep_of_a_stochastic_flow_on_mnist_is_never_lost(bound, tmp_path, monkeypatch):
    np.savez(tmp_path / "mnist.npz", **arrays())
    flags = f"--dataset MNIST --data-dir . {TINY} --time 15 --batch-size 3 --out here"
    status, out, _ = bound(f"{flags} --label-noise 0,0.5")
    saved = (tmp_path / "here/bound.json").read_text()
    clean, noisy = json.loads(saved)["sweep"]
    assert status == 0
    assert all(words in out for words in ("label noise 0.5", "sampled training sets", "unbounded", "only 6 images"))
    assert clean["over_time"]["time"] == [0, 10, 15]
    assert clean["train_loss"] != noisy["train_loss"]
    assert (tmp_path / "here/label-noise.png").is_file()
    assert "other settings: seed was 0 and is now 1. Repeat those, or give a new --out" in bound(f"{flags} --seed 1")[2]

    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("gene_nas.bound_experiment.sweep.run_experiment", interrupted)
    assert "the same command resumes" in bound(f"{flags} --label-noise 0,0.5,0.2")[2]
    status, out, _ = bound(flags)
    assert (status, out.count("label noise")) == (0, 1)
    np.savez(tmp_path / "mnist.npz", **arrays() | {"x_train": 255 - arrays()["x_train"]})
    assert "on other images" in bound(f"{flags} --label-noise 0,0.5")[2]
    assert (tmp_path / "here/bound.json").read_text() == saved


def test_a_folder_with_no_digest_of_its_images_opens(tmp_path):
    report = json.loads((Path(__file__).parents[1] / "released/format-1/bound/bound.json").read_text())
    del report["data_sha256"]
    (tmp_path / "bound.json").write_text(json.dumps(report))
    assert list(BoundFolder(tmp_path).levels(report["settings"], "any")) == [report["label_noise"]]


@pytest.mark.slow
def test_format_1_opens_and_is_extended(tmp_path):
    out = shutil.copytree(Path(__file__).parents[1] / "released/format-1/bound", tmp_path / "bound")
    stored, titles = json.loads((out / "bound.json").read_text()), set()
    sizes = {"train_size": 10, "sets": 2, "time": 5, "width": 4}
    report = run_bound_experiment(
        **sizes, label_noise=[0.3, 0], out=out, on_progress=lambda title, _: titles.add(title)
    )
    assert {title.partition(":")[0] for title in titles} == {"Label noise 0.3"}
    assert (report["label_noise"], report["settings"]["label_noise"]) == (0.3, [0.3, 0])
    assert report["sweep"][1].items() <= stored.items()
    assert report["sweep"][1]["over_time"] == stored["over_time"]
    assert report == {"out": str(out), **json.loads((out / "bound.json").read_text())}


def test_a_picture_of_the_users_own_is_kept(bound, tmp_path):
    (tmp_path / "bound.png").write_text("mine")
    status, _, err = bound(f"{TINY} --out .")
    assert (status, (tmp_path / "bound.png").read_text()) == (1, "mine")
    assert "is not a bound experiment" in err


@pytest.mark.slow
def test_cifar_has_two_hidden_layers(bound, tmp_path):
    write_cifar(tmp_path / "data", CIFARS["cifar10"])
    report = json.loads(bound(f"--dataset cifar-10 --data-dir data {TINY} --time 30 --label-noise 0.2 --json")[1])
    assert (report["settings"]["hidden_layers"], report["label_noise"], report["time"]) == (2, 0.2, 30)
    assert report["equivalence_error"] < 1e-4
    assert (tmp_path / report["out"] / "bound.json").is_file()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--dataset cifar100", "choose from digits, mnist, cifar10"),
        ("--preset fast", "choose from smoke, paper"),
        ("--label-noise 20", "between 0 and 1"),
        ("--label-noise some", "shares such as"),
        ("--sets 1", "sets must be between 2 and 1,000"),
        ("--train-size 100000000000", "train_size must be between 1 and 50,000"),
        ("--width 10000000000", "width must be between 1 and 100,000"),
        ("--time 1e300", "time must be between 0 and 10,000,000"),
        ("--batch-size 101", "between 1 and 100"),
        ("--time nan", "time must be"),
        ("--dataset mnist --data-dir absent", "does not exist"),
    ],
)
def test_mistakes_are_named_and_leave_nothing(bound, tmp_path, flags, message):
    status, _, err = bound(flags)
    assert status == 1
    assert message in err
    assert not (tmp_path / "runs").exists()
