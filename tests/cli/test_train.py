import errno
import json
import pickle
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from gene_nas import load_model, run_search
from gene_nas.cli import progress
from gene_nas.cli.pace import WithoutLongestWaits
from gene_nas.models.conversion import ExportError
from gene_nas.search import training_resume
from gene_nas.search import winner as api
from gene_nas.storage.files import hold
from gene_nas.tasks.images.cifar import CIFARS
from gene_nas.training.trainer import Trainer
from search_spaces import NasBench201, NetworkShape
from tests.cli.test_commands import run  # noqa: F401
from tests.tasks.files import write_cifar

MODELS = """
import random
from torch import nn

class Noisy(nn.Sequential):
    def forward(self, x):
        return super().forward(x * random.uniform(0.9, 1.1) if self.training else x)

def noisy(classes):
    return Noisy(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.Dropout(0.1), nn.AdaptiveAvgPool2d(1), nn.Flatten(),
                 nn.Linear(4, classes))

MODELS = {"noisy": noisy, "plain": lambda n: nn.Sequential(nn.Flatten(), nn.Linear(64, n)), "broken": lambda n: 1 / 0}
"""
TRAIN = "train noisy --space nets.py --dataset shades.npz --epochs 3 --threads 1"


@pytest.fixture
def cli(run, monkeypatch):  # noqa: F811
    """Beside models and images of dark and light squares. Exporting is slow, and has its own tests."""
    monkeypatch.setattr(api, "export_program", lambda *_: b"exported")
    Path("nets.py").write_text(MODELS)
    light = np.arange(60) % 2
    images = np.random.default_rng(0).integers(0, 100, (60, 8, 8)) + 120 * light[:, None, None]
    np.savez("shades.npz", images=images, labels=np.array(["dark", "light"])[light])
    return run


def failing(monkeypatch, owner, name, call, error):
    """That call of the function raises. A training step raises after it has changed the weights."""
    real, calls = getattr(owner, name), []

    def counted(*arguments):
        calls.append(None)
        result = real(*arguments) if len(calls) != call or owner is Trainer else None
        if len(calls) == call:
            raise error
        return result

    monkeypatch.setattr(owner, name, counted)
    return calls


def weights(folder):
    return Path(folder, "model.safetensors").read_bytes()


def test_the_winner_of_a_run_is_trained_on_its_space_and_data(cli):
    search = "search --space nets.py --dataset shades.npz --preset smoke --steps 2 --workers 1 --no-flip --out run"
    best = json.loads(cli(f"{search} --json")[1])["best"]["arch"]
    status, out, err = cli("train run --epochs 8 --lr 0.05 --threads 1 --json")
    result = json.loads(out)
    assert (status, result["settings"]["arch"], result["settings"]["flip"]) == (0, best, False)
    assert (result["accuracy"], result["tested_on"], result["test_images"]) == (100, "held-out", 12)
    assert "Epoch 8/8: training loss" in err
    assert cli("train run --epochs 30 --out longer")[2].count("/30: training loss") == 10
    assert sorted(each.name for each in Path(result["out"]).glob("[!.]*")) == [
        "model.pt2", "model.safetensors", "training.json",
    ]  # fmt: skip
    model, data = load_model(result["out"], "nets.py"), np.load("shades.npz")
    predicted = model(torch.tensor(data["images"][:, None] / 255)).argmax(1)
    assert [model.class_names[number] for number in predicted] == data["labels"].tolist()

    Path("nets.py").rename("moved.py")
    assert "say where it is in --space" in cli("train run")[2]
    status, out, err = cli("train run --epochs 8 --lr 0.05 --space moved.py")
    assert "Held-out accuracy: 100.0% (95% interval 75.8% to 100.0%), on 12 images" in out
    assert "Epoch" not in err


def test_a_model_of_choices_is_named_and_an_untested_one_says_why(cli):
    rows = np.random.default_rng(0).normal(size=(60, 3))
    np.savez("rows.npz", x=rows, y=rows[:, 0] > 0)
    out = cli("search --dataset rows.npz --samples 1 --steps 2 --holdout 0 --workers 1 --out run")[1]
    assert "has no unseen ones to test it on" in " ".join(out.split())
    _, out, err = cli("train run --epochs 1 --threads 1 --out o")
    assert ("Training model 0 of the space mlp" in err, "Choices: depth " in err, "{" in err) == (True, True, False)
    assert "the search held out no row. --holdout 0.2 tests" in " ".join(out.split())
    record = json.loads(Path("o/training.json").read_text())
    lr = json.loads(record["settings"]["arch"])["lr"]
    assert record["result"]["optimizer"]["lr"] == lr != record["settings"]["lr"]
    assert cli("report o")[0] == 0
    assert Path("report.html").read_text().count(f"<dt>lr</dt><dd>{lr:.4g}</dd>") == 2  # the choice and the setting
    assert "o is a training, not a search" in cli("train o")[2]


def test_the_time_left_leaves_out_costs_that_come_once(monkeypatch):
    clock, lines = [0], []
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    with progress.progress_bar(64, pace=WithoutLongestWaits(2)) as bar:
        for step, seconds in enumerate((20, 1, 1, 30), start=1):
            clock[0] += seconds
            bar.update(step, lambda left: lines.append(left) or left, keep=True)
    assert (lines[0], lines[-1]) == ("", ", about 60 s left")


def test_a_model_is_known_again_after_its_code_changes(cli, recwarn):
    code = """
import torch

class Projected(torch.nn.Linear):
    def __init__(self, classes):
        super().__init__(5, classes)
        self.projection = torch.randn(64, 5)

    def forward(self, x):
        return super().forward((x.flatten(1) @ self.projection).tanh())

MODELS = {"projected": Projected}
"""
    Path("drawn.py").write_text(code)
    np.savez("signed.npz", x=np.random.default_rng(0).integers(-3, 6, (20, 8, 8)), y=np.arange(20) % 2)
    assert cli("search --space drawn.py --dataset signed.npz --preset smoke --steps 2 --workers 1 --out run")[0] == 0
    out = cli("train run --epochs 1 --seed 3 --threads 1 --out o")[1]
    assert "stand for -3 and 5 in your data" in " ".join(out.split())
    assert load_model("o", "drawn.py").pixel_range == (-3, 5)
    assert not recwarn
    Path("drawn.py").write_text(code.replace("tanh()", "relu() * 9"))
    with pytest.warns(UserWarning, match="has its code changed"):
        load_model("o", "drawn.py")
    assert "not the model that the search ranked" in cli("train run --epochs 1 --out p")[2]
    assert cli("train run --epochs 1 --threads 1 --space drawn.py --out p")[0] == 0


def test_a_run_made_in_python_needs_its_space_and_images_named(cli):
    models = {"plain": lambda classes: torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, classes))}
    run_search(models, tuple(np.load("shades.npz").values()), preset="smoke", steps=2, workers=1, out="run")
    assert "give --space again" in cli("train run")[2]
    assert "give --dataset again" in cli("train run --space nets.py")[2]
    assert cli("train run --space nets.py --dataset shades.npz --epochs 1 --threads 1 --out o")[0] == 0
    assert load_model("o", models).class_names == ["dark", "light"]


def test_a_cell_is_judged_on_cifars_test_set(cli, tmp_path):
    images, labels = write_cifar(tmp_path / "data", CIFARS["cifar10"], "binary", per_file=6)
    line = "train 8:8:8:8:8 --space nats-size --dataset CIFAR-10 --data-dir data --epochs 1 --threads 1 --out o --json"
    result = json.loads(cli(line)[1])
    assert (result["tested_on"], result["train_images"], result["test_images"]) == ("test", 30, 6)
    model, test = load_model("o"), torch.from_numpy(~images[:6]).permute(0, 3, 1, 2)
    assert result["correct"] == (model(test).argmax(1).numpy() == labels[:6]).sum()
    mean, deviation = torch.tensor([[125.3, 123.0, 113.9], [63.0, 62.1, 66.7]])[..., None, None]
    torch.testing.assert_close(model(test), model.network((test - mean) / deviation))


@pytest.mark.parametrize(("step", "seconds", "repeated"), [(1, 0, 1), (5, 0, 1), (6, 1000, 3)])
def test_an_interrupted_training_resumes_to_the_same_weights(cli, monkeypatch, device, step, seconds, repeated):
    line = f"{TRAIN} --device {device}"
    cli(f"{line} --out whole")
    monkeypatch.setattr(training_resume, "_SECONDS_BETWEEN_CHECKPOINTS", seconds)
    monkeypatch.setattr(training_resume, "_TRAINING_PER_SAVING", 0)
    steps = failing(monkeypatch, Trainer, "take_step", step, KeyboardInterrupt)
    status, _, err = cli(f"{line} --out broken")
    assert (status, "The same command resumes" in err) == (130, True)
    assert cli(f"{line} --out broken")[0] == 0
    assert weights("broken") == weights("whole")
    assert len(steps) == 9 + repeated + 9  # the last are the plain CNN's


@pytest.mark.parametrize("write", range(1, 8))  # the record, three checkpoints, two models and the result
def test_a_full_disk_is_explained_and_loses_nothing(cli, monkeypatch, write):
    monkeypatch.setattr(training_resume, "_TRAINING_PER_SAVING", 0)
    cli(f"{TRAIN} --out whole")
    failing(monkeypatch, Path, "replace", write, OSError(errno.ENOSPC, "No space left on device"))
    status, _, err = cli(f"{TRAIN} --out full")
    assert (status, "No space left on device" in err) == (1, True)
    assert cli(f"{TRAIN} --out full")[0] == 0
    assert weights("full") == weights("whole")


def test_a_training_is_kept_from_other_settings_and_processes(cli, monkeypatch):
    failing(monkeypatch, Trainer, "take_step", 5, KeyboardInterrupt)
    cli(f"{TRAIN} --out o")
    before = {each: each.read_bytes() for each in Path("o").glob("[!.]*")}
    for flags, message in (
        ("--epochs 4", "epochs was 3 and is now 4"),
        ("--seed 1", "seed was 0 and is now 1"),
        ("--holdout 0.5", "holdout was 0.2 and is now 0.5"),
        ("--no-flip", "flip was True and is now False"),
        ("--dataset other.npz", "started on other data"),
        ("--space edited.py", "'noisy' has other layers"),
    ):
        np.savez("other.npz", **{name: array[::-1] for name, array in np.load("shades.npz").items()})
        Path("edited.py").write_text(MODELS.replace("Dropout(0.1)", "Dropout(0.2)"))
        assert message in cli(f"{TRAIN} --out o {flags}")[2]
    with hold(Path("o"), "training"):
        assert "another training is running" in cli(f"{TRAIN} --out o")[2]
    assert before == {each: each.read_bytes() for each in Path("o").glob("[!.]*")}
    Path("o/checkpoint.pt").write_bytes(before[Path("o/checkpoint.pt")][:100])
    assert "checkpoint.pt cannot be read" in cli(f"{TRAIN} --out o")[2]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("checkpoint.pt", "mine", "is not a training"),
        ("training.json", '{"format_version": 1}', "does not describe a training"),
        ("training.json", '{"format_version": 99}', "upgrade it"),
    ],
)
def test_a_folder_that_is_not_ours_is_left_alone(cli, name, content, message):
    Path("o").mkdir()
    Path("o", name).write_text(content)
    assert message in cli(f"{TRAIN} --out o")[2]
    assert [(each.name, each.read_text()) for each in Path("o").iterdir()] == [(name, content)]


def test_divergence_names_the_rate_and_a_failed_export_keeps_the_weights(cli, monkeypatch):
    assert "give a lower --lr" in cli(f"{TRAIN} --lr 1e30 --out o")[2]
    failing(monkeypatch, api, "export_program", 1, ExportError("it branches"))
    status, out, _ = cli(f"{TRAIN} --holdout 0 --out o")
    assert (status, "No accuracy" in out, "Not exported" in out) == (0, True, True)
    assert load_model("o", "nets.py").class_names == ["dark", "light"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train runs/typo", "runs/typo is neither a run folder nor in the space"),
        ("train .", "is not a run folder"),
        ("train 15625", "index 15625 is out of range"),
        ("train |conv~0|+|none~0|none~1|+|none~0|none~1|none~2|", "unknown operation 'conv'"),
        (f"{TRAIN} --epochs 0", "epochs must be"),
        (f"{TRAIN} --lr nan", "lr must be"),
        (f"{TRAIN} --batch-size -1", "batch_size must be"),
        (f"{TRAIN} --holdout 20", "holdout is a share"),
        (f"{TRAIN} --holdout nan", "holdout is a share"),
        (f"{TRAIN} --threads 0", "threads must be"),
        (f"{TRAIN} --device cuda:99", "is not available"),
        (f"{TRAIN} --out nets.py", "is not a training"),
        (TRAIN.replace("noisy", "broken"), "the model 'broken' failed: ZeroDivisionError"),
        (TRAIN.replace("noisy", "nosy"), "choose from noisy, plain"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(cli, line, message):
    status, _, err = cli(line)
    assert (status, message in err) == (1, True), err
    assert not Path("trained").exists()


@pytest.mark.parametrize("layout", ["python", "binary"])
@pytest.mark.parametrize("dataset", CIFARS)
def test_a_damaged_cifar_file_is_named_before_any_training(cli, tmp_path, dataset, layout):
    cifar = CIFARS[dataset]
    write_cifar(tmp_path / "data", cifar, layout, per_file=2)
    for name in (cifar.test_file, cifar.files[-1]):
        (file,) = Path("data").glob(f"*/{name}*")
        foreign = pickle.dumps(print), "names builtins.print" if layout == "python" else "is not a whole"
        for content, message in (
            (file.read_bytes()[:4000], "is not a whole"),
            (b"", "is not a whole"),
            foreign,
            (None, "is missing"),
        ):
            file.unlink() if content is None else file.write_bytes(content)
            status, _, err = cli(f"train 0 --dataset {dataset} --data-dir data")
            assert (status, str(file) in err, message in err) == (1, True, True), err
    assert not Path("trained").exists()


@pytest.mark.parametrize("damage", [lambda content: b"", lambda content: content[:-1] + bytes([content[-1] ^ 1])])
def test_a_damaged_model_file_is_made_again(cli, damage):
    cli(f"{TRAIN} --out o")
    whole = weights("o")
    Path("o/model.safetensors").write_bytes(damage(whole))
    assert cli(f"{TRAIN} --out o")[0] == 0
    assert weights("o") == whole
    Path("o/model.pt2").write_bytes(b"")
    assert "Epoch" not in cli(f"{TRAIN} --out o")[2]
    assert Path("o/model.pt2").read_bytes() == b"exported"


def test_a_resume_takes_the_flags_that_it_is_not_given(cli, monkeypatch):
    cli(f"{TRAIN} --lr 0.03 --batch-size 8 --seed 2 --holdout 0.3 --out whole")
    failing(monkeypatch, Trainer, "take_step", 9, KeyboardInterrupt)
    assert cli(f"{TRAIN} --lr 0.03 --batch-size 8 --seed 2 --holdout 0.3 --out o")[0] == 130
    assert cli("train noisy --space nets.py --dataset shades.npz --threads 1 --out o")[0] == 0
    assert weights("o") == weights("whole")


def test_a_cell_is_trained_at_the_width_and_depth_asked_for(cli):
    line = "train 6111 --dataset shades.npz --channels 2 --cells-per-stage 1 --epochs 1 --threads 1 --out o --json"
    shape = NetworkShape(classes=2, channels=2, cells_per_stage=1)
    assert json.loads(cli(line)[1])["parameters"] == NasBench201().size(NasBench201().arch(6111), shape).parameters


def test_an_attention_bias_is_reported_and_loaded_as_it_was_trained(cli):
    Path("biased.py").write_text("""
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.layer, self.head = nn.TransformerEncoderLayer(8, 2, 8, 0.0, batch_first=True), nn.Linear(8, classes)
        self.register_buffer("bias", -0.05 * (torch.arange(8.0)[:, None] - torch.arange(8.0)).abs())

    def forward(self, x):
        return self.head(self.layer(x[:, 0], src_mask=self.bias)[:, 0])

MODELS = {"net": Net}
""")
    images, labels = np.load("shades.npz").values()
    images[:, 0] = 100  # the first token has to attend to the others
    np.savez("rows.npz", images=images, labels=labels)
    line = "train net --space biased.py --dataset rows.npz --epochs 15 --lr 0.05 --threads 1 --out o --json"
    assert json.loads(cli(line)[1])["accuracy"] == 100
    model, pixels = load_model("o", "biased.py"), torch.tensor(images[:, None] / 255)
    with torch.no_grad():
        quiet = model(pixels)
    torch.testing.assert_close(quiet, model(pixels))
