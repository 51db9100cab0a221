"""Optimiser steps as they really happen, whatever a framework or a user's hook has done to the gradients."""

import math
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from statistics import median
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from gene_nas.errors import UserError
from gene_nas.metrics.gene.scaled import Step, trained_parameters

_ROUNDING = 0.01  # of a gradient in bfloat16


class StepObserver:
    """Reports each step that any optimiser is about to make on a model.

    It keeps each parameter's *gain*: how many times the gradient of a mean loss its `grad` holds. A backward pass adds
    its weight to the gain. Whatever changes the norm of `grad` afterwards changes the gain in proportion, so clipping,
    unscaling and zeroing need no cases of their own. To follow clipping by value, it compares the entries too. That
    takes a copy of the gradients, so it is done at the first step, and once the parameters' gains have differed.

    Args:
        model: The model in training.
        framework: The object whose method `backward(loss)` makes the framework's backward passes.
        weigh: Says how many times the mean loss of its batch such a `loss` is.
        on_step: It is called when the gradients are final, and the weights have not yet moved.
    """

    def __init__(
        self, model: nn.Module, framework: Any, weigh: Callable[[Tensor], float], on_step: Callable[[Step], None]
    ) -> None:
        self._model = model
        self._weigh = weigh
        self._on_step = on_step
        self._gains: dict[Tensor, float] = {}
        self._norms: dict[Tensor, float] = {}
        self._copies: dict[Tensor, Tensor] = {}
        self._has_new_gradients = False
        self._last_optimizer: Optimizer | None = None
        self._has_uneven_gains = False
        self._has_missed_step = False
        self._backward = _HookedBackward.of(framework)
        self._backward.hooks.append(self._around_backward)
        # The hook is the whole process's, and must not keep the model alive once an exception has ended the training.
        self._step_hook = register_optimizer_step_pre_hook(_weakly(self._before_step))

    def close(self) -> None:
        """Stop observing."""
        self._step_hook.remove()
        self._backward.remove(self._around_backward)

    def require_no_missed_step(self) -> None:
        """Raise `UserError` if a step was made on gradients of unknown origin."""
        if self._has_missed_step:
            raise UserError(
                "an optimiser stepped on gradients that GeneCallback did not see being computed: make each backward "
                "pass through the framework, as with manual_backward, and follow it by one step of one optimiser"
            )

    @contextmanager
    def _around_backward(self, loss: Tensor) -> Iterator[None]:
        self._copies = {}
        earlier = self._gains_at(_gradient_norms(self._model)) if self._has_new_gradients else {}
        typical = median(earlier.values()) if earlier else 0.0  # for a layer that the earlier batches did not reach
        factors: list[Tensor] = []  # by which the framework multiplies the loss from here on
        with loss.register_hook(factors.append):
            yield
        weight = self._weigh(loss) * float(sum(factors))
        self._norms = _gradient_norms(self._model)
        self._gains = {parameter: earlier.get(parameter, typical) + weight for parameter in self._norms}
        self._has_new_gradients = True
        if self._last_optimizer is None or self._has_uneven_gains:
            self._copies = {p: p.grad.detach().clone() for p in self._norms if p.grad is not None}

    def _gains_at(self, norms: dict[Tensor, float]) -> dict[Tensor, float]:
        """Return the gains, now that the gradients of the last backward pass have these norms."""
        return {p: gain * _share(norms.get(p, 0.0), self._norms[p]) for p, gain in self._gains.items()}

    def _before_step(self, optimizer: Optimizer, args: tuple, kwargs: dict) -> tuple[tuple, dict] | None:
        """Join the step's closure, which may itself make the backward pass, and runs after all other hooks."""
        if not trained_parameters(optimizer, self._model):
            return None
        closure = args[1] if len(args) > 1 else kwargs.get("closure")

        def observed_closure() -> Any:
            loss = closure() if closure else None
            self._report(optimizer)
            return loss

        return args[:1], kwargs | {"closure": observed_closure}

    def _report(self, optimizer: Optimizer) -> None:
        parameters = trained_parameters(optimizer, self._model)
        norms = {p: norm for p, norm in _gradient_norms(self._model).items() if p in parameters}
        if norms and not (self._has_new_gradients or self._repeats_last_step(optimizer, norms)):
            self._has_missed_step = True
        step = self._step(optimizer, parameters, norms)
        self._has_new_gradients = False
        self._copies = {}
        if step:
            self._last_optimizer = optimizer
            self._on_step(step)

    def _repeats_last_step(self, optimizer: Optimizer, norms: dict[Tensor, float]) -> bool:
        """Tell whether the gradients are those of the last step, as when weight averaging renews BatchNorm."""
        have_grown = any(norm > self._norms.get(p, 0.0) for p, norm in norms.items())
        return optimizer is self._last_optimizer and not have_grown

    def _step(self, optimizer: Optimizer, parameters: set[Tensor], norms: dict[Tensor, float]) -> Step | None:
        """Return the step on gradients of these norms, or None if there is none."""
        # A GradScaler leaves it to a fused optimiser to unscale the gradients, and to skip a step that overflowed.
        if getattr(optimizer, "found_inf", False):
            return None
        loss_scale = float(getattr(optimizer, "grad_scale", None) or 1)
        gains = {p: gain / loss_scale for p, gain in self._gains_at(norms).items() if p in parameters}
        moved = {p: gain for p, gain in gains.items() if gain}
        if not moved:
            return None
        scale = median(moved.values())
        self._has_uneven_gains |= not math.isclose(min(moved.values()), max(moved.values()), rel_tol=_ROUNDING)
        compared = {p: _profile(p.grad, copy) for p, copy in self._copies.items() if p in moved}
        profiles = {p: profile for p, profile in compared.items() if profile is not None}
        return Step(optimizer, scale, dict.fromkeys(parameters, scale) | gains, profiles)


class _HookedBackward:
    """A framework's `backward` method, with hooks around it.

    torch has no public hook for the end of a backward pass, when several processes have averaged their gradients.
    """

    def __init__(self, framework: Any) -> None:
        self.hooks: list[Callable[[Tensor], AbstractContextManager[None]]] = []
        self._framework = framework
        self._backward = framework.backward

    @classmethod
    def of(cls, framework: Any) -> "_HookedBackward":
        if not isinstance(framework.backward, cls):
            framework.backward = cls(framework)
        return framework.backward

    def remove(self, hook: Callable) -> None:
        self.hooks.remove(hook)
        if not self.hooks:
            del self._framework.backward

    def __call__(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        with ExitStack() as stack:
            for hook in self.hooks:
                stack.enter_context(hook(loss))
            self._backward(loss, *args, **kwargs)


def _weakly(method: Callable) -> Callable:
    """Return a function that calls a method for as long as something else keeps its object alive."""
    reference = weakref.WeakMethod(method)

    def call(*args: Any) -> Any:
        alive = reference()
        return alive(*args) if alive else None

    return call


def _gradient_norms(model: nn.Module) -> dict[Tensor, float]:
    """Return the norm of each parameter's gradient, unless that is missing or zero."""
    norms = {parameter: _norm(parameter.grad) for parameter in model.parameters() if parameter.grad is not None}
    return {parameter: value for parameter, norm in norms.items() if (value := norm.item())}


@torch.no_grad()
def _norm(gradient: Tensor) -> Tensor:
    if gradient.is_sparse:
        gradient = gradient.coalesce().values()
    return torch.linalg.vector_norm(gradient, dtype=torch.promote_types(gradient.dtype, torch.float32))


def _share(norm: float, earlier_norm: float) -> float:
    """Return how much of a gradient is left. Of one that has overflowed, it can only be told whether it is gone."""
    if norm == 0:
        return 0.0
    if not math.isfinite(norm + earlier_norm):
        return 1.0
    return norm / earlier_norm


def _profile(gradient: Tensor | None, earlier: Tensor) -> Tensor | None:
    """Return the share that is left of each entry of a gradient, over the share that is left of its norm.

    It is None if the shares are all alike, or if something was added, which changes signs.
    """
    if gradient is None or gradient.is_sparse:
        return None
    shares = gradient.detach() / earlier * (_norm(earlier) / _norm(gradient))
    known = shares[earlier != 0]
    if not known.isfinite().all() or known.min() < 0 or known.min() > (1 - _ROUNDING) * known.max():
        return None
    return shares.where(earlier != 0, known.max())  # a zero is too small to be clipped
