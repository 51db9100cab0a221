"""What a rule records on: autograd nodes that reduce per-sample gradients as soon as they are complete."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gene_nas.gradients.reductions import Reduction
from gene_nas.gradients.unformed import OuterProducts, Use, formed
from gene_nas.gradients.weights import gradient_mask

# The ways in which a parameter is measured, from the fastest to the slowest.
PATHS = UNUSED, RULE, REGISTERED, VMAP, LAYER_LOOP, MODEL_LOOP = (
    "unused",
    "rule",
    "registered",
    "vmap",
    "layer loop",
    "model loop",
)


def note_path(paths: dict[str, str], name: str, path: str) -> None:
    """Record a path that a parameter took. One with several uses is known by the slowest."""
    paths[name] = max(paths.get(name, UNUSED), path, key=PATHS.index)


class Tape:
    """Collects the reduced per-sample gradients of one pass in `results`.

    Each parameter is stood in for by `size` virtual copies, one per sample, that take no memory. Autograd adds
    the copies' gradients over all uses of the parameter, and only then are they reduced and freed. The parameter
    itself stays out of the graph, so its ordinary gradient is never computed.
    """

    def __init__(
        self,
        parameters: dict[str, Tensor],
        size: int,
        channels_last: bool,
        reduction: Reduction,
        together: bool = False,
    ) -> None:
        self.size, self.channels_last, self.reduction = size, channels_last, reduction
        self.together = together  # whether BatchNorm takes its statistics over all the samples
        self.anchor = torch.zeros((), requires_grad=True)  # differentiating for it runs every node of the tape
        self.results: dict[str, Any] = {}
        self._waiting: defaultdict[str, list[Use]] = defaultdict(list)  # for the parameter's other uses
        self._names = {parameter: name for name, parameter in parameters.items()}
        self._copies: dict[str, Tensor] = {}

    def owns(self, tensor: Tensor | None) -> bool:
        """Whether the tensor is a parameter whose per-sample gradients are wanted here."""
        return tensor in self._names and torch.is_grad_enabled()

    def name(self, parameter: Tensor) -> str:
        return self._names[parameter]

    def copies(self, tensor: Tensor) -> Tensor:
        """The tensor with a leading sample dimension. A rule that broadcasts it needs no gradient formula."""
        if not self.owns(tensor):
            return tensor.expand(self.size, *tensor.shape)
        name = self._names[tensor]
        if name not in self._copies:
            # The node must not refer to the tape, which refers to it: the cycle would keep the graph alive.
            finish = partial(_finish, self.reduction, self.results, name, self._waiting[name], gradient_mask(tensor))
            self._copies[name] = _Copies.apply(self.anchor, tensor.detach(), self.size, finish)
        return self._copies[name]

    def detached(self, tensor: Any) -> Any:
        """The tensor as a call should use it whose output goes through `tap`."""
        return tensor.detach() if self.owns(tensor) else tensor

    def tap(
        self, output: Tensor, input: Tensor, parameter: Tensor | None, gradients: Callable[[Tensor, Tensor], Use]
    ) -> Tensor:
        """Declare that `gradients(output's gradient, input)` are the per-sample gradients of `parameter`."""
        if parameter is None or not self.owns(parameter):
            return output
        waiting, reads_data = self._waiting[self._names[parameter]], not input.requires_grad

        def backward(output_gradient: Tensor, saved_input: Tensor) -> Tensor | None:
            use = gradients(output_gradient, saved_input)
            if isinstance(use, Tensor):
                return use
            waiting.append(use._replace(reads_data=reads_data) if isinstance(use, OuterProducts) else use)
            return None

        return _Tap.apply(output, self.copies(parameter), input.detach(), backward)


def _finish(
    reduction: Any, results: dict[str, Any], name: str, uses: list[Use], mask: Tensor | None, gradients: Tensor | None
) -> None:
    """Reduce a parameter's gradients, once every use of it has given them, formed or not."""
    if gradients is not None:
        uses.insert(0, gradients)
    if uses:
        results[name] = reduction.reduce(uses if mask is None else [formed(uses) * mask])
    uses.clear()


class _Copies(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, anchor: Tensor, value: Tensor, size: int, finish: Callable) -> Tensor:
        ctx.set_materialize_grads(False)
        ctx.finish = finish
        return value.expand(size, *value.shape)

    @staticmethod
    def backward(ctx: Any, gradients: Tensor | None) -> tuple[None, ...]:
        ctx.finish(gradients)
        return (None,) * 4


class _Tap(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, output: Tensor, copies: Tensor, input: Tensor, backward: Callable) -> Tensor:
        ctx.save_for_backward(input)
        ctx.sample_gradients = backward
        return output.detach()  # not a view to autograd, so the model may go on to change it in place

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return gradient, ctx.sample_gradients(gradient, *ctx.saved_tensors), None, None
