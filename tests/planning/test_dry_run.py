"""`--dry-run` prints the spec and writes nothing, and `--config` reads it back."""

import re
import tomllib
from pathlib import Path

import pytest

import gene_nas
from gene_nas.cli import main


@pytest.fixture
def dry_run(capsys, monkeypatch):
    """Return what a command prints with --dry-run, and its plan."""
    plans = []

    def keeping(function):
        def keep(*arguments, **flags):
            plans.append(function(*arguments, **flags))
            return plans[-1]

        return keep

    for name in ("plan_search", "plan_training"):
        monkeypatch.setattr(gene_nas, name, keeping(getattr(gene_nas, name)), raising=False)

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([*map(str, arguments), "--dry-run"])
        assert stop.value.code == 0
        return capsys.readouterr().out, plans[-1]

    return run


def flags_of(given):
    return [f"--{name}={value}" for name, value in given.items()]


def assert_reads_back(dry_run, command, arguments, config):
    text, plan = dry_run(command, *arguments)
    config.write_text(text, encoding="utf-8")
    again, read = dry_run(command, "--config", config)
    assert (read.spec, read.resources, read.out) == (plan.spec, plan.resources, plan.out)
    assert getattr(read, "fits_length", None) == getattr(plan, "fits_length", None)
    assert tomllib.loads(again) == tomllib.loads(text)
    return text


@pytest.mark.parametrize(
    ("kind", "flags"),
    [
        ("table", ""),
        ("table", "--lr 0.003 --batch-size 24 --sampler evolution --limit validation-loss=0.9"),
        ("table", "--time-budget 2 --metric auc"),
        ("table", "--score gene --preset smoke"),
        ("matrix", "--no-stages --holdout 0"),
        ("photos", "--resolution 16"),
        ("photos", "--space naap-440 --batch-size 8"),
        ("task", "--screen {own}:spread --finalists 4 --limit {own}:spread=9"),
        ("digits", ""),
        ("cells", "--preset paper"),
        ("cells", "--cells {cells}"),
        ("cells", "--sampler exhaustive --score naswot"),
    ],
)
def test_a_search_reads_back(kind, flags, data, dry_run, empty_folder, tmp_path):
    (tmp_path / "cells.txt").write_text("3\n77\n")
    own = data["task"]["space"].removesuffix(":build")
    flags = [flag.format(own=own, cells=tmp_path / "cells.txt") for flag in flags.split()]
    text = assert_reads_back(dry_run, "search", [*flags_of(data[kind]), *flags], tmp_path / "spec.toml")
    assert {"space", "score", "holdout", "validation-share"} <= tomllib.loads(text).keys()
    settings = [line for line in text.splitlines() if re.match(r"[\w-]+ = ", line)]
    assert all(re.search(r"# (given|default)", line) for line in settings)
    assert not list(empty_folder.iterdir())


def test_a_stored_run_and_its_training_read_back(data, dry_run, tmp_path):
    gene_nas.run_search(**data["table"], samples=2, steps=4, lr=0.01, workers=1, out="run")
    files = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    text = assert_reads_back(dry_run, "search", ["--out", "run"], tmp_path / "spec.toml")
    assert re.search(r"^steps = 4 +# from the stored run$", text, flags=re.M)
    text = assert_reads_back(dry_run, "train", ["run", "--epochs", "3"], tmp_path / "spec.toml")
    assert re.search(r"^lr = 0.01 +# default: from the search$", text, flags=re.M)
    assert_reads_back(dry_run, "train", ["6111", "--batch-size", "48"], tmp_path / "spec.toml")
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == files
    with pytest.raises(SystemExit, match="steps was 4 and is now 5"):
        main(["search", "--out", "run", "--steps", "5", "--dry-run"])


def test_the_help_opens_with_ten_flags(capsys):
    with pytest.raises(SystemExit):
        main(["search", "--help"])
    first_section = capsys.readouterr().out.partition("Main options:")[2].partition("\n\n")[0]
    flags = re.findall(r"^  (--[\w-]+)", first_section, flags=re.M)
    assert len(flags) == 10
    assert flags[:2] == ["--dataset", "--target"]
