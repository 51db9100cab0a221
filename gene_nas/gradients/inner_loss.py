"""A cross-entropy that the model computes itself, as Hugging Face's models do when they are given labels.

Torch divides it by the number or the weight of the labels in the batch. A sample alone would divide by its own, and a
short text would count as much as a long one. So the batch's divisor is noted, and each sample uses its mean.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any

import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode


class NotingDivisors(TorchFunctionMode):
    """Notes the divisor of each mean cross-entropy in a pass of a whole batch."""

    def __init__(self) -> None:
        super().__init__()
        self._divisors: defaultdict[Hashable, set[float]] = defaultdict(set)

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if kind := _kind(func, args, kwargs):
            labels = args[1][args[1] != kwargs["ignore_index"]]
            self._divisors[kind].add(len(labels) if kwargs["weight"] is None else kwargs["weight"][labels].sum().item())
        return func(*args, **kwargs)

    def per_sample(self, size: int) -> dict[Hashable, float]:
        """The divisors over the batch's `size`. Calls that look alike and divide differently have none."""
        return {kind: (min(each) or 1) / size for kind, each in self._divisors.items() if len(each) == 1}


class UsingDivisors(TorchFunctionMode):
    """Divides each mean cross-entropy of a lone sample by the divisor that was noted for it."""

    def __init__(self, divisors: dict[Hashable, float]) -> None:
        super().__init__()
        self._divisors = divisors

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if divisor := self._divisors.get(_kind(func, args, kwargs)):
            total: Tensor = func(*args, **kwargs | {"reduction": "sum"})
            return total / divisor
        return func(*args, **kwargs)


def _kind(func: Callable, args: tuple, kwargs: dict) -> Hashable:
    """What tells one mean cross-entropy of class numbers from another in any batch, or None for any other call."""
    if func not in (F.cross_entropy, F.nll_loss) or kwargs["reduction"] != "mean" or args[1].is_floating_point():
        return None
    return func, args[0].shape[1:2], kwargs["ignore_index"], kwargs["weight"] is None
