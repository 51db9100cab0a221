"""The space `pretrained`, as the engine sees it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from pathlib import PurePath
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from search_spaces.choices import ChoiceSpace
from search_spaces.convnet import convnet
from search_spaces.pretrained.backbone import Backbone, read_backbone
from search_spaces.pretrained.candidates import (
    CONVNETS,
    DISTILLED,
    FLOAT32,
    FROM_SCRATCH,
    FROZEN,
    INT8,
    TUNED,
    Cut,
    cuts_of,
    depths_of,
    resolutions_of,
    spelled,
)
from search_spaces.protocol import (
    ArchitectureError,
    InputNeeds,
    InputPreparation,
    NetworkShape,
    Rung,
    TaskShape,
    Transfer,
    UnavailableError,
)
from search_spaces.space import ListedSpace

if TYPE_CHECKING:
    from numpy.random import RandomState
    from torch import nn

    from search_spaces.space import Built

_HEAVY = 15_000_000  # parameters, beyond which a backbone for images is tuned only briefly, and only as the best
_HEAVY_LENGTH = 0.25
_FEWEST_VALIDATION_SAMPLES = 100  # with fewer, a choice among close finalists would be a coin's
_CONVNET_SIDE = 64
_CONVNET_LENGTH = 5
_CONVNETS_ON_PHOTOS = 1
_RESOLUTION_BAND = 48  # pixels
_FEATURES_REVISION = 2  # of how encoders pool, so that no cache gives those of another release


@dataclass(frozen=True, eq=False)
class Pretrained(ListedSpace):
    """Backbones, each at several resolutions, depths and precisions, beside a few networks of `convnet`.

    A candidate's string is its choices, as JSON. The pool holds frozen candidates. Their tuned and distilled twins
    join those that pass the screen, so each is kept only if it does better on the validation samples.

    Attributes:
        opened: The backbones, by name.
        modules: Those of them that are the user's own.
        resolution: The one resolution to try, if the user gave one.
        has_weights: Without them, networks are built for a trained model's file to fill.
        recording: The operations of that model's encoder, which stand in for the user's own module.
    """

    opened: Mapping[str, Backbone] = field(default_factory=dict)
    modules: Mapping[str, nn.Module] = field(default_factory=dict)
    task: TaskShape = TaskShape((), 0)  # noqa: RUF009
    resolution: int | None = None
    has_weights: bool = True
    recording: Mapping[str, Any] | None = None

    input_needs = InputNeeds("images", longest_side=224, most_bytes=600_000_000, reads_text=True)
    full_epochs = None
    screen = "head-loss"
    fine_tunes = True
    fallback = FROM_SCRATCH
    default_backbones = MappingProxyType(
        {
            "images": (
                "timm/mobilenetv3_small_100.lamb_in1k",
                "timm/mobilenetv3_large_100.ra_in1k",
                "facebook/dinov2-small",
            ),
            "text": ("sentence-transformers/all-MiniLM-L6-v2",),
        }
    )

    @property
    def backbones(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(backbone.pinned_name for backbone in self.opened.values())

    @property
    def default_finalists(self) -> int:  # type: ignore[override]
        return 2 if self.task.input_shape else 1

    def with_backbone(self, name: str, revision: str | None, kind: str, module: nn.Module | None) -> Pretrained:
        if module is None:
            backbone = read_backbone(name, revision)
        else:
            from search_spaces.pretrained.own import describe_module

            backbone = describe_module(name, module, revision)
        if backbone.takes_text != (kind == "text"):
            raise UnavailableError(f"it takes {'text' if backbone.takes_text else 'images'}, and the data is {kind}")
        modules = self.modules if module is None else {**self.modules, name: module}
        return replace(self, opened={**self.opened, name: backbone}, modules=modules)

    def for_task(self, task: TaskShape, resolution: int | None) -> Pretrained:
        return replace(self, task=task, resolution=resolution)

    @cached_property
    def _indices(self) -> dict[str, int]:
        """Number the candidates. The first with some choices has the defaults of the others."""
        cuts = [cut for each in self.opened.values() for cut in cuts_of(each, self._photo_side, self.resolution)]
        cuts.sort(key=lambda cut: (cut.tuning != FROZEN, cut.precision, not self._is_uncut(cut)))
        convnets = CONVNETS if self.task.input_shape else ()
        return {arch: index for index, arch in enumerate([*convnets, *(cut.arch for cut in cuts)])}

    @property
    def _photo_side(self) -> int:
        return min(self.task.input_shape[1:], default=0)

    @property
    def count(self) -> int | None:  # type: ignore[override]
        return len(self._indices) if self.task.outputs else None

    def arch(self, index: int) -> str:
        if not 0 <= index < len(self._indices):
            raise ArchitectureError(f"index {index} is out of range: there are {len(self._indices)} candidates")
        return list(self._indices)[index]

    def index(self, arch: str) -> int:
        if arch not in self._indices:
            arch = self._spelling(self.params(arch))
        return self._indices[arch]

    def _spelling(self, choices: Mapping[str, Any]) -> str:
        """Return the string of the first candidate with these choices. One that is left out has its default."""
        for arch in self._indices:
            if "backbone" in choices and choices.items() <= self.params(arch).items():
                return arch
        raise ArchitectureError(
            f"no candidate has the choices {spelled(dict(choices))}: one is {self.arch(len(self) - 1)}"
        )

    def canonical(self, arch: Any) -> str:
        return self._spelling(arch) if isinstance(arch, Mapping) else super().canonical(arch)

    def params(self, arch: str) -> dict[str, Any]:
        return ChoiceSpace(convnet, self.task).params(arch)

    def _cut(self, arch: str) -> Cut | None:
        """Return a candidate's cut, or None if it is trained from scratch."""
        choices = self.params(arch)
        return None if choices["backbone"] == FROM_SCRATCH else Cut(**choices)

    def _is_uncut(self, cut: Cut) -> bool:
        return cut.depth == self.opened[cut.backbone].blocks

    def _is_heavy(self, cut: Cut) -> bool:
        return cut.resolution is not None and self.opened[cut.backbone].parameters > _HEAVY

    def pool(self, is_timed: bool) -> list[int]:
        """Return those from scratch, and the frozen candidates. Only a latency can make int8 worth its rounding.

        Neighbours differ in resolution, so two workers seldom wait for the same features. Only a few resolutions take
        turns, so the cache holds their features until all depths have read them. The largest backbone comes last, so
        that its features, which cost the most, are still there for the finalists.
        """
        precisions = (FLOAT32, INT8) if is_timed else (FLOAT32,)
        cuts = {index: cut for arch, index in self._indices.items() if (cut := self._cut(arch))}
        frozen = [index for index, cut in cuts.items() if cut.tuning == FROZEN and cut.precision in precisions]

        def turn(index: int) -> tuple[int, str, int]:
            cut = cuts[index]
            return self.opened[cut.backbone].parameters, cut.backbone, (cut.resolution or 0) // _RESOLUTION_BAND

        frozen.sort(key=turn)
        return [*(index for index in self._indices.values() if index not in cuts), *frozen]

    def shuffled(self, random: RandomState) -> Iterator[str]:
        return map(self.arch, random.permutation(self.pool(is_timed=True)).tolist())

    def sample(self, random: RandomState) -> str:
        return next(self.shuffled(random))

    def neighbours(self, arch: str) -> list[str]:
        own = self.params(arch).items()
        others = map(self.arch, self.pool(is_timed=True))
        return [other for other in others if len(self.params(other).items() - own) == 1]

    def rung(self, arch: str) -> Rung:
        if cut := self._cut(arch):
            return Rung(f"{cut.backbone} {cut.precision}", (cut.resolution or 0, cut.depth))
        choices = self.params(arch)
        return Rung(FROM_SCRATCH, (choices["width"], choices["depth"], choices["downsampling"] == "max"))

    def operation_counts(self, arch: str, shape: NetworkShape) -> Mapping[str, float]:
        """Count a cut's blocks, and the pixels that pass through them, so that an estimate need not build it."""
        cut = self._cut(arch)
        if cut is None:
            return {}
        kind = f"{cut.backbone} {cut.precision}"
        return {f"{kind} blocks": cut.depth, f"{kind} pixels": cut.depth * (cut.resolution or 0) ** 2}

    def finalists(self, ranking: Sequence[str], places: int, validation_samples: int) -> list[str]:
        """Return the best cuts with their twins, the baseline, and networks from scratch."""
        cuts = [cut for cut in map(self._cut, ranking) if cut]
        cuts = [cut for cut in cuts if cut.precision == FLOAT32 or replace(cut, precision=FLOAT32) not in cuts]
        can_compare = not 0 < validation_samples < _FEWEST_VALIDATION_SAMPLES
        chosen = []
        for place, cut in enumerate(cuts[: places if can_compare else 1]):
            chosen.append(cut.arch)
            if can_compare and not (place and self._is_heavy(cut)):
                chosen.append(replace(cut, tuning=TUNED).arch)
            # On photos, distilling cost more than all the other finalists, and did worse than tuning alone.
            if can_compare and not place and cut.resolution is None and self._teacher(cut):
                chosen.append(replace(cut, tuning=DISTILLED).arch)
        if baseline := self.baseline(ranking):
            chosen.append(baseline[1])
        convnets = [arch for arch in ranking if not self._cut(arch)]
        are_photos = self._photo_side >= _CONVNET_SIDE and self.task.input_shape[0] == 3
        if are_photos and len(cuts) >= places:
            convnets = convnets[:_CONVNETS_ON_PHOTOS]
        return list(dict.fromkeys([*chosen, *convnets]))

    def baseline(self, ranking: Sequence[str]) -> tuple[str, str] | None:
        for cut in map(self._cut, ranking):
            if cut and self._is_uncut(cut) and (cut.precision, cut.tuning) == (FLOAT32, FROZEN):
                size = f" at {cut.resolution} pixels" if cut.resolution else ""
                return f"frozen {PurePath(cut.backbone).name}{size}", cut.arch
        return None

    def _teacher(self, pupil: Cut) -> Cut | None:
        """Return the largest backbone, uncut. A network for images learns nothing from its own backbone."""
        backbone = max(self.opened.values(), key=lambda each: each.parameters)
        if backbone.name == pupil.backbone and (pupil.resolution or self._is_uncut(pupil)):
            return None
        sides = resolutions_of(backbone, self._photo_side, self.resolution)
        side = sides[0] if backbone.patch else sides[len(sides) // 2]
        return Cut(backbone=backbone.name, resolution=side, depth=backbone.blocks)

    def relative_length(self, arch: str) -> float:
        cut = self._cut(arch)
        if cut is None:
            return _CONVNET_LENGTH
        if cut.tuning == FROZEN or (cut.tuning == DISTILLED and cut.resolution is None):
            return 0
        return _HEAVY_LENGTH if self._is_heavy(cut) else 1

    def preparation(self, arch: str) -> InputPreparation:
        cut = self._cut(arch)
        if cut is None:
            return InputPreparation(size=self._convnet_shape.input_shape[1:])
        backbone = self.opened[cut.backbone]
        if cut.resolution is None:
            return InputPreparation(tokenizer=backbone.tokenizer)
        return InputPreparation(size=(cut.resolution,) * 2, mean=backbone.mean, deviation=backbone.deviation)

    @property
    def _convnet_shape(self) -> TaskShape:
        channels, *sides = self.task.input_shape
        longest = self.resolution or _CONVNET_SIDE
        return TaskShape((channels, *(min(side, longest) for side in sides)), self.task.outputs)

    def transfer(self, arch: str) -> Transfer | None:
        cut = self._cut(arch)
        if cut is None:
            return None
        backbone = self.opened[cut.backbone]
        depths = depths_of(backbone)
        teacher = self._teacher(cut) if cut.tuning == DISTILLED else None
        key = f"{backbone.pinned_name} {depths} {_FEATURES_REVISION}"
        if backbone.name in self.modules:  # its code may change while its weights stay
            from search_spaces.pretrained.own import sample_features

            key += f" {sample_features(self._encoder(backbone, depths), cut.resolution or 0)}"
        return Transfer(
            key=key,
            encoder=partial(self._encoder, backbone, depths),
            place=depths.index(cut.depth),
            teacher=teacher.arch if teacher else None,
        )

    def _encoder(self, backbone: Backbone, depths: Sequence[int]) -> Any:
        from search_spaces.pretrained.building import cut_encoder

        return cut_encoder(backbone, depths, self.modules.get(backbone.name), self.has_weights)

    def build(self, arch: str, shape: NetworkShape) -> Built:
        from search_spaces.pretrained.building import with_head
        from search_spaces.pretrained.recorded import RecordedEncoder

        cut = self._cut(arch)
        if cut is None:
            choices = {name: value for name, value in self.params(arch).items() if name != "backbone"}
            return ChoiceSpace(convnet, self._convnet_shape).build(json.dumps(choices), shape)
        if self.recording:
            return with_head(RecordedEncoder(self.recording), cut.resolution, shape.classes, is_int8=False)
        backbone = self.opened[cut.backbone]
        if cut.tuning == DISTILLED and backbone.takes_text:  # the first blocks alone learn the teacher far less well
            encoder = self._encoder(backbone, [backbone.blocks])
            encoder.thin_out(cut.depth)
        else:
            encoder = self._encoder(backbone, [cut.depth])
        network = with_head(encoder, cut.resolution, shape.classes, cut.precision == INT8)
        network.is_recordable = backbone.library != "own"
        return network, network.tuning_optimizer(self._frozen_blocks(cut))

    def _frozen_blocks(self, cut: Cut) -> int:
        """Return how many blocks a tuning leaves alone. On images, the first cost most and gain least."""
        if cut.resolution is None:
            return 0
        return 2 * cut.depth // 3 if self._is_heavy(cut) else cut.depth // 3

    def blueprint(self, arch: str) -> dict[str, Any]:
        from search_spaces.pretrained.recorded import record

        cut = self._cut(arch)
        blueprint = {"backbone": cut and asdict(self.opened[cut.backbone]), "resolution": self.resolution}
        if cut and cut.resolution and cut.backbone in self.modules:
            blueprint["recording"] = record(self._encoder(self.opened[cut.backbone], [cut.depth]), cut.resolution)
        return blueprint

    def from_blueprint(self, blueprint: Mapping[str, Any], module: nn.Module | None) -> Pretrained:
        space = replace(self, resolution=blueprint["resolution"], has_weights=False)
        if blueprint["backbone"] is None:
            return space
        backbone = Backbone(**blueprint["backbone"])
        space = replace(space, opened={backbone.name: backbone})
        if module is not None:
            return replace(space, modules={backbone.name: module})
        if backbone.library == "own" and not blueprint.get("recording"):
            raise UnavailableError(f"the operations of your backbone {backbone.name} could not be stored")
        return replace(space, recording=blueprint.get("recording"))
