"""The kinds of operation that training-free scores look for, by name.

One name covers an operation's spellings: `torch.relu`, `F.relu`, `Tensor.relu` and their in-place forms.
"""

import inspect
from collections.abc import Callable
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gene_nas.errors import UserError
from gene_nas.gradients.samples import tensors

# Each has two regimes, which meet where its input is zero.
ACTIVATIONS = {
    *("relu", "relu6", "leaky_relu", "prelu", "rrelu", "elu", "selu", "celu", "gelu", "silu", "mish", "glu"),
    *("hardswish", "hardtanh", "hardsigmoid", "tanh", "sigmoid", "log_sigmoid", "softplus", "softsign", "threshold"),
    *("hardshrink", "softshrink", "tanhshrink"),
}
# What turns logits into probabilities, or into their logarithms.
SQUASHES = {"softmax", "log_softmax", "sigmoid", "log_sigmoid"}
# With the position of the weight among the arguments.
LAYERS = {
    **dict.fromkeys(("linear", "conv1d", "conv2d", "conv3d", "conv_tbc", "embedding", "embedding_bag"), 1),
    **dict.fromkeys(("conv_transpose1d", "conv_transpose2d", "conv_transpose3d"), 1),
    "bilinear": 2,
}
# Matrix products, of which any factor may be a weight.
WITH_BIAS = {"addmm", "addbmm", "baddbmm", "addmv"}
PRODUCTS = {"matmul", "rmatmul", "mm", "bmm", "mv", "dot", "inner", "einsum", "tensordot", *WITH_BIAS}
RECURRENT = {kind + form for kind in ("lstm", "gru", "rnn_tanh", "rnn_relu") for form in ("", "_cell")}

_MULTI_HEAD = inspect.signature(F.multi_head_attention_forward)
_IN_PLACE_OPERATORS = {"__iadd__": "add", "__isub__": "sub", "__imul__": "mul", "__idiv__": "div", "__setitem__": "set"}


def name_of(func: Callable) -> tuple[str, bool]:
    """Give the name of an operation, and say whether it changes its first argument in place."""
    return _parsed(getattr(func, "__name__", ""))


@cache
def _parsed(name: str) -> tuple[str, bool]:
    if name in _IN_PLACE_OPERATORS:
        return _IN_PLACE_OPERATORS[name], True
    return name.strip("_").removeprefix("special_"), name.endswith("_") and not name.endswith("__")


def input_first(args: tuple, kwargs: dict | None) -> tuple[tuple, dict]:
    """Move an `input` that was passed by keyword to the front of the positional arguments."""
    if args or not kwargs or "input" not in kwargs:
        return args, kwargs or {}
    return (kwargs["input"],), {key: value for key, value in kwargs.items() if key != "input"}


def weights_of(name: str, args: tuple, kwargs: dict) -> list[Tensor]:
    """List the weights that a convolution, a linear map, an attention or a recurrent layer applies, without biases.

    A factor of a matrix product is a weight if it is a parameter, or a view of one. An embedding's table is none.
    """
    if name in LAYERS and "embedding" not in name:
        return [args[LAYERS[name]] if len(args) > LAYERS[name] else kwargs["weight"]]
    if name in RECURRENT:
        matrices = args[2:4] if name.endswith("cell") else args[3 if is_packed(args) else 2]
        return [each for each in matrices if each.ndim == 2]
    if name == "multi_head_attention_forward":
        given = _MULTI_HEAD.bind(*args, **kwargs).arguments
        return [value for key, value in given.items() if key.endswith("proj_weight") and isinstance(value, Tensor)]
    if name not in PRODUCTS:
        return []
    return [factor for factor in tensors(args[name in WITH_BIAS :]) if parameter_of(factor) is not None]


def parameter_of(tensor: Tensor) -> Tensor | None:
    """Return the parameter that a tensor is, or is a view of."""
    return next((each for each in (tensor, tensor._base) if isinstance(each, nn.Parameter)), None)


def is_packed(args: tuple) -> bool:
    """Say whether a recurrent layer is given packed sequences, whose lengths then come second."""
    return isinstance(args[1], Tensor) and not args[1].is_floating_point()


def is_cut_at_zero(name: str, args: tuple, kwargs: dict) -> bool:
    """Say whether the operation is a ReLU that is written by hand, as a lower bound of zero on real numbers."""
    return name in ("clamp", "clamp_min", "clip", "maximum", "max") and meets_zero(name, args, kwargs)


def meets_zero(name: str, args: tuple, kwargs: dict) -> bool:
    """Say whether a bound or a comparison sets real numbers against zero."""
    if not args[0].is_floating_point():
        return False
    bound = kwargs.get("min", args[1] if len(args) > 1 else None)
    if isinstance(bound, Tensor):
        return not bound.any()
    return name != "max" and bound == 0  # a number after `max` is a dimension


def require_visible_operations(model: nn.Module, score: str) -> None:
    """Refuse a model with TorchScript parts, whose operations run where no function mode sees them."""
    if any(isinstance(module, torch.jit.ScriptModule) for module in model.modules()):
        raise UserError(f"{score} cannot follow the operations inside TorchScript: give the model unscripted")
