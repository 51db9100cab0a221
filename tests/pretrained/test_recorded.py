"""A user's encoder, stored as a list of operations."""

import json

import pytest
import torch
from torch import nn

from search_spaces import UnavailableError
from search_spaces.pretrained.own import module_encoder
from search_spaces.pretrained.recorded import RecordedEncoder, record


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 4, 4), nn.BatchNorm2d(8), nn.Hardswish(inplace=True))
        self.attention = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
        self.register_buffer("shift", torch.randn(8), persistent=False)
        self.scale = torch.randn(8)
        self.classifier = nn.Linear(8, 5)

    def forward(self, images):
        tokens = self.stem(images.float()).reshape(images.shape[0], 8, -1).transpose(1, 2)
        return self.classifier(self.attention(tokens * self.scale + self.shift)[:, 1:].mean(1))


def encoder_of(module):
    encoder = module_encoder(module)
    encoder.cut([1])
    return encoder.eval()


@pytest.mark.slow
def test_the_operations_give_the_modules_features_at_any_batch_size():
    encoder = encoder_of(Mixed())
    rebuilt = RecordedEncoder(json.loads(json.dumps(record(encoder, 16))))
    rebuilt.load_state_dict(encoder.state_dict())
    for count in (1, 5):
        images = torch.randn(count, 3, 16, 16)
        torch.testing.assert_close(rebuilt(images), encoder(images))


@pytest.mark.slow
def test_a_module_that_branches_on_its_values_has_no_recording():
    module = Mixed()
    module.register_forward_hook(lambda _, __, outputs: outputs if outputs.sum() > 0 else -outputs)
    assert record(encoder_of(module), 16) is None


@pytest.mark.parametrize("name", ["aten.from_file.default", "aten.save.default", "aten._print.default"])
def test_a_file_cannot_ask_for_more_than_arithmetic(name, tmp_path):
    steps = [["result", "call_function", name, [str(tmp_path / "file")], {}]]
    with pytest.raises(UnavailableError, match="makes no tensor from a tensor"):
        RecordedEncoder({"state": {}, "constants": {}, "steps": steps})(torch.zeros(1))
