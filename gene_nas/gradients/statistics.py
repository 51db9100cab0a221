"""BatchNorm with the statistics of a whole batch, in a pass that sees only some of its samples.

A sample depends on the others through each channel's mean and variance, and its gradient through that of the loss for
those two. One ordinary pass of the batch notes all four. After it the samples are independent, so their shares of the
batch's gradient can take any path, in chunks of any size.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from gene_nas.gradients.unformed import widened

_SIGNATURE = inspect.signature(F.batch_norm)


class Noted:
    """One call of BatchNorm on the batch. Through its statistics, an input x gets the gradient offset + slope x."""

    def __init__(self, x: Tensor) -> None:
        self._others = [0, *range(2, x.ndim)]
        self.variance, self.mean = torch.var_mean(widened(x), self._others, correction=0, keepdim=True)
        self.offset = self.slope = torch.zeros_like(self.mean)

    def note_gradient(self, x: Tensor, weight: Tensor | None, eps: float, output_gradient: Tensor) -> None:
        g, variance = widened(output_gradient), self.variance + eps
        gain = variance.rsqrt() * (1 if weight is None else weight.view_as(variance))
        self.slope = -gain / variance * (g * (x - self.mean)).mean(self._others, keepdim=True)
        self.offset = -gain * g.mean(self._others, keepdim=True) - self.slope * self.mean

    def applied(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments with which `F.batch_norm` treats some samples as it did in the batch, in both directions."""
        x, weight = arguments["input"], arguments["weight"]
        dtype = (x if weight is None else weight).dtype
        return arguments | {
            "input": _ThroughStatistics.apply(x, self.offset, self.slope),
            "running_mean": self.mean.flatten().to(dtype),
            "running_var": self.variance.flatten().to(dtype),
            "training": False,
        }


Statistics = dict[Hashable, list[Noted]]  # by layer, in the order of its calls

noted_statistics: ContextVar[Statistics | None] = ContextVar("noted_statistics", default=None)


@contextmanager
def using_statistics(statistics: Statistics | None) -> Iterator[None]:
    """Give the passes that start in this context the statistics of a batch, or with None each sample's own."""
    token = noted_statistics.set(statistics)
    try:
        yield
    finally:
        noted_statistics.reset(token)


class NotingStatistics(TorchFunctionMode):
    """Notes the `statistics` of a forward pass. The backward pass completes them."""

    def __init__(self) -> None:
        super().__init__()
        self.statistics: Statistics = defaultdict(list)

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        output = func(*args, **kwargs or {})
        if func is F.batch_norm and (arguments := by_name(args, kwargs or {}))["training"]:
            x = arguments["input"].detach()
            self.statistics[layer_of(arguments)].append(noted := Noted(x))
            if output.requires_grad:
                output.register_hook(partial(noted.note_gradient, x, arguments["weight"], arguments["eps"]))
        return output


def by_name(args: tuple, kwargs: dict) -> dict[str, Any]:
    """The arguments of a call of `F.batch_norm`, which always hands all of them to a mode."""
    return _SIGNATURE.bind(*args, **kwargs).arguments


def layer_of(arguments: dict[str, Any]) -> Hashable:
    """What tells one BatchNorm layer from another in any pass: its weight, or failing that its width."""
    weight = arguments["weight"]
    return weight if isinstance(weight, nn.Parameter) else arguments["input"].shape[1]


class _ThroughStatistics(torch.autograd.Function):
    """The identity, whose backward pass adds offset + slope x."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, offset: Tensor, slope: Tensor) -> Tensor:
        return x.view_as(x)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: Tensor) -> None:
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, offset, slope = ctx.saved_tensors
        return (gradient + offset + slope * x).to(x.dtype), None, None
