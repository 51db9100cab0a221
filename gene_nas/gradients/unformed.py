"""Per-sample gradients of linear maps, convolutions and tables, held as the small factors that they are products of."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gene_nas.native.convolution import Dense, as_kernel

# Writing, squaring and summing one entry of a gradient costs about as much as this many multiply-adds.
_MACS_PER_STORED_ENTRY = 30


def widened(x: Tensor) -> Tensor:
    """The tensor in float32 or better, for accumulation."""
    return x if x.dtype in (torch.float32, torch.float64) else x.float()


def gram_is_cheaper(positions: int, outputs: int, inputs: int) -> bool:
    """Whether Gram matrices over the positions give |g_i|^2 for less work than forming g_i."""
    return positions**2 * (outputs + inputs) < _MACS_PER_STORED_ENTRY * outputs * inputs


def _as_they_are(matrices: Tensor) -> Tensor:
    return matrices


class OuterProducts(NamedTuple):
    """The gradients of a linear map: g_i = sum_p left[i, p] right[i, p]' over positions p."""

    left: Tensor
    right: Tensor
    to_parameter: Callable[[Tensor], Tensor] = _as_they_are  # from matrices to the parameter's shape
    reads_data: bool = False  # no trainable parameter comes before the map

    def dense(self, span: slice = slice(None)) -> Tensor:
        return self.to_parameter(self.left[span].mT @ self.right[span])

    def total(self) -> Tensor:
        left, right = widened(self.left), widened(self.right)
        return self.to_parameter((left.flatten(0, 1).T @ right.flatten(0, 1))[None])[0]

    def sample_squares(self) -> Tensor:
        """Each sample's |g_i|^2, computed as <left_i left_i', right_i right_i'>."""
        left, right = widened(self.left), widened(self.right)
        return ((left @ left.mT) * (right @ right.mT)).sum((1, 2)).clamp_min(0)

    @property
    def favours_gram(self) -> bool:
        return gram_is_cheaper(self.left.shape[1], self.left.shape[2], self.right.shape[2])

    @property
    def shape(self) -> tuple[int, int, int]:
        """The number of samples, and the height and width of each one's matrix."""
        return len(self.left), self.left.shape[2], self.right.shape[2]


class Rows(NamedTuple):
    """The gradients of a table that is looked up: g_i is zero but for values[i, p], added to row indices[i, p]."""

    indices: Tensor
    values: Tensor
    height: int

    def dense(self, span: slice = slice(None)) -> Tensor:
        indices, values = self.indices[span], self.values[span]
        stacked = values.new_zeros(len(values) * self.height, values.shape[2])
        return stacked.index_add_(0, self._stacked(indices), values.flatten(0, 1)).unflatten(0, (len(values), -1))

    def total(self) -> Tensor:
        return self.table(self.indices.flatten(), widened(self.values).flatten(0, 1))

    def distinct(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each row that a sample read, once: the sample, the row's index, and the sample's gradient for it."""
        used, places = self._stacked(self.indices).unique(return_inverse=True)
        values = widened(self.values).flatten(0, 1)
        rows = values.new_zeros(len(used), values.shape[1]).index_add_(0, places, values)
        return used // self.height, used % self.height, rows

    def table(self, indices: Tensor, rows: Tensor) -> Tensor:
        """A table of zeros to which the rows are added."""
        return rows.new_zeros(self.height, rows.shape[1]).index_add_(0, indices, rows)

    def inner_products(self, other: OuterProducts) -> Tensor:
        """Each sample's inner product with its gradient from another use of the table, as a linear map's weight."""
        left = other.left.gather(2, self.indices[:, None].expand(-1, other.left.shape[1], -1))
        return (widened(left) * (widened(other.right) @ widened(self.values).mT)).sum((1, 2))

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.values), self.height, self.values.shape[2]

    def _stacked(self, indices: Tensor) -> Tensor:
        return (indices + self.height * torch.arange(len(indices), device=indices.device)[:, None]).flatten()


class Correlations(NamedTuple):
    """The gradients of a compiled convolution, as its channels-last input `x` and its output's gradient `g`."""

    g: Tensor
    x: Tensor
    weight: Tensor
    method: Dense

    def dense(self, span: slice = slice(None)) -> Tensor:
        return self._in_groups(self.g[span], self.x[span], len(self.x[span]))

    def total(self) -> Tensor:
        return self._in_groups(self.g, self.x, 1)[0]

    def moments(self) -> tuple[Tensor, Tensor]:
        """The sum of g_i, and each sample's |g_i|^2. No g_i leaves the cache."""
        total, squares = self.method.moments(self.g, self.x)
        return total.view(self.weight.shape), squares

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.x), len(self.weight), self.weight[0].numel()

    def _in_groups(self, g: Tensor, x: Tensor, groups: int) -> Tensor:
        _, gradients = self.method.backward(g, x, as_kernel(self.weight), to_input=False, groups=groups)
        return gradients.view(groups, *self.weight.shape)


Unformed = OuterProducts | Rows | Correlations
Use = Tensor | Unformed  # the per-sample gradients from one use of a parameter. A tensor has the samples first


def formed(uses: Sequence[Use], span: slice = slice(None)) -> Tensor:
    """The per-sample gradients of all the uses together, with shape (samples, *parameter shape)."""
    first, *others = (use[span] if isinstance(use, Tensor) else use.dense(span) for use in uses)
    return widened(sum(others, first))


def merged(uses: Sequence[Use]) -> Sequence[Use]:
    """The same gradients in the fewest uses: at most one `OuterProducts` and then one `Rows`, or else one tensor."""
    if len(uses) == 1:
        return uses
    maps = [use for use in uses if isinstance(use, OuterProducts) and use.to_parameter is _as_they_are]
    lookups = [use for use in uses if isinstance(use, Rows)]
    if len(maps) + len(lookups) < len(uses):
        return [formed(uses)]
    fewest: list[Use] = []
    if maps:
        fewest.append(OuterProducts(_joined([use.left for use in maps]), _joined([use.right for use in maps])))
    if lookups:
        indices, values = _joined([use.indices for use in lookups]), _joined([use.values for use in lookups])
        fewest.append(Rows(indices, values, lookups[0].height))
    return fewest


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)
