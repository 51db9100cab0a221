"""Gene, measured along anyone's training loop."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from gene_nas.errors import require_range
from gene_nas.gradients.isolation import frozen_layers
from gene_nas.gradients.losses import LossFn
from gene_nas.gradients.moments import mean_loss, moment_tensors, samples_for
from gene_nas.gradients.samples import Samples, count, take
from gene_nas.metrics.gene.path import ProbedPath
from gene_nas.metrics.gene.schedules import make_schedule
from gene_nas.recipe import DEFAULT_GROWTH, DEFAULT_TOLERANCE
from gene_nas.trial import GeneScore


class GeneTracker:
    """Gene = L_S + 2 U_sgd for a model in training. Lower is better.

    The probe is a fixed sample of unaugmented training data, and `train_size` the size of the whole training set.
    Inputs, targets and `loss_fn` are those of `gradient_moments`. Measuring changes neither the model nor
    the random state.

    `schedule` says at which steps the gradients are measured:

    - `"every"`: all of them, which is the definition of U_sgd;
    - `"geometric"`: steps that grow by the factor `growth`;
    - `"adaptive"`: as sparsely as keeps the relative error of U_sgd near `tolerance`.

    With `gradient_samples`, only that many of the probe's first samples give gradients, and the moments of the
    whole probe are estimated from them. L_S always uses the whole probe.

    >>> model = nn.Linear(4, 3)
    >>> optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    >>> inputs, targets = torch.randn(32, 4), torch.randint(3, (32,))
    >>> tracker = GeneTracker(model, inputs[:16], targets[:16], train_size=32)
    >>> for _ in range(5):
    ...     tracker.step(0.1)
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
        schedule: str = "every",
        growth: float = DEFAULT_GROWTH,
        tolerance: float = DEFAULT_TOLERANCE,
        gradient_samples: int | None = None,
    ) -> None:
        require_range("train_size", train_size, 1)
        if gradient_samples is not None:
            require_range("gradient_samples", gradient_samples, 2)
        self._model, self._loss_fn, self._train_size = model, loss_fn, train_size
        self._inputs, self._targets = samples_for(model, probe_inputs, probe_targets)
        self._probe_size = count(self._inputs)
        self._gradient_samples = min(gradient_samples or self._probe_size, self._probe_size)
        self._frozen = frozen_layers(model)
        self._path = ProbedPath(make_schedule(schedule, growth, tolerance))

    def step(self, lr: float) -> None:
        """Call just before each optimiser step, with that step's learning rate."""
        require_range("lr", float(lr), 0)
        self._path.step(float(lr), self._measure)

    def score(self) -> GeneScore:
        """The score of the steps so far. Reading it changes no later one. If training diverged, it is not finite."""
        u_sgd = self._path.length(self._measure) / math.sqrt(self._train_size)
        train_loss = mean_loss(self._model, self._inputs, self._targets, self._loss_fn, self._frozen_layers())
        return GeneScore(train_loss + 2 * u_sgd, train_loss, u_sgd)

    def state_dict(self) -> dict[str, Any]:
        """The steps so far, as plain numbers, to be saved beside the model's and the optimiser's state."""
        return self._path.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from the state of a tracker that was built with the same arguments."""
        self._path.load_state_dict(state)

    def _frozen_layers(self) -> list[nn.Module] | None:
        """As last seen in training, so that a score read after `model.eval()` is that of the same function."""
        if (frozen := frozen_layers(self._model)) is not None:
            self._frozen = frozen
        return self._frozen

    def _measure(self) -> Tensor:
        k, n = self._gradient_samples, self._probe_size
        inputs, targets = take((self._inputs, self._targets), slice(k))
        a, squares = moment_tensors(self._model, inputs, targets, self._loss_fn, self._frozen_layers())
        b = squares.mean(dtype=a.dtype)
        if k < n:  # a is the mean entry of the kernel: keep its off-diagonal mean, and weigh the diagonal as n would
            a = ((k * a - b) / (k - 1)).clamp_min(0) * (1 - 1 / n) + b / n
        return torch.stack([a, b])
