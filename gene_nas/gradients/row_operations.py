"""The operations that are known to treat each row of a batch by itself, and with which arguments.

A test gets the operation's arguments, its first output, and a function that says whether a tensor has a row per sample.
Every other tensor is shared by the samples. An operation is known by its name, so that one entry serves the function,
the method and the form that works in place.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

from gene_nas.gradients.samples import tensors


class Call(NamedTuple):
    """One call of an operation, as a test sees it."""

    args: tuple
    kwargs: dict
    output: Tensor
    has_rows: Callable[[Tensor], bool]

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(name, default)

    @property
    def input(self) -> Any:
        return self.argument(0, "input")

    @property
    def operands(self) -> list[Tensor]:
        return tensors((self.args, self.kwargs))


Test = Callable[[Call], bool]


def _elementwise(call: Call) -> bool:
    """Whether broadcasting lines the rows up, and gives each of them the same part of a shared tensor."""
    ndim = call.output.ndim
    return all(t.ndim == ndim if call.has_rows(t) else t.ndim < ndim or len(t) == 1 for t in call.operands)


def _of_input(call: Call) -> bool:
    """Whether the first argument alone has rows."""
    return [id(tensor) for tensor in call.operands if call.has_rows(tensor)] == [id(call.input)]


def _like(call: Call) -> bool:
    """The test of an operation whose other tensors give only their shape or type."""
    return call.has_rows(call.input)


def _over_last(dimensions: Callable[[Call], int]) -> Test:
    return lambda call: _of_input(call) and call.input.ndim > dimensions(call)


def _spares_rows(dims: Any, ndim: int) -> bool:
    dims = dims if isinstance(dims, tuple | list) else [dims]
    return bool(dims) and all(type(dim) is int and dim % ndim for dim in dims)


def _along(position: int, name: str = "dim", default: int | None = None) -> Test:
    return lambda call: _of_input(call) and _spares_rows(call.argument(position, name, default), call.input.ndim)


def _joined(call: Call) -> bool:
    return all(map(call.has_rows, call.operands)) and _spares_rows(call.argument(1, "dim"), call.output.ndim)


def _permuted(call: Call) -> bool:
    first = call.argument(1, "dims")
    return (first[0] if isinstance(first, tuple | list) else first) == 0


def _sliced(call: Call) -> bool:
    index = call.args[1] if isinstance(call.args[1], tuple) else (call.args[1],)
    if not index or not all(part is None or part is ... or type(part) in (int, slice) for part in index):
        return False
    if any(tensors((part.start, part.stop, part.step)) for part in index if isinstance(part, slice)):
        return False
    if index[0] is ...:
        return sum(part is not None for part in index[1:]) < call.input.ndim
    return index[0] == slice(None)


def _multiplied(call: Call) -> bool:
    left, right = call.operands
    if not call.has_rows(left):
        return left.ndim <= 2 < right.ndim
    return left.ndim == right.ndim > 2 if call.has_rows(right) else right.ndim <= 2 <= left.ndim


def _attended(call: Call) -> bool:
    return call.output.ndim > 2 and _elementwise(call)


_TESTS: dict[str, Test] = {
    """add sub rsub mul div truediv rdiv neg pow rpow square sqrt rsqrt reciprocal abs sign exp log log1p erf sin cos
    floor round clamp clamp_min clamp_max clip maximum minimum lerp addcmul masked_fill nan_to_num isnan
    eq ne lt le gt ge and or invert logical_and logical_or logical_not
    relu relu6 leaky_relu elu selu celu gelu silu mish softplus softsign tanh sigmoid log_sigmoid threshold
    hardtanh hardsigmoid hardswish""": _elementwise,
    "clone contiguous detach data float double half bfloat16 long int bool": _elementwise,
    "zeros_like ones_like full_like": _elementwise,
    "where": lambda call: len(call.args) + len(call.kwargs) > 1 and _elementwise(call),
    "view view_as reshape reshape_as flatten unflatten squeeze unsqueeze to type type_as": _like,
    "expand expand_as repeat": lambda call: _like(call) and call.input.ndim == call.output.ndim,
    "embedding batch_norm group_norm instance_norm prelu interpolate local_response_norm": _of_input,
    "linear": _over_last(lambda _: 1),
    "mT avg_pool1d max_pool1d adaptive_avg_pool1d adaptive_max_pool1d": _over_last(lambda _: 2),
    "conv1d conv_transpose1d channel_shuffle": _over_last(lambda _: 2),
    "conv2d conv_transpose2d pixel_shuffle pixel_unshuffle": _over_last(lambda _: 3),
    "avg_pool2d max_pool2d adaptive_avg_pool2d adaptive_max_pool2d": _over_last(lambda _: 3),
    "conv3d conv_transpose3d avg_pool3d max_pool3d adaptive_avg_pool3d adaptive_max_pool3d": _over_last(lambda _: 4),
    "layer_norm rms_norm": _over_last(lambda call: len(call.argument(1, "normalized_shape"))),
    "pad": _over_last(lambda call: len(call.argument(1, "pad")) // 2),
    "sum mean var std max min amax amin logsumexp cumsum softmax log_softmax narrow select unbind": _along(1),
    "chunk split": _along(2),
    "glu": _along(1, default=-1),
    "normalize": _along(2, default=1),
    "roll": _along(2, "dims"),
    "transpose": lambda call: _along(1, "dim0")(call) and _along(2, "dim1")(call),
    "permute": _permuted,
    "cat concat stack": _joined,
    "getitem": _sliced,
    "matmul bmm": _multiplied,
    "scaled_dot_product_attention": _attended,
}  # fmt: skip

ROW_TESTS = {name: test for names, test in _TESTS.items() for name in names.split()}
