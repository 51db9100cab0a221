import io
import json
import zipfile

import pytest
import torch
from torch import nn

from gene_nas import load_model
from gene_nas.training.classifier import Classifier, Preprocessing
from gene_nas.training.export import ExportError, export
from search_spaces.family import Adapted
from tests.api.test_load import SAVED


class Head(nn.Linear):
    def __init__(self, then):
        super().__init__(4, 2)
        self.then = then

    def forward(self, x):
        return self.then(super().forward(x.view(len(x), -1)))


def own(then):
    steps = Preprocessing(input_shape=(1, 2, 2), network_size=(2, 2), mean=(9.0,) * 3, deviation=(50.0,) * 3)
    return Classifier(Adapted(Head(then), 1), steps, ["a", "b"]).eval()


@pytest.mark.parametrize("make", [lambda: load_model(SAVED / "cell.safetensors"), lambda: own(torch.squeeze)])
def test_an_export_gives_the_same_logits_at_any_batch_size(make):
    model, extra = make(), {"about.json": ""}
    images = torch.rand(7, *model.input_shape)
    expected, content = model(images), export(model, {"class_names": ["a", "b"]})
    program = torch.export.load(io.BytesIO(content), extra_files=extra)
    exported = program.module()
    for size in (1, 2, 7):
        torch.testing.assert_close(exported(images[:size]), expected[:size])
    assert json.loads(extra["about.json"]) == {"class_names": ["a", "b"]}
    with pytest.raises(RuntimeError, match="dtype"):  # bytes would be taken for fractions
        exported((255 * images).byte())
    archive = zipfile.ZipFile(io.BytesIO(content))
    assert not any(b"cgene_nas" in archive.read(name) for name in archive.namelist())  # how a pickle names a module


def test_a_model_that_branches_on_its_values_is_not_exported():
    with pytest.raises(ExportError):
        export(own(lambda logits: logits if logits.sum() > 0 else -logits), {})
