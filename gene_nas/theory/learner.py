"""Someone's model, borrowed for a training and returned as it was."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from numbers import Integral

import numpy as np
import torch
from torch import Tensor, nn

from gene_nas.devices import require_float64
from gene_nas.errors import UserError, require_range
from gene_nas.gradients.batch_objective import BatchObjective
from gene_nas.gradients.divisors import NotingDivisors
from gene_nas.gradients.driver import SampleGradients
from gene_nas.gradients.isolation import measuring, scratch_buffers
from gene_nas.gradients.losses import LossFn
from gene_nas.gradients.passes import loop_pass
from gene_nas.gradients.per_sample import PerSample, SampleSet
from gene_nas.gradients.reductions import TOTALS, VALUES
from gene_nas.gradients.samples import apply
from gene_nas.theory.spectral_norm import settle_singular_vectors

Progress = Callable[[float], None]  # is told the share of the work that is done

_ADDITIVE_TOLERANCE = 1e-3


class Learner(PerSample):
    """A model in training, whose trainable parameters are handled as one vector of weights."""

    def gradients(self, samples: SampleSet) -> SampleGradients:
        """The samples' gradients at the present weights, not yet computed."""
        settle_singular_vectors(self.objective.model)
        return super().gradients(samples)

    def weights(self) -> Tensor:
        """A copy of the weights as one vector."""
        return torch.cat([parameter.detach().flatten() for parameter in self.parameters.values()])

    def move_to(self, weights: Tensor | np.ndarray) -> None:
        """Set the weights from one vector."""
        for parameter, values in zip(self.parameters.values(), self.split(torch.as_tensor(weights)), strict=True):
            parameter.detach().copy_(values)

    def split(self, vector: Tensor) -> list[Tensor]:
        """Cut a vector into views with the parameters' shapes."""
        return [part.view(p.shape) for part, p in zip(vector.split(self.sizes), self.parameters.values(), strict=True)]

    def finite_gradient(self, samples: SampleSet) -> Tensor:
        """The mean gradient. Raises `UserError` if it is not finite."""
        return _finite(self.mean_gradient(samples))

    def backward(self, samples: SampleSet) -> None:
        """Set each `grad` to the mean gradient. As in torch, it is None for a parameter that no sample uses."""
        totals = self.gradients(samples).reduce(TOTALS)
        for name, p in self.parameters.items():
            p.grad = torch.empty_like(p).copy_(_finite(totals[name] / len(samples))) if name in totals else None

    def state_dict(self) -> dict[str, Tensor]:
        """A copy of the model's state."""
        settle_singular_vectors(self.objective.model)
        return {name: value.clone() for name, value in self.objective.model.state_dict().items()}


def _finite(gradient: Tensor) -> Tensor:
    if not gradient.sum().isfinite():
        raise UserError("the gradient is not finite: look for NaN in the data, or take smaller steps")
    return gradient


@contextmanager
def borrowed(
    model: nn.Module, loss_fn: LossFn | None, samples: SampleSet | None = None, is_capped: bool = False
) -> Iterator[Learner]:
    """Lend the model for a training, and check on the `samples` that its loss is one which the theory covers.

    The cap of a loss that `is_capped` is meant for each sample, so its value on a batch is not compared.
    The parameters stay the same objects, which a loss or an optimiser may refer to, but hold copies meanwhile.
    """
    learner = Learner(model, loss_fn)
    require_float64(learner.zero.device, "a kernel along a training")
    originals = [(parameter, parameter.data, parameter.grad) for parameter in learner.parameters.values()]
    try:
        with measuring(model, learner.zero.device), scratch_buffers(model):
            for parameter, values, _ in originals:
                parameter.data, parameter.grad = values.clone(), None
            if samples is not None:
                batch = BatchObjective(model, samples.inputs, samples.targets, loss_fn)
                settle_singular_vectors(model)
                if _averages_class_weights(learner, samples) or not (
                    is_capped or _is_additive(learner, batch, samples)
                ):
                    raise UserError(
                        "the theory needs a loss that is the mean or the sum of each sample's own loss, and this one "
                        'is not: return one loss for each sample, as reduction="none" does'
                    )
            yield learner
    finally:
        for parameter, values, gradient in originals:
            parameter.data, parameter.grad = values, gradient


def _averages_class_weights(learner: Learner, samples: SampleSet) -> bool:
    """Whether a cross-entropy divides by the weights of its labels, which for one sample cancels them."""
    first = samples[:1]
    with torch.no_grad(), NotingDivisors(1) as noted:
        loop_pass(learner.objective, first.inputs, apply(torch.clone, first.targets), VALUES, learner.parameters)
    return any(kind.is_weighted for kind in noted.divisors)


def _is_additive(learner: Learner, batch: BatchObjective, samples: SampleSet) -> bool:
    together = batch.mean_loss_alone()
    if together is None or not math.isfinite(together):
        return True
    alone = learner.losses(samples)
    return bool(abs(alone.mean() - together) <= _ADDITIVE_TOLERANCE * alone.abs().mean())


def require_count(name: str, value: int, low: int, high: float = math.inf) -> None:
    """Refuse a value that is not an integer from `low` to `high`."""
    if not isinstance(value, Integral):
        raise UserError(f"{name} must be an integer, not {value!r}")
    require_range(name, value, low, high)


def draw_batches(size: int, batch_size: int | None, count: int, seed: int) -> list[Tensor]:
    """The indices of `count` independent batches, each without repeats. With no `batch_size`, each is the whole set."""
    if batch_size is None:
        return [torch.arange(size)] * count
    if batch_size > size:
        raise UserError(f"`batch_size` is {batch_size:,}, but the training set has only {size:,} samples")
    random = np.random.default_rng(seed)
    return [torch.from_numpy(random.choice(size, batch_size, replace=False)) for _ in range(count)]


@cache
def gauss_legendre(count: int) -> list[tuple[float, float]]:
    """Nodes and weights on [0, 1], of order 2 * count. The weights are positive, so a kernel's integral is a kernel."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return list(zip(((nodes + 1) / 2).tolist(), (weights / 2).tolist(), strict=True))
