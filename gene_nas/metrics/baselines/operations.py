"""The kinds of operation that training-free scores look for, by name.

One name covers an operation's spellings: `torch.relu`, `F.relu`, `Tensor.relu` and their in-place forms.
"""

from collections.abc import Callable
from functools import cache

import torch
from torch import nn

from gene_nas.errors import UserError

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


def require_visible_operations(model: nn.Module, score: str) -> None:
    """Refuse a model with TorchScript parts, whose operations run where no function mode sees them."""
    if any(isinstance(module, torch.jit.ScriptModule) for module in model.modules()):
        raise UserError(f"{score} cannot follow the operations inside TorchScript: give the model unscripted")
