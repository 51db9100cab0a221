"""The files in `saved/` are of format version 1, and must load for ever: never write them again."""

import hashlib
import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import save_file
from torch import nn

from gene_nas import load_model
from search_spaces import NatsSize, NetworkShape

SAVED = Path(__file__).with_name("saved")
MODELS = {"linear": lambda classes: nn.Sequential(nn.Flatten(), nn.Linear(12, classes))}


def images(*shape):
    return torch.from_numpy(np.random.RandomState(0).randint(0, 256, shape).astype(np.uint8))


def altered(tmp_path, **fields):
    with safe_open(SAVED / "cell.safetensors", "pt") as file:
        description, tensors = json.loads(file.metadata()["gene_nas"]), {k: file.get_tensor(k) for k in file.keys()}  # noqa: SIM118
    save_file(tensors, tmp_path / "model.safetensors", {"gene_nas": json.dumps(description | fields)})
    return tmp_path


def test_the_first_format_gives_its_outputs(device):
    before = torch.get_rng_state()
    cell, own = load_model(SAVED / "cell.safetensors"), load_model(str(SAVED / "own.safetensors"), MODELS)
    assert torch.equal(torch.get_rng_state(), before)
    assert (cell.class_names, cell.input_shape, cell.training) == (["cat", "dog"], (3, 8, 8), False)
    with torch.backends.cudnn.flags(allow_tf32=False):
        found = cell.to(device)(images(2, 3, 8, 8).to(device)), own.to(device)(images(2, 1, 4, 3).to(device))
    assert found[0].flatten().tolist() == pytest.approx([-0.24046, 0.41162, -0.17527, 0.44202], abs=1e-4)
    assert found[1].flatten().tolist() == pytest.approx([-0.07963, -2.44546, -0.80908, -0.62971], abs=1e-4)


def test_the_size_space_keeps_the_names_of_its_saved_tensors():
    names = " ".join(sorted(NatsSize().build("8:8:40:32:40", NetworkShape()).state_dict()))
    assert hashlib.sha256(names.encode()).hexdigest()[:12] == "d32b84b7fadf"


def test_any_usual_form_of_an_image_is_taken():
    model, large = load_model(SAVED / "own.safetensors", MODELS), images(1, 1, 40, 50)
    torch.testing.assert_close(model(large / 255), model(large))
    torch.testing.assert_close(model(large.expand(1, 3, 40, 50)), model(large))
    as_in_training = np.array(Image.fromarray(large[0, 0].numpy()).resize((3, 4), Image.Resampling.BILINEAR))
    torch.testing.assert_close(model(torch.from_numpy(as_in_training)[None, None]), model(large), atol=0.02, rtol=0)
    with pytest.raises(ValueError, match=r"expected images of shape .* not \(1, 40, 50, 1\)"):
        model(large.permute(0, 2, 3, 1))


@pytest.mark.parametrize("name", ["planted", "planted.py", "planted:MODELS"])
def test_code_that_the_file_names_is_not_run(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Path("planted.py").write_text("open('written', 'w').close()")
    with pytest.raises(ValueError, match="of your own space"):
        load_model(altered(tmp_path, space=name))
    assert not Path("written").exists()
    assert "planted" not in sys.modules


def test_a_file_that_cannot_be_loaded_says_why(tmp_path):
    with pytest.raises(ValueError, match=r"model\.safetensors does not exist"):
        load_model(tmp_path)
    with pytest.raises(ValueError, match=r"format version 99.*upgrade"):
        load_model(altered(tmp_path, format_version=99))
    with pytest.raises(ValueError, match=r"does not build the network 'linear'"):
        load_model(SAVED / "own.safetensors", {"linear": lambda n: nn.Sequential(MODELS["linear"](n))})
    file = tmp_path / "model.safetensors"
    for damage in (
        lambda: file.write_bytes(file.read_bytes()[:-5]),
        lambda: torch.save(nn.Linear(1, 1), file),
        lambda: save_file({"weight": torch.zeros(1)}, file),
    ):
        damage()
        with pytest.raises(ValueError, match="is not a whole model"):
            load_model(file)
