"""Dividing the gradient of a batch's loss among its samples, so that the mean of the g_i is that gradient.

Class weights, ignored labels and a root over the whole batch all vanish from the loss of one sample alone. So the loss
L is called once, on the outputs y_i of all N samples, and g_i is the gradient of <N dL/dy_i, y_i>. A loss that sums
over the batch is first divided by N, which leaves each sample the gradient of its own term.
"""

import logging
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from gene_nas.devices import in_float64, widest_float
from gene_nas.errors import UnmeasurableError
from gene_nas.gradients.divisors import NotingDivisors
from gene_nas.gradients.driver import SampleGradients
from gene_nas.gradients.isolation import WithoutBatchStatistics, restoring_generators
from gene_nas.gradients.loss_form import LossForm, batch_outputs, find_form, loss_gradients, reaches, replaced
from gene_nas.gradients.losses import (
    IGNORED_CLASS,
    LossFn,
    SampleLoss,
    batch_loss,
    cross_entropies,
    loss_input,
    own_losses,
    require_loss_for,
)
from gene_nas.gradients.passes import Objective, batch_pass, loop_pass
from gene_nas.gradients.reductions import VALUES, Index, Reduction
from gene_nas.gradients.samples import Samples, apply, count, take, tensors
from gene_nas.gradients.statistics import Statistics
from gene_nas.gradients.weights import restoring_weights

_ALL = slice(None)
_COMPARED_SAMPLES = 16
_TOLERANCE = 0.02  # admits a small term of the whole batch, such as one that balances a mixture of experts

logger = logging.getLogger(__name__)


class _UnlikeOutputs(Exception):
    """A sample's outputs do not have the size that the trial batches showed."""


@dataclass(frozen=True)
class _InOnePass(SampleGradients):
    """The gradients of samples that fit one chunk, so that the loss can be called inside the pass that gives them.

    A part of the samples, or a pass that does anything but what was checked, is left to `in_two_passes`.
    """

    in_two_passes: Callable[[], SampleGradients]

    def __getitem__(self, span: slice) -> SampleGradients:
        return self.in_two_passes()[span]

    def reduce(self, reduction: Reduction) -> dict[str, Any]:
        return self.in_one_pass(reduction) or self.in_two_passes().reduce(reduction)

    def in_one_pass(self, reduction: Reduction, together: bool = False) -> dict[str, Any] | None:
        """The results of `batch_pass`, or None if it did anything but what was checked."""
        plan, batch = self.plan, (self.objective, self.inputs, self.targets)
        with suppress(Exception):  # an error of the model's or the loss's own comes again in the slower passes
            result = batch_pass(*batch, reduction, plan.ruled, plan.channels_last, together)
            if plan.covers(result, len(self)):
                return result.results
        return None


class BatchObjective:
    """A model's loss on one batch, and its per-sample gradients, at the present weights. For use inside `measuring`."""

    def __init__(self, model: nn.Module, inputs: Samples, targets: Samples, loss_fn: LossFn | None) -> None:
        require_loss_for(targets, loss_fn)
        self.model, self.inputs, self._targets, self._loss_fn = model, inputs, targets, loss_fn
        self._form: LossForm | None = LossForm() if loss_fn is None else None
        self._is_known_additive = False

    @property
    def form(self) -> LossForm:
        """The form of the loss, which is found once, so that all measurements have one scale."""
        if self._form is None:
            assert self._loss_fn is not None
            with restoring_weights(self.model.parameters()):
                self._form = find_form(self.model, self.inputs, self._targets, self._loss_fn)
        return self._form

    def mean_loss(self) -> float:
        """The loss of all the samples as one batch, divided by their number if it is a sum."""
        if not self.form.takes_batches:
            (losses,) = self.gradients().reduce(VALUES).values()
            return in_float64(losses).mean().item()
        divisor = count(self.inputs) if self.form.is_sum else 1
        with torch.no_grad():
            outputs = batch_outputs(self.model, self._loss_fn, self.inputs)
            targets = apply(torch.clone, self._targets)
            if self._loss_fn is None:
                return in_float64(cross_entropies(outputs, targets, _mean_labels(targets))).mean().item()
            return batch_loss(outputs, targets, self._loss_fn).item() / divisor

    def total_loss(self, span: Index) -> Tensor:
        """The mean loss of some of the samples as one ordinary batch, times their number."""
        inputs, targets = take((self.inputs, self._targets), span)
        return self._total_loss(batch_outputs(self.model, self._loss_fn, inputs), targets, {})

    def gradients(self, span: Index = _ALL, statistics: Statistics | None = None) -> SampleGradients:
        """The per-sample gradients of the loss on some of the samples, or with their batch's statistics its shares."""
        inputs, targets = take((self.inputs, self._targets), span)
        targets = apply(torch.clone, targets)  # autograd refuses inference mode's tensors
        if self._loss_fn is None:
            loss = SampleLoss(partial(cross_entropies, labels=_mean_labels(targets)), None)
            labelled = apply(lambda t: t.masked_fill(t == IGNORED_CLASS, 0), targets)  # or the check may see only zeros
            planned = SampleGradients.planned(Objective(self.model, loss), inputs, labelled)
            return replace(planned, targets=targets, statistics=statistics)
        if self.form.differentiated:
            try:
                return self._linearised(inputs, targets, statistics)[0]
            except _UnlikeOutputs:
                logger.info("the loss is called on one sample at a time, since the samples' outputs differ in shape")
                self._form = self.form._replace(differentiated=())
        if self.form.takes_batches and not self._is_known_additive:
            self._require_additive()
        planned = SampleGradients.planned(self._own_objective(inputs, targets), inputs, targets)
        return replace(planned, statistics=statistics)

    def gradients_to_reduce(self, span: Index = _ALL) -> SampleGradients:
        """The same as `gradients`, for one reduction of all of them. That can save a user's loss its extra pass."""
        whole = self.as_one_batch(span) if self._loss_fn else None
        return whole if whole and len(whole) <= whole.plan.chunk_size else self.gradients(span)

    def as_one_batch(self, span: Index) -> _InOnePass | None:
        """The gradients of some of the samples from a single pass, or None if the model or the loss needs more."""
        form = self.form
        inputs, targets = take((self.inputs, self._targets), span)
        samples = count(inputs)

        def equal_shares(outputs: Any, targets: Samples) -> Tensor:
            total = self._total_loss(form.outputs, targets, self._rows(outputs, samples))
            return (total / samples).expand(samples)

        if self._loss_fn is None:
            planned = self.gradients(span)
            objective, targets = planned.objective, planned.targets
        elif not form.differentiated or form.reads_model or len(form.layouts) < len(tensors(form.outputs)):
            return None
        else:
            try:
                planned = self._planned_linear(inputs, apply(torch.clone, targets))
            except _UnlikeOutputs:
                return None
            objective = replace(planned.objective, loss=planned.objective.loss._replace(compute=equal_shares))
        if planned.plan.vmap or planned.plan.unruled or samples == 1:
            return None
        return _InOnePass(objective, inputs, targets, planned.plan, partial(self.gradients, span))

    def mean_loss_alone(self) -> float | None:
        """The mean loss of the outputs that the samples have alone, or None if the loss needs more than those."""
        if not self.form.differentiated or self.form.reads_model:
            return None
        try:
            return self._linearised(self.inputs, apply(torch.clone, self._targets))[1].item()
        except _UnlikeOutputs:
            return None

    def _own_objective(self, inputs: Samples, targets: Samples) -> Objective:
        """Each sample's own loss, in which a cross-entropy divides as it does on all these samples."""
        model, loss_fn, form, size = self.model, self._loss_fn, self.form, count(inputs)
        if not form.takes_batches or (form.differentiated and not form.reads_model):
            return Objective(model, own_losses(loss_fn))
        with torch.no_grad(), restoring_weights(model.parameters()):
            with NotingDivisors(size) as in_model:
                outputs = batch_outputs(model, loss_fn, inputs)
            with NotingDivisors(size) as in_loss:
                batch_loss(outputs, apply(torch.clone, targets), loss_fn)
        return Objective(model, own_losses(loss_fn, in_loss.divisors), in_model.divisors)

    def _require_additive(self) -> None:
        """Refuse a loss that can only be taken one sample at a time, if those losses do not add up to the batch's."""
        size = count(self.inputs)
        picks = torch.linspace(0, size - 1, min(size, _COMPARED_SAMPLES)).long()
        inputs, targets = take((self.inputs, self._targets), picks)

        def together() -> float:
            with restoring_weights(self.model.parameters()):
                outputs = batch_outputs(self.model, self._loss_fn, inputs)
                loss = batch_loss(outputs, apply(torch.clone, targets), self._loss_fn).item()
            return loss / len(picks) if self.form.is_sum else loss

        with torch.no_grad(), WithoutBatchStatistics():
            loss, objective = together(), self._own_objective(inputs, targets)
            is_repeatable = math.isclose(loss, together(), rel_tol=1e-5)  # a model that draws numbers is not
            with restoring_weights(self.model.parameters()):
                (alone,) = loop_pass(
                    objective, inputs, apply(torch.clone, targets), VALUES, objective.parameters
                ).values()
        if is_repeatable and abs(alone.mean() - loss) > _TOLERANCE * alone.abs().mean():
            raise UnmeasurableError(
                f"the loss is {loss:.4g} on a batch and {alone.mean():.4g} on its samples alone, and the outputs "
                "cannot be cut into samples to divide its gradient among them: let the model return outputs of one "
                "shape for every sample, and compute the loss from those in `loss_fn`"
            )
        self._is_known_additive = True

    def _linearised(
        self, inputs: Samples, targets: Samples, statistics: Statistics | None = None
    ) -> tuple[SampleGradients, Tensor]:
        """The gradients and the mean loss, from a forward pass for every y_i and one call of the loss for dL/dy_i."""
        form, loss_fn, size = self.form, self._loss_fn, count(inputs)
        assert loss_fn is not None
        gradients = replace(self._planned_linear(inputs, targets), statistics=statistics)
        key, (trial, _) = gradients.objective.loss.key, gradients.targets
        as_rows = SampleLoss(lambda outputs, targets: list(self._rows(outputs, count(targets)).values()), key)
        reading = replace(gradients, objective=replace(gradients.objective, loss=as_rows))
        with restoring_generators(tensors(inputs)[0].device):  # the next pass draws the same numbers, if any
            values = reading.reduce(VALUES).values()
            outputs = form.outputs
            if form.reads_model or len(form.layouts) < len(tensors(outputs)):
                with torch.no_grad(), gradients.objective.scratch_state():
                    outputs = batch_outputs(self.model, loss_fn, inputs)  # for what cannot be cut into samples
        loss_of = partial(self._total_loss, outputs, targets)
        total, weights = loss_gradients(loss_of, dict(zip(form.layouts, values, strict=True)))
        if not form.reads_model and reaches(total, self.model):  # a penalty has been switched on
            self._form = form._replace(reads_model=True)
            return self._linearised(inputs, targets, statistics)
        weights = weights or {k: torch.zeros_like(each) for k, each in trial.items()}
        return replace(gradients, targets=(weights, targets)), total.detach() / size

    def _planned_linear(self, inputs: Samples, targets: Samples) -> SampleGradients:
        """The gradients of <w_i, y_i> for trial weights w_i, on the plan that serves any weights."""
        form, own = self.form, self._own_objective(inputs, targets)
        key = own.loss.key, form.differentiated, form.reads_model
        loss = SampleLoss(partial(self._linear_losses, own.loss), key, takes_vmap=not form.reads_model)
        trial = {k: self._trial_weights(k).expand(count(inputs), -1) for k in form.differentiated}
        return SampleGradients.planned(replace(own, loss=loss), inputs, (trial, targets))

    def _total_loss(self, outputs: Any, targets: Samples, rows: dict[int, Tensor]) -> Tensor:
        """N times the mean loss of a batch's `outputs`, with these rows in place of those that hold samples."""
        whole = replaced(outputs, {k: self.form.layouts[k].batch(each) for k, each in rows.items()})
        return batch_loss(whole, apply(torch.clone, targets), self._loss_fn) * (
            1 if self.form.is_sum else count(targets)
        )

    def _trial_weights(self, k: int) -> Tensor:
        """A stand-in for dL/dy of one output, with which the plan is checked. The true one may be zero there."""
        layout, output = self.form.layouts[k], tensors(self.form.outputs)[k]
        return torch.arange(1, layout.outer * layout.inner + 1, device=output.device).sin().to(output.dtype)

    def _rows(self, outputs: Any, size: int) -> dict[int, Tensor]:
        """A chunk's outputs as flat rows. In every pass the chunk is one sample, or has its samples first."""
        given, layouts = tensors(loss_input(outputs, self._loss_fn)), self.form.layouts
        if len(given) != len(tensors(self.form.outputs)):
            raise _UnlikeOutputs
        if any(given[k].numel() != size * layout.outer * layout.inner for k, layout in layouts.items()):
            raise _UnlikeOutputs
        return {k: given[k].reshape(size, -1) for k in layouts}

    def _linear_losses(self, own: SampleLoss, outputs: Any, weighted_targets: tuple) -> Tensor:
        weights, targets = weighted_targets
        rows = self._rows(outputs, count(targets))
        losses = torch.stack([torch.real(rows[k] * weight.conj()).sum(1) for k, weight in weights.items()]).sum(0)
        if not self.form.reads_model:
            return losses
        # With the outputs held fixed, a sample's own loss adds the gradient that reaches the weights in other ways.
        outputs = loss_input(outputs, self._loss_fn)
        return losses + own.compute(replaced(outputs, {k: tensors(outputs)[k].detach() for k in rows}), targets)


def _mean_labels(targets: Samples) -> Tensor | None:
    """The mean number of labels that count in a sample, by which cross-entropy divides on a batch."""
    if not isinstance(targets, Tensor):
        return None
    return (targets != IGNORED_CLASS).sum().clamp_min(1).to(widest_float(targets.device)) / len(targets)
