"""The baselines that a winner is held against: a constant prediction, and a plain model."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from gene_nas.metrics.frozen import at_most
from gene_nas.metrics.quality import boosted_tree_predictions, constant_predictions
from gene_nas.metrics.validation import Evaluation, assessment, evaluate_training
from gene_nas.spec import Recipe
from gene_nas.spec.schedules import image_recipe
from gene_nas.tasks.classes import Decision
from gene_nas.tasks.images.task import adapt_to_images
from gene_nas.tasks.seeding import seed_generators
from gene_nas.tasks.task import Task, reference_tensor
from gene_nas.training.threshold import best_threshold
from gene_nas.training.trainer import Trainer
from search_spaces.convnet.network import plain_cnn

CONSTANT, TREES, CNN = "a constant prediction", "boosted trees", "a plain three-layer CNN"

_MOST_TREE_ROWS = 200_000  # the trees hold several copies of their rows in float64


def assess_baselines(
    task: Task,
    samples: Any,
    metric: str,
    recipe: Recipe,
    seed: int,
    device: torch.device,
    plain: bool = True,
    tunes_threshold: bool = False,
) -> dict[str, dict[str, Any]]:
    """Fit the baselines to the task's training samples, and assess them on `samples`.

    The plain model is boosted trees for rows of numbers. For images it is a small CNN, which is trained on as many
    images as `recipe` shows. Other inputs have only the constant, and targets with no quality metric have neither.
    The plain model picks its classes as the winner does, by the same threshold or the same class weights. With
    `tunes_threshold` it gets its own threshold from `samples`, as the candidates of a search do.
    """
    known, wanted = task.own_targets(task.train), task.own_targets(samples)
    if known is None or wanted is None:
        return {}
    classes = len(task.class_names) if task.class_names else None
    used, judged = (np.flatnonzero(each >= 0) if classes else slice(None) for each in (known, wanted))
    predictions = {CONSTANT: (constant_predictions(metric, known[used], len(wanted), classes), Decision())}

    def decided(values: np.ndarray, decision: Decision) -> tuple[np.ndarray, Decision]:
        if not tunes_threshold:
            return values, decision
        return values, Decision(threshold=best_threshold(metric, Evaluation(0, 0, values[judged], wanted[judged])))

    if plain and task.has_images:
        predictions[CNN] = decided(_cnn_predictions(task, samples, recipe, seed, device), task.decision(recipe))
    elif plain and known.ndim == 1 and (rows := task.rows(fitted := at_most(task.train, _MOST_TREE_ROWS))) is not None:
        new_rows = task.rows(samples)
        assert new_rows is not None
        is_balanced = recipe.class_weights and task.threshold is None  # a threshold is one of true probabilities
        labels = np.asarray(task.own_targets(fitted))
        used = np.flatnonzero(labels >= 0) if classes else slice(None)
        values = boosted_tree_predictions(rows[used], labels[used], new_rows, task.categorical, classes, is_balanced)
        predictions[TREES] = decided(values, Decision(threshold=task.threshold))
    return {
        name: assessment(metric, wanted[judged], values[judged], task, samples, decision)
        for name, (values, decision) in predictions.items()
    }


def _cnn_predictions(task: Task, samples: Any, theirs: Recipe, seed: int, device: torch.device) -> np.ndarray:
    size = len(task.train)
    recipe = replace(image_recipe(size), flip=theirs.flip, augment=theirs.augment, class_weights=theirs.class_weights)
    steps = theirs.total_steps(size) * min(theirs.batch_size, size) // min(recipe.batch_size, size)
    recipe = recipe.override(steps=max(1, min(steps, recipe.total_steps(size))))
    seed_generators(seed, device)
    model, optimizer = adapt_to_images(lambda: plain_cnn(task.shape(recipe)), task.shape(recipe))
    like, loss_fn = reference_tensor(model.to(device)), task.loss(recipe, device)
    trainer = Trainer(model, optimizer, loss_fn, task.batches(recipe, seed, like), recipe, seed)
    trainer.train_until(trainer.total_steps)
    predictions = evaluate_training(trainer, task, samples).predictions
    assert predictions is not None
    return predictions
