"""Judging a full training: a curve along the way, and the test at its end."""

import statistics
from typing import Any

import numpy as np

from gene_nas.errors import DivergedError
from gene_nas.metrics.frozen import at_most
from gene_nas.metrics.metric import Candidate, Metric, Training
from gene_nas.metrics.validation import evaluate_training
from gene_nas.tasks.task import Task
from gene_nas.training.baselines import assess_baselines
from gene_nas.training.trainer import Trainer

MOST_CURVE_SAMPLES = 2000

_MOST_POINTS = 50


class ValidationCurve(Metric):
    """The loss and the metric after each epoch, or after at most 50 of them.

    They are measured on the task's own validation samples, or else on its test samples. Nothing is chosen by them.
    """

    name = "validation_curve"

    def __init__(self, task: Task, metric: str, most_samples: int = MOST_CURVE_SAMPLES) -> None:
        self._task, self.metric, self._samples = task, metric, task.validation or task.test
        self.split = task.validation_name if task.validation else task.test_name
        self._samples = self._samples and at_most(self._samples, most_samples)
        self.points: list[dict[str, Any]] = []

    @property
    def has_samples(self) -> bool:
        return bool(self._samples)

    def after_step(self, training: Training) -> None:
        steps_per_epoch = training.recipe.steps_per_epoch(len(training.batches))
        epoch, within = divmod(training.step, steps_per_epoch)
        epochs = training.total_steps // steps_per_epoch
        if self._samples and not within and (epochs - epoch) % -(-epochs // _MOST_POINTS) == 0:
            evaluation = evaluate_training(training, self._task, self._samples)
            values = {"loss": evaluation.loss, "metric": evaluation.quality(self.metric)}
            self.points.append({"epoch": epoch} | {name: v if np.isfinite(v) else None for name, v in values.items()})

    def state_dict(self) -> dict[str, Any]:
        return {"points": self.points}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.points = state["points"]


def full_length(candidate: Candidate) -> int:
    """Return the share of its recipe that a full training takes: all of it, or none for a frozen backbone."""
    return 1 if candidate.space.relative_length(candidate.arch) else 0


def epoch_losses(trainer: Trainer) -> list[float]:
    """Return the mean training loss of each epoch so far."""
    losses, size = trainer.losses, trainer.steps_per_epoch
    return [statistics.fmean(losses[start : start + size]) for start in range(0, len(losses), size)]


def judge_model(trained: Candidate, metric: str, plain_baseline: bool) -> dict[str, Any]:
    """Return the figures of the trained model on the test samples, beside those of the baselines."""
    task = trained.task
    counts = {"test_samples": len(task.test or ()), "train_samples": len(task.train)}
    if task.has_images:
        counts |= {"test_images": counts["test_samples"], "train_images": counts["train_samples"]}
    result: dict[str, Any] = dict.fromkeys(
        ["quality", "accuracy", "correct", "test_loss", "tested_on", "holds_for", "new_groups"]
    )
    result |= {"notices": task.notices(), "baselines": {}, **counts}
    if not task.test:
        return result
    evaluation = evaluate_training(trained, task, task.test)
    if not np.isfinite(evaluation.loss):
        raise DivergedError("the trained network's outputs are not numbers")
    result |= {
        "quality": evaluation.assessment(metric, task, task.test),
        "test_loss": evaluation.loss,
        "tested_on": task.test_name,
        "holds_for": task.holds_for(task.test),
    }
    if not evaluation.beats_constant(metric):
        result["notices"].append("The model does no better than a constant prediction.")
    if task.has_classes and evaluation.predictions is not None:
        correct = int((evaluation.decision.classes(evaluation.predictions) == evaluation.targets).sum())
        result |= {"accuracy": 100 * correct / len(evaluation.predictions), "correct": correct}
        if trained.recipe.class_weights:
            result["test_loss"] = evaluation.log_loss
    if result["quality"]:
        result["baselines"] = assess_baselines(
            task, task.test, metric, trained.recipe, trained.seed, trained.device, plain_baseline
        )
    return result
