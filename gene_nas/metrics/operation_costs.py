"""The multiply-adds of the operations that reach torch's dispatcher.

By then `einsum`, `matmul`, `linear` and recurrent cells have become matrix products. What is left are those, the
convolutions, and the fused and quantised kernels. A formula takes the operation's arguments and its first output.
"""

import re
from collections.abc import Callable
from math import prod
from typing import Any

import torch
from torch import ScriptObject, Tensor
from torch.utils._pytree import tree_leaves

Formula = Callable[[tuple, Tensor], int]

# Operations that take weights and multiply by none, beyond those that torch tags as element-wise or as reductions.
_FREE = re.compile(
    r"norm|embedding|index|gather|scatter|take|select|masked_|where|copy|clone|fill|_like|^new_|view|cat$|stack|split"
    r"|repeat|roll|flip|pad|pool|upsample|grid_sampler|quantize|qparams|prelu|softmax|dropout|tri[lu]$|cumsum|sum|mean"
    r"|^(add|sub|mul|div)_?$|^q_|_local_scalar|^_assert|^_nested|fused_(lstm|gru)_cell|mkldnn$|to_dense|searchsorted"
    r"|bucketize|isin"
)


def multiply_adds(operation: Any, args: tuple, output: Any) -> int | None:
    """Count the multiply-adds of one call, for its whole batch. The result is None if no formula is known."""
    name = operation.overloadpacket.__name__
    if any(isinstance(leaf, ScriptObject) for leaf in tree_leaves(args)):
        formula = next((formula for pattern, formula in _PACKED.items() if re.match(pattern, name)), None)
    else:
        formula = _FORMULAS.get(name) if operation.namespace == "aten" else None
    return None if formula is None else formula(args, tree_leaves(output)[0])


def is_free(operation: Any) -> bool:
    """Say whether an operation is known to hold no product: it moves, looks up, normalises or works element-wise."""
    if operation.namespace not in ("aten", "prim", "quantized", "quantized_decomposed"):
        return False
    tags = {tag.name for tag in operation.tags}
    named = _FREE.search(operation.overloadpacket.__name__)
    return bool(named or operation.is_view or tags & {"pointwise", "reduction", "inplace_view"})


def unpacked(packed: Any) -> list[Tensor]:
    """List the weights and biases that a quantised layer has packed for its kernel."""
    state = packed.unpack() if packed._has_method("unpack") else packed.__getstate__()
    parts = []
    for leaf in tree_leaves(state):
        if isinstance(leaf, ScriptObject):
            parts += unpacked(leaf)
        elif isinstance(leaf, Tensor):
            parts.append(leaf)
    return list({part.data_ptr(): part for part in parts}.values())  # a recurrent layer lists its biases twice


def _rows(tensor: Tensor) -> int:
    """Count the vectors along the last dimension. This also holds for nested tensors, which have no shape."""
    return tensor.numel() // max(tensor.size(-1), 1)


def _product(first: int) -> Formula:
    """Make the formula of a matrix product whose first factor is the argument at position `first`."""

    def formula(args: tuple, output: Tensor) -> int:
        left, right = args[first : first + 2]
        entries = left.numel() if left.layout == torch.strided else left.to_sparse_coo()._nnz()
        return entries * (right.size(-1) if right.ndim > 1 else 1)

    return formula


def _linear(args: tuple, output: Tensor) -> int:
    return args[0].numel() * output.size(-1)


def _convolution(input: Tensor, weight: Tensor, output: Tensor, transposed: bool) -> int:
    return (input if transposed else output).numel() * prod(weight.shape[1:])


def _bilinear(args: tuple, output: Tensor) -> int:
    """Count x' W y as the two products in which torch computes it."""
    left, weight = args[:2]
    return _rows(left) * (weight.numel() + weight.size(0) * weight.size(-1))


def _recurrent(input: Tensor, weights: Any) -> int:
    """Count a recurrent layer, in which each step of each sequence meets each matrix once."""
    parts = [part for leaf in weights for part in (unpacked(leaf) if isinstance(leaf, ScriptObject) else [leaf])]
    return _rows(input) * sum(part.numel() for part in parts if part.ndim == 2)


def _attention(args: tuple, output: Tensor) -> int:
    query, key, value = args[:3]
    return _rows(query) * key.size(-2) * (query.size(-1) + value.size(-1))


def _self_attention_block(args: tuple, output: Tensor) -> int:
    """Count the inference kernels of `MultiheadAttention` and `TransformerEncoderLayer`."""
    first_weight = next(position for position, arg in enumerate(args) if isinstance(arg, int))
    # The masks come after the last matrix of weights, which its bias follows.
    pairs = zip(args[first_weight:], args[first_weight + 1 :], strict=False)
    weights = [w for w, b in pairs if isinstance(w, Tensor) and isinstance(b, Tensor) and (w.ndim, b.ndim) == (2, 1)]
    products = sum(2 * len(sequence) * sequence.numel() for sequence in args[0].unbind())
    return _recurrent(args[0], weights) + products


def _packed(args: tuple) -> list[ScriptObject]:
    return [leaf for leaf in tree_leaves(args) if isinstance(leaf, ScriptObject)]


def _packed_convolution(args: tuple, output: Tensor) -> int:
    packed: Any = _packed(args)[0]
    return _convolution(args[0], unpacked(packed)[0], output, packed.transpose())


_FORMULAS: dict[str, Formula] = {
    **dict.fromkeys(("mm", "bmm", "mv", "dot", "vdot", "matmul", "_int_mm", "_scaled_mm"), _product(0)),
    **dict.fromkeys(("addmm", "addbmm", "baddbmm", "addmv", "_addmm_activation", "_sparse_addmm"), _product(1)),
    **dict.fromkeys(("addmm_", "addbmm_", "baddbmm_", "addmv_"), _product(1)),
    **dict.fromkeys(("linear", "mkldnn_linear", "_weight_int8pack_mm", "_dyn_quant_matmul_4bit"), _linear),
    **dict.fromkeys(("_weight_int4pack_mm", "_weight_int4pack_mm_for_cpu"), _linear),
    **dict.fromkeys(("convolution", "_convolution"), lambda args, out: _convolution(args[0], args[1], out, args[6])),
    "mkldnn_convolution": lambda args, output: _convolution(args[0], args[1], output, False),
    "conv_tbc": lambda args, output: _rows(output) * args[1].numel(),
    "_trilinear": _bilinear,
    **dict.fromkeys(("_cdist_forward", "_euclidean_dist"), _linear),
    "mkldnn_rnn_layer": lambda args, output: _recurrent(args[0], args[1:3]),
    **dict.fromkeys(("_cudnn_rnn", "miopen_rnn"), lambda args, output: _recurrent(args[0], args[1])),
    "_lstm_mps": lambda args, output: _recurrent(args[0], args[2]),
    "_scaled_dot_product_flash_attention_for_cpu": _attention,
    "_scaled_dot_product_flash_attention": _attention,
    "_scaled_dot_product_efficient_attention": _attention,
    "_scaled_dot_product_cudnn_attention": _attention,
    "_scaled_dot_product_fused_attention_overrideable": _attention,
    "_scaled_dot_product_attention_math_for_mps": _attention,
    "_native_multi_head_attention": _self_attention_block,
    "_transformer_encoder_layer_fwd": _self_attention_block,
}

# Operations on packed weights, by the start of their names, which go on with what is fused: `conv2d_relu`.
_PACKED: dict[str, Formula] = {
    "linear": _linear,
    r"conv(_transpose)?\dd": _packed_convolution,
    "quantized_(lstm|gru|rnn)": lambda args, output: _recurrent(args[0], _packed(args)),
}
