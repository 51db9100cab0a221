"""What the callbacks for Lightning and for Hugging Face's Trainer share: options, a tracker, and its state."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader

from gene_nas.errors import UserError, require_range
from gene_nas.integrations.probe import BatchLoss, ProbeLoss, draw, is_stream, training_rows
from gene_nas.metrics.gene.tracker import GeneTracker
from gene_nas.trial import GeneScore

_LARGE_MODEL = 1_000_000  # parameters
_LARGE_MODEL_SAMPLES, _LARGE_MODEL_GROWTH = 16, 2.0
_GROWTH = 1.5
_UNKNOWN_BATCH_SIZE = 32


class _ScaledTracker(GeneTracker):
    """A tracker whose optimiser is given `scale` times the gradient of the mean loss, as after clipping.

    Adam's state then holds the scaled gradients. Left out, a clipping to a tenth would make U_sgd ten times too large.
    """

    scale = 1.0
    _model: ProbeLoss

    def _measure(self) -> Tensor:
        with self._model.for_gradients():
            return super()._measure()

    def _gain(self) -> Any:
        return self.scale * super()._gain()


class GeneMonitor:
    """The base of both `GeneCallback`s, which follows a framework's optimiser with a `GeneTracker`.

    Args:
        every_n_steps: Log after every so many optimiser steps, as well as at the end of each epoch.
        probe_size: How many training samples give L_S.
        gradient_samples: How many of those give gradients. By default all do, or 16 if the model has a million
            parameters or more.
        growth: The factor between the steps at which gradients are measured. With 1, all steps are. The default
            is 1.5, or 2 if the model has a million parameters or more.
        loss: `loss(model, batch)` returns the mean loss of a batch, in place of the framework's training loss.
        probe_data: A data set to draw the probe from in place of the loader's, such as one without augmentation.
        train_size: The number of training samples over all processes, in place of the loader's.
        prefix: Text to put before the logged names.

    Attributes:
        score: The last `GeneScore` that was logged, or None before the first.
    """

    def __init__(
        self,
        *,
        every_n_steps: int | None = None,
        probe_size: int = 256,
        gradient_samples: int | None = None,
        growth: float | None = None,
        loss: BatchLoss | None = None,
        probe_data: Any = None,
        train_size: int | None = None,
        prefix: str = "",
    ) -> None:
        require_range("probe_size", probe_size, 2)
        if gradient_samples is not None:
            require_range("gradient_samples", gradient_samples, 2)
        for name, value in (("every_n_steps", every_n_steps), ("growth", growth), ("train_size", train_size)):
            if value is not None:
                require_range(name, value, 1)
        self.every_n_steps, self.prefix = every_n_steps, prefix
        self.probe_size, self.gradient_samples, self.growth = probe_size, gradient_samples, growth
        self.loss, self.probe_data, self.train_size = loss, probe_data, train_size
        self.score: GeneScore | None = None
        self._scored_step = 0
        self._tracker: _ScaledTracker | None = None
        self._tracker_state: Mapping[str, Any] | None = None  # while there is no tracker
        self._scale = 1.0

    def state_dict(self) -> dict[str, Any]:
        """Return the measurements so far as plain numbers, for the framework's checkpoint."""
        return {
            "tracker": self._tracker.state_dict() if self._tracker else self._tracker_state,
            "score": asdict(self.score) if self.score else None,
            "scored_step": self._scored_step,
            "scale": self._scale,
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take over the measurements of a checkpoint, for the training that starts next."""
        self._stop()
        self._tracker_state, self._scored_step = state_dict["tracker"], state_dict["scored_step"]
        self.score = GeneScore(**state_dict["score"]) if state_dict["score"] else None
        self._scale = state_dict["scale"]

    def _aside(self) -> AbstractContextManager[Any]:
        """Return a context in which the framework does not take a pass through the model for a training step."""
        return nullcontext()

    def _start(
        self, model: nn.Module, optimizer: Optimizer, loader: Any, loss: BatchLoss, prepare: Callable, step: int
    ) -> ProbeLoss:
        """Draw the probe and follow `optimizer`, which has made `step` steps. `prepare` readies a collated batch."""
        self._stop()
        if step == 0:
            self._tracker_state, self.score, self._scored_step = None, None, 0
        elif self._tracker_state is None:
            raise UserError(
                f"training resumes at step {step}, but the steps before it were made without GeneCallback, and "
                "U_sgd is a sum over all steps: train from the start, or resume without the callback"
            )
        samples, train_size = self._probe_samples(loader)
        batch_size = loader.batch_size or getattr(loader.batch_sampler, "batch_size", None) or _UNKNOWN_BATCH_SIZE
        is_large = sum(parameter.numel() for parameter in model.parameters()) >= _LARGE_MODEL
        gradient_samples = self.gradient_samples or (_LARGE_MODEL_SAMPLES if is_large else self.probe_size)

        def collate(some: list[Any]) -> Any:
            return prepare(loader.collate_fn(some))

        with self._aside():
            probe = ProbeLoss(model, self.loss or loss, samples, collate, batch_size, gradient_samples)
        self._tracker = _ScaledTracker(
            probe,
            probe.inputs,
            torch.zeros(len(samples)),  # the targets are within the inputs
            train_size,
            lambda loss, _: loss,
            optimizer=optimizer,
            schedule="geometric",
            growth=self.growth or (_LARGE_MODEL_GROWTH if is_large else _GROWTH),
            gradient_samples=gradient_samples,
        )
        if self._tracker_state is not None:
            self._tracker.load_state_dict(self._tracker_state)
        self._tracker.scale = self._scale
        return probe

    def _stop(self) -> None:
        """Let go of the model and the optimiser, and keep the measurements."""
        if self._tracker:
            self._tracker_state, self._tracker = self._tracker.state_dict(), None

    def _probe_samples(self, loader: Any) -> tuple[list[Any], int]:
        """Return the samples of the probe, and the size of the training set."""
        if not isinstance(loader, DataLoader) or loader.batch_sampler is None:
            raise UserError("GeneCallback needs the training data as one DataLoader that puts samples into batches")
        if is_stream(loader.dataset) and (self.probe_data is None or self.train_size is None):
            raise UserError(
                "a fair probe cannot be drawn from a stream: give GeneCallback `probe_data`, a list of random "
                "training samples, and `train_size`, the number of all of them"
            )
        if self.probe_data is None:
            samples = draw(loader.dataset, training_rows(loader), self.probe_size)
        else:
            samples = draw(self.probe_data, range(len(self.probe_data)), self.probe_size)
        return samples, self.train_size or len(training_rows(loader))

    def _count_step(self, scale: float) -> None:
        """Count the step that the optimiser is about to make, on `scale` times the gradient of the mean loss."""
        assert self._tracker
        self._scale = self._tracker.scale = scale
        with self._aside():
            self._tracker.step()

    def _is_due(self, step: int) -> bool:
        return self.every_n_steps is not None and step % self.every_n_steps == 0

    def _update_score(self, step: int) -> bool:
        """Score the model unless that was done at this step already, and tell whether the score is new."""
        if self._tracker is None or step == self._scored_step:
            return False
        with self._aside():
            scores = [self._tracker.score()]
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            torch.distributed.broadcast_object_list(scores)  # so that all processes stop at the same step
        self.score, self._scored_step = scores[0], step
        return True

    def _named(self, score: GeneScore) -> dict[str, float]:
        return {self.prefix + name: value for name, value in asdict(score).items()}


def gradient_norm(optimizer: Optimizer) -> float:
    """Return the norm of the gradients that an optimiser holds. If they overflowed in float16, it is not finite."""
    parameters = (parameter for group in optimizer.param_groups for parameter in group["params"])
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    return torch.nn.utils.get_total_norm(
        [each.coalesce().values() if each.is_sparse else each for each in gradients]
    ).item()
