"""The Gene of one model, in one call."""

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
from gene_nas.spec.presets import with_warmup
from gene_nas.tasks.seeding import seeded
from gene_nas.tasks.task import Task, reference_tensor, try_model
from gene_nas.training.trainer import Trainer
from gene_nas.trial import GeneScore
from search_spaces.copying import copied

_RECIPE = Recipe(
    epochs=None, steps=200, batch_size=64, lr=0.02, decay="linear", probe_gradients=128, probe_schedule="geometric"
)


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
    """Briefly train a copy of the model, and return its Gene. The model and the random state stay as they were.

    Args:
        model: Any model. Its weights are the training's start.
        data: `(inputs, targets)`, a Dataset, a DataLoader, or a `Task`, which brings its loss and its optimiser.
        loss_fn: `loss_fn(outputs, targets)` for a batch. The default is cross-entropy.
        optimizer: A function from the copy's parameters to an SGD, Adam, AdamW or RMSprop. The default is SGD with
            Nesterov momentum 0.9 and weight decay 5e-4.
        lr: The peak learning rate of that default, which is 0.02 unless given. Any optimiser's rate rises over the
            first fifteenth of the steps, and then falls linearly to zero.
        steps: The length of the training. The default is 200.
        epochs: The length in epochs instead.
        batch_size: The default is the loader's, or 64.
        probe_size: The samples that give L_S: by default 600, or all of smaller data. The first 128 give gradients.
        schedule: At which steps the gradients are measured, as for `GeneTracker`.
        seed: It fixes the probe, the batches and dropout.
        device: The default is the model's.
        callback: `callback(step, score)` is called during the training. An exception from it stops the training.
        reports: How often `callback` is called. The last call is at the end.

    Returns:
        Gene and its two parts. Lower is better.

    Raises:
        DivergedError: If the training diverges.
        ValueError: If an argument is mistaken.

    >>> inputs = torch.randn(100, 4)
    >>> data, model = (inputs, (inputs[:, 0] > 0).long()), nn.Linear(4, 2)
    >>> gene_score(model, data, steps=40, lr=0.1).train_loss < gene_score(model, data, steps=1).train_loss
    True
    """
    if not isinstance(model, nn.Module):
        raise UserError(f"model must be an nn.Module, not a {type(model).__name__}")
    if isinstance(data, Task) and (loss_fn is not None or optimizer is not None):
        raise UserError("a Task brings its own loss_fn and optimizer: give them to it")
    task = data if isinstance(data, Task) else Task(data, loss_fn=loss_fn, optimizer=optimizer)
    if task.optimizer is not None and lr is not None:
        raise UserError("lr is for the default optimiser: give your optimizer its own")
    require_seed("seed", seed := operator.index(seed))
    require_range("reports", reports, 1)
    given = {"lr": lr, "steps": steps, "epochs": epochs, "batch_size": batch_size, "probe_size": probe_size}
    recipe = _fitted_recipe(task, probe_schedule=schedule, **given)
    model = copied(model).to(None if device is None else resolve_device(str(device)))
    like, gene = reference_tensor(model), GeneMetric(by_epoch=False)
    with reproducible(like.device, torch.get_num_threads()), seeded(seed, like.device), torch.enable_grad():
        if any(map(nn.parameter.is_lazy, model.parameters())):
            try_model(model, task.example(recipe, like)[0])
        built = task.optimizer(model.parameters()) if task.optimizer else None
        trainer = Trainer(
            model, built, task.loss(recipe, like.device), task.batches(recipe, seed, like), recipe, seed, [gene]
        )
        total = trainer.total_steps
        for stop in sorted({math.ceil(total * (i + 1) / reports) for i in range(reports)}) if callback else [total]:
            trainer.train_until(stop)
            if callback:
                callback(stop, gene.score())
        return gene.score()


def _fitted_recipe(task: Task, **given: Any) -> Recipe:
    size = len(task.train)
    recipe = _RECIPE.override(batch_size=task.train.batch_size, probe_size=min(_RECIPE.probe_size, size)).override(
        **given
    )
    if recipe.probe_size > size:
        raise UserError(f"probe_size is {recipe.probe_size:,}, and the data has only {size:,} samples")
    return with_warmup(recipe, size).override(batch_size=min(recipe.batch_size, size))
