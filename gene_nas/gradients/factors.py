"""Per-sample gradients kept whole, in the form whose inner products cost least."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

from torch import Tensor

from gene_nas.gradients.reductions import Index, Parts, Reduction, join_rows, stored_order
from gene_nas.gradients.unformed import OuterProducts, Rows, Use, formed, widened

_MACS_PER_ELEMENTWISE_PRODUCT = 30


class Sides(NamedTuple):
    """Gradients as their two sides: g_i is the sum over positions p of left_ip right_ip'.

    So <g_i, g_j> = sum_pq <left_ip, left_jq> <right_ip, right_jq>.
    For a table that is looked up, `left` holds the index of a unit vector.
    """

    left: Tensor
    right: Tensor
    form: Callable[[Tensor, Tensor], Tensor]
    reads_data: bool  # no trainable parameter comes before `right`

    @property
    def nbytes(self) -> int:
        return self.left.nbytes + self.right.nbytes


Factors = Tensor | Sides  # one parameter's gradients. A tensor has the samples first, in any layout


def as_tensor(factors: Factors) -> Tensor:
    """The gradients with shape (samples, *parameter shape)."""
    return factors.form(factors.left, factors.right) if isinstance(factors, Sides) else factors


def formed_products(first: Tensor, second: Tensor) -> Tensor:
    """The inner product of every gradient in `first` with every one in `second`."""
    first, second = (each.permute(stored_order(first)).reshape(len(each), -1) for each in (first, second))
    return first @ second.T


def left_products(first: Tensor, second: Tensor) -> Tensor:
    """The inner products of left sides, which are vectors or the indices of unit vectors."""
    return first @ second.mT if first.is_floating_point() else first == second.mT


def _cheapest(uses: Sequence[Use]) -> Factors:
    match uses:
        case [Rows(indices, values, height)]:
            sides = Sides(indices[..., None], widened(values), partial(_form_rows, height), False)
        case [OuterProducts(left, right, to_parameter, reads_data)]:
            height = left.shape[2]
            sides = Sides(widened(left), widened(right), partial(_form_products, to_parameter), reads_data)
        case _:
            return formed(uses)
    _, positions, width = sides.right.shape
    if positions**2 * (sides.left.shape[2] + width + _MACS_PER_ELEMENTWISE_PRODUCT) >= height * width:
        return formed(uses)
    return sides


def _join(parts: Parts, size: int) -> dict[str, Factors]:
    """Join the factors of chunks, which are too small to be multiplied efficiently. Sides that fit together stay so."""
    waiting: defaultdict[str, list[tuple[Index, Sides]]] = defaultdict(list)
    kept: dict[str, Factors] = {}

    def tensors_now() -> Parts:
        for index, part in parts:
            for name, factors in part.items():
                if isinstance(factors, Sides):
                    waiting[name].append((index, factors))
                else:
                    yield index, {name: factors}

    def sides_at_the_end() -> Parts:
        for name, pieces in waiting.items():
            lefts = [sides.left for _, sides in pieces]
            if sum(map(len, lefts)) == size and len({left.shape[1:] for left in lefts}) == 1:
                both = ((index, {"left": sides.left, "right": sides.right}) for index, sides in pieces)
                whole = join_rows(both, size)
                kept[name] = pieces[0][1]._replace(left=whole["left"], right=whole["right"])
            else:
                yield from ((index, {name: as_tensor(sides)}) for index, sides in pieces)

    tensors = join_rows(chain(tensors_now(), sides_at_the_end()), size)
    return kept | tensors


def _form_rows(height: int, indices: Tensor, values: Tensor) -> Tensor:
    return Rows(indices[..., 0], values, height).dense()


def _form_products(to_parameter: Callable[[Tensor], Tensor], left: Tensor, right: Tensor) -> Tensor:
    return OuterProducts(left, right, to_parameter).dense()


FACTORS = Reduction(_cheapest, _join)
