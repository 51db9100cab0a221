"""What a pass keeps of the per-sample gradients. Each parameter's are reduced as soon as they are complete."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gene_nas.gradients.chunks import spans
from gene_nas.gradients.unformed import Correlations, OuterProducts, Rows, Use, formed, merged, widened

Index = slice | Tensor
Parts = Iterable[tuple[Index, dict[str, Any]]]  # for some of the samples: where they stand, and a result by name

_LONGEST_NORM = 2**16  # torch adds a norm's terms in a row, which in float32 drops part of a longer one
_CPU_BLOCK_ENTRIES = 2**17  # of gradients that are still in the cache when they are summed
_GPU_BLOCK_ENTRIES = 2**26


class Reduction(NamedTuple):
    """How a parameter's uses in one pass become a result, and how the results of several passes become one.

    With no `reduce` there is no backward pass, and the results are the tensors that the objective's loss returns.
    """

    reduce: Callable[[Sequence[Use]], Any] | None
    join: Callable[[Parts, int], dict[str, Any]]


class GradMoments(NamedTuple):
    """One parameter's sum of g_i, and its sums of squares: over the entries of each sample, or the other way round."""

    total: Tensor
    squares: Tensor
    was_formed: bool = False  # whether every sample's gradient was in memory at once
    is_table: bool = False  # whether the sums are zero but for the rows that were looked up


def sample_moments(uses: Sequence[Use]) -> GradMoments:
    """The sum of g_i, and |g_i|^2 for each sample."""
    match uses := merged(uses):
        case [Rows() as lookups]:
            samples, indices, rows = lookups.distinct()
            squares = rows.new_zeros(len(lookups.values)).index_add_(0, samples, torch.linalg.vecdot(rows, rows))
            return GradMoments(lookups.table(indices, rows), squares)
        case [Correlations() as convolution]:
            return GradMoments(*convolution.moments())
        case [OuterProducts(favours_gram=True) as maps]:
            return GradMoments(maps.total(), maps.sample_squares())
        case [OuterProducts(favours_gram=True) as maps, Rows() as lookups]:
            total, squares, *_ = sample_moments([lookups])
            squares = squares + maps.sample_squares() + 2 * lookups.inner_products(maps)
            return GradMoments(total.add_(maps.total()), squares.clamp_min(0))
    gradients = formed(uses)
    if len(gradients) == 1:
        return GradMoments(gradients.sum(0), gradients.square().sum()[None], True)
    if gradients.ndim <= 2:
        rows = gradients.reshape(len(gradients), -1)
        return GradMoments(gradients.sum(0), torch.linalg.vecdot(rows, rows), True)
    blocks, to_parameter, row_length = _as_stored(gradients)
    total = to_parameter(blocks.sum(1))
    if blocks.shape[2] > _LONGEST_NORM:
        blocks = torch.linalg.vector_norm(blocks.unflatten(2, (-1, row_length)), dim=3)
    return GradMoments(total, torch.linalg.vector_norm(blocks, dim=2).square().sum(0), True)


def entry_moments(uses: Sequence[Use]) -> GradMoments:
    """The sums of g_i and of g_i^2, entry by entry. They give both moments in any diagonal metric."""
    match uses := merged(uses):
        case [Tensor() as gradients]:
            return _entry_sums(widened(gradients))
        case [Rows() as lookups]:
            _, indices, rows = lookups.distinct()
            return GradMoments(lookups.table(indices, rows), lookups.table(indices, rows.square()), is_table=True)
        case [OuterProducts() as maps] if maps.left.shape[1] == 1:  # the square of a product is that of its factors
            squared = maps._replace(left=widened(maps.left).square(), right=widened(maps.right).square())
            return GradMoments(maps.total(), squared.total())
    # No Gram matrix gives these sums, so the gradients are formed, a few samples at a time.
    size, height, width = uses[0].shape
    entries = _CPU_BLOCK_ENTRIES if uses[0][0].is_cpu else _GPU_BLOCK_ENTRIES
    first, *others = spans(size, max(1, entries // (height * width)))
    total = formed(uses, first)
    squares = total.square()
    for span in others:
        gradients = formed(uses, span)
        total[: len(gradients)].add_(gradients)
        squares[: len(gradients)].addcmul_(gradients, gradients)
    return GradMoments(_summed(total), _summed(squares))


def _entry_sums(gradients: Tensor) -> GradMoments:
    return GradMoments(_summed(gradients), _summed(gradients.square()), True)


def _total(uses: Sequence[Use]) -> Tensor:
    first, *others = (_summed(widened(use)) if isinstance(use, Tensor) else use.total() for use in uses)
    return sum(others, first)


def _summed(gradients: Tensor) -> Tensor:
    if gradients.is_contiguous():
        return gradients.sum(0)
    blocks, to_parameter, _ = _as_stored(gradients)
    return to_parameter(blocks.sum(1))


def _as_stored(gradients: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor], int]:
    """The gradients as (outer, samples, inner) in the order of memory, along which alone reductions are vectorised.

    With them come the way back from (outer, inner) to the parameter's shape, and the length of the last stored axis.
    """
    order = sorted(range(gradients.ndim), key=gradients.stride, reverse=True)
    stored, samples = gradients.permute(order), order.index(0)
    shape = (*stored.shape[:samples], 1, *stored.shape[samples + 1 :])

    def to_parameter(reduced: Tensor) -> Tensor:
        return reduced.view(shape).movedim(list(range(len(shape))), order)[0]

    return stored.reshape(stored.shape[:samples].numel(), len(gradients), -1), to_parameter, stored.shape[-1]


def _join_samples(parts: Parts, size: int) -> dict[str, GradMoments]:
    whole: dict[str, GradMoments] = {}
    for index, part in parts:
        for name, moments in part.items():
            if name in whole:
                whole[name].total.add_(moments.total)
            else:
                whole[name] = moments._replace(squares=moments.squares.new_zeros(size))
            whole[name].squares[index] = moments.squares
    return whole


def _join_entries(parts: Parts, size: int) -> dict[str, GradMoments]:
    whole: dict[str, GradMoments] = {}
    for _, part in parts:
        for name, moments in part.items():
            if whole.setdefault(name, moments) is not moments:
                whole[name].total.add_(moments.total)
                whole[name].squares.add_(moments.squares)
    return whole


def _join_totals(parts: Parts, size: int) -> dict[str, Tensor]:
    whole: dict[str, Tensor] = {}
    for _, part in parts:
        whole |= {name: whole[name].add_(total) if name in whole else total for name, total in part.items()}
    return whole


def join_rows(parts: Parts, size: int) -> dict[str, Tensor]:
    """Tensors with a row for each of `size` samples, laid out as the parts are. Samples in no part get zeros."""
    whole: dict[str, Tensor] = {}
    for index, part in parts:
        for name, rows in part.items():
            if name not in whole:
                shape, order = (size, *rows.shape[1:]), stored_order(rows)
                whole[name] = torch.empty_permuted(shape, order, dtype=rows.dtype, device=rows.device).zero_()
            whole[name][index] = rows
    return whole


def stored_order(rows: Tensor) -> list[int]:
    """The axis of the samples, and then the others as they lie in memory. To copy across that order is slow."""
    return [0, *sorted(range(1, rows.ndim), key=rows.stride, reverse=True)]


SAMPLE_MOMENTS = Reduction(sample_moments, _join_samples)
ENTRY_MOMENTS = Reduction(entry_moments, _join_entries)
TOTALS = Reduction(_total, _join_totals)
VALUES = Reduction(None, join_rows)
