"""The brief training of one model outside a search, which gives its Gene."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from gene_nas.devices import reproducible, resolve_device
from gene_nas.errors import UserError, require_range, require_seed
from gene_nas.gradients.losses import LossFn
from gene_nas.metrics.gene.metric import GeneMetric
from gene_nas.spec import Recipe
from gene_nas.spec.schedules import with_warmup
from gene_nas.tasks.seeding import seeded
from gene_nas.tasks.task import Task, reference_tensor, try_model
from gene_nas.training.trainer import Trainer
from gene_nas.trial import GeneScore
from search_spaces.copying import copied

_RECIPE = Recipe(
    epochs=None, steps=200, batch_size=64, lr=0.02, decay="linear", probe_gradients=128, probe_schedule="geometric"
)


def brief_task(data: Any, loss_fn: LossFn | None, optimizer: Callable[[Any], torch.optim.Optimizer] | None) -> Task:
    """Return the data as a task, with this loss and this optimiser."""
    if not isinstance(data, Task):
        return Task(data, loss_fn=loss_fn, optimizer=optimizer)
    if loss_fn is not None or optimizer is not None:
        raise UserError("a Task brings its own loss_fn and optimizer: give them to it")
    return data


def brief_recipe(task: Task, **given: Any) -> Recipe:
    """Return the recipe with the given fields, fitted to the task's size. A field that is None keeps its default."""
    if task.optimizer is not None and given.get("lr") is not None:
        raise UserError("lr is for the default optimiser: give your optimizer its own")
    size = len(task.train)
    defaults = _RECIPE.override(batch_size=task.train.batch_size, probe_size=min(_RECIPE.probe_size, size))
    recipe = defaults.override(**given)
    if recipe.probe_size > size:
        raise UserError(f"probe_size is {recipe.probe_size:,}, and the data has only {size:,} samples")
    return with_warmup(recipe, size).override(batch_size=min(recipe.batch_size, size))


def train_briefly(
    model: nn.Module,
    task: Task,
    recipe: Recipe,
    seed: int,
    device: str | torch.device | None,
    callback: Callable[[int, GeneScore], object] | None,
    reports: int,
) -> GeneScore:
    """Train a copy of the model, and return its Gene. `callback` is given the score so far, `reports` times."""
    if not isinstance(model, nn.Module):
        raise UserError(f"model must be an nn.Module, not a {type(model).__name__}")
    seed = operator.index(seed)
    require_seed("seed", seed)
    require_range("reports", reports, 1)
    model = copied(model)
    if device is not None:
        model.to(resolve_device(str(device)))
    like = reference_tensor(model)
    gene = GeneMetric(by_epoch=False)
    with reproducible(like.device, torch.get_num_threads()), seeded(seed, like.device), torch.enable_grad():
        if any(map(nn.parameter.is_lazy, model.parameters())):
            try_model(model, task.example(recipe, like)[0])
        optimizer = task.optimizer(model.parameters()) if task.optimizer else None
        loss_fn = task.loss(recipe, like.device)
        trainer = Trainer(model, optimizer, loss_fn, task.batches(recipe, seed, like), recipe, seed, [gene])
        if callback is None:
            trainer.train_until(trainer.total_steps)
            return gene.score()
        for stop in sorted({math.ceil(trainer.total_steps * (part + 1) / reports) for part in range(reports)}):
            trainer.train_until(stop)
            callback(stop, gene.score())
        return gene.score()
