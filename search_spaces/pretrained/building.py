"""Building the networks of backbones. Each process reads a backbone's weights once, and hands out copies."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from search_spaces.copying import copied
from search_spaces.pretrained.backbone import Backbone
from search_spaces.pretrained.encoders import Encoder, build_encoder
from search_spaces.pretrained.files import find_folder
from search_spaces.pretrained.int8 import calibrate, use_int8
from search_spaces.pretrained.network import ImageNetwork, TextNetwork
from search_spaces.pretrained.own import module_encoder

_MOST_KEPT = 3

_kept: dict[str, Encoder] = {}


def cut_encoder(backbone: Backbone, depths: Sequence[int], module: nn.Module | None, has_weights: bool) -> Encoder:
    """Return a new encoder in evaluation mode. `module` is the user's, if the backbone is that."""
    if module is not None:
        encoder: Encoder = module_encoder(module)
    elif has_weights:
        encoder = copied(_whole_encoder(backbone))  # type: ignore[assignment]
    else:
        encoder = build_encoder(backbone, None)
    encoder.cut(depths)
    return encoder.eval()


def _whole_encoder(backbone: Backbone) -> Encoder:
    if backbone.pinned_name not in _kept:
        if len(_kept) == _MOST_KEPT:
            del _kept[next(iter(_kept))]
        folder, _ = find_folder(backbone.name, backbone.revision)
        with torch.random.fork_rng([]):  # so that later draws do not depend on what this process has built before
            _kept[backbone.pinned_name] = build_encoder(backbone, folder)
    return _kept[backbone.pinned_name]


def with_head(encoder: Encoder, resolution: int | None, outputs: int, is_int8: bool) -> ImageNetwork:
    """Return the encoder with a new head. Text has no resolution."""
    inputs = _made_up_inputs(resolution)
    if is_int8:
        use_int8(encoder.blocks)
        calibrate(encoder, *inputs)  # an export is checked on noise
    with torch.no_grad():
        (features,) = encoder(*inputs)
    kind = ImageNetwork if resolution else TextNetwork
    return kind(encoder, features.shape[1], outputs)


def _made_up_inputs(resolution: int | None) -> tuple[Tensor, ...]:
    if resolution:
        return (torch.randn(1, 3, resolution, resolution, generator=torch.Generator().manual_seed(0)),)
    tokens = torch.ones(1, 2, dtype=torch.long)
    return tokens, tokens
