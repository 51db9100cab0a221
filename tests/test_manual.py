"""The manual's examples run, its flags exist, its links lead somewhere and its generated pages are current."""

import re
import shlex
import shutil
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer
from PIL import Image

import gene_nas
import search_spaces
from gene_nas.cli import app, main
from gene_nas.planning.recipes import full_recipe
from gene_nas.tasks.download import cache_dir
from gene_nas.tasks.images.cifar import CIFARS
from tests.pretrained.conftest import bert  # noqa: F401
from tests.tasks.files import write_cifar
from tools import reference

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PAGES = [
    "README.md",
    "CHANGELOG.md",
    "results/README.md",
    *sorted(page.relative_to(ROOT).as_posix() for page in ROOT.glob("docs/**/*.md")),
]
MOST_WORDS = 30_000  # of all pages but the generated ones and the changelog
# These guides go on from a tutorial, and use the files that it leaves.
SEQUELS = {"docs/tutorials/photos.md": ["docs/guides/report.md", "docs/guides/predict.md"]}
COMMANDS = typer.main.get_command(app).commands

# A later flag replaces an earlier one, so these shorten an example and leave the rest as it is written.
RECIPE = "--steps 4 --resolution 16 --batch-size 8 --probe-size 8"
NO_IMAGES = r"--target|--dataset \S+\.py|--config"
SHORTER = {  # by what the command holds
    f"^search(?!.*({NO_IMAGES}))": f"{RECIPE} --workers 1",
    f"^search.*({NO_IMAGES})": "--steps 4 --workers 1",
    "^search.*--dataset cifar|^score": "--channels 2 --cells-per-stage 1",
    "^search(?!.*(--cells|exhaustive))": "--samples 2",
    "--time-budget|--sampler exhaustive": "--time-budget 0.02",
    "^score": RECIPE,
    "^train": "--epochs 1 --holdout 0.9 --threads 1",
    "^evaluate": "--truth truth.csv",
}
# These need a cluster, MNIST or long experiments, or repeat a published figure. Their flags are still checked.
NOT_RUN = re.compile(r"^(benchmark|bound) |--ray-address| DIR |TABLES|results/")
OTHER_TOOLS_FLAGS = {"--help", "--version", "--kills", "--signal", "--quick", "--cache", "--fake-device", "--train"}


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", text_of(page), flags=re.S | re.M)


def commands(script):
    lines = re.findall(r"gene-nas (\w+ .*|search$)", script, flags=re.M)
    return [re.split(r"\s+[#>]|;", line)[0] for line in lines]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """What the examples take for granted."""
    home, random = tmp_path_factory.mktemp("home"), np.random.default_rng(0)
    for cifar in CIFARS.values():
        write_cifar(home / "data", cifar)
    for number in range(12):
        (folder := home / "photos" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (20, 20, 3), np.uint8)).save(folder / f"{number}.png")
    rows = "".join(f"{index},{50 + index % 41},{30 + index % 37}\n" for index in range(15_625))
    (home / "truth.csv").write_text(f"index,cifar10_test,cifar100_test\n{rows}")
    customers = pd.DataFrame({"age": random.normal(40, 10, 200), "plan": random.choice(["basic", "full"], 200)})
    customers.assign(churned=np.where(customers["age"] > 40, "yes", "no")).to_csv(home / "customers.csv", index=False)
    customers[:3].to_csv(home / "new.csv", index=False)
    for _, code in (block for page in PAGES for block in blocks(page)):
        if named := re.match(r"# (\w+\.(py|toml))\n", code):
            (home / named[1]).write_text(code)
    return home


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page) and page not in chain(*SEQUELS.values())])
def test_the_examples_run_in_their_order(page, files, tmp_path, monkeypatch, request):
    home = tmp_path / "home"
    if page.startswith("docs/tutorials/"):
        home.mkdir()  # a tutorial takes nothing for granted
    else:
        shutil.copytree(files, home)
        shutil.copytree(home / "data", cache_dir())  # as after a download
    monkeypatch.chdir(home)
    monkeypatch.setenv("HOME", str(home))
    small = {"channels": 2, "cells_per_stage": 1}
    for module in ("recipes", "training_recipe"):
        monkeypatch.setattr(f"gene_nas.planning.{module}.full_recipe", lambda *of: full_recipe(*of).override(**small))
    shorter_by = SHORTER
    if page == "docs/tutorials/text.md":  # a tiny backbone stands for the hub's, and a frozen winner has no epochs
        monkeypatch.setattr(
            search_spaces.Pretrained, "default_backbones", {"text": [str(request.getfixturevalue("bert"))]}
        )
        shorter_by = SHORTER | {"^train": "--threads 1"}
    names = {"__name__": "__main__"}
    for language, code in chain(*map(blocks, [page, *SEQUELS.get(page, [])])):
        if language == "python":
            exec(compile(code, page, "exec"), names)
        for line in commands(code) if language == "sh" else ():
            if not NOT_RUN.search(line):
                shorter = " ".join(flags for pattern, flags in shorter_by.items() if re.search(pattern, line))
                with pytest.raises(SystemExit) as stop:
                    main(shlex.split(f"{line} {shorter}"))
                assert stop.value.code == 0, line


def flags_of(*names):
    return {flag for name in names for each in COMMANDS[name].params for flag in (*each.opts, *each.secondary_opts)}


@pytest.mark.parametrize("page", PAGES)
def test_every_flag_exists(page):
    for line in commands("".join(code for _, code in blocks(page))):
        assert {*re.findall(r"--[\w-]+", line)} <= flags_of(line.split()[0]), line
    assert {*re.findall(r"`(--[\w-]+)", text_of(page))} <= flags_of(*COMMANDS) | OTHER_TOOLS_FLAGS


def test_the_generated_pages_are_current():
    for path, text in reference.pages().items():
        assert path.read_text(encoding="utf-8") == text, "run `python -m tools.reference`"


def test_the_manual_is_short():
    """It counts as `wc -w` does, with code and the bars of tables."""
    written = [page for page in PAGES if page != "CHANGELOG.md" and "<!-- Generated by" not in text_of(page)]
    words = {page: len(text_of(page).split()) for page in written}
    assert sum(words.values()) <= MOST_WORDS, words


def test_the_reference_has_every_flag_and_public_name():
    named = re.findall(r"`(--[\w-]+)", text_of("docs/reference/cli.md"))
    assert {flag for flag in flags_of(*COMMANDS) if flag.startswith("--")} <= {*named}
    described = re.findall(r"^### (\w+)$", text_of("docs/reference/api.md"), flags=re.M)
    assert {*gene_nas.__all__, *search_spaces.__all__} <= {*described}


def test_the_readme_links_to_every_page():
    assert {page for page in PAGES if page.startswith("docs/")} <= {
        *re.findall(r"\((docs/[^)#]+)", text_of("README.md"))
    }


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), flags=re.M)
            assert anchor in [re.sub(r"[^\w-]", "", each.lower().replace(" ", "-")) for each in headings], path
