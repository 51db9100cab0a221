"""Parameters that a forward pass rewrites, and parameters whose gradient a hook masks."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn


@contextmanager
def restoring_weights(parameters: Iterable[Tensor]) -> Iterator[None]:
    """Undo what is written to the parameters, as by weight clipping or an embedding's `max_norm`."""
    saved = [(p, p.data, p.data.clone()) for p in parameters if _has_values(p)]
    try:
        yield
    finally:
        for parameter, storage, values in saved:
            parameter.data = storage.copy_(values)


def rewritten_weights(model: nn.Module, forward: Callable[[], object]) -> frozenset[str]:
    """The names of the parameters that `forward()` changes. They get their values back."""
    parameters = {name: p for name, p in model.named_parameters() if _has_values(p)}
    before = {name: (p.data, p.data.clone()) for name, p in parameters.items()}
    forward()
    changed = frozenset(name for name, (_, values) in before.items() if not torch.equal(parameters[name], values))
    for name in changed:
        storage, values = before[name]
        parameters[name].data = storage.copy_(values)
    return changed


def _has_values(parameter: Tensor) -> bool:
    return not nn.parameter.is_lazy(parameter) and parameter.layout == torch.strided


@dataclass
class _Mask:
    kept: Tensor

    def __call__(self, gradient: Tensor) -> Tensor:
        return gradient * self.kept


def gradient_mask(parameter: Tensor) -> Tensor | None:
    """The entries that the parameter's hooks let through, or None if all. For use inside `hooks_as_masks`."""
    hooks = parameter._backward_hooks or {}
    return next((hook.kept for hook in hooks.values() if isinstance(hook, _Mask)), None)


@contextmanager
def hooks_as_masks(model: nn.Module) -> Iterator[None]:
    """Replace each parameter's gradient hooks by the mask that they apply, if any.

    A masked entry is frozen, so it must not count. Anything else that a hook does, such as clipping, it does to the
    gradient of a batch, and has no meaning for one sample.
    """
    hooked = [(p, hooks, dict(hooks)) for p in model.parameters() if p.requires_grad and (hooks := p._backward_hooks)]
    try:
        for parameter, hooks, original in hooked:
            kept = _kept_entries(parameter, original.values())
            hooks.clear()
            if kept is not None:
                hooks[next(iter(original))] = _Mask(kept)
        yield
    finally:
        for _, hooks, original in hooked:
            hooks.clear()
            hooks.update(original)


def has_rescaling_hook(parameter: Tensor) -> bool:
    """Whether the parameter's hooks do more to a large gradient than mask it, as clipping does."""
    if not parameter._backward_hooks:
        return False
    gradient = 100 * _ramp(parameter)
    hooked = _through_hooks(gradient.clone(), parameter._backward_hooks.values())
    return bool(((hooked != 0) & (hooked != gradient)).any())


def _kept_entries(parameter: Tensor, hooks: Iterable[Callable]) -> Tensor | None:
    """A mask zeroes the same entries of two unlike gradients, which keeping the largest ones or centring does not."""
    ramp = _ramp(parameter)
    patterns = [_through_hooks(gradient, hooks) != 0 for gradient in (ramp.clone(), ramp - 3)]
    return patterns[0] if torch.equal(*patterns) and not patterns[0].all() else None


def _ramp(parameter: Tensor) -> Tensor:
    return torch.linspace(1, 2, parameter.numel(), device=parameter.device).view(parameter.shape).to(parameter.dtype)


@torch.no_grad()
def _through_hooks(gradient: Tensor, hooks: Iterable[Callable]) -> Tensor:
    for hook in hooks:
        replaced = hook(gradient)
        gradient = gradient if replaced is None else replaced
    return gradient
