"""Gene, measured along anyone's training loop."""

import math
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn

from gene_nas.errors import UserError, require_choice, require_range
from gene_nas.gradients.batch_objective import BatchObjective
from gene_nas.gradients.driver import Gradients
from gene_nas.gradients.isolation import frozen_layers, measuring
from gene_nas.gradients.losses import LossFn
from gene_nas.gradients.moments import moment_tensors
from gene_nas.gradients.samples import Samples, count, require_finite, samples_for, tensors
from gene_nas.gradients.shares import Shares
from gene_nas.metrics.gene.optimizers import OptimizerMetric
from gene_nas.metrics.gene.path import ProbedPath
from gene_nas.metrics.gene.schedules import make_schedule
from gene_nas.spec.recipe import BATCH_NORM_RULES, DEFAULT_BATCH_NORM, DEFAULT_GROWTH, DEFAULT_TOLERANCE
from gene_nas.trial import GeneScore

_UNKNOWN_BATCH_SIZE = 64


class GeneTracker:
    """Gene = L_S + 2 U_sgd for a model in training. Lower is better.

    It is a score from a bound, and no estimate of the test loss. Call `step()` just before each optimiser step, and
    `score()` at any time. Measuring changes neither the model nor the random state.

    Args:
        model: Any model.
        probe_inputs: A fixed sample of unaugmented training data, as `gradient_moments` takes it.
        probe_targets: Its targets.
        train_size: The size of the whole training set.
        loss_fn: The loss that is trained on, as `loss_fn(outputs, targets)` of a batch. The default is cross-entropy.
        optimizer: Gradients are measured in its metric, at each parameter group's own rate. Without it, the training
            is taken to be SGD.
        batch_size: The samples in a step. It is needed if `loss_fn` sums over the batch, which lengthens the steps.
            Shares are taken in batches of at most this size, or of 64 without it.
        schedule: At which steps the gradients are measured. `"every"` is the definition of U_sgd. `"geometric"` takes
            steps that grow by the factor `growth`, and `"adaptive"` as few as keep the relative error of U_sgd near
            `tolerance`.
        gradient_samples: Only so many of the probe's first samples give gradients, and the moments of the whole probe
            are estimated from them. L_S always uses the whole probe.
        batch_norm: What a sample's gradient is where BatchNorm uses a batch's statistics. `"share"` is its share of
            its batch's true gradient. `"alone"` is the paper's rule: its gradient as a batch of one.
        is_shuffled: Whether the probe is in random order already, so that shares can take its samples as they come.

    Raises:
        UnknownOptimizerError: If `optimizer` is not torch's SGD, Adam, AdamW or RMSprop.
        UserError: If another argument is mistaken.

    >>> model = nn.Linear(4, 3)
    >>> optimiser = torch.optim.AdamW(model.parameters(), lr=0.01)
    >>> inputs, targets = torch.randn(32, 4), torch.randint(3, (32,))
    >>> tracker = GeneTracker(model, inputs[:16], targets[:16], train_size=32, optimizer=optimiser)
    >>> for _ in range(5):
    ...     tracker.step()
    ...     optimiser.zero_grad()
    ...     nn.functional.cross_entropy(model(inputs), targets).backward()
    ...     optimiser.step()
    >>> score = tracker.score()
    >>> score.gene == score.train_loss + 2 * score.u_sgd
    True
    """

    def __init__(
        self,
        model: nn.Module,
        probe_inputs: Samples,
        probe_targets: Samples,
        train_size: int,
        loss_fn: LossFn | None = None,
        *,
        optimizer: torch.optim.Optimizer | None = None,
        batch_size: int | None = None,
        schedule: str = "every",
        growth: float = DEFAULT_GROWTH,
        tolerance: float = DEFAULT_TOLERANCE,
        gradient_samples: int | None = None,
        batch_norm: str = DEFAULT_BATCH_NORM,
        is_shuffled: bool = False,
    ) -> None:
        require_range("train_size", train_size, 1)
        require_choice("batch_norm", batch_norm, BATCH_NORM_RULES)
        if gradient_samples is not None:
            require_range("gradient_samples", gradient_samples, 2)
        if batch_size is not None:
            require_range("batch_size", batch_size, 1)
        self._model, self._train_size, self._batch_size = model, train_size, batch_size
        self._inputs, self._targets = samples_for(model, probe_inputs, probe_targets)
        self._objective = BatchObjective(model, self._inputs, self._targets, loss_fn)
        self._metric = None if optimizer is None else OptimizerMetric(optimizer, model)
        self._profiles: Mapping[Tensor, Tensor] = {}  # see `OptimizerMetric.moments`
        self._probe_size = count(self._inputs)
        self._gradient_samples = min(gradient_samples or self._probe_size, self._probe_size)
        self._batch_norm = batch_norm
        self._shares = Shares(self._objective, self._gradient_samples, batch_size or _UNKNOWN_BATCH_SIZE, is_shuffled)
        self._frozen = frozen_layers(model)
        self._path = ProbedPath(make_schedule(schedule, growth, tolerance))

    def step(self, lr: float | None = None) -> None:
        """Count an optimiser step that is about to be taken.

        `lr` is its learning rate, the largest of any parameter group. By default it is read from the `optimizer`.
        """
        if lr is None:
            if self._metric is None:
                raise UserError("step() needs the learning rate, unless the tracker is built with optimizer=")
            lr = self._metric.rate()
        require_range("lr", float(lr), 0)
        self._path.step(float(lr), self._measure)

    def score(self) -> GeneScore:
        """The score of the steps so far. Reading it changes no later one. If training diverged, it is not finite."""
        u_sgd = self._path.length(self._measure) / math.sqrt(self._train_size)
        with self._measuring():
            train_loss = self._objective.mean_loss()
        if not (self._path.rates or math.isfinite(train_loss)):
            require_finite(self._inputs, self._targets)
        return GeneScore(train_loss + 2 * u_sgd, train_loss, u_sgd)

    def curve(self) -> list[tuple[int, float]]:
        """Each step that was probed, with U_sgd of the steps before it. It takes no new measurement."""
        return [(step, length / math.sqrt(self._train_size)) for step, length in self._path.curve()]

    def state_dict(self) -> dict[str, Any]:
        """The steps so far, as plain numbers, to be saved beside the model's and the optimiser's state."""
        return self._path.state_dict() | {"batch_norm": self._batch_norm}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from the state of a tracker that was built with the same arguments. It keeps its `batch_norm`."""
        self._batch_norm = state.get("batch_norm", "alone")
        self._path.load_state_dict(state)

    def _measuring(self) -> AbstractContextManager[None]:
        """Layers stay frozen as last seen in training, so a score read after `model.eval()` is of the same function."""
        if (frozen := frozen_layers(self._model)) is not None:
            self._frozen = frozen
        return measuring(self._model, tensors(self._inputs)[0].device, self._frozen)

    def _measure(self) -> Tensor:
        """The moments (a, b) at the present weights."""
        k, n = self._gradient_samples, self._probe_size
        with self._measuring():
            gradients = self._gradients()
            gains = {name: self._gain(parameter) for name, parameter in gradients.objective.parameters.items()}
            if self._metric is None:
                a, squares = moment_tensors(gradients, gains)
                b = squares.mean(dtype=a.dtype)
            else:
                a, b = self._metric.moments(gradients, gains, self._profiles)
            if not self._path.rates:
                self._require_usable_probe(a)
        if k < n:  # a is the mean entry of the kernel: keep its off-diagonal mean, and weigh the diagonal as n would
            a = ((k * a - b) / (k - 1)).clamp_min(0) * (1 - 1 / n) + b / n
        return torch.stack([a, b])

    def _gradients(self) -> Gradients:
        if self._batch_norm == "alone" or self._shares.are_own_gradients:
            return self._objective.gradients_to_reduce(slice(self._gradient_samples))
        return self._shares

    def _require_usable_probe(self, a: Tensor) -> None:
        """Name a NaN in the probe that reaches the results. Before the first step, nothing else can have diverged."""
        is_finite = all(tensor.isfinite().all() for tensor in tensors((self._inputs, self._targets)))
        if not (is_finite or math.isfinite(a.item() + self._objective.mean_loss())):
            require_finite(self._inputs, self._targets)

    def _gain(self, parameter: Tensor) -> float:
        """How many times the parameter's mean gradient the optimiser is given."""
        if not self._objective.form.is_sum:
            return 1
        if self._batch_size is None and self._metric is not None:
            raise UserError("loss_fn sums over the batch, so the steps grow with it: give the tracker batch_size=")
        return self._batch_size or 1
