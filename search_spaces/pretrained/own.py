"""A user's own trained module as a backbone for images."""

import hashlib
from typing import Any

import torch
from torch import nn

from search_spaces.copying import copied
from search_spaces.pretrained.backbone import IMAGENET_DEVIATION, IMAGENET_MEAN, Backbone
from search_spaces.pretrained.encoders import ChainEncoder
from search_spaces.pretrained.files import require_revision


def describe_module(name: str, module: Any, revision: str | None) -> Backbone:
    """Describe a module, with the preparation in its attributes `mean`, `std` and `resolution` if it has them."""
    digest = hashlib.sha256()
    for tensor in module.state_dict().values():
        digest.update(tensor.cpu().flatten().contiguous().view(torch.uint8).numpy())
    return Backbone(
        name=name,
        revision=require_revision(digest.hexdigest(), revision),
        library="own",
        blocks=len(module_encoder(module).blocks),
        parameters=sum(parameter.numel() for parameter in module.parameters()),
        mean=_of_channels(getattr(module, "mean", IMAGENET_MEAN)),
        deviation=_of_channels(getattr(module, "std", IMAGENET_DEVIATION)),
        side=getattr(module, "resolution", None),
    )


def _of_channels(values: Any) -> tuple[float, ...]:
    return tuple(torch.as_tensor(values, dtype=torch.float64).flatten().expand(3).tolist())


@torch.no_grad()
def sample_features(encoder: nn.Module, resolution: int) -> list[float]:
    """Return the sum of an encoder's features at each depth, for one fixed image."""
    image = torch.randn(1, 3, resolution, resolution, generator=torch.Generator().manual_seed(0))
    return [features.sum().item() for features in encoder(image)]


def module_encoder(module: nn.Module) -> ChainEncoder:
    """Return a copy of a module without its classifier, which is its last layer with weights if that is linear.

    A plain `nn.Sequential` can be cut before each of its children that has a kernel or a matrix.
    """
    module = copied(module).cpu()
    weighted = [name for name, layer in module.named_modules() if list(layer.parameters(recurse=False))]
    if weighted and isinstance(module.get_submodule(weighted[-1]), nn.Linear):
        module.set_submodule(weighted[-1], nn.Identity())
    if type(module) is not nn.Sequential:
        return ChainEncoder(nn.Identity(), [module])
    stem = nn.Sequential()
    blocks: list[nn.Sequential] = []
    for child in module:
        if any(parameter.ndim > 1 for parameter in child.parameters()):
            blocks.append(nn.Sequential())
        (blocks[-1] if blocks else stem).append(child)
    return ChainEncoder(stem, blocks)
