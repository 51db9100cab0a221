"""A forward pass made linear and positive, operation by operation, so that synaptic flow is defined for any model.

On a network of convolutions, BatchNorm and ReLUs this is SynFlow's own recipe. The rest follows its aim, that every
path from the input to the output adds the product of its absolute weights:

- Weights, biases and constants are taken absolute where they are used, so a computed weight counts as it is applied.
- Normalisations, activations and a final softmax or sigmoid pass their input on, and a subtraction adds.
- A gate is wide open, and attention is uniform. That is what they tend to on SynFlow's large and equal values.
- A recurrent layer applies each matrix once, since a product over all steps would overflow.

A *signal* is a tensor that depends on the input or on an applied weight. Here, only signals require gradients.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from gene_nas.gradients.samples import apply, tensors
from gene_nas.metrics.baselines import operations
from gene_nas.metrics.baselines.operations import input_first, name_of

_PASSING = {
    *operations.ACTIVATIONS - {"glu"},
    *operations.SQUASHES,
    *("batch_norm", "instance_norm", "group_norm", "layer_norm", "rms_norm", "local_response_norm", "normalize"),
    *("clamp", "clamp_min", "clamp_max", "clip", "exp", "log", "log1p", "erf", "sin", "cos", "neg"),
    *("pow", "square", "sqrt", "rsqrt", "reciprocal", "rdiv", "float", "half", "bfloat16"),
    *("softmin", "gumbel_softmax", "expit", "logit", "log2", "log10", "exp2", "expm1", "negative"),
    *("atan", "arctan", "asinh", "arcsinh"),
}
_GATES = {"sigmoid", "expit", "hardsigmoid", "softmax", "rsqrt", "reciprocal", "rdiv"}  # the last three normalise
_DIVISIONS = {"div", "divide", "truediv", "true_divide"}
_SUBTRACTIONS = {"sub", "subtract", "rsub"}
_MULTIPLICATIONS = {*operations.PRODUCTS - operations.WITH_BIAS, "mul", "multiply"}
_CASTS = {"to", "type", "type_as"}
_REWRITTEN = {*_DIVISIONS, *_SUBTRACTIONS, *_MULTIPLICATIONS, *_CASTS, "glu"}
_MULTI_HEAD = inspect.signature(F.multi_head_attention_forward)


class Linearised(TorchFunctionMode):
    """The mode of a linear, positive pass in float64. It freezes the model, and collects `weights` as applied."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.weights: dict[int, Tensor] = {}
        # Tensors are known by `id`, and kept so that none is reused.
        self._learned = {id(p): p.requires_grad_(False) for p in model.parameters()}  # or computed from parameters
        self._gates: dict[int, tuple[Tensor, float]] = {}  # with the value of the open gate

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        name, in_place = name_of(func)
        if name == "get":  # of an attribute, such as `shape` or `T`
            return self._followed(func(*args), args)
        if not torch.is_grad_enabled() and "grad" not in name:  # a part under `no_grad` carries flow as any other
            with torch.enable_grad():
                return self.__torch_function__(func, types, args, kwargs)
        args, kwargs = input_first(args, kwargs)
        if name in operations.LAYERS:
            return self._layer(func, name, args, kwargs)
        if name in _PASSING and (name == "batch_norm" or _is_signal(args[0])):
            return self._passed_on(name, in_place, args, kwargs)
        if name in operations.RECURRENT:
            return self._recurrent(name, *args)
        if name == "multi_head_attention_forward":
            return self._multi_head_attention(_MULTI_HEAD.bind(*args, **kwargs).arguments)
        if name == "scaled_dot_product_attention":
            return _uniform_attention(*args, **kwargs)
        if name == "getitem" and isinstance(args[1], Tensor) and args[0].ndim == 2 and id(args[0]) in self._learned:
            return self._weight(args[0])[args[1]]
        operands = _operands(args, kwargs)
        signals = [operand for operand in operands if operand.requires_grad]
        if signals and (len(signals) < len(operands) or self._gates or name in _REWRITTEN):
            return self._on_signals(func, name, in_place, (args, kwargs), signals)
        if signals:
            return func(*args, **kwargs)
        if name in operations.PRODUCTS and not all(id(operand) in self._learned for operand in operands):
            return func(*apply(self._weight, args), **apply(self._weight, kwargs))  # such as one-hot rows by a table
        return self._followed(func(*args, **kwargs), operands)

    def _followed(self, output: Any, operands: Sequence[Tensor]) -> Any:
        """Note what was computed from parameters alone, and which signals are still gates."""
        if isinstance(output, Tensor | tuple | list) and operands:
            if any(id(operand) in self._learned for operand in operands):
                self._learned |= {id(each): each for each in tensors(output) if not each.requires_grad}
            if gate := self._gates.get(id(operands[0])):
                self._gates |= {id(each): (each, gate[1]) for each in tensors(output)}
        return output

    def _weight(self, tensor: Tensor) -> Tensor:
        """Take a factor of a product absolute. If it was learned, it becomes a weight whose flow is counted."""
        if id(tensor) not in self._learned or not tensor.is_floating_point():
            return _positive(tensor)
        if id(tensor) not in self.weights:
            self.weights[id(tensor)] = tensor.abs().double().requires_grad_()
        return self.weights[id(tensor)]

    def _layer(self, func: Callable, name: str, args: tuple, kwargs: dict) -> Tensor:
        position = operations.LAYERS[name]
        kwargs = {key: self._weight(v) if key == "weight" else _positive(v) for key, v in kwargs.items()}
        if "embedding" in name:
            kwargs |= {"max_norm": None, "sparse": False, "scale_grad_by_freq": False}
        return func(*(self._weight(v) if i == position else _positive(v) for i, v in enumerate(args)), **kwargs)

    def _passed_on(self, name: str, in_place: bool, args: tuple, kwargs: dict) -> Tensor:
        # The model may go on to change the result in place. What enters a BatchNorm is rarely read again.
        output = args[0] if in_place or name == "batch_norm" else args[0].clone()
        if name not in _GATES:
            return self._followed(output, args[:1])
        dim = kwargs.get("dim", args[1] if len(args) > 1 else None)
        self._gates[id(output)] = output, 1 / output.size(-1 if dim is None else dim) if name == "softmax" else 1.0
        return output

    def _on_signals(self, func: Callable, name: str, in_place: bool, call: tuple, signals: list[Tensor]) -> Any:
        if name == "glu":
            return call[0][0].chunk(2, call[1].get("dim", call[0][-1] if len(call[0]) > 1 else -1))[0].clone()
        if _normalises(name, call[0]):
            return call[0][0] if in_place else call[0][0].clone()
        prepare = self._weight if name in operations.PRODUCTS or _is_outer_product(name, call[0]) else _positive
        opened, scale = None, 1.0
        if len(signals) == 2 and name in _MULTIPLICATIONS:
            opened = next((signal for signal in signals if id(signal) in self._gates), None)
            if opened is None:  # or each such product would square the flow
                scale = min(signal.max().item() for signal in signals) or 1.0
        args, kwargs = apply(lambda t: torch.full_like(t, self._gates[id(t)][1]) if t is opened else prepare(t), call)
        if name in operations.WITH_BIAS:
            self.weights.pop(id(call[0][0]), None)
        if in_place:
            args = (call[0][0], *args[1:])
        if name in _SUBTRACTIONS:
            other = abs(args[1]) if isinstance(args[1], int | float) else args[1]
            output = args[0].add_(other) if in_place else args[0] + other
        elif name == "mul" and in_place and scale != 1:
            output = args[0].copy_(args[0].clone() * args[1].clone() / scale)
        else:
            output = func(*args, **kwargs) if scale == 1 else func(*args, **kwargs) / scale
        if name in _CASTS and _is_signal(output) and output.dtype != torch.float64:
            return args[0]
        if len(signals) > 1:
            self._gates.pop(id(output), None)  # a gate that was changed in place
        return self._followed(output, signals) if len(signals) == 1 and name not in operations.PRODUCTS else output

    def _multi_head_attention(self, given: dict[str, Any]) -> tuple[Tensor, Tensor | None]:
        """Average the projected values. The tensors have their positions first."""
        query, value, bias = given["query"], _positive(given["value"]), given["in_proj_bias"]
        if given["in_proj_weight"] is None:
            weight = self._weight(given["v_proj_weight"])
        else:
            weight = self._weight(given["in_proj_weight"]).chunk(3)[2]
        mean = F.linear(value.mean(0), weight, None if bias is None else _positive(bias).chunk(3)[2])
        output = F.linear(mean, self._weight(given["out_proj_weight"]), _positive(given["out_proj_bias"]))
        attention = value.new_full((*query.shape[1:-1], len(query), len(value)), 1 / len(value))
        return output.expand_as(query).clone(), attention if given.get("need_weights", True) else None

    def _recurrent(self, name: str, input: Tensor, *rest: Any) -> Any:
        """Run a cell, or a layer on padded or packed sequences, with each matrix applied once."""
        if name.endswith("cell"):
            state, *weights = rest
            output = self._step(input, weights, tensors(state)[0].size(-1)) + _positive(tensors(state)[0])
            return apply(lambda _: output.clone(), state)
        is_packed = isinstance(rest[0], Tensor) and not rest[0].is_floating_point()
        state, weights, _, layers, _, _, bidirectional, *batch_first = rest[is_packed:]
        states, directions, finals = tensors(state), 1 + bidirectional, []
        each = len(weights) // (layers * directions)
        x = input.transpose(0, 1) if any(batch_first) else input
        for layer in range(layers):
            outputs = []
            for k in range(layer * directions, (layer + 1) * directions):
                output = self._step(x, weights[k * each : (k + 1) * each], states[-1].size(-1))
                outputs.append(output + _positive(states[0][k]).mean(0))
                finals.append(outputs[-1].mean(0).expand_as(states[0][k]))
            x = torch.cat(outputs, -1)
        final = torch.stack(finals)
        memory = [final.mean(-1, keepdim=True).expand_as(memory).clone() for memory in states[1:]]
        return x.transpose(0, 1) if any(batch_first) else x, final, *memory

    def _step(self, input: Tensor, weights: Sequence[Tensor | None], width: int) -> Tensor:
        """Send an input into the state, and once around it. The gates' rows are averaged."""
        present = [each for each in weights if each is not None]
        from_input, from_state, *projection = (self._weight(each) for each in present if each.ndim == 2)
        bias = sum(_positive(each) for each in present if each.ndim == 1)

        def state(gates: Tensor) -> Tensor:
            mean = gates.unflatten(-1, (-1, width)).mean(-2)
            return F.linear(mean, projection[0]) if projection else mean

        first = state(F.linear(_positive(input), from_input) + bias)
        return first + state(F.linear(first, from_state))


def _is_signal(value: Any) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


def _normalises(name: str, args: tuple) -> bool:
    """Say whether a signal is divided by another, or has a statistic such as its mean or `logsumexp` taken off."""
    if len(args) < 2 or not (_is_signal(args[0]) and _is_signal(args[1])):
        return False
    return name in _DIVISIONS or (name in ("sub", "subtract") and args[1].numel() < args[0].numel())


def _is_outer_product(name: str, args: tuple) -> bool:
    """Say whether a multiplication pairs each entry with many, as a linear map that is written element-wise does."""
    if name not in ("mul", "multiply") or len(factors := _operands(args, {})) != 2:
        return False
    signal = next(filter(_is_signal, factors))
    return torch.broadcast_shapes(*(factor.shape for factor in factors)).numel() > signal.numel()


def _operands(args: tuple, kwargs: dict) -> list[Tensor]:
    """List an operation's tensors. This is quicker than a walk through any nest, and runs for every operation."""
    values = (each for arg in (*args, *kwargs.values()) for each in (arg if isinstance(arg, tuple | list) else (arg,)))
    return [value for value in values if isinstance(value, Tensor)]


def _positive(value: Any) -> Any:
    """Take a tensor of floats absolute and into float64, unless it is a signal, which is both already."""
    is_constant = isinstance(value, Tensor) and not value.requires_grad and value.is_floating_point()
    return value.abs().double() if is_constant else value


def _uniform_attention(query: Tensor, key: Tensor, value: Tensor, *_: Any, **options: Any) -> Tensor:
    mean = _positive(value).mean(-2, keepdim=True)
    if options.get("enable_gqa"):
        mean = mean.repeat_interleave(query.size(-3) // value.size(-3), -3)
    return mean + torch.zeros_like(query[..., :1])
