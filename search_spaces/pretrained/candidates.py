"""The candidates of the space `pretrained`: the cuts of each backbone, and a few small networks from scratch."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import product
from typing import Any

from search_spaces.pretrained.backbone import Backbone

FROM_SCRATCH = "convnet"
FROZEN, TUNED, DISTILLED = TUNINGS = ("frozen", "tuned", "distilled")
FLOAT32, INT8 = "float32", "int8"

_RESOLUTIONS = (64, 96, 112, 128, 144, 160, 192, 224)
_TRANSFORMER_RESOLUTIONS = (112, 168)
_FULL_RESOLUTION = 224  # a vision transformer takes long at this one, and tries it only on photos that large
_IMAGE_DEPTHS = (0.5, 0.82, 0.92, 1)  # as shares of the blocks: 0.82 is just inside MobileNet's last stage
_TEXT_DEPTHS = 6


@dataclass(frozen=True, kw_only=True)
class Cut:
    """A backbone that is cut off after `depth` blocks, and how it is run and trained. Text has no resolution."""

    backbone: str
    resolution: int | None = None
    depth: int
    precision: str = FLOAT32
    tuning: str = FROZEN

    @property
    def arch(self) -> str:
        return spelled({name: value for name, value in asdict(self).items() if value is not None})


def spelled(choices: dict[str, Any]) -> str:
    return json.dumps(choices, ensure_ascii=False)


def depths_of(backbone: Backbone) -> list[int]:
    """Return the depths at which a backbone is cut off, in rising order."""
    if backbone.takes_text:
        depths = [backbone.blocks * part // _TEXT_DEPTHS for part in range(1, _TEXT_DEPTHS + 1)]
    else:
        depths = [int(backbone.blocks * share) for share in _IMAGE_DEPTHS]
    return sorted({max(depth, 1) for depth in depths})


def resolutions_of(backbone: Backbone, photo_side: int, given: int | None) -> list[int | None]:
    """Return the resolutions at which a backbone sees photos that are held at `photo_side`, in rising order."""
    if backbone.takes_text or backbone.side:
        return [backbone.side]
    sides = [*_TRANSFORMER_RESOLUTIONS] if backbone.patch else [*_RESOLUTIONS]
    if backbone.patch and photo_side >= _FULL_RESOLUTION:
        sides.append(_FULL_RESOLUTION)
    if given:
        sides = [given]
    patch = backbone.patch or 1
    return [*sorted({patch * max(side // patch, 1) for side in sides})]


def cuts_of(backbone: Backbone, photo_side: int, resolution: int | None) -> Iterator[Cut]:
    """Yield a backbone's candidates."""
    precisions = (FLOAT32, INT8) if backbone.gains_from_int8 else (FLOAT32,)
    sides = resolutions_of(backbone, photo_side, resolution)
    for tuning, precision, depth, side in product(TUNINGS, precisions, depths_of(backbone)[::-1], sides):
        yield Cut(backbone=backbone.name, resolution=side, depth=depth, precision=precision, tuning=tuning)


def _convnet(width: int, depth: int, downsampling: str) -> str:
    choices = {"backbone": FROM_SCRATCH, "width": width, "growth": 1.5, "depth": depth, "kernel": 3}
    if depth > 3:
        choices["block"] = "residual"
    return spelled(choices | {"downsampling": downsampling, "lr": 0.01})


# No screen can rank these, so the first that are within the limits go on.
CONVNETS = (
    *(_convnet(width, 5, "max") for width in (32, 48, 16)),
    *(_convnet(width, 3, "max") for width in (32, 16, 8)),
    *(_convnet(width, 3, "stride") for width in (32, 16, 8)),
)
