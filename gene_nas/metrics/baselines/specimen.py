"""A candidate, as an instrument sees it."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from gene_nas.gradients.losses import LossFn
from gene_nas.recipe import Recipe
from gene_nas.tasks.images.batches import Batches, DeviceImages
from search_spaces import NetworkShape, SearchSpace
from search_spaces.family import ModelFamily


def kaiming(model: nn.Module, mode: Any) -> None:
    """Normal weights with the ReLU gain, by `fan_in` or `fan_out`, and zero biases."""
    for module in model.modules():
        if isinstance(module, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(module.weight, mode=mode, nonlinearity="relu")
            if module.bias is not None:
                nn.init.zeros_(module.bias)


@dataclass(frozen=True)
class Specimen:
    """Training-free instruments build their own networks, so their results do not depend on the recipe.

    The user's own models keep their weights, and the resolution at which they are trained.
    """

    space: SearchSpace
    arch: str
    data: DeviceImages
    recipe: Recipe
    seed: int
    trained: nn.Module | None = None
    loss_fn: LossFn | None = None  # None for cross-entropy

    @property
    def shape(self) -> NetworkShape:
        """Of the full-size network."""
        return NetworkShape(classes=self.data.classes)

    def network(self, **changes: Any) -> nn.Module:
        """A new full-size network in training mode, with Kaiming fan-in weights. `changes` are to its shape."""
        torch.manual_seed(self.seed)
        model = self.space.build(self.arch, replace(self.shape, **changes))
        if not isinstance(self.space, ModelFamily):
            kaiming(model, "fan_in")
        return model.to(self.data.device)

    def images(self, count: int, resolution: int | None) -> tuple[Tensor, Tensor]:
        """The first images of the probe, with their labels."""
        if isinstance(self.space, ModelFamily):
            resolution = self.recipe.resolution
        return Batches(self.data, replace(self.recipe, probe_size=count, resolution=resolution), self.seed).probe()

    def noise(self, *size: int) -> Tensor:
        """Standard normal values that are the same for every candidate and device."""
        return torch.randn(size, generator=torch.Generator().manual_seed(self.seed)).to(self.data.device)
