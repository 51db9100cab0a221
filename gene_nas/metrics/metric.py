"""What a metric is, and the candidate that it measures."""

import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from gene_nas.devices import send
from gene_nas.gradients.isolation import scratch_attributes, scratch_buffers
from gene_nas.gradients.losses import LossFn
from gene_nas.gradients.weights import restoring_weights
from gene_nas.metrics.new_networks import collector_paused, kaiming, moved
from gene_nas.spec import Recipe
from gene_nas.tasks.batches import Batches
from gene_nas.tasks.seeding import seed_generators
from gene_nas.tasks.sources import Pair
from gene_nas.tasks.task import Model, Task, as_model, reference_tensor
from search_spaces import NetworkShape, Space
from search_spaces.strided import guard_strided_convolutions
from search_spaces.tuning import tuning_optimizer

_FUNCTION_SAMPLES, _TRAINED_FUNCTION_SAMPLES = 128, 2048


class Training(Protocol):
    """A training under way, as a metric that watches it sees it.

    Beside the members below, it has `model`, `optimizer`, `loss_fn`, `batches`, `recipe`, `total_steps` and `seconds`.
    """

    model: nn.Module
    optimizer: torch.optim.Optimizer
    loss_fn: LossFn | None
    batches: Batches
    recipe: Recipe
    total_steps: int
    seconds: float

    @property
    def step(self) -> int:
        """The number of steps taken."""

    @property
    def losses(self) -> list[float]:
        """The loss of each step's batch."""


@dataclass
class Candidate:
    """One model of the space, on the worker's device, with the samples to measure it on.

    Training-free metrics get networks that are as new, so their results do not depend on the recipe or on each other.
    Beside the members below, it has the string `arch`, and `task`, `loss_fn`, `seed` and `device`.
    """

    space: Space
    arch: str
    task: Task
    recipe: Recipe
    final_recipe: Recipe
    seed: int
    device: torch.device
    trained: nn.Module | None = None
    _handed_back: tuple[nn.Module, tuple] | None = field(default=None, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        self.task = self.task.prepared(self.space.preparation(self.arch))

    @property
    def params(self) -> dict[str, Any]:
        """Its choices, in a space of choices."""
        return self.space.params(self.arch)

    @property
    def model(self) -> nn.Module:
        """The trained model, or before any training a new one."""
        return self.network() if self.trained is None else self.trained

    @property
    def shape(self) -> NetworkShape:
        """The shape of a benchmark's full-size network."""
        return NetworkShape(classes=self.task.outputs)

    @cached_property
    def loss_fn(self) -> LossFn | None:
        return self.task.loss(self.recipe, self.device)

    def build(self, recipe: Recipe, shape: NetworkShape | None = None) -> Model:
        """Build the model on the CPU from the global generators, so that every device starts from the same weights."""
        build = partial(self.space.build, self.arch, shape or recipe.network_shape(self.task.outputs))
        with collector_paused():
            model, optimizer = as_model(build()) if self.space.scalable else self.task.adapt(build, recipe)
        guard_strided_convolutions(model)
        return model, optimizer

    def initial(self, recipe: Recipe) -> Model:
        """Return the model that a training by this recipe starts from, with its optimiser if it has its own."""
        seed_generators(self.seed, self.device)
        model, optimizer = self.build(recipe)
        if recipe.init == "kaiming":
            kaiming(model, "fan_out")
        moved(model, self.device)
        if optimizer is None and self.task.optimizer is not None:
            optimizer = self.task.optimizer(model.parameters())
        if optimizer is None and recipe.init == "auto" and not recipe.overrides_lr:
            optimizer = tuning_optimizer(model)
        return model, optimizer

    def network(self, **changes: Any) -> nn.Module:
        """Return a new untrained model. A benchmark's has Kaiming fan-in weights, and these changes to its shape."""
        seed_generators(self.seed, self.device)
        if self._handed_back and not changes:
            (model, (of_torch, of_numpy, of_python)), self._handed_back = self._handed_back, None
            torch.set_rng_state(of_torch)
            np.random.set_state(of_numpy)
            random.setstate(of_python)
            return model
        model, _ = self.build(self.recipe, replace(self.shape, **changes))
        if self.space.scalable:
            kaiming(model, "fan_in")
        return moved(model, self.device)

    @contextmanager
    def borrowed_network(self) -> Iterator[nn.Module]:
        """Lend a new untrained model for passes alone, and save the next call of `network` from building another.

        What the passes write to its weights, buffers and attributes is undone. The borrower must not add hooks,
        replace layers, freeze weights or leave gradients on them.
        """
        model = self.network()
        generators = torch.get_rng_state(), np.random.get_state(), random.getstate()
        with scratch_attributes(model), scratch_buffers(model), restoring_weights(model.parameters()):
            yield model
        self._handed_back = model, generators

    def samples(self, count: int, resolution: int | None = None, model: nn.Module | None = None) -> Pair:
        """Return the first inputs and targets of the probe. Only a benchmark's images take another resolution."""
        recipe = replace(self.recipe, resolution=resolution) if resolution and self.space.scalable else self.recipe
        like = torch.empty(0, device=self.device) if model is None else reference_tensor(model)
        return self.task.batches(recipe, self.seed, like).probe(count)

    def noise(self, *size: int) -> Tensor:
        """Return standard normal values that are the same for every candidate and device."""
        return send(torch.randn(size, generator=torch.Generator().manual_seed(self.seed)), self.device)


class Metric:
    """Something that is measured of a candidate. Subclass it for a score, a screen or a limit of your own.

    Each job gets its own copy, on whichever worker runs it. A metric that overrides `before_step` or `after_step`
    watches the training. If it also defines `state_dict` and `load_state_dict`, a halved search continues it from a
    checkpoint; otherwise each stage trains from the first step.

    Attributes:
        name: The measurement's name in tables and in the journal. The default is the class's name.
        higher_is_better: The direction in which it ranks.
        needs_training: Whether `candidate.model` must be trained. It is so for any metric that watches.

    >>> class LargestLoss(Metric):
    ...     higher_is_better = False
    ...     largest = 0.0
    ...
    ...     def after_step(self, training):
    ...         self.largest = max(self.largest, training.losses[-1])
    ...
    ...     def measure(self, candidate):
    ...         return self.largest
    >>> LargestLoss().watches
    True
    """

    name = ""
    higher_is_better = True
    needs_training = False

    def measure(self, candidate: Candidate) -> float | Mapping[str, float]:
        """Return the measurement, or several by name. One of them must then have the metric's name."""
        raise NotImplementedError

    def start(self, training: Training) -> None:
        """Prepare to watch a training, before its first step or before a checkpoint is loaded."""

    def before_step(self, training: Training) -> None:
        """Watch the training just before an optimiser step, whose learning rate is set."""

    def after_step(self, training: Training) -> None:
        """Watch the training just after an optimiser step."""

    def state_dict(self) -> dict[str, Any] | None:
        """Return what it has seen of the training, as numbers, lists and tensors; or None if that cannot be saved."""
        return None

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from a saved state."""

    @property
    def watches(self) -> bool:
        hooks = ("start", "before_step", "after_step")
        return any(getattr(type(self), hook) is not getattr(Metric, hook) for hook in hooks)


class FunctionMetric(Metric):
    """A user's `function(model, inputs, targets)`, where higher is better.

    Before training it gets a new model and the probe's first samples. After training it gets the trained model in
    evaluation mode, and validation samples if there are any.
    """

    def __init__(self, function: Callable[[nn.Module, Any, Any], Any], needs_training: bool) -> None:
        self.function, self.needs_training = function, needs_training

    def measure(self, candidate: Candidate) -> float:
        task, model = candidate.task, candidate.model
        if not self.needs_training:
            model = candidate.network() if model is candidate.trained else model
            return self.function(model, *candidate.samples(_FUNCTION_SAMPLES, candidate.shape.resolution, model))
        if task.validation is None:
            return self.function(model.eval(), *candidate.samples(candidate.recipe.probe_size, model=model))
        size = _TRAINED_FUNCTION_SAMPLES
        spread = task.validation.part(slice(None, None, -(-len(task.validation) // size)))
        return self.function(model.eval(), *next(task.chunks(spread, candidate.recipe, reference_tensor(model), size)))
