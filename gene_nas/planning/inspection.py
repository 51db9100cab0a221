"""What only a space's models can tell. It is found by building a few of them, and only when it is asked for."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gene_nas.planning.spaces import SpaceSource
from gene_nas.spec import SearchSpec
from gene_nas.spec.presets import PRESETS
from gene_nas.tasks.seeding import seeded
from gene_nas.tasks.task import Model, Task, as_model
from search_spaces import InputNeeds, NetworkShape, Space, TaskShape

_MODELS = 6


def input_needs(source: SpaceSource, shape: TaskShape | None) -> InputNeeds:
    """Return how the layers of a space's models want raw data read, unless the space says that itself.

    `shape` is roughly the data's. It is None for data that can be read in only one way.
    """
    if source.traits.input_needs or shape is None:
        return InputNeeds()
    for model, _ in _some_models(source.bind(shape), shape.outputs):
        for layer in model.modules():
            if isinstance(needs := getattr(layer, "input_needs", None), InputNeeds):
                return needs
    return InputNeeds()


def is_own_problem(space: Space, task: Task) -> bool:
    """Return whether this is anything but a benchmark on built-in images, which the presets were made for."""
    return not (space.is_benchmark and task.built_in)


def may_bring_optimizer(space: Space, task: Task) -> bool:
    """Return whether the recipe's SGD may be replaced. A scalable space builds networks alone."""
    return task.optimizer is not None or not space.scalable


@dataclass(frozen=True)
class PlanFacts:
    """The `Facts` of a plan, from which it follows whether a flag applies."""

    spec: Any
    task: Task
    space: Space
    arch: str | None = None  # the one candidate, where that is known

    @property
    def takes_steps(self) -> bool:
        if self.arch is None or self.space.relative_length(self.arch):
            return True
        transfer = self.space.transfer(self.arch)
        return bool(transfer and transfer.teacher)

    @property
    def trains(self) -> bool:
        return not isinstance(self.spec, SearchSpec) or self.spec.strategy.trains

    @property
    def hands_on_optimisation(self) -> bool:
        return PRESETS[self.spec.preset].adapts and is_own_problem(self.space, self.task)

    @cached_property
    def brings_optimizer(self) -> bool:
        if self.task.optimizer is not None or self.space.fine_tunes:
            return True
        if not may_bring_optimizer(self.space, self.task):
            return False
        optimizers = [optimizer for _, optimizer in _some_models(self.space, self.task.outputs, self.arch)]
        return bool(optimizers) and None not in optimizers


def _some_models(space: Space, outputs: int, only: str | None = None) -> Iterator[Model]:
    """Yield the same few models each time. One that fails is left out: the search will report it, with its cause."""
    for arch in [only] if only else space.unpruned(space.shuffled(np.random.RandomState(0)), _MODELS):
        model = None
        with seeded(0), suppress(Exception, SystemExit):
            model = as_model(space.build(arch, NetworkShape(classes=outputs)))
        if model:
            yield model
