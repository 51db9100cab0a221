"""The fastest and the slowest pass over a chunk: as one batch under the rules, or one sample at a time."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gene_nas.devices import backend_of
from gene_nas.errors import UnmeasurableError
from gene_nas.gradients.divisors import Divisors, UsingDivisors
from gene_nas.gradients.isolation import SamplesAlone, gradients_alone, scratch_buffers
from gene_nas.gradients.losses import SampleLoss
from gene_nas.gradients.reductions import Parts, Reduction
from gene_nas.gradients.rules import RULES
from gene_nas.gradients.samples import Samples, apply, call, count, take, tensors
from gene_nas.gradients.tape import Tape
from gene_nas.gradients.weights import restoring_weights

_QUERIES = {"__get__", "__len__", "size", "dim", "numel"}


@dataclass(frozen=True)
class Objective:
    """A model and the loss of each of its samples."""

    model: nn.Module
    loss: SampleLoss
    divisors: Divisors | None = None  # of the cross-entropies that the model computes itself
    rewritten: frozenset[str] = frozenset()  # the weights that its forward pass changes

    @cached_property
    def parameters(self) -> dict[str, Tensor]:
        return {name: parameter for name, parameter in self.model.named_parameters() if parameter.requires_grad}

    @property
    def device(self) -> torch.device:
        return next(iter(self.parameters.values())).device

    @property
    def may_be_channels_last(self) -> bool:
        has_images = any(parameter.ndim == 4 for parameter in self.model.parameters())
        return has_images and backend_of(self.device).favours_channels_last

    @contextmanager
    def scratch_state(self) -> Iterator[None]:
        """Keep what one pass writes to the buffers and the weights from the next pass."""
        with scratch_buffers(self.model), restoring_weights(map(self.model.get_parameter, self.rewritten)):
            yield

    def outputs(self, mode: torch.overrides.TorchFunctionMode, inputs: Samples) -> Any:
        inputs = apply(torch.clone, inputs)  # the model may work in place
        with UsingDivisors(self.divisors) if self.divisors else nullcontext(), mode:
            return call(self.model, inputs)


def graph_nodes(outputs: list[Tensor]) -> Iterator[Any]:
    """Every node of the autograd graph behind the outputs, once."""
    nodes: list[Any] = [output.grad_fn for output in outputs]
    seen = {None}
    while nodes:
        if (node := nodes.pop()) not in seen:
            seen.add(node)
            nodes += [following for following, _ in node.next_functions]
            yield node


def graph_leaves(outputs: list[Tensor]) -> list[Tensor]:
    """The leaf tensors that the outputs are, or are computed from."""
    behind = (node.variable for node in graph_nodes(outputs) if node.name() == "torch::autograd::AccumulateGrad")
    return list(dict.fromkeys([*(output for output in outputs if output.is_leaf), *behind]))


def differentiate(losses: Tensor, leaves: list[Tensor]) -> list:
    """The gradient of the losses' sum for each leaf, or None where it does not depend on the leaf."""
    if not losses.requires_grad:
        return [None] * len(leaves)
    if losses.numel() == 1:
        return gradients_alone([losses], leaves, [torch.ones_like(losses)])
    return list(torch.autograd.grad(losses.sum(), leaves, allow_unused=True))


class UnderRules(SamplesAlone):
    """Hands each operation on a whole batch to its rule, and keeps a trace of the operations."""

    def __init__(self, tape: Tape) -> None:
        super().__init__(tape.size, tape.together)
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


class PassResult(NamedTuple):
    """What a pass over a chunk gave."""

    results: dict[str, Any]  # of the reduction
    missed: frozenset[str]  # parameters that the loss uses and that have no result
    output_bytes: list[int]  # of each ruled call, per sample
    trace: tuple = ()  # each operation and then each output, and whether it was taken to have a row per sample


def batch_pass(
    objective: Objective,
    inputs: Samples,
    targets: Samples,
    reduction: Reduction,
    ruled: Collection[str],
    channels_last: bool,
    together: bool = False,
) -> PassResult:
    """One forward and one backward pass of the whole batch, with rules for the parameters in `ruled`.

    If the samples are `together`, BatchNorm takes its statistics over all of them, and the results are their shares.
    """
    tape = Tape({name: objective.parameters[name] for name in ruled}, count(inputs), channels_last, reduction, together)
    mode = UnderRules(tape)
    with objective.scratch_state():
        outputs = objective.outputs(mode, inputs)
        mode.trace += [(None, output.shape[:1] == (tape.size,)) for output in tensors(outputs)]
        losses = objective.loss.compute(outputs, targets)
        del outputs
        return PassResult(*read_tape(objective, tape, losses), mode.output_bytes, tuple(mode.trace))


def read_tape(objective: Objective, tape: Tape, losses: Any) -> tuple[dict[str, Any], frozenset[str]]:
    """Run the backward pass, and return the tape's results and the parameters that it missed.

    The tape keeps parameters out of the graph, so one that autograd still reaches had a use that no rule saw.
    """
    if tape.reduction.reduce is None:
        return _values(losses), frozenset()
    parameters = objective.parameters
    _, *ordinary = differentiate(losses, [tape.anchor, *parameters.values()])
    missed = frozenset(name for name, gradient in zip(parameters, ordinary, strict=True) if gradient is not None)
    return {name: result for name, result in tape.results.items() if name not in missed}, missed


def loop_pass(
    objective: Objective, inputs: Samples, targets: Samples, reduction: Reduction, names: Collection[str]
) -> dict[str, Any]:
    """The results for the named parameters from true batches of one: right for any model, at several times the cost."""
    wanted = {name: parameter for name, parameter in objective.parameters.items() if name in names}

    def alone(x: Samples, y: Samples) -> dict[str, Any]:
        with objective.scratch_state():
            losses = objective.loss.compute(objective.outputs(SamplesAlone(1), x), y)
            if reduction.reduce is None:
                return _values(losses)
            require_visible_graph(losses)
            gradients = zip(wanted, differentiate(losses, list(wanted.values())), strict=True)
            return {name: reduction.reduce([g.to_dense()[None]]) for name, g in gradients if g is not None}

    size = count(inputs)
    each = (slice(i, i + 1) for i in range(size if wanted else 0))
    parts: Parts = ((span, alone(*take((inputs, targets), span))) for span in each)
    return reduction.join(parts, size)


def require_visible_graph(losses: Tensor) -> None:
    """Refuse a reentrant checkpoint, whose parameters autograd does not see, and would take to be unused."""
    if any(node.name() == "CheckpointFunctionBackward" for node in graph_nodes([losses])):
        raise UnmeasurableError(
            "the model uses reentrant activation checkpointing, which hides its layers' gradients: "
            "give torch's checkpoint use_reentrant=False"
        )


def _values(losses: Any) -> dict[str, Tensor]:
    return {str(k): tensor.detach() for k, tensor in enumerate(tensors(losses))}
