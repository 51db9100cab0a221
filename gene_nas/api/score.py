"""The Gene of one model, in one call."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from gene_nas.errors import require_choice
from gene_nas.gradients.losses import LossFn
from gene_nas.spec.recipe import BATCH_NORM_RULES, DEFAULT_BATCH_NORM
from gene_nas.training.brief import brief_recipe, brief_task, train_briefly
from gene_nas.trial import GeneScore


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
    batch_norm: str = DEFAULT_BATCH_NORM,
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
        batch_norm: The rule for BatchNorm, as for `GeneTracker`.
        seed: It fixes the probe, the batches and dropout.
        device: The default is the model's.
        callback: `callback(step, score)` is called during the training. An exception from it stops the training.
        reports: How often `callback` is called. The last call is at the end.

    Returns:
        Gene and its two parts. Lower is better. It is a score from a bound, and no estimate of the test loss.

    Raises:
        DivergedError: If the training diverges.
        ValueError: If an argument is mistaken.

    >>> inputs = torch.randn(100, 4)
    >>> data, model = (inputs, (inputs[:, 0] > 0).long()), nn.Linear(4, 2)
    >>> gene_score(model, data, steps=40, lr=0.1).train_loss < gene_score(model, data, steps=1).train_loss
    True
    """
    require_choice("batch_norm", batch_norm, BATCH_NORM_RULES)
    task = brief_task(data, loss_fn, optimizer)
    recipe = brief_recipe(
        task,
        lr=lr,
        steps=steps,
        epochs=epochs,
        batch_size=batch_size,
        probe_size=probe_size,
        probe_schedule=schedule,
        probe_batch_norm=batch_norm,
    )
    return train_briefly(model, task, recipe, seed, device, callback, reports)
