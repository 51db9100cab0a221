"""What becomes of each operation and layer of a model under `vmap`."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gene_nas.gradients.isolation import SamplesAlone, saved_tensor_hooks, scratch_buffers
from gene_nas.gradients.rules import STACKED_RULES, StackedRule
from gene_nas.gradients.rules.registered import by_registered_rule
from gene_nas.gradients.samples import apply, refilled, tensors
from gene_nas.gradients.tape import LAYER_LOOP, REGISTERED, VMAP, Tape, note_path
from gene_nas.gradients.vmap.outside import looped, outside_vmap

_READS = {Tensor.__bool__, Tensor.__int__, Tensor.__index__, Tensor.__float__, Tensor.item, Tensor.tolist}
_BLANKS = {torch.zeros, torch.empty}  # a model may go on to write a sample's values into these
_VIEWS = {"T", "mT", "H", "mH", "real", "imag"}
_MISBATCHED = {F.embedding, F.embedding_bag}  # with a table per sample, vmap honours padding_idx in the first alone
_redispatch = getattr(torch.overrides, "redispatch_function", None)  # lets a mode see inside a function


class BranchSplit(BaseException):
    """Raised when the samples take different branches. It is no `Exception`, so that a model cannot catch it."""

    def __init__(self, branches: Tensor) -> None:
        self.branches = branches


class UnderVmap(SamplesAlone):
    """The mode of a pass under `vmap`: a parameter meets a rule, or else is replaced by a copy for each sample."""

    def __init__(self, tape: Tape, sample: Tensor) -> None:
        super().__init__(1)
        self.tape, self.sample = tape, sample
        self.paths: dict[str, str] = {}
        self.output_bytes: list[int] = []
        self._copies: dict[Tensor, Tensor] = {}
        self._outside, self._hooks = False, saved_tensor_hooks()

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        if self._outside:
            return func(*args, **kwargs or {})
        if saved_tensor_hooks() != self._hooks:
            raise NotImplementedError("activation checkpointing would run a layer again after vmap has ended")
        if func is F.multi_head_attention_forward and _redispatch:
            with self:
                return _redispatch(func, types, args, kwargs)
        return super().__torch_function__(func, types, args, kwargs)

    def apply(self, func: Callable, args: tuple, kwargs: dict) -> Any:
        if func in STACKED_RULES and (output := self._by_rule(STACKED_RULES[func], args, kwargs)) is not None:
            return self._held(output)
        if func in _READS:
            return self._unvmapped(lambda values, varies: func(_agreed(values) if varies[0] else values), args[0])
        if func in _BLANKS and not kwargs.get("requires_grad"):
            return self._unvmapped(
                lambda blank, _: blank.expand(self.tape.size, *blank.shape).clone(), func(*args, **kwargs)
            )
        if func in _MISBATCHED:
            return self.loop(func, args, kwargs)
        if func is F.batch_norm:
            args, kwargs = (), inspect.signature(func).bind(*args, **kwargs).arguments
            if kwargs["training"]:
                kwargs |= {"running_mean": None, "running_var": None}
        if _is_property(func) or not any(map(self.tape.owns, tensors((args, kwargs)))):
            return func(*args, **kwargs)
        original = args[0] if args else None
        args, kwargs = apply(self._own_copy, (args, kwargs))
        output = func(*args, **kwargs)
        return original if args and output is args[0] else self._held(output)  # `weight.to(dtype)` keeps its rule

    def loop(self, function: Callable, args: tuple, kwargs: dict) -> Any:
        """Call the function on one sample after another, within this pass."""

        def on_stacked(values: Any, varies: list[bool]) -> Any:
            outputs, parameters = looped(self.tape, lambda own: function(*own[0], **own[1]), values, varies)
            for parameter in parameters:
                note_path(self.paths, self.tape.name(parameter), LAYER_LOOP)
            return outputs

        return self._held(self._unvmapped(on_stacked, (args, kwargs)))

    def looped_layer(self, layer: nn.Module, forward: Callable, /, *args: Any, **kwargs: Any) -> Any:
        """Stand in for the `forward` of a layer that `vmap` cannot run."""

        def alone(*args: Any, **kwargs: Any) -> Any:
            with scratch_buffers(layer), SamplesAlone(1):
                return forward(*args, **kwargs)

        return forward(*args, **kwargs) if self._outside else self.loop(alone, args, kwargs)

    def registered_layer(self, layer: nn.Module, forward: Callable, /, *args: Any, **kwargs: Any) -> Any:
        """Stand in for the `forward` of a layer that has a rule of the user's."""

        def on_stacked(values: tuple, varies: list[bool]) -> Tensor | None:
            if not (all(varies) and all(tensor.shape[1:2] == (1,) for tensor in tensors(values))):
                return None
            with SamplesAlone(self.tape.size):
                output = by_registered_rule(self.tape, layer, forward, apply(lambda t: t.squeeze(1), values))
            for parameter in filter(self.tape.owns, layer.parameters()):
                note_path(self.paths, self.tape.name(parameter), REGISTERED)
            return output[:, None]

        if self._outside:
            return forward(*args, **kwargs)
        output = None if kwargs else self._unvmapped(on_stacked, args)
        return self.looped_layer(layer, forward, *args, **kwargs) if output is None else self._held(output)

    def _by_rule(self, rule: StackedRule, args: tuple, kwargs: dict) -> Any:
        def on_stacked(arguments: dict[str, Any], varies: list[bool]) -> Any:
            flags = iter(varies)
            varying = {name: [next(flags) for _ in tensors(value)] for name, value in arguments.items()}
            if any(any(own) for name, own in varying.items() if name not in rule.stacked):
                return None
            for name in arguments.keys() & rule.stacked:
                pairs = zip(tensors(arguments[name]), varying[name], strict=True)
                arguments[name] = refilled(
                    arguments[name], [t if own else self._for_each_sample(t) for t, own in pairs]
                )
            return rule(self.tape, arguments)

        return self._unvmapped(on_stacked, dict(rule.signature.bind(*args, **kwargs).arguments))

    def _own_copy(self, tensor: Tensor) -> Tensor:
        if not self.tape.owns(tensor):
            return tensor
        if tensor not in self._copies:
            self._copies[tensor] = self._unvmapped(lambda *_: self._for_each_sample(tensor), ())
        return self._copies[tensor]

    def _for_each_sample(self, tensor: Tensor) -> Tensor:
        """The tensor once for each sample."""
        copies = self.tape.copies(tensor)
        if self.tape.owns(tensor):
            paths, name, copies = self.paths, self.tape.name(tensor), copies.view_as(copies)
            copies.register_hook(lambda _: note_path(paths, name, VMAP))
        return copies

    def _unvmapped(self, function: Callable[[Any, list[bool]], Any], values: Any) -> Any:
        with self._standing_aside():
            return outside_vmap(function, self.sample, values)

    def _held(self, outputs: Any) -> Any:
        with self._standing_aside():
            self.output_bytes += [output.numel() * output.element_size() for output in tensors(outputs)]
        return outputs

    @contextmanager
    def _standing_aside(self) -> Iterator[None]:
        self._outside = True
        try:
            yield
        finally:
            self._outside = False


def _is_property(func: Any) -> bool:
    name = getattr(func, "__name__", None)
    return name == "__set__" or (name == "__get__" and getattr(func.__self__, "__name__", None) not in _VIEWS)


def _agreed(stacked: Tensor) -> Tensor:
    """The value that every sample has, since Python can go on with only one."""
    values, branches = stacked.detach().reshape(len(stacked), -1).unique(dim=0, return_inverse=True)
    if len(values) == 1:
        return stacked[0]
    if stacked.is_floating_point():
        raise NotImplementedError("each sample has a number of its own")
    raise BranchSplit(branches)
