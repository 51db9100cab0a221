"""Training the candidates, and reading every estimate and the test loss along the way."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import nn

from gene_nas.errors import DivergedError
from gene_nas.evaluation.small_data.datasets import Arrays, Dataset
from gene_nas.evaluation.small_data.networks import DESIGNS, build_network
from gene_nas.gradients.losses import batch_loss
from gene_nas.metrics.gene.influence import InfluenceMetric
from gene_nas.spec import Recipe
from gene_nas.spec.recipe import BATCH_NORM_RULES, DEFAULT_GROWTH
from gene_nas.spec.schedules import with_warmup
from gene_nas.tasks.seeding import seeded
from gene_nas.tasks.task import Task, reference_tensor, try_model
from gene_nas.training.trainer import Trainer

LEARNING_RATES = {"sgd": 0.02, "adamw": 0.003, "plain-sgd": 0.1, "fast-adamw": 0.02}
USUAL_OPTIMIZERS = ("sgd", "adamw")
FEW_SAMPLES = 20  # of the held-out fifth, on which one multiplier is fitted
# The measurements that depend on the rule for BatchNorm, under their stored names.
OF_RULE = {"alone": ("u_sgd", "descent", "influence"), "share": ("u_share", "descent_share", "influence_share")}

_PROBE_SIZE, _PROBE_GRADIENTS = 600, 128  # as in `gene_score`
_FIRST_READING = 4  # the first probed step after which the estimates are read


class Search(NamedTuple):
    """One choice among the candidates: on one draw of a task's samples, under one optimiser."""

    task: str
    size: int
    optimizer: str
    split: int


def search_recipe(search: Search, rate: float, samples: int) -> Recipe:
    """Return the training of `gene_score`, which is made longer for more samples."""
    recipe = Recipe(
        epochs=None,
        steps=200 if search.size <= 300 else 400 if search.size <= 1000 else 1000,
        batch_size=64,
        lr=LEARNING_RATES[search.optimizer] * rate,
        decay="linear",
        momentum=0.0 if search.optimizer == "plain-sgd" else 0.9,
        probe_size=min(_PROBE_SIZE, samples),
        probe_gradients=_PROBE_GRADIENTS,
        probe_schedule="geometric",
    )
    return with_warmup(recipe, samples)


def probed_steps(total: int) -> list[int]:
    """Return the steps before which the geometric schedule measures. Just after them, reading Gene needs no probe.

    >>> probed_steps(20)
    [0, 1, 2, 3, 4, 5, 6, 7, 9, 11, 14, 18]
    """
    steps = [0]
    while (step := max(steps[-1] + 1, math.floor(steps[-1] * DEFAULT_GROWTH))) < total:
        steps.append(step)
    return steps


def measure_search(
    search: Search, dataset: Dataset, samples: Arrays, only_shares: bool = False
) -> list[dict[str, float]]:
    """Train each candidate on all the samples, and again on four fifths. Return a row for each reading.

    The paper's rule for BatchNorm watches every training. On all the samples, the rule `share` watches those with
    BatchNorm as well, and with `only_shares` no others are made.

    A training that diverges keeps its readings so far, and ends with a row that has no measurements.
    """
    (inputs, targets), test = dataset.draw(samples, search.size, search.split)
    are_numbers = targets.dtype.kind == "f"
    outputs, loss_fn = (1, nn.MSELoss()) if are_numbers else (int(samples[1].max()) + 1, None)
    rows = []
    for held in (0, search.size // 5):
        task = Task((inputs[held:], targets[held:]), loss_fn=loss_fn, outputs=outputs)
        judges = {"test": test}
        if held:
            judges |= {
                "held_out": (inputs[:held], targets[:held]),
                "few": (inputs[:FEW_SAMPLES], targets[:FEW_SAMPLES]),
            }
        for candidate, design in enumerate(DESIGNS):
            rules = BATCH_NORM_RULES if design.norm == "batch" and not held else ("alone",)
            if only_shares and "share" not in rules:
                continue
            recipe, seed = search_recipe(search, design.rate, len(task.train)), search.split * len(DESIGNS) + candidate
            with seeded(seed):
                model = build_network(design, dataset.kind, samples[0], outputs)
                optimizer = None
                if search.optimizer.endswith("adamw"):
                    optimizer = torch.optim.AdamW(model.parameters(), recipe.lr, fused=True)
                watchers = {rule: InfluenceMetric(by_epoch=False, batch_norm=rule) for rule in rules}
                batches = task.batches(recipe, seed, reference_tensor(model))
                trainer = Trainer(model, optimizer, loss_fn, batches, recipe, seed, list(watchers.values()))
                rows += [{"held": held, "candidate": candidate} | row for row in _readings(trainer, watchers, judges)]
    return rows


def _readings(
    trainer: Trainer, watchers: dict[str, InfluenceMetric], judges: dict[str, Arrays]
) -> Iterator[dict[str, float]]:
    total = trainer.total_steps
    for stop in sorted({0, total} | {step + 1 for step in probed_steps(total) if step >= _FIRST_READING}):
        try:
            trainer.train_until(stop)
            scores = {rule: gene.score() for rule, gene in watchers.items()}
        except DivergedError:
            yield {"step": total}
            return
        row = {"step": stop, "train_loss": scores["alone"].train_loss} | _judged(trainer, judges)
        for rule, gene in watchers.items():
            row |= zip(OF_RULE[rule], (scores[rule].u_sgd, *gene.tracker.sums()), strict=True)
        yield row


def _judged(trainer: Trainer, judges: dict[str, Arrays]) -> dict[str, float]:
    """Return the loss on each set of samples, and for classes the share of test samples that are put in a wrong one."""
    row = {}
    for name, samples in judges.items():
        inputs, targets = map(torch.from_numpy, samples)
        outputs = try_model(trainer.model, inputs)
        row[f"{name}_loss"] = batch_loss(outputs, targets, trainer.loss_fn).item()
        if name == "test" and not targets.is_floating_point():
            row["test_error"] = (outputs.argmax(1) != targets).double().mean().item()
    return row
