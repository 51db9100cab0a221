"""Tiny backbones with random weights, and data that their features can tell apart."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from search_spaces.pretrained.timm_networks import NETWORKS

WORDS = {"fruit": ["apple", "pear", "plum"], "tool": ["saw", "drill", "hammer"]}
FILLERS = ["the", "a", "my", "old", "new", "is", "here", "there", "red", "small"]
OWN_BACKBONE = """
import torch
from torch import nn

def net():
    torch.manual_seed(1)
    layers = [nn.Conv2d(3, 6, 3, 2), nn.ReLU(), nn.Conv2d(6, 12, 3, 2), nn.ReLU()]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(12, 1000))
    model.mean, model.std = 0.5, 0.25
    return model
"""


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Noise of 64 pixels, of which half is a little redder."""
    root = tmp_path_factory.mktemp("photos")
    random = np.random.RandomState(0)
    for name, tint in (("grey", 0), ("red", 60)):
        (root / name).mkdir()
        for number in range(30):
            pixels = random.randint(0, 190, (64, 64, 3)) + np.array([tint, 0, 0])
            Image.fromarray(pixels.astype(np.uint8)).save(root / name / f"{number}.png")
    return root


@pytest.fixture
def own_backbone(tmp_path):
    (tmp_path / "mine.py").write_text(OWN_BACKBONE)
    return f"{tmp_path / 'mine.py'}:net"


@pytest.fixture(scope="session")
def mobilenet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mobilenet")
    save_file(NETWORKS["mobilenetv3_small_100"]().state_dict(), folder / "model.safetensors")
    preparation = {"mean": [0.5, 0.4, 0.3], "std": [0.2, 0.2, 0.2]}
    config = {"architecture": "mobilenetv3_small_100", "pretrained_cfg": preparation}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.fixture(scope="session")
def texts():
    random = np.random.RandomState(0)
    kinds = random.choice(list(WORDS), 200)
    rows = [[*random.choice(FILLERS, random.randint(3, 8)), *random.choice(WORDS[kind], 2)] for kind in kinds]
    return pd.DataFrame({"id": range(200), "message": [" ".join(row) for row in rows], "kind": kinds})


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import BertConfig, BertModel

    folder = tmp_path_factory.mktemp("bert")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *FILLERS, *WORDS["fruit"], *WORDS["tool"]]
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.save(str(folder / "tokenizer.json"))
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    BertModel(BertConfig(vocab_size=len(words), max_position_embeddings=40, **sizes)).save_pretrained(folder)
    return folder
