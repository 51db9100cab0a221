"""Replaying a training's forward and backward pass as one CUDA graph, in place of hundreds of launches.

The optimiser stays outside the graph. Its few launches overlap the replay, and so any optimiser, any schedule of the
learning rate and any checkpoint work as they do without a graph.
"""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from gene_nas.devices import backend_of
from gene_nas.gradients.isolation import restoring_generators
from gene_nas.gradients.samples import apply, tensors
from gene_nas.tasks.sources import Pair
from gene_nas.training.capturable import CaptureCheck, PythonState, has_hooks, host_generators

GRAPHS_VARIABLE = "GENE_NAS_CUDA_GRAPHS"

Differentiate = Callable[[Any, Any], Tensor]  # returns a batch's loss, and leaves the gradients on the parameters

_EAGER_STEPS = 2  # before a capture; in the first, a model may still set itself up
_FEWEST_STEPS = 20  # a capture and its first checks cost about six steps
_CHECKED_REPLAYS = {1, 2, *(8**power for power in range(2, 9))}
_TOLERANCE = 1e-4  # both run the same kernels, which differ at most in the order of atomic additions

_logger = logging.getLogger(__name__)


def repays_graph(device: torch.device, steps: int) -> bool:
    """Say whether a training of this length should try a graph. None has run on a card, so they must be asked for."""
    is_wanted = os.environ.get(GRAPHS_VARIABLE) == "1"
    return is_wanted and backend_of(device).has_graphs and steps >= _FEWEST_STEPS


class _Graph(NamedTuple):
    """A captured pass, with the fixed tensors that it reads and writes."""

    launch: Callable[[], None]
    form: str
    batch: Pair
    loss: Tensor
    gradients: list[Tensor | None]
    state: PythonState


class Replay:
    """Computes the losses and gradients of a training's steps, by a graph where that gives the eager results.

    The first steps are eager, and so is any batch of another shape, such as an epoch's last. The first two replays,
    and a few later ones, are compared with eager passes. Random layers draw the same numbers either way, since a
    replay reads the generator's seed when it starts.

    Attributes:
        replays: How many steps were replayed.
        obstacle: Why the graph was given up, if it was. All later steps are eager.
    """

    def __init__(self, model: nn.Module, loss_fn: Callable | None, optimizer: Optimizer, device: torch.device) -> None:
        self._model, self._loss_fn, self._optimizer, self._device = model, loss_fn, optimizer, device
        self._forms = Counter[str]()
        self._graph: _Graph | None = None
        self._parameters: list[Tensor] = []
        self.replays = 0
        self.obstacle: str | None = None

    def run(self, differentiate: Differentiate, batch: Pair) -> Tensor:
        """Do what `differentiate(*batch)` does."""
        if self.obstacle:
            return differentiate(*batch)
        form = repr(apply(lambda tensor: (tensor.shape, tensor.dtype, tensor.layout), batch))
        if self._graph is None:
            self._forms[form] += 1
            if self._forms[form] < _EAGER_STEPS:
                return differentiate(*batch)
            if self._forms[form] == _EAGER_STEPS:
                return self._watched(differentiate, batch)
            self._capture(differentiate, batch, form)
        elif self._graph.state.has_changed():
            self._give_way("the model or its loss was changed during the training")
        if self._graph is None or form != self._graph.form:
            return differentiate(*batch)
        self.replays += 1
        if self.replays in _CHECKED_REPLAYS:
            return self._checked(self._graph, differentiate, batch)
        return self._replay(self._graph, batch)

    def _watched(self, differentiate: Differentiate, batch: Pair) -> Tensor:
        """Take an eager step, and see whether it does anything on the host that a replay would leave out."""
        state, generators = PythonState(self._model, self._loss_fn), host_generators()
        loss = differentiate(*batch)
        if state.has_changed():
            self._give_way("a pass changes Python attributes of the model or its loss")
        elif host_generators() != generators:
            self._give_way("a pass draws random numbers on the host")
        return loss

    def _capture(self, differentiate: Differentiate, batch: Pair, form: str) -> None:
        if has_hooks(self._model):
            return self._give_way("the model has hooks")
        state = PythonState(self._model, self._loss_fn)
        stepped = (parameter for group in self._optimizer.param_groups for parameter in group["params"])
        self._parameters = list(dict.fromkeys([*stepped, *(t for t in state.tensors if t.is_leaf and t.requires_grad)]))
        try:
            with self._undone(state), CaptureCheck() as check:
                self._from_zero(differentiate, apply(torch.clone, batch))
            if check.obstacle:
                return self._give_way(check.obstacle)
            fixed = apply(torch.clone, batch)
            with self._undone(state):
                work = partial(self._from_zero, differentiate, fixed)
                launch, (loss, gradients) = backend_of(self._device).capture(self._device, work)
            self._graph = _Graph(launch, form, fixed, loss, gradients, state)
        except Exception as error:  # an error of the model's own comes again in the eager pass
            cause = str(error).partition("\n")[0]
            self._give_way(f"the capture failed with {type(error).__name__}: {cause}")

    def _from_zero(self, differentiate: Differentiate, batch: Pair) -> tuple[Tensor, list[Tensor | None]]:
        """Run an eager pass into new gradients, so that a replay overwrites them and does not add to them."""
        self._clear_gradients()
        return differentiate(*batch), [parameter.grad for parameter in self._parameters]

    def _clear_gradients(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    @contextmanager
    def _undone(self, state: PythonState) -> Iterator[None]:
        """Take back what the passes in a block do to the tensors, such as BatchNorm's, and to the generators."""
        saved = [tensor.detach().clone() for tensor in state.tensors if not tensor.is_cpu]
        try:
            with restoring_generators(self._device):
                yield
        finally:
            self._clear_gradients()
            for tensor, values in zip((each for each in state.tensors if not each.is_cpu), saved, strict=True):
                if 0 not in tensor.stride():  # an expanded tensor cannot be written, by the model either
                    tensor.detach().copy_(values)

    def _replay(self, graph: _Graph, batch: Pair) -> Tensor:
        for fixed, given in zip(tensors(graph.batch), tensors(batch), strict=True):
            fixed.copy_(given)
        graph.launch()
        for parameter, gradient in zip(self._parameters, graph.gradients, strict=True):
            parameter.grad = gradient
        return graph.loss.clone()

    def _checked(self, graph: _Graph, differentiate: Differentiate, batch: Pair) -> Tensor:
        """Compute a step in both ways, and keep the eager results."""
        buffers = [each for each in graph.state.tensors if not (each.requires_grad or each.is_cpu)]
        with self._undone(graph.state):
            replayed_loss, replayed_buffers = self._replay(graph, batch), [each.clone() for each in buffers]
        loss, gradients = self._from_zero(differentiate, batch)
        errors = torch.stack(
            [
                _error([replayed_loss], [loss], loss),
                _error(graph.gradients, gradients, loss),
                _error(replayed_buffers, buffers, loss),
            ]
        )
        for part, error in zip(("loss", "gradients", "buffers"), errors.tolist(), strict=True):
            if error > _TOLERANCE:
                doubt = "" if self.replays <= 2 else ", as may the replays since the last check"
                self._give_way(f"replay {self.replays} differed from the eager step in its {part}{doubt}")
                break
        return loss

    def _give_way(self, obstacle: str) -> None:
        self._graph, self.obstacle = None, obstacle
        _warn_once(obstacle)


def _error(actual: list, expected: list, like: Tensor) -> Tensor:
    """Return the relative distance between two lists of tensors. Entries that are not finite in `expected` pass."""
    if [each is None for each in actual] != [each is None for each in expected]:
        return like.new_full((), torch.inf, dtype=torch.float32)
    zero = like.new_zeros(1, dtype=torch.float32)
    a, b = (torch.cat([zero, *(t.flatten().float() for t in each if t is not None)]) for each in (actual, expected))
    return (a - b).nan_to_num(torch.inf).where(b.isfinite(), 0).norm() / b.nan_to_num(0, 0, 0).norm()


@cache
def _warn_once(obstacle: str) -> None:
    _logger.warning("Training goes on without a CUDA graph, more slowly, since %s", obstacle)
