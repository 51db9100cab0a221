"""The score of one model, in one call."""

import math
import operator
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gene_nas.devices import resolve_device
from gene_nas.errors import UserError, require_range
from gene_nas.gradients.isolation import default_generator, restoring_generators
from gene_nas.gradients.losses import LossFn, batch_loss
from gene_nas.gradients.samples import apply, call
from gene_nas.recipe import Recipe
from gene_nas.settings import require_seed
from gene_nas.tasks.sources import Pair, SeededFeed, Source, open_source
from gene_nas.training.loop import RELATIVE_LR, make_optimiser, train
from gene_nas.training.trainee import GeneObserver
from gene_nas.trial import GeneScore
from search_spaces.copying import copied

_RECIPE = Recipe(
    epochs=None, steps=200, batch_size=64, lr=0.02, decay="linear", probe_gradients=128, probe_schedule="geometric"
)
_WARMUP_SHARE = 1 / 15


def gene_score(
    model: nn.Module,
    data: Any,
    *,
    loss_fn: LossFn | None = None,
    optimizer: Callable[[Any], torch.optim.Optimizer] | None = None,
    lr: float | None = None,
    steps: int | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    probe_size: int | None = None,
    schedule: str = "geometric",
    seed: int = 0,
    device: str | torch.device | None = None,
    callback: Callable[[int, GeneScore], object] | None = None,
    reports: int = 4,
) -> GeneScore:
    """Briefly train a copy of the model, and return its Gene. Lower is better.

    `data` is a Dataset, a DataLoader or `(inputs, targets)`. `optimizer(parameters)` builds the optimiser, and
    `callback(step, score)` is called `reports` times, the last at the end. The model and the random state stay as they
    were. Raises `DivergedError` if the training diverges.

    >>> inputs = torch.randn(100, 4)
    >>> data, model = (inputs, (inputs[:, 0] > 0).long()), nn.Linear(4, 2)
    >>> gene_score(model, data, steps=40, lr=0.1).train_loss < gene_score(model, data, steps=1).train_loss
    True
    """
    if not isinstance(model, nn.Module):
        raise UserError(f"model must be an nn.Module, not a {type(model).__name__}")
    if optimizer is not None and not callable(optimizer):
        raise UserError("a copy is trained, so optimizer must be a function, as in lambda p: torch.optim.Adam(p, 1e-3)")
    if optimizer is not None and lr is not None:
        raise UserError("lr is for the default optimiser: give your optimizer its own")
    require_seed("seed", seed := operator.index(seed))
    require_range("reports", reports, 1)
    model = copied(model).to(None if device is None else resolve_device(str(device)))
    if (first := next((each for each in model.parameters() if each.requires_grad), None)) is None:
        raise UserError("the model has no trainable parameters")
    given = {"lr": lr, "steps": steps, "epochs": epochs, "batch_size": batch_size, "probe_size": probe_size}
    with _seeded(seed, first.device):
        source = open_source(data)
        size = len(source.indices)
        recipe = _fitted_recipe(source, probe_schedule=schedule, **given)
        feed = SeededFeed(source, recipe.batch_size, recipe.probe_size, seed, partial(_prepared, first, loss_fn))
    with _seeded(seed, first.device), torch.enable_grad():  # anew, since a loader draws numbers that tensors do not
        total = recipe.total_steps(size)
        if any(map(nn.parameter.is_lazy, model.parameters())):
            call(model, feed.batch(0)[0])
        built = optimizer(model.parameters()) if optimizer else make_optimiser(model, recipe)
        recipe = recipe.override(lr=_share_lr(built))
        gene, done = _WithoutEpochs(model, feed, recipe, size, loss_fn, built), 0
        for stop in sorted({math.ceil(total * (i + 1) / reports) for i in range(reports)}) if callback else [total]:
            train(model, built, feed, recipe, size, [gene], range(done, stop), partial(_loss, loss_fn))
            done = stop
            if callback:
                callback(stop, gene.score())
        return gene.score()


def _fitted_recipe(source: Source, **given: Any) -> Recipe:
    size = len(source.indices)
    require_range("the number of samples", size, 2)
    recipe = _RECIPE.override(batch_size=source.batch_size, probe_size=min(_RECIPE.probe_size, size)).override(**given)
    if recipe.probe_size > size:
        raise UserError(f"probe_size is {recipe.probe_size:,}, and the data has only {size:,} samples")
    warmup_steps = int(recipe.total_steps(size) * _WARMUP_SHARE)
    return recipe.override(batch_size=min(recipe.batch_size, size), warmup_steps=warmup_steps)


def _prepared(parameter: Tensor, loss_fn: LossFn | None, inputs: Any, targets: Any) -> Pair:
    """On the parameter's device, with real numbers in its precision, and class numbers as cross-entropy wants them."""

    def place(tensor: Tensor) -> Tensor:
        return tensor.detach().to(parameter.device, parameter.dtype if tensor.is_floating_point() else None)

    def widen(tensor: Tensor) -> Tensor:
        return tensor if tensor.is_floating_point() or tensor.dtype == torch.bool else tensor.long()

    if loss_fn is None and isinstance(targets, Tensor) and targets.numel() == len(targets):
        targets = targets.flatten().long() if (targets == targets.long()).all() else targets
    return apply(place, (inputs, apply(widen, targets)))


class _WithoutEpochs(GeneObserver):
    def after_epoch(self) -> None:
        """Small data has many epochs, and nobody reads their scores."""


def _loss(loss_fn: LossFn | None, model: nn.Module, inputs: Any, targets: Any) -> Tensor:
    return batch_loss(call(model, inputs), targets, loss_fn)


def _share_lr(optimiser: torch.optim.Optimizer) -> float:
    """The largest learning rate. Each group keeps its ratio to it."""
    largest = max(float(group["lr"]) for group in optimiser.param_groups)
    for group in optimiser.param_groups:
        group[RELATIVE_LR] = largest and float(group["lr"]) / largest
    return largest


@contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    with restoring_generators(device):
        for generator in {torch.default_generator, default_generator(device)}:
            generator.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed)
        yield
