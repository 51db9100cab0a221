"""The loss as a function of the weights and one sample, and its gradients, for sets of any size."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from gene_nas.errors import UserError
from gene_nas.gradients.factor_tape import FactorTape
from gene_nas.gradients.factors import Factors, formed, squares
from gene_nas.gradients.isolation import SamplesAlone, scratch_buffers
from gene_nas.gradients.losses import LossFn, require_loss_for, sample_losses
from gene_nas.gradients.moments import samples_for
from gene_nas.gradients.passes import Objective, UnderRules, differentiate
from gene_nas.gradients.plan import Plan, distrust, plan_for
from gene_nas.gradients.samples import Samples, apply, count, take, tensors
from gene_nas.gradients.shares import widened

Pair = tuple[Samples, Samples]

_GRADIENT_ENTRIES = 2**25


@dataclass(frozen=True)
class SampleSet:
    inputs: Samples
    targets: Samples

    def __len__(self) -> int:
        return count(self.targets)

    def __getitem__(self, index: slice | Tensor) -> "SampleSet":
        return SampleSet(take(self.inputs, index), take(self.targets, index))

    @property
    def shapes(self) -> tuple[torch.Size, ...]:
        """Of one sample's inputs."""
        return tuple(tensor.shape[1:] for tensor in tensors(self.inputs))


def checked_samples(model: nn.Module, pair: Pair, name: str) -> SampleSet:
    """A user's set, on the model's device."""
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise UserError(f"{name} must be a pair (inputs, targets), not a {type(pair).__name__}")
    return SampleSet(*samples_for(model, *pair))


def spans(size: int, largest: int) -> list[slice]:
    """The fewest slices of nearly equal length that cover `size` items."""
    parts = math.ceil(size / largest)
    return [slice(size * i // parts, size * (i + 1) // parts) for i in range(parts)]


class PerSample:
    """Reads the model's present weights at each call. For use inside `measuring`."""

    def __init__(self, model: nn.Module, loss_fn: LossFn | None) -> None:
        self.objective = Objective(model, loss_fn)
        self.parameters = self.objective.parameters
        self.zero = widened(next(iter(self.parameters.values())).new_zeros(()))
        self.sizes = [parameter.numel() for parameter in self.parameters.values()]
        self.entries = sum(self.sizes)
        self.formed_at_once = max(1, _GRADIENT_ENTRIES // self.entries)  # samples whose gradients may be held whole
        self._loss_takes_vmap = True

    def plan(self, samples: SampleSet) -> Plan:
        require_loss_for(samples.targets, self.objective.loss_fn)
        return plan_for(self.objective, samples.inputs, samples.targets)

    def losses(self, samples: SampleSet) -> Tensor:
        return torch.cat([losses.detach() for losses in self._plain_passes(samples)]).double()

    def mean_gradient(self, samples: SampleSet) -> Tensor:
        """Over all parameters, as one vector."""
        total = self.zero.new_zeros(self.entries)
        for losses in self._plain_passes(samples):
            gradients = differentiate(losses, list(self.parameters.values()))
            for part, gradient in zip(total.split(self.sizes), gradients, strict=True):
                if gradient is not None:
                    part.add_(gradient.to_dense().flatten())
        return total.div_(len(samples))

    def mean_square(self, samples: SampleSet) -> Tensor:
        """The mean of |g_i|^2."""
        plan, total = self.plan(samples), self.zero.double()
        for span in spans(len(samples), min(plan.chunk_size, self.formed_at_once)):
            total = sum((squares(factors).sum() for factors in self.factors(samples[span], plan).values()), total)
        return total / len(samples)

    def gradient_rows(self, samples: SampleSet) -> Tensor:
        """Every gradient formed, with shape (samples, parameter entries)."""
        plan, rows = self.plan(samples), self.zero.new_zeros(len(samples), self.entries)
        columns = dict(zip(self.parameters, rows.split(self.sizes, dim=1), strict=True))
        for span in spans(len(samples), plan.chunk_size):
            for name, factors in self.factors(samples[span], plan).items():
                columns[name][span] = formed(factors).reshape(span.stop - span.start, -1)
        return rows

    def factors(self, chunk: SampleSet, plan: Plan) -> dict[str, Factors]:
        """The gradients of one chunk, for each parameter that its loss uses."""
        tape = FactorTape({name: self.parameters[name] for name in plan.ruled}, len(chunk), plan.channels_last)
        with scratch_buffers(self.objective.model):
            losses = self._together(tape, chunk, plan)
            if losses is not None:
                _, *ordinary = differentiate(losses, [tape.anchor, *self.parameters.values()])
                missed = [name for name, found in zip(self.parameters, ordinary, strict=True) if found is not None]
                return tape.take_factors() | self._one_by_one(chunk, missed)
        return self._one_by_one(chunk, list(self.parameters))

    def _plain_passes(self, samples: SampleSet) -> Iterator[Tensor]:
        """The losses, some at a time, in the parameters' ordinary graph."""
        plan = self.plan(samples)
        for span in spans(len(samples), plan.chunk_size):
            chunk = samples[span]
            with scratch_buffers(self.objective.model):
                losses = self._together(FactorTape({}, len(chunk), plan.channels_last), chunk, plan)
                yield from self._alone(chunk) if losses is None else [losses]

    def _together(self, tape: FactorTape, chunk: SampleSet, plan: Plan) -> Tensor | None:
        """The losses from one batch. None if the plan allows none, or the model left the path that was checked."""
        if not plan.ruled:
            return None
        mode = UnderRules(tape)
        outputs = self.objective.outputs(mode, chunk.inputs)
        if tape.size > 1 and [func for func, _ in mode.trace] != [func for func, _ in plan.trace if func]:
            distrust(self.objective.model)
            return None
        return self._losses(outputs, chunk)

    def _alone(self, chunk: SampleSet) -> Iterator[Tensor]:
        for span in spans(len(chunk), 1):
            sample = chunk[span]
            with scratch_buffers(self.objective.model):
                yield self._losses(self.objective.outputs(SamplesAlone(1), sample.inputs), sample)

    def _one_by_one(self, chunk: SampleSet, names: list[str]) -> dict[str, Factors]:
        rows: dict[str, Tensor] = {}
        for i, loss in enumerate(self._alone(chunk) if names else ()):
            for name, gradient in zip(names, differentiate(loss, [self.parameters[n] for n in names]), strict=True):
                if gradient is not None:
                    if name not in rows:
                        rows[name] = self.zero.new_zeros(len(chunk), *gradient.shape)
                    rows[name][i] = gradient.to_dense()
        return {**rows}

    def _losses(self, outputs: Any, chunk: SampleSet) -> Tensor:
        loss_fn, targets = self.objective.loss_fn, apply(torch.clone, chunk.targets)  # out of inference mode
        plain = isinstance(outputs, Tensor) and isinstance(targets, Tensor) and outputs.shape[:1] == targets.shape[:1]
        if loss_fn is not None and self._loss_takes_vmap and plain and len(targets) > 1:
            try:  # in a small network, calling the loss once per sample would be most of the work
                return torch.vmap(lambda output, target: loss_fn(output[None], target[None]).mean())(outputs, targets)
            except RuntimeError:  # it branches on its data, for example
                self._loss_takes_vmap = False
        return sample_losses(outputs, targets, loss_fn)
