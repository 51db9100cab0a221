"""From a search among backbones to a model that predicts and exports without them."""

import json
import shutil

import numpy as np
import pytest
import torch

from gene_nas import (
    export_model,
    load_model,
    plan_training,
    predict,
    run_search,
    train_model,
    write_report,
)
from gene_nas.errors import UserError
from gene_nas.models.onnx_graph import open_session
from search_spaces.pretrained import space

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def few_validation_samples_will_do(monkeypatch):
    monkeypatch.setattr(space, "_FEWEST_VALIDATION_SAMPLES", 1)


def test_photos_with_the_users_own_backbone(photos, own_backbone, tmp_path):
    flags = {"backbones": [own_backbone], "resolution": 32, "steps": 2, "workers": 1, "out": tmp_path / "run"}
    result = run_search(dataset=photos, **flags)
    by_tuning = {trial.params.get("tuning", "from scratch"): trial for trial in result}
    assert not result.failures
    assert by_tuning.keys() == {"frozen", "tuned", "from scratch"}
    assert (by_tuning["frozen"].steps, by_tuning["tuned"].steps, by_tuning["from scratch"].steps) == (0, 2, 10)
    assert by_tuning["tuned"].gene is not None
    assert result.summary["baselines"]["frozen mine.py:net at 32 pixels"]["value"] == 1
    assert run_search(dataset=photos, **flags).summary == result.summary

    trained = train_model(result.path, out=tmp_path / "model")
    assert trained.result["accuracy"] == 100
    assert trained.result["baselines"]["frozen mine.py:net at 32 pixels"]["value"] == 1
    assert trained.model.interface.images.mean == (127.5,) * 3
    assert write_report([result.path, trained.path], tmp_path / "report.html")
    assert set(predict(trained.path, photos / "red", space=own_backbone).predictions) == {"red"}
    (tmp_path / "mine.py").unlink()
    assert set(predict(trained.path, photos / "red").predictions) == {"red"}
    images = torch.rand(3, 3, 32, 32)
    exported = export_model(trained.path, tmp_path / "model.onnx")
    (logits,) = open_session(exported.path.read_bytes()).run(None, {"input": images.numpy()})
    np.testing.assert_allclose(logits, trained.model(images).detach(), atol=1e-3)


def test_a_frozen_winner_is_trained_whatever_length_is_given(photos, own_backbone, tmp_path):
    frozen = {"backbone": own_backbone, "tuning": "frozen"}
    flags = {"backbones": [own_backbone], "resolution": 32, "workers": 1, "out": tmp_path / "run"}
    result = run_search(dataset=photos, cells=[frozen], **flags)
    plan = plan_training(result.path, epochs=2, out=tmp_path / "model")
    assert any("`epochs` cannot apply, since this model is frozen" in warning for warning in plan.warnings)
    assert plan.run().result["accuracy"] == 100


def test_a_trained_folder_needs_no_backbone(photos, mobilenet, tmp_path):
    folder = shutil.copytree(mobilenet, tmp_path / "backbone")
    choices = json.dumps({"backbone": str(folder), "resolution": 96, "depth": 6})
    with pytest.raises(UserError, match="`epochs` cannot apply, since this model is frozen"):
        plan_training(choices, "pretrained", photos, backbones=[folder], epochs=3)
    trained = train_model(choices, "pretrained", photos, backbones=[folder], out=tmp_path / "model")
    shutil.rmtree(folder)
    assert write_report(trained.path, tmp_path / "report.html")
    images = torch.rand(3, 3, 64, 64)
    assert torch.equal(load_model(trained.path)(images), trained.model(images))
    exported = export_model(trained.path, tmp_path / "model.onnx")
    (logits,) = open_session(exported.path.read_bytes()).run(None, {"input": images.numpy()})
    np.testing.assert_allclose(logits, trained.model(images).detach(), atol=1e-3)


def test_a_resnet_in_int8_is_tuned_and_exported_with_integers(photos, tmp_path):
    from transformers import ResNetConfig, ResNetModel

    folder = tmp_path / "backbone"
    config = ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], layer_type="basic")
    ResNetModel(config).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text("{}")
    choices = {"backbone": str(folder), "precision": "int8", "tuning": "tuned"}
    flags = {"backbones": [folder], "resolution": 32, "steps": 2, "workers": 1, "out": tmp_path / "run"}
    result = run_search(dataset=photos, cells=[choices], **flags)
    assert result.best.gene is not None
    trained = train_model(result.path, epochs=1, out=tmp_path / "model")
    assert (trained.result["accuracy"], trained.result["export_error"]) == (100, None)
    assert set(predict(trained.path, photos / "red").predictions) == {"red"}
    assert b"QuantizeLinear" in export_model(trained.path, tmp_path / "model.onnx").path.read_bytes()


def test_a_network_from_scratch_can_be_the_winner(photos, mobilenet, tmp_path):
    plan = plan_training({"backbone": "convnet", "width": 8}, "pretrained", photos, backbones=[mobilenet], out=tmp_path)
    assert plan.spec.recipe.epochs == 60
    trained = train_model(plan.spec.arch, "pretrained", photos, backbones=[mobilenet], epochs=1, out=tmp_path)
    assert len(predict(trained.path, photos / "red")) == 30


def test_text_is_searched_by_default(texts, bert, tmp_path):
    result = run_search(dataset=texts, target="kind", backbones=[bert], steps=3, workers=1, out=tmp_path / "run")
    assert not result.failures
    assert {trial.params["tuning"] for trial in result} >= {"frozen", "tuned"}
    assert result.best.assessment["value"] > 0.9


def test_a_distilled_int8_model_takes_raw_text_of_any_length(texts, bert, tmp_path):
    from tokenizers import Tokenizer

    folder = shutil.copytree(bert, tmp_path / "backbone")
    choices = json.dumps({"backbone": str(folder), "depth": 1, "precision": "int8", "tuning": "distilled"})
    trained = train_model(choices, "pretrained", texts, target="kind", backbones=[folder], out=tmp_path / "model")
    shutil.rmtree(folder)
    assert trained.result["export_error"] is None
    new = ["my saw drill", "the old red small apple is here plum pear", "a hammer " * 100]
    (tmp_path / "new.txt").write_text("\n".join(new))
    predicted = predict(trained.path, new)
    assert predicted.predictions == predict(trained, tmp_path / "new.txt").predictions == ["tool", "fruit", "tool"]
    with pytest.raises(UserError, match="is no file"):
        predict(trained, "mistyped.csv")

    exported = export_model(trained, tmp_path / "model.onnx")
    assert b"MatMulInteger" in exported.path.read_bytes()
    encodings = Tokenizer.from_file(str(exported.tokenizer)).encode_batch(new)
    inputs = {
        "input_ids": [each.ids for each in encodings],
        "attention_mask": [each.attention_mask for each in encodings],
    }
    (logits,) = open_session(exported.path.read_bytes()).run(None, inputs)
    np.testing.assert_allclose(torch.tensor(logits).softmax(1), predicted.probabilities, atol=0.02)
