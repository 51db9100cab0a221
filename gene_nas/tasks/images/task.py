"""Classifying images: they are resized, normalised and augmented on the worker's device."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from gene_nas.spec import Recipe
from gene_nas.spec.schedules import IMAGE_DEFAULTS
from gene_nas.tasks.copies import first_equal, sample_keys
from gene_nas.tasks.images.batches import DeviceImages, ImageBatches
from gene_nas.tasks.images.built_in import BuiltInImages
from gene_nas.tasks.images.image_set import WHITE, ImageSet
from gene_nas.tasks.images.mirroring import mirroring_is_safe
from gene_nas.tasks.interface import ImageFormat, Interface
from gene_nas.tasks.sources import Pair
from gene_nas.tasks.splits import Relations
from gene_nas.tasks.task import Model, Task, as_model, reference_tensor, try_model
from search_spaces import InputPreparation, TaskShape
from search_spaces.copying import copied_with

_TRIED_IMAGES = 2


class ImageTask(Task):
    """A task on `ImageSet`s. Batches have three channels, which are equal for grey images.

    `built_in` is None for the user's own images. A benchmark keeps its published mean and deviation after a split.
    """

    noun = "image"
    has_classes = True
    has_images = True

    def __init__(self, data: ImageSet, built_in: BuiltInImages | None = None, **sets: ImageSet | None) -> None:
        super().__init__(data, outputs=data.classes, **sets)  # type: ignore[arg-type]
        self.built_in = built_in
        self.label_type = "str"
        self.defaults = built_in.defaults if built_in else IMAGE_DEFAULTS
        self._on_device: dict[torch.device, DeviceImages] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_on_device": {}}

    def _open(self, data: Any) -> Any:
        return data

    @property
    def input_shape(self) -> tuple[int, int, int]:
        height, width = self.train.input_size
        return 1 if self.train.grey else 3, height, width

    @property
    def outputs(self) -> int:
        return self.train.classes

    @property
    def class_names(self) -> list[str]:
        return list(self.train.class_names)

    @cached_property
    def may_mirror(self) -> bool:  # type: ignore[override]
        """Whether mirroring is known, or shown by the training images, to be a safe augmentation."""
        return self.built_in is not None or mirroring_is_safe(self.train)

    def _copies(self, sets: list[ImageSet]) -> np.ndarray:
        """Images with equal pixels are copies, whatever their labels. One set may hold grey ones in three channels."""
        dtype = np.result_type(*(each.images for each in sets))
        channels = max(each.images.shape[-1] for each in sets)
        pixels = (each.images.astype(dtype, copy=False) for each in sets)
        keys = [sample_keys(np.broadcast_to(each, (*each.shape[:-1], channels))) for each in pixels]
        return first_equal(np.concatenate(keys))

    def _relations(self, samples: ImageSet) -> Relations:
        return Relations(self._copies([samples]) if self.rule.join_copies else np.arange(len(samples)))

    def _refit(self, fitted: Self | None) -> None:
        if self.built_in and self.built_in.is_benchmark:
            return
        self.train = self.train.with_own_statistics()

    def prepared(self, preparation: InputPreparation | None) -> Self:
        if preparation is None:
            return self
        train = replace(self.train, shown_size=preparation.size)
        if preparation.mean and preparation.deviation:
            mean = tuple(WHITE * each for each in preparation.mean)
            train = replace(train, mean=mean, deviation=tuple(WHITE * each for each in preparation.deviation))
        return self.trained_on(train)

    def trained_on(self, samples: ImageSet) -> Self:
        task = super().trained_on(samples)
        task._on_device = {}
        return task

    def batches(self, recipe: Recipe, seed: int, like: Tensor) -> ImageBatches:
        if like.device not in self._on_device:
            self._on_device[like.device] = DeviceImages(self.train, self.train, like.device)
        return ImageBatches(self._on_device[like.device], recipe, seed)

    def chunks(self, samples: Any, recipe: Recipe, like: Tensor, size: int | None = None) -> Iterator[Pair]:
        size = size or recipe.batch_size
        for start in range(0, len(samples), size):
            images = DeviceImages(samples.part(slice(start, start + size)), self.train, like.device)
            yield (
                images.normalise(images.pixels(slice(None), self.train.network_size(recipe.resolution))),
                images.labels,
            )

    def fingerprint_pair(self, recipe: Recipe) -> Callable[[Tensor], Pair]:
        noise = torch.randn(4, 3, *self.train.network_size(recipe.resolution))
        return lambda _: (noise, torch.arange(4) % 2)

    def shipped_example(self, like: Tensor) -> Tensor:
        images = DeviceImages(self.train.part(slice(4)), self.train, like.device)
        return (images.pixels(slice(None), self.train.input_size)[:, : self.input_shape[0]] / WHITE).contiguous()

    def shape(self, recipe: Recipe) -> TaskShape:
        return TaskShape((self.input_shape[0], *self.train.network_size(recipe.resolution)), self.outputs)

    def interface(self, recipe: Recipe) -> Interface:
        images = ImageFormat(
            input_shape=self.input_shape,
            network_size=self.train.network_size(recipe.resolution),
            mean=self.train.mean,
            deviation=self.train.deviation,
            pixel_range=self.train.pixel_range,
        )
        return Interface(
            shape=self.shape(recipe),
            gives="logits",
            class_names=self.class_names,
            label_type=self.label_type,
            decision=self.decision(recipe),
            images=images,
        )

    def describe(self) -> list[str]:
        if self.built_in:
            return []
        height, width = self.train.image_size()
        colours = "grey" if self.train.grey else "colour"
        lines = [f"Held at {width} x {height} pixels in {colours}"]
        if not self.may_mirror:
            lines.append("Not mirrored in training by default, since these images do not show that this is harmless")
        if self.train.skipped:
            first, *others = self.train.skipped
            more = f" and {len(others):,} more" if others else ""
            lines.append(f"Skipped, as no image of a class: {first}{more}")
        return lines

    def adapt(self, build: Callable[[], Any], recipe: Recipe) -> Model:
        return adapt_to_images(build, self.shape(recipe))


class Adapted(nn.Module):
    """Gives a model so many of the channels, in the default memory layout that `view` needs, and takes its logits."""

    def __init__(self, model: nn.Module, channels: int) -> None:
        super().__init__()
        self.model = model
        self.channels = channels
        self.training = model.training

    def forward(self, images: Tensor) -> Tensor:
        outputs = self.model(images[:, : self.channels].clone(memory_format=torch.contiguous_format))
        logits = getattr(outputs, "logits", outputs)
        if isinstance(logits, Mapping):
            logits = logits.get("logits", logits)
        if isinstance(logits, tuple | list):
            logits = logits[0]
        if not isinstance(logits, Tensor):
            raise TypeError(f"it returns a {type(outputs).__name__} with no logits")
        if logits.ndim == 1 and images.shape[0] == 1:  # `squeeze` drops a batch of one
            return logits[None]
        return logits


def adapt_to_images(build: Callable[[], Any], shape: TaskShape) -> Model:
    """Return a copy of what `build` gives, which takes three channels and returns logits.

    A model gets grey images with one channel if it can take that, and else with three equal ones.
    """
    own_channels, *size = shape.input_shape
    expected = (_TRIED_IMAGES, shape.outputs)
    refusals = []
    for channels in dict.fromkeys([own_channels, 3]):
        model, optimizer = as_model(build())
        adapted = Adapted(model, channels)
        try:
            images = torch.zeros(_TRIED_IMAGES, 3, *size, device=reference_tensor(model).device)
            given = tuple(try_model(adapted, images).shape)
            if given != expected:
                raise ValueError(f"for {_TRIED_IMAGES} of them it returns {given}, not logits of the shape {expected}")
        except Exception as error:  # the user's model can raise anything
            refusals.append(f"{' x '.join(map(str, (channels, *size)))} ({error})")
        else:
            return copied_with(adapted, optimizer)
    raise ValueError(f"it fails on images of {' or '.join(refusals)}")
