"""Encoders: a backbone's network up to some block, and the features that a head reads there."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from search_spaces.pretrained.backbone import Backbone
from search_spaces.pretrained.files import WEIGHTS
from search_spaces.pretrained.timm_networks import NETWORKS, stem_and_blocks
from search_spaces.protocol import UnavailableError

_POOLED_STAGES = 4
_MOST_NARROW_CHANNELS = 256
_MULTIPLIED_CHANNELS = (96, 48)  # at most, of the last narrow map and of the one before it
_ROOT_OFFSET = 0.01  # keeps the root's slope finite


class Encoder(nn.Module):
    """A network that gives one row of features for each sample, at each of several depths.

    Attributes:
        depths: Numbers of blocks, in rising order. Nothing beyond the last is kept.
    """

    def __init__(self) -> None:
        super().__init__()
        self.depths: tuple[int, ...] = ()

    @property
    def blocks(self) -> Any:
        """The list of the network's blocks."""
        raise NotImplementedError

    def block_outputs(self, inputs: Tensor, mask: Tensor | None) -> list[Tensor]:
        raise NotImplementedError

    def cut(self, depths: Sequence[int]) -> None:
        """Give features at these depths, and drop the blocks beyond them."""
        self.depths = tuple(depths)
        del self.blocks[max(depths) :]

    def thin_out(self, depth: int) -> None:
        """Keep so many blocks, evenly spread from the first to the last. All must take and give one shape."""
        kept = torch.linspace(0, len(self.blocks) - 1, depth).round()
        for place in reversed(range(len(self.blocks))):
            if place not in kept:
                del self.blocks[place]
        self.depths = (depth,)

    def forward(self, inputs: Tensor, mask: Tensor | None = None) -> list[Tensor]:
        """Take images, or tokens with the mask that is 0 where they are padding."""
        if mask is None:
            inputs = inputs.contiguous(memory_format=torch.channels_last)
        outputs = self.block_outputs(inputs, mask)
        return [_pooled(outputs[:depth], mask) for depth in self.depths]


def _pooled(outputs: list[Tensor], mask: Tensor | None) -> Tensor:
    last = outputs[-1]
    if last.ndim == 2:
        return last
    if last.ndim == 4:
        return _pooled_maps(outputs)
    if mask is not None:
        weights = mask[..., None].to(last.dtype)
        return (last * weights).sum(1) / weights.sum(1)
    return torch.cat([_pooled_patches(tokens) for tokens in outputs[-_POOLED_STAGES:]], 1)


def _pooled_patches(tokens: Tensor) -> Tensor:
    """Return a vision transformer's class token and its mean patch."""
    tokens = F.layer_norm(tokens, [int(tokens.shape[-1])])  # the network's own last norm fits only its last block
    return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)


def _pooled_maps(outputs: list[Tensor]) -> Tensor:
    """Return the channels' means in the last few stages, and more about the last maps that are narrow.

    A narrow map's means say little. Its quarters say where things are, and its channels' products which occur together.
    """
    stages = list({int(each.shape[1]): each for each in outputs}.values())[-_POOLED_STAGES:]
    features = [F.adaptive_avg_pool2d(each, 1).flatten(1) for each in stages]
    narrow = [each for each in stages[-3:] if int(each.shape[1]) <= _MOST_NARROW_CHANNELS]
    if narrow:
        sides = [int(side) for side in narrow[-1].shape[2:]]
        halves = [max(side // 2, 1) for side in sides]
        features.append(F.avg_pool2d(narrow[-1], [(side + 1) // 2 for side in sides], halves).flatten(1))
    for maps, channels in zip(reversed(narrow), _MULTIPLIED_CHANNELS, strict=False):
        products = mean_products(maps[:, :channels])
        features.append(products / (products.abs() + _ROOT_OFFSET).sqrt())  # a signed root, on the scale of the means
    return torch.cat(features, 1)


def mean_products(maps: Tensor) -> Tensor:
    """Return the mean product of each pair of channels, which is known as bilinear pooling.

    >>> mean_products(torch.tensor([2.0, 3.0, 5.0, 7.0]).reshape(1, 4, 1, 1)).int().tolist()
    [[4, 6, 10, 9, 15, 21, 25, 35, 14, 49, 0, 0]]
    """
    channels, height, width = (int(size) for size in maps.shape[1:])
    rows = maps.reshape(-1, channels, height * width)
    products = (rows @ rows.transpose(1, 2)).flatten(1)
    # In rows that are one longer, each begins at the diagonal, and their first halves hold every pair once.
    from_diagonal = F.pad(products, (0, channels)).reshape(-1, channels, channels + 1)
    return from_diagonal[:, :, : channels // 2 + 1].flatten(1) / (height * width)


class ChainEncoder(Encoder):
    """A stem, and blocks that each take the output of the one before."""

    def __init__(self, stem: nn.Module, blocks: Sequence[nn.Module]) -> None:
        super().__init__()
        self.stem = stem
        self.chain = nn.ModuleList(blocks)

    @property
    def blocks(self) -> nn.ModuleList:
        return self.chain

    def block_outputs(self, inputs: Tensor, mask: Tensor | None) -> list[Tensor]:
        outputs = [self.stem(inputs)]
        for block in self.chain:
            outputs.append(block(outputs[-1]))
        return outputs[1:]


class _TransformersEncoder(Encoder):
    """A model of the library transformers, whose blocks are watched while it runs."""

    def __init__(self, model: Any, blocks: int) -> None:
        super().__init__()
        self.model = model
        lists = [
            name for name, each in model.named_modules() if isinstance(each, nn.ModuleList) and len(each) == blocks
        ]
        if not lists:
            raise UnavailableError(f"its {blocks} blocks are in no list, so it cannot be cut")
        self._list_name = lists[0]
        resizes = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self._options = {"interpolate_pos_encoding": True} if resizes else {}
        for name in ("pooler", "layernorm"):  # they follow the last block, and fit no other
            if isinstance(getattr(model, name, None), nn.Module):
                setattr(model, name, nn.Identity())
        for layer in model.modules():
            if hasattr(layer, "interpolate_pos_encoding"):
                layer.interpolate_pos_encoding = partial(_recorded_as_constant, layer.interpolate_pos_encoding)

    @property
    def blocks(self) -> nn.ModuleList:
        return self.model.get_submodule(self._list_name)

    def block_outputs(self, inputs: Tensor, mask: Tensor | None) -> list[Tensor]:
        outputs: list[Tensor] = []

        def keep(block: nn.Module, inputs: Any, output: Any) -> None:
            outputs.append(output[0] if isinstance(output, tuple) else output)

        with ExitStack() as stack:
            for block in self.blocks:
                stack.enter_context(block.register_forward_hook(keep))
            self.model(inputs, **self._options if mask is None else {"attention_mask": mask})
        return outputs


def _recorded_as_constant(function: Callable[..., Tensor], *arguments: Any) -> Tensor:
    """Keep a vision transformer's resizing of its positions out of an export, where it can take half the time."""
    result = function(*arguments)
    return torch.from_numpy(result.detach().numpy()) if torch.jit.is_tracing() else result


def build_encoder(backbone: Backbone, folder: Path | None) -> Encoder:
    """Build a backbone's whole network, with the weights in `folder`. Without one, they are random."""
    if backbone.library == "transformers":
        return _TransformersEncoder(_transformers_model(backbone, folder), backbone.blocks)
    architecture = backbone.config["architecture"]
    network = NETWORKS[architecture]() if architecture in NETWORKS else _timm_model(architecture)
    if folder:
        _require_all(network.load_state_dict(load_file(folder / WEIGHTS), strict=False).missing_keys)
    if architecture in NETWORKS:
        return ChainEncoder(*stem_and_blocks(network))
    return ChainEncoder(nn.Identity(), [network])


def count_timm_blocks(architecture: str) -> int:
    """Return the number of blocks of one of timm's architectures. One that timm itself must build is not cut."""
    if architecture not in NETWORKS:
        return 1
    with torch.device("meta"):
        return len(stem_and_blocks(NETWORKS[architecture]())[1])


def _timm_model(architecture: str) -> Any:
    try:
        import timm
    except (ImportError, RuntimeError) as error:  # the second is that of a torchvision for another build of torch
        raise UnavailableError(
            f"its architecture, {architecture}, needs timm, which cannot be imported ({error}). "
            f"These do without it: {', '.join(NETWORKS)}"
        ) from error
    return timm.create_model(architecture, num_classes=0)


def _transformers_model(backbone: Backbone, folder: Path | None) -> nn.Module:
    """Build one of the library's own classes. Code that a checkpoint names is never run."""
    from transformers import CONFIG_MAPPING, AutoModel
    from transformers.utils import logging

    kind = backbone.config.get("model_type", "")
    if kind not in CONFIG_MAPPING:
        raise UnavailableError(f"transformers has no model of the type {kind!r}, and no code from a hub is run")
    config = CONFIG_MAPPING[kind].from_dict({key: each for key, each in backbone.config.items() if key != "auto_map"})
    options: dict[str, Any] = {"attn_implementation": "eager", "dtype": torch.float32, "trust_remote_code": False}
    if folder is None:
        return AutoModel.from_config(config, **options)
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # it would list the weights of the classifier, which is left out on purpose
    logging.disable_progress_bar()
    try:
        model, report = AutoModel.from_pretrained(
            folder, config=config, use_safetensors=True, output_loading_info=True, **options
        )
    finally:
        logging.set_verbosity(verbosity)
    _require_all([name for name in report["missing_keys"] if not name.startswith("pooler.")])
    return model


def _require_all(missing: Sequence[str]) -> None:
    if lacking := sorted(name for name in missing if not name.endswith("num_batches_tracked")):
        raise UnavailableError(f"its weights do not fit its config.json: they lack {lacking[0]}")
