"""The loss as a function of the weights and one sample, and its gradients, for sets of any size."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gene_nas.devices import widest_float
from gene_nas.errors import UserError
from gene_nas.gradients.driver import SampleGradients
from gene_nas.gradients.factors import FACTORS, as_tensor
from gene_nas.gradients.losses import LossFn, own_losses, require_loss_for
from gene_nas.gradients.passes import Objective
from gene_nas.gradients.reductions import SAMPLE_MOMENTS, TOTALS, VALUES
from gene_nas.gradients.samples import Samples, apply, count, require_finite, samples_for, take
from gene_nas.gradients.unformed import widened

Pair = tuple[Samples, Samples]

_GRADIENT_ENTRIES = 2**25


@dataclass(frozen=True)
class SampleSet:
    """Inputs with their targets. Indexing gives a subset."""

    inputs: Samples
    targets: Samples

    def __len__(self) -> int:
        return count(self.targets)

    def __getitem__(self, index: slice | Tensor) -> "SampleSet":
        return SampleSet(take(self.inputs, index), take(self.targets, index))


def checked_samples(model: nn.Module, pair: Pair, name: str) -> SampleSet:
    """Check a user's set, which errors call `name`, and put it on the model's device."""
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise UserError(f"{name} must be a pair (inputs, targets), not a {type(pair).__name__}")
    return SampleSet(*samples_for(model, *pair))


def require_finite_result(result: Tensor, *sets: SampleSet | None) -> None:
    """Name a NaN or an infinity in the sets, if the result that was computed from them is not finite."""
    if not result.sum().isfinite():
        for each in sets:
            if each is not None:
                require_finite(each.inputs, each.targets)


class PerSample:
    """Each sample's loss as a batch of one, and its gradient, at the present weights. For use inside `measuring`."""

    def __init__(self, model: nn.Module, loss_fn: LossFn | None) -> None:
        self.objective, self._loss_fn = Objective(model, own_losses(loss_fn)), loss_fn
        self.parameters = self.objective.parameters
        self.zero = widened(next(iter(self.parameters.values())).new_zeros(()))
        self.sizes = [parameter.numel() for parameter in self.parameters.values()]
        self.entries = sum(self.sizes)
        self.formed_at_once = max(1, _GRADIENT_ENTRIES // self.entries)  # samples whose gradients may be held whole

    def gradients(self, samples: SampleSet) -> SampleGradients:
        require_loss_for(samples.targets, self._loss_fn)
        targets = apply(torch.clone, samples.targets)  # autograd refuses inference mode's tensors
        return SampleGradients.planned(self.objective, samples.inputs, targets)

    def losses(self, samples: SampleSet) -> Tensor:
        (losses,) = self.gradients(samples).reduce(VALUES).values()
        return losses.to(widest_float(losses.device))

    def mean_gradient(self, samples: SampleSet) -> Tensor:
        """The mean gradient over all parameters, as one vector."""
        totals, vector = self.gradients(samples).reduce(TOTALS), self.zero.new_zeros(self.entries)
        for name, part in zip(self.parameters, vector.split(self.sizes), strict=True):
            if name in totals:
                part.copy_(totals[name].flatten())
        return vector.div_(len(samples))

    def mean_square(self, samples: SampleSet) -> Tensor:
        """The mean of |g_i|^2."""
        moments = self.gradients(samples).reduce(SAMPLE_MOMENTS).values()
        return sum((each.squares.sum() for each in moments), self.zero.to(widest_float(self.zero.device))) / len(
            samples
        )

    def gradient_rows(self, samples: SampleSet) -> Tensor:
        """Every gradient formed, with shape (samples, parameter entries)."""
        factors, rows = self.gradients(samples).reduce(FACTORS), self.zero.new_zeros(len(samples), self.entries)
        for name, columns in zip(self.parameters, rows.split(self.sizes, dim=1), strict=True):
            if name in factors:
                columns.copy_(as_tensor(factors.pop(name)).reshape(len(samples), -1))
        return rows
