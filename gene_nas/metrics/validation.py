"""How well a trained model predicts samples, and whether a constant would do as well."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gene_nas.errors import UserError
from gene_nas.gradients.losses import LossFn, batch_loss, logits
from gene_nas.gradients.samples import count, require_finite, take
from gene_nas.metrics.batch_mixing import with_outputs
from gene_nas.metrics.fast_paths import without_fast_paths
from gene_nas.metrics.metric import Candidate, Training
from gene_nas.metrics.quality import QUALITY_METRICS, assess, constant_predictions
from gene_nas.tasks.classes import Decision
from gene_nas.tasks.interface import Interface
from gene_nas.tasks.sources import Pair
from gene_nas.tasks.task import Task, reference_tensor, try_model

_LOSS_MARGIN = 0.01  # of a constant's loss: a smaller gain is no gain
_MOST_CONFUSED_CLASSES = 100
_QUALITY_MARGIN = 2  # standard errors of a share


@dataclass(frozen=True)
class Evaluation:
    """A model's loss on some samples, beside that of the best constant.

    `predictions` are true class probabilities, from which `decision` picks, or numbers in the targets' own units. They
    and `targets` are None where a sample has no single class or row of numbers, as in a tagging task.
    """

    loss: float
    constant_loss: float
    predictions: np.ndarray | None = None
    targets: np.ndarray | None = None
    decision: Decision = field(default_factory=Decision)

    @property
    def log_loss(self) -> float:
        """The log loss of the class probabilities, in which all samples weigh alike."""
        assert self.predictions is not None
        right = self.predictions[np.arange(len(self.predictions)), self.targets]
        return float(-np.log(right.clip(min=np.finfo(right.dtype).tiny)).mean())

    def quality(self, metric: str) -> float:
        if self.predictions is None or self.targets is None:
            return math.nan
        return QUALITY_METRICS[metric].compute(self.targets, self.predictions, self.decision.factors)

    def assessment(self, metric: str | None, task: Task, samples: Any) -> dict[str, Any] | None:
        """Assess the predictions, which are those for one of the task's sets."""
        if metric is None or self.predictions is None or self.targets is None:
            return None
        return assessment(metric, self.targets, self.predictions, task, samples, self.decision)

    def beats_constant(self, metric: str | None) -> bool:
        """Return whether it does so in the loss, or else clearly in a metric of classes: a model may be too sure."""
        if beats(self.loss, self.constant_loss):
            return True
        if not (metric and QUALITY_METRICS[metric].for_classes) or self.predictions is None or self.targets is None:
            return False
        size, classes = self.predictions.shape
        constant = QUALITY_METRICS[metric].compute(
            self.targets, constant_predictions(metric, self.targets, size, classes)
        )
        return self.quality(metric) > constant + _QUALITY_MARGIN * math.sqrt(constant * (1 - constant) / size)


def assessment(
    metric: str, targets: np.ndarray, predictions: np.ndarray, task: Task, samples: Any, decision: Decision
) -> dict[str, Any]:
    """Assess the predictions for those samples of one of the task's sets that have a target.

    Returns:
        The fields of an `Assessment` as they are stored, with None for NaN and no vast confusion matrix, and under
        `holds_for` what the figure holds for.
    """
    clusters = task.clusters(samples)
    if clusters is not None and len(clusters) > len(targets):  # the loss ignores a negative class
        clusters = clusters[samples.labels.ravel() >= 0]
    are_periods = task.rule.time is not None
    assessed = asdict(assess(metric, targets, predictions, clusters, are_periods, decision.factors))
    fields = {name: None if value != value else value for name, value in assessed.items()}
    if len(fields["support"] or ()) > _MOST_CONFUSED_CLASSES:
        fields["confusion"] = None
    return fields | {"holds_for": task.holds_for(samples)}


def beats(loss: float, constant_loss: float) -> bool:
    """Return whether a loss is clearly below that of a constant prediction."""
    return loss < constant_loss - _LOSS_MARGIN * abs(constant_loss) or constant_loss == math.inf


def evaluate(model: nn.Module, chunks: Iterable[Pair], loss_fn: LossFn | None, interface: Interface) -> Evaluation:
    """Run the model over the chunks, as `predict` would. Plain outputs are joined, so the loss sees them all."""
    plain: list[tuple[Tensor, Tensor]] = []
    sums = np.zeros(3)
    with without_fast_paths(), torch.no_grad():
        for inputs, targets, outputs in with_outputs(model, chunks):
            if not (loss := batch_loss(outputs, targets, loss_fn)).isfinite():
                require_finite(inputs, targets)
            if isinstance(rows := _rows(outputs, targets), Tensor):
                plain.append((rows, targets))
            if not (plain and isinstance(outputs, Tensor)):
                sums += count(targets) * np.array([loss.item(), constant_loss(outputs, targets, loss_fn), 1])
        if not plain:
            return Evaluation(*(sums[:2] / sums[2]).tolist())
        outputs, targets = map(torch.cat, zip(*plain, strict=True))
        if not sums[2]:
            sums = np.array([batch_loss(outputs, targets, loss_fn).item(), constant_loss(outputs, targets, loss_fn), 1])
    mean_loss, of_a_constant = (sums[:2] / sums[2]).tolist()
    predictions, truths = _in_own_units(outputs, targets, interface)
    return Evaluation(mean_loss, of_a_constant, predictions, truths, interface.decision)


def evaluate_training(
    training: Training | Candidate, task: Task, samples: Any, chunk_size: int | None = None
) -> Evaluation:
    """Evaluate a training's model, as it now stands, on one of the task's sets. A chunk is by default a batch."""
    chunks = task.chunks(samples, training.recipe, reference_tensor(training.model), chunk_size)
    return evaluate(training.model, chunks, training.loss_fn, task.interface(training.recipe))


def plain_outputs(model: nn.Module, chunks: Iterable[Pair], loss_fn: LossFn | None) -> Pair | None:
    """Return the model's outputs and the targets on the CPU, if the loss needs only one row of each for a sample."""
    parts = []
    with without_fast_paths(), torch.no_grad():
        for _, targets, outputs in with_outputs(model, chunks):
            rows = _rows(outputs, targets)
            if rows is None or not (loss_fn is None or isinstance(outputs, Tensor)):
                return None
            parts.append((rows.cpu(), targets.cpu()))
    outputs, targets = map(torch.cat, zip(*parts, strict=True))
    return outputs, targets


def _rows(outputs: Any, targets: Any) -> Tensor | None:
    """Return the outputs' logits or numbers, if they and the targets have one row for each sample."""
    with suppress(UserError):
        rows = logits(outputs)
        rows = rows[None] if rows.ndim < 2 and count(targets) == 1 and rows.shape != (1,) else rows
        if isinstance(targets, Tensor) and max(rows.ndim, targets.ndim) <= 2 and len(rows) == len(targets):
            return rows
    return None


def _in_own_units(outputs: Tensor, targets: Tensor, interface: Interface) -> tuple[np.ndarray | None, ...]:
    outputs, targets = outputs.cpu().double().reshape(len(outputs), -1), targets.cpu().reshape(len(targets), -1)
    if interface.gives == "numbers":
        mean, deviation = interface.target_scale
        if outputs.shape != targets.shape:
            return None, None
        return tuple((each.double().squeeze(1) * deviation + mean).numpy() for each in (outputs, targets))
    if interface.decision.class_weights:
        outputs = outputs - outputs.new_tensor(interface.decision.logit_bias(outputs.shape[1]))
    classes = targets.argmax(1) if targets.shape[1] > 1 else targets[:, 0].round().long()
    return probabilities(outputs, interface)[classes >= 0].numpy(), classes[classes >= 0].numpy()


def probabilities(outputs: Tensor, interface: Interface) -> Tensor:
    """Return a probability for each class, from a logit for each or from the one output of a binary model."""
    if outputs.shape[1] > 1:
        return outputs.softmax(1)
    positive = outputs if interface.gives == "probability" else outputs.sigmoid()
    return torch.cat([1 - positive, positive], 1)


@torch.no_grad()
def probe_constant_loss(model: nn.Module, probe: Pair, loss_fn: LossFn | None) -> float:
    """Return the least loss that a constant prediction has on the probe."""
    inputs, targets = probe
    if loss_fn is None and isinstance(targets, Tensor) and not targets.is_floating_point():
        shares = targets[targets >= 0].bincount().cpu().double()
        return torch.special.entr(shares / shares.sum()).sum().item()  # with no pass of the model
    with without_fast_paths():
        return constant_loss(try_model(model, inputs), targets, loss_fn)


def constant_loss(outputs: Any, targets: Any, loss_fn: LossFn | None) -> float:
    """Return the least loss of a few constants that take the outputs' place, or infinity if none can."""
    losses = [math.inf]
    if not isinstance(outputs, Tensor):  # the loss may read any part of them, so each sample gets the first one's
        with suppress(Exception):
            losses.append(
                batch_loss(take(outputs, torch.zeros(count(targets), dtype=torch.long)), targets, loss_fn).item()
            )
        with suppress(UserError):
            outputs = logits(outputs)
    for constant in _constants(outputs, targets, loss_fn) if isinstance(outputs, Tensor) else ():
        with suppress(Exception):  # one that does not fit this loss
            losses.append(batch_loss(constant.to(outputs.dtype).expand_as(outputs), targets, loss_fn).item())
    return min(loss for loss in losses if not math.isnan(loss))


def _constants(outputs: Tensor, targets: Any, loss_fn: LossFn | None) -> Iterator[Tensor]:
    """Yield the best constants of the usual losses. A search among all would run away under the likes of NLLLoss."""
    yield outputs.mean(0)
    if not isinstance(targets, Tensor):
        return
    if targets.numel() == outputs.numel():
        values = targets.reshape(outputs.shape).to(outputs.dtype)
        yield from (values.mean(0), values.median(0).values, values.mean(0).logit(1e-6))
        yield values.mean(0).clamp_min(1e-6).log() if values.ndim == 2 and values.shape[1] > 1 else values.mean(0)
    elif outputs.ndim == 2 and not targets.is_floating_point():
        counts = targets[targets >= 0].bincount(minlength=outputs.shape[1]).to(outputs.dtype)
        weight = getattr(loss_fn, "weight", None)
        for shares in (counts, counts * weight if isinstance(weight, Tensor) else torch.ones_like(counts)):
            yield (shares / shares.sum()).clamp_min(1e-9).log()
