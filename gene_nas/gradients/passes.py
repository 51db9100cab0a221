"""The fastest and the slowest way to get a chunk's shares: as one batch under the rules, or one sample at a time."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gene_nas.gradients.isolation import SamplesAlone, gradients_alone, scratch_buffers
from gene_nas.gradients.losses import LossFn, sample_losses
from gene_nas.gradients.rules import RULES
from gene_nas.gradients.samples import Samples, apply, call, count, take, tensors
from gene_nas.gradients.shares import Share, widened
from gene_nas.gradients.tape import Tape

_QUERIES = {"__get__", "__len__", "size", "dim", "numel"}


@dataclass
class Objective:
    """A model and its loss."""

    model: nn.Module
    loss_fn: LossFn | None

    @cached_property
    def parameters(self) -> dict[str, Tensor]:
        return {name: parameter for name, parameter in self.model.named_parameters() if parameter.requires_grad}

    @property
    def device(self) -> torch.device:
        return next(iter(self.parameters.values())).device

    @property
    def may_be_channels_last(self) -> bool:
        return any(parameter.ndim == 4 for parameter in self.model.parameters())

    def gradients(self, mode: SamplesAlone, inputs: Samples, targets: Samples, leaves: list[Tensor]) -> list:
        """The summed loss's gradient for each leaf, or None where it does not depend on the leaf."""
        with scratch_buffers(self.model):
            return differentiate(sample_losses(self.outputs(mode, inputs), targets, self.loss_fn), leaves)

    def outputs(self, mode: SamplesAlone, inputs: Samples) -> Any:
        inputs = apply(torch.clone, inputs)  # the model may work in place
        with mode:
            return call(self.model, inputs)


def differentiate(losses: Tensor, leaves: list[Tensor]) -> list:
    if not losses.requires_grad:
        return [None] * len(leaves)
    if losses.numel() == 1:
        return gradients_alone([losses], leaves, [torch.ones_like(losses)])
    return list(torch.autograd.grad(losses.sum(), leaves, allow_unused=True))


class UnderRules(SamplesAlone):
    def __init__(self, tape: Tape) -> None:
        super().__init__(tape.size)
        self.tape = tape
        self.output_bytes: list[int] = []
        self.trace: list[tuple[Callable | None, bool]] = []

    def apply(self, func: Callable, args: tuple, kwargs: dict) -> Any:
        rule = RULES.get(func)
        output = None if rule is None else rule(self.tape, *args, **kwargs)
        if func is Tensor.__getitem__ and any(index.dtype == torch.bool for index in tensors(args[1])):
            self.trace.append((Tensor.masked_select, False))
        elif getattr(func, "__name__", None) not in _QUERIES:
            self.trace.append((func, output is not None))
        if output is None:
            return func(*args, **kwargs)
        self.output_bytes.append(output.nbytes // self.size)
        return output


class Pass(NamedTuple):
    """The result of a pass over a chunk. Sizes are per sample."""

    shares: dict[str, Share]
    missed: frozenset[str]  # parameters that the loss uses and that have no share
    output_bytes: list[int]  # of each ruled call
    gradient_bytes: int  # of the largest gradient that was formed
    trace: tuple = ()  # each operation and then each output, and whether it was taken to have a row per sample


def one_pass(
    objective: Objective, inputs: Samples, targets: Samples, ruled: Collection[str], channels_last: bool
) -> Pass:
    """One forward and one backward pass of the whole batch, with rules for the parameters in `ruled`."""
    tape = Tape({name: objective.parameters[name] for name in ruled}, count(inputs), channels_last)
    mode = UnderRules(tape)
    with scratch_buffers(objective.model):
        outputs = objective.outputs(mode, inputs)
        mode.trace += [(None, output.shape[:1] == (tape.size,)) for output in tensors(outputs)]
        losses = sample_losses(outputs, targets, objective.loss_fn)
        del outputs
        return backward(objective, tape, losses, mode.output_bytes)._replace(trace=tuple(mode.trace))


def backward(objective: Objective, tape: Tape, losses: Tensor, output_bytes: list[int]) -> Pass:
    """The tape keeps parameters out of the graph, so one that autograd still reaches had a use that it missed."""
    parameters = objective.parameters
    _, *ordinary = differentiate(losses, [tape.anchor, *parameters.values()])
    missed = frozenset(name for name, gradient in zip(parameters, ordinary, strict=True) if gradient is not None)
    shares = {name: share for name, share in (tape.formed | tape.unformed).items() if name not in missed}
    gradient_bytes = max((share.total.nbytes for share in tape.formed.values()), default=0)
    return Pass(shares, missed, output_bytes, gradient_bytes)


def one_by_one(objective: Objective, inputs: Samples, targets: Samples, names: Collection[str]) -> dict[str, Share]:
    """The shares of the named parameters from true batches of one: right for any model, at several times the cost."""
    wanted = {name: parameter for name, parameter in objective.parameters.items() if name in names}
    shares: dict[str, Share] = {}
    size = count(inputs)
    for i in range(size if wanted else 0):
        x, y = take((inputs, targets), slice(i, i + 1))
        found = objective.gradients(SamplesAlone(1), x, y, list(wanted.values()))
        for name, gradient in zip(wanted, found, strict=True):
            if gradient is None:
                continue
            gradient = widened(gradient.to_dense())
            if name not in shares:
                shares[name] = Share(torch.zeros_like(gradient), gradient.new_zeros(size))
            shares[name].total.add_(gradient)
            shares[name].squares[i] = gradient.square().sum()
    return shares
