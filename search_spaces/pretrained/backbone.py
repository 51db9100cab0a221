"""A backbone: what a checkpoint's files say of its network and of how its inputs are prepared."""

import importlib.util
import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from search_spaces.pretrained.files import EXTRA, WEIGHTS, find_folder
from search_spaces.protocol import UnavailableError

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)

_MOST_TOKENS = 256
_RESERVED_POSITIONS = 2  # RoBERTa numbers its tokens from 2
_GENERATORS = ("CausalLM", "LMHeadModel")


@dataclass(frozen=True, kw_only=True)
class Backbone:
    """All that builds a pretrained network but its weights, in plain values. A trained model stores it.

    Attributes:
        name: A name on the hub, a folder's absolute path, or `file.py:name`.
        revision: A commit on the hub, or else a digest of the weights.
        library: What builds the network from `config`.
        blocks: The number of parts after which the network can be cut off.
        mean: Of each channel, on a scale to 1.
        patch: The side of a vision transformer's patches, of which a resolution is a multiple.
        side: The only resolution that the network takes, if there is but one.
        tokenizer: For text, the content of a `tokenizer.json` that truncates and pads.
    """

    name: str
    revision: str
    library: Literal["timm", "transformers", "own"]
    config: dict[str, Any] = field(default_factory=dict, repr=False)
    blocks: int
    parameters: int
    mean: tuple[float, ...] = IMAGENET_MEAN
    deviation: tuple[float, ...] = IMAGENET_DEVIATION
    patch: int | None = None
    side: int | None = None
    tokenizer: str | None = field(default=None, repr=False)

    @property
    def pinned_name(self) -> str:
        """The name that finds these very weights again."""
        return f"{self.name}@{self.revision}"

    @property
    def takes_text(self) -> bool:
        return self.tokenizer is not None

    @property
    def gains_from_int8(self) -> bool:
        """Whether it is a transformer or a ResNet. MobileNet's narrow layers are slower in int8."""
        kind = self.config.get("model_type") or self.config.get("architecture", "")
        is_resnet = kind.startswith("resnet") and self.blocks > 1  # one that timm builds may be laid out otherwise
        return self.takes_text or self.patch is not None or is_resnet


def read_backbone(name: str, revision: str | None) -> Backbone:
    """Describe a checkpoint on the hub or in a folder. Raises `UnavailableError` if it cannot serve."""
    folder, revision = find_folder(name, revision)
    config = _read_json(folder / "config.json")
    describe = _of_timm if "pretrained_cfg" in config else _of_transformers
    fields = describe(folder, config)
    return Backbone(name=name, revision=revision, config=config, parameters=_count_weights(folder), **fields)


def _read_json(file: Path) -> dict[str, Any]:
    try:
        return {**json.loads(file.read_bytes())}
    except (OSError, ValueError, TypeError) as error:
        raise UnavailableError(f"{file} cannot be read ({error})") from error


def _count_weights(folder: Path) -> int:
    from safetensors import safe_open

    with safe_open(folder / WEIGHTS, "numpy") as file:
        return sum(math.prod(file.get_slice(name).get_shape()) for name in file.keys())  # noqa: SIM118


def _of_timm(folder: Path, config: dict[str, Any]) -> dict[str, Any]:
    from search_spaces.pretrained.encoders import count_timm_blocks

    preparation = config["pretrained_cfg"]
    return {
        "library": "timm",
        "blocks": count_timm_blocks(config["architecture"]),
        "mean": tuple(preparation["mean"]),
        "deviation": tuple(preparation["std"]),
        "side": preparation["input_size"][-1] if preparation.get("fixed_input_size") else None,
    }


def _of_transformers(folder: Path, config: dict[str, Any]) -> dict[str, Any]:
    if not importlib.util.find_spec("transformers"):
        raise UnavailableError(EXTRA)
    blocks = len(config.get("depths", ())) or config.get("num_hidden_layers") or config.get("n_layers")
    generates = config.get("is_encoder_decoder") or any(
        each in str(config.get("architectures")) for each in _GENERATORS
    )
    if generates or not blocks or not {"vocab_size", "num_channels"} & config.keys():
        raise UnavailableError(f"its model, of the type {config.get('model_type')}, is no encoder of images or of text")
    fields = {"library": "transformers", "blocks": blocks}
    if "vocab_size" in config:
        return fields | {"tokenizer": _tokenizer(folder, config)}
    preparation = _read_json(folder / "preprocessor_config.json")
    return fields | {
        "mean": tuple(preparation.get("image_mean", IMAGENET_MEAN)),
        "deviation": tuple(preparation.get("image_std", IMAGENET_DEVIATION)),
        "patch": None if "depths" in config else config.get("patch_size"),
    }


def _tokenizer(folder: Path, config: dict[str, Any]) -> str:
    """Return the checkpoint's tokenizer, set to cut off a long text and to pad a batch to its longest."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_str(json.dumps(_read_json(folder / "tokenizer.json")))
    positions = config.get("max_position_embeddings", math.inf) - _RESERVED_POSITIONS
    padding = config.get("pad_token_id") or 0
    tokenizer.enable_truncation(min(_MOST_TOKENS, positions))
    tokenizer.enable_padding(pad_id=padding, pad_token=tokenizer.id_to_token(padding))
    return tokenizer.to_str()
