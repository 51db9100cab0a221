"""The divisors of cross-entropies that must be computed for one sample at a time.

Such a one is computed inside the model, as Hugging Face's models do when they are given labels, or on outputs that
cannot be cut into samples. Torch divides it by the number or the weight of the labels in the batch. A sample alone
would divide by its own, and a short text would count as much as a long one. So the batch's divisor is noted, and each
sample uses its mean.
"""

from collections import defaultdict
from collections.abc import Callable
from itertools import cycle
from typing import Any, NamedTuple

import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode


class Kind(NamedTuple):
    """What tells one mean cross-entropy from another in a batch of any size."""

    func: Callable
    classes: tuple[int, ...]
    ignored: int
    is_weighted: bool


class Divisor(NamedTuple):
    """One call's divisor over the size of the batch, and the number of targets that the call had."""

    per_sample: float
    targets: int


Divisors = dict[Kind, list[Divisor]]  # in the order of the calls


class NotingDivisors(TorchFunctionMode):
    """Notes the `divisors` of the mean cross-entropies of a batch of `size` samples."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self._size = size
        self.divisors: Divisors = defaultdict(list)

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if kind := _kind(func, args, kwargs):
            labels = args[1][args[1] != kind.ignored].long()
            divisor = kwargs["weight"][labels].sum().item() if kind.is_weighted else len(labels)
            self.divisors[kind].append(Divisor((divisor or 1) / self._size, args[1].numel()))
        return result


class UsingDivisors(TorchFunctionMode):
    """Divides each mean cross-entropy in one pass of a lone sample by the divisor that was noted for it."""

    def __init__(self, divisors: Divisors) -> None:
        super().__init__()
        self._divisors = {kind: cycle(each) for kind, each in divisors.items()}

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if (kind := _kind(func, args, kwargs)) and kind in self._divisors:
            divisor = next(self._divisors[kind])
            if args[1].numel() < divisor.targets:  # or else its targets are no samples', as in a penalty
                total: Tensor = func(*args, **kwargs | {"reduction": "sum"})
                return total / divisor.per_sample
        return func(*args, **kwargs)


def _kind(func: Callable, args: tuple, kwargs: dict) -> Kind | None:
    """The kind of a mean cross-entropy of class numbers, or None for any other call."""
    if func not in (F.cross_entropy, F.nll_loss) or kwargs["reduction"] != "mean" or args[1].is_floating_point():
        return None
    return Kind(func, args[0].shape[1:2], kwargs["ignore_index"], kwargs["weight"] is not None)
