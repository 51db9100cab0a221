"""Naming backbones, and what happens when one cannot be had."""

import json
import os
import shutil
from dataclasses import replace
from itertools import combinations_with_replacement
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from sklearn.datasets import load_sample_image
from torch import nn

from gene_nas import plan_search, train_model
from gene_nas.cli import main
from gene_nas.errors import UserError
from gene_nas.search.problem import Problem
from gene_nas.search.stages import plan_stages, run_stages
from gene_nas.spec import Strategy
from gene_nas.trial import Trial
from search_spaces import Pretrained, TaskShape
from search_spaces.pretrained.backbone import read_backbone
from search_spaces.pretrained.building import cut_encoder
from search_spaces.pretrained.encoders import ChainEncoder, mean_products
from search_spaces.pretrained.files import find_folder


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_without_the_hub_photos_get_convnet_and_a_warning(photos, caplog):
    assert plan_search(dataset=photos).spec.space == "convnet"
    assert "goes on with the space convnet" in caplog.text
    assert "hub cannot be reached" in caplog.text
    with pytest.raises(UserError, match="hub cannot be reached"):
        plan_search("pretrained", photos)


def test_without_the_hub_text_is_refused(texts):
    with pytest.raises(UserError, match=r"all-MiniLM-L6-v2 cannot be used: the Hugging Face hub cannot be reached"):
        plan_search(dataset=texts, target="kind")


@pytest.mark.parametrize(
    ("changed", "flags"),
    [
        (lambda texts: texts.assign(sent=pd.date_range("2024-01-01", periods=200).astype(str)), {}),
        (lambda texts: texts.assign(user=[f"u{number % 20}" for number in range(200)]), {"group": "User"}),
        (lambda texts: pd.concat([texts.drop(columns="id")] * 3, ignore_index=True), {}),
    ],
)
def test_dates_groups_and_repeats_leave_a_table_one_of_text(changed, flags, texts):
    with pytest.raises(UserError, match="all-MiniLM-L6-v2 cannot be used"):
        plan_search(dataset=changed(texts), target="kind", **flags)


def test_a_table_with_other_columns_says_how_to_read_its_text(texts):
    plan = plan_search(dataset=texts.assign(age=np.arange(200) % 7 / 3), target="kind", group="none")
    assert plan.spec.space == "mlp"
    assert any("--space pretrained" in line for line in plan.problem.task.describe())


def test_the_defaults_that_can_be_had_are_searched(photos, mobilenet, monkeypatch, caplog):
    monkeypatch.setattr(Pretrained, "default_backbones", {"images": [str(mobilenet), "some/other"]})
    spec = plan_search(dataset=photos).spec
    assert (spec.space, spec.strategy.screen, len(spec.backbones)) == ("pretrained", "head-loss", 1)
    assert "goes on with 1 of its 2 backbones" in caplog.text


def test_the_digits_ask_no_hub(monkeypatch):
    monkeypatch.delattr(Pretrained, "with_backbone")
    assert plan_search().spec.backbones == ()


def test_a_dry_run_pins_the_revision_and_reads_back(photos, own_backbone, tmp_path, capsys):
    def dry_run(*flags):
        with pytest.raises(SystemExit, match="0"):
            main(["search", "--dry-run", *flags])
        return capsys.readouterr().out

    text = dry_run("--dataset", str(photos), "--backbone", own_backbone, "--max-latency-ms", "2")
    assert f'backbone = ["{own_backbone}@' in text
    (tmp_path / "spec.toml").write_text(text)
    settings = [
        [line.partition("#")[0].strip() for line in each.split("\n")]
        for each in (text, dry_run("--config", "spec.toml"))
    ]
    assert settings[0] == settings[1]


def test_flags_that_cannot_apply(photos, own_backbone, mobilenet, texts):
    with pytest.raises(UserError, match="`backbones` cannot apply, since this space has no backbones"):
        plan_search("convnet", photos, backbones=[own_backbone])
    with pytest.raises(UserError, match="`init` cannot apply"):
        plan_search(dataset=photos, backbones=[own_backbone], init="kaiming")
    with pytest.raises(UserError, match="reads the features of a backbone"):
        plan_search("convnet", photos, screen="head-loss")
    with pytest.raises(UserError, match="it takes images, and the data is text"):
        plan_search(dataset=texts, target="kind", backbones=[mobilenet])


def cut_short(folder):
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-10])


def configured(**config):
    return lambda folder: (folder / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (cut_short, "is damaged"),
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "does not exist"),
        (lambda folder: (folder / "config.json").write_text("{"), "cannot be read"),
        (configured(model_type="gpt2", architectures=["GPT2LMHeadModel"], vocab_size=9), "no encoder of images or"),
    ],
)
def test_a_folder_that_cannot_serve_is_refused_before_anything_is_written(damage, message, photos, mobilenet, tmp_path):
    folder = shutil.copytree(mobilenet, tmp_path / "backbone")
    damage(folder)
    with pytest.raises(UserError, match=message):
        plan_search(dataset=photos, backbones=[folder]).run()
    assert not (tmp_path / "runs").exists()


def test_other_weights_than_the_pinned_ones_are_refused(photos, mobilenet):
    with pytest.raises(UserError, match="its weights have changed"):
        plan_search(dataset=photos, backbones=[f"{mobilenet}@0123abcd"])


def test_only_json_and_safetensors_are_fetched(mobilenet, monkeypatch, photos):
    listed = ["config.json", "modeling_evil.py", "pytorch_model.bin", "model.safetensors"]
    fetched = []

    def download(name, file, revision):
        fetched.append(file)
        if name == "some/broken":
            raise OSError("connection reset")
        return mobilenet / file

    about = lambda *_, **__: SimpleNamespace(siblings=[SimpleNamespace(rfilename=each) for each in listed])  # noqa: E731
    monkeypatch.setattr(huggingface_hub, "model_info", about)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert find_folder("some/model", None) == (mobilenet, mobilenet.name)
    assert fetched == ["config.json", "model.safetensors"]
    with pytest.raises(UserError, match=r"its download broke off \(connection reset\)"):
        plan_search(dataset=photos, backbones=["some/broken"])
    listed.pop()
    with pytest.raises(UserError, match="no other form of weights is loaded"):
        plan_search(dataset=photos, backbones=["some/model"])


def test_cached_weights_without_their_preparation_are_completed(tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "model.safetensors").touch()
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: tmp_path)
    with pytest.raises(ValueError, match="hub cannot be reached"):
        find_folder("some/model", None)


def test_one_pass_gives_the_features_of_every_cut(mobilenet):
    backbone = read_backbone(str(mobilenet), None)
    images = torch.randn(2, 3, 64, 64)
    together = cut_encoder(backbone, [6, 9, 12], None, has_weights=True)(images)
    for depth, features in zip([6, 9, 12], together, strict=True):
        assert torch.equal(cut_encoder(backbone, [depth], None, has_weights=True)(images)[0], features)


def test_a_distilled_encoder_keeps_its_first_and_its_last_block():
    encoder = ChainEncoder(nn.Identity(), [nn.Linear(1, width) for width in range(1, 7)])
    encoder.thin_out(3)
    assert [block.out_features for block in encoder.blocks] == [1, 3, 6]


@pytest.mark.parametrize("channels", [2, 8, 48])
def test_every_pair_of_channels_is_multiplied_once(channels):
    maps = torch.rand(3, channels, 4, 5, dtype=torch.float64) + 1
    pairs = combinations_with_replacement(range(channels), 2)
    expected = torch.stack([(maps[:, first] * maps[:, second]).mean((1, 2)) for first, second in pairs], 1)
    products = mean_products(maps)
    torch.testing.assert_close(products[:, products[0] > 0].sort().values, expected.sort().values)


def test_finalists_are_the_best_cuts_with_their_twins_and_the_baseline(mobilenet):
    space = Pretrained().with_backbone(str(mobilenet), None, "images", None).for_task(TaskShape((3, 96, 96), 2), None)
    cuts = [{"backbone": str(mobilenet), "resolution": 96, "depth": depth} for depth in (9, 11, 6, 12)]
    ranking = [*map(space.canonical, cuts), space.arch(0), space.arch(1)]

    def chosen(validation_samples):
        finalists = map(space.params, space.finalists(ranking, 2, validation_samples))
        return [(each["depth"], each.get("tuning", each["backbone"])) for each in finalists]

    assert chosen(200) == [(9, "frozen"), (9, "tuned"), (11, "frozen"), (11, "tuned"), (12, "frozen"), (5, "convnet")]
    assert chosen(40) == [(9, "frozen"), (12, "frozen"), (5, "convnet")]


def test_each_cut_on_a_front_is_tuned(mobilenet):
    space = Pretrained().with_backbone(str(mobilenet), None, "images", None).for_task(TaskShape((3, 96, 96), 2), None)
    screened = []
    for depth, loss in ((11, 0.1), (12, 0.2), (9, 0.3), (6, 0.4)):
        arch = space.canonical({"backbone": str(mobilenet), "depth": depth})
        measures = {"head_loss": loss}
        screened.append(Trial(index=space.index(arch), arch=arch, status="ok", parameters=depth, measures=measures))

    def measure(stage, entrants):
        return [replace(trial, status=stage.status) for trial in entrants]

    stages = plan_stages(Strategy(screen="head-loss", front="parameters"), 1)
    problem = Problem(space, SimpleNamespace(validation=None))
    finalists = [space.params(trial.arch) for trial in run_stages(stages, screened, 1, measure, problem.finalists)]
    assert {each["depth"] for each in finalists if each["tuning"] == "tuned"} == {11, 9, 6}


def test_a_pretrained_model_of_the_users_is_moved_gently(tmp_path):
    inputs = torch.randn(200, 4)
    body = nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8))
    for each in body[1].parameters():
        nn.init.normal_(each, 1, 0.1)
    models = {"mine": lambda classes: nn.Sequential(body, nn.Linear(8, classes))}

    def moved(**flags):
        trained = train_model(
            "mine", models, (inputs, inputs[:, 0] > 0), epochs=5, out=tmp_path / str(len(flags)), **flags
        )
        return (trained.model.network[0][0].weight - body[0].weight).norm().item()

    assert moved() < moved(init="pytorch") / 10


@pytest.mark.slow
def test_mobilenet_with_its_real_weights_knows_a_palace(monkeypatch):
    if not Path(os.environ.get("GENE_NAS_TEST_HUB", os.devnull)).is_dir():
        pytest.skip("GENE_NAS_TEST_HUB names no cache with the weights")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", os.environ["GENE_NAS_TEST_HUB"])
    backbone = read_backbone(Pretrained.default_backbones["images"][0], None)
    weights = load_file(find_folder(backbone.name, backbone.revision)[0] / "model.safetensors")
    photo = (load_sample_image("china.jpg")[:, 100:527] / 255 - backbone.mean) / np.array(backbone.deviation)
    images = F.interpolate(torch.tensor(photo).float().permute(2, 0, 1)[None], 224, mode="bilinear", antialias=True)
    last = cut_encoder(backbone, [backbone.blocks], None, has_weights=True).block_outputs(images, None)[-1]
    hidden = F.hardswish(
        F.conv2d(last.mean((2, 3), keepdim=True), weights["conv_head.weight"], weights["conv_head.bias"])
    )
    logits = F.linear(hidden.flatten(1), weights["classifier.weight"], weights["classifier.bias"])
    assert 698 in logits.topk(3).indices  # the number of that class in ImageNet
