"""What the callbacks for Lightning and for Hugging Face's Trainer share: options, a tracker, and its state."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import asdict, fields
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader

from gene_nas.errors import UserError, require_choice, require_range
from gene_nas.integrations.probe import BatchLoss, ProbeLoss
from gene_nas.integrations.rows import draw, is_distributed, is_stream, training_rows
from gene_nas.integrations.steps import StepObserver
from gene_nas.metrics.gene.scaled import ScaledTracker, Step
from gene_nas.spec.recipe import BATCH_NORM_RULES, DEFAULT_BATCH_NORM
from gene_nas.storage.callback_state import current_callback_state
from gene_nas.trial import GeneScore

_LARGE_MODEL = 1_000_000  # parameters
_LARGE_MODEL_SAMPLES = 16
_LARGE_MODEL_GROWTH = 2.0
_GROWTH = 1.5
_UNKNOWN_BATCH_SIZE = 32

NO_MEASUREMENTS: Mapping[str, Any] = {"tracker": None, "step": 0, "score": None, "is_scored": False}


class _ProbeTracker(ScaledTracker):
    """A tracker of a `ProbeLoss`, whose output is the loss and whose inputs hold the targets."""

    def __init__(self, probe: ProbeLoss, train_size: int, **options: Any) -> None:
        rows, _ = probe.inputs
        super().__init__(probe, probe.inputs, torch.zeros(len(rows)), train_size, lambda loss, _: loss, **options)
        self.probe = probe

    def _measure(self) -> Tensor:
        with self.probe.for_gradients():
            return super()._measure()


class GeneMonitor:
    """The base of both `GeneCallback`s, which observes a framework's optimiser steps and scores the model.

    Args:
        every_n_steps: Log after every so many optimiser steps, as well as at the end of each epoch.
        probe_size: How many training samples give L_S.
        gradient_samples: How many of those give gradients. By default all do, or 16 if the model has a million
            parameters or more. They must fit in memory as one batch without gradients.
        growth: The factor between the steps at which gradients are measured. With 1, all steps are. The default
            is 1.5, or 2 if the model has a million parameters or more.
        batch_norm: The rule for BatchNorm, as for `GeneTracker`, whose `batch_size` is the loader's.
        loss: `loss(model, batch)` returns the mean loss of a batch, in place of the framework's training loss. It
            must be on that loss's scale.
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
        batch_norm: str = DEFAULT_BATCH_NORM,
        loss: BatchLoss | None = None,
        probe_data: Any = None,
        train_size: int | None = None,
        prefix: str = "",
    ) -> None:
        require_range("probe_size", probe_size, 2)
        require_choice("batch_norm", batch_norm, BATCH_NORM_RULES)
        if gradient_samples is not None:
            require_range("gradient_samples", gradient_samples, 2)
        for name, value in (("every_n_steps", every_n_steps), ("growth", growth), ("train_size", train_size)):
            if value is not None:
                require_range(name, value, 1)
        self.every_n_steps = every_n_steps
        self.probe_size = probe_size
        self.gradient_samples = gradient_samples
        self.growth = growth
        self.batch_norm = batch_norm
        self.loss = loss
        self.probe_data = probe_data
        self.train_size = train_size
        self.prefix = prefix
        self.score: GeneScore | None = None
        self._is_scored = False  # whether `score` is of the present weights
        self._tracker: _ProbeTracker | None = None
        self._state = NO_MEASUREMENTS  # while there is no tracker

    def state_dict(self) -> dict[str, Any]:
        """Return the measurements so far as plain numbers, for the framework's checkpoint."""
        if self._tracker is None:
            return dict(self._state)
        return {
            "tracker": self._tracker.state_dict(),
            "step": self._global_step(),
            "score": asdict(self.score) if self.score else None,
            "is_scored": self._is_scored,
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take over the measurements of a checkpoint, for the training that starts next."""
        self._stop()
        self._state = state = current_callback_state(state_dict)
        self.score = GeneScore(**state["score"]) if state["score"] else None
        self._is_scored = state["is_scored"]

    def _global_step(self) -> int:
        """Return the framework's count of optimiser steps."""
        raise NotImplementedError

    def _weigh(self, loss: Tensor) -> float:
        """Return how many times the mean loss of its batch the framework has made a backward pass of."""
        raise NotImplementedError

    def _aside(self) -> AbstractContextManager[Any]:
        """Return a context in which the framework does not take a pass through the model for a training step."""
        raise NotImplementedError

    def _probe_samples(self, loader: Any, batches: int | None = None) -> tuple[list[Any], int]:
        """Return the samples of the probe, and the size of the training set, if an epoch takes so many `batches`."""
        if not isinstance(loader, DataLoader) or loader.batch_sampler is None:
            raise UserError("GeneCallback needs the training data as one DataLoader that puts samples into batches")
        if self.probe_data is None or self.train_size is None:
            if is_stream(loader.dataset):
                raise UserError(
                    "a fair probe cannot be drawn from a stream: give GeneCallback `probe_data`, a list of random "
                    "training samples, and `train_size`, the number of all of them"
                )
            rows = training_rows(loader, batches)
        if self.probe_data is None:
            samples = draw(loader.dataset, rows, self.probe_size)
        else:
            samples = draw(self.probe_data, range(len(self.probe_data)), self.probe_size)
        return samples, self.train_size or len(rows)

    def _make_probe(
        self, model: nn.Module, loss: BatchLoss, samples: list[Any], loader: DataLoader, prepare: Callable
    ) -> ProbeLoss:
        """Return the loss on the probe's `samples`. `prepare` readies a batch that the loader has collated."""
        batch_size = loader.batch_size or getattr(loader.batch_sampler, "batch_size", None) or _UNKNOWN_BATCH_SIZE

        def collate(some: list[Any]) -> Any:
            return prepare(loader.collate_fn(some))

        with self._aside():
            return ProbeLoss(model, self.loss or loss, samples, collate, batch_size, self._gradient_samples(model))

    def _gradient_samples(self, model: nn.Module) -> int:
        return self.gradient_samples or (_LARGE_MODEL_SAMPLES if _is_large(model) else self.probe_size)

    def _start(self, probe: ProbeLoss, train_size: int, optimizer: Optimizer, framework: Any) -> None:
        """Follow the training from here on. `framework.backward` makes its backward passes."""
        self._stop()
        step = self._global_step()
        if step == 0:
            self.load_state_dict(NO_MEASUREMENTS)
        elif self._state["tracker"] is None or self._state["step"] not in (step, None):
            raise UserError(
                f"training resumes at step {step}, but steps before it were made without GeneCallback, and "
                "U_sgd is a sum over all steps: train from the start, or resume without the callback"
            )
        growth = self.growth or (_LARGE_MODEL_GROWTH if _is_large(probe) else _GROWTH)
        self._tracker = _ProbeTracker(
            probe,
            train_size,
            optimizer=optimizer,
            growth=growth,
            gradient_samples=self._gradient_samples(probe),
            batch_size=probe.batch_size,
            batch_norm=self.batch_norm,
        )
        if self._state["tracker"] is not None:
            self._tracker.load_state_dict(self._state["tracker"])
        self._observer = StepObserver(probe.model, framework, self._weigh, self._count_step)

    def _stop(self) -> None:
        """Let go of the model and the optimiser, and keep the measurements."""
        if self._tracker is None:
            return
        self._state = self.state_dict()
        self._tracker = None
        self._observer.close()
        del self._observer

    def _count_step(self, step: Step) -> None:
        assert self._tracker
        self._is_scored = False
        with self._aside():
            self._tracker.count(step)

    def _is_due(self, every_n_steps: int | None) -> bool:
        step = self._global_step()
        return every_n_steps is not None and step > 0 and step % every_n_steps == 0

    def _update_score(self) -> bool:
        """Score the model unless it has made no step since the last score, and tell whether the score is new."""
        assert self._tracker
        self._observer.require_no_missed_step()
        if self._is_scored:
            return False
        with self._aside():
            scores = [self._tracker.score()]
        if is_distributed():
            torch.distributed.broadcast_object_list(scores)  # so that all processes stop at the same step
        self.score = scores[0]
        self._is_scored = True
        return True

    def _names(self) -> dict[str, str]:
        """Return the name under which each field of the score is logged."""
        return {field.name: self.prefix + field.name for field in fields(GeneScore)}

    def _values(self) -> dict[str, float]:
        return {name: getattr(self.score, field) for field, name in self._names().items()}


def _is_large(model: nn.Module) -> bool:
    return sum(parameter.numel() for parameter in model.parameters()) >= _LARGE_MODEL
