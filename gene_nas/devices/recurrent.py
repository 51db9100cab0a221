"""Replacements for cuDNN's recurrent layers, which avoid three of its faults."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gene_nas.devices.repairs import Repair

_SETTINGS = "state", "weights", "has_biases", "layers", "dropout", "trains", "is_bidirectional"
_ARGUMENTS = {"input": ("input", *_SETTINGS, "is_batch_first"), "data": ("input", "batch_sizes", *_SETTINGS)}

Call = dict[str, Any]  # an operation's arguments by name, in their order
Kernel = Callable[..., tuple[Tensor, ...]]


def _recurrent(names: tuple[str, ...], kernel: Kernel, *args: Any) -> tuple[Tensor, ...]:
    call = dict(zip(names, args, strict=True))
    if torch.is_grad_enabled() and not call["trains"]:  # cuDNN would give no gradient: pytorch/pytorch#10006
        call |= {"dropout": 0.0, "trains": True}
    device_type = call["input"].device.type
    if not torch.is_autocast_enabled(device_type):
        return _run(kernel, call)
    with torch.autocast(device_type, enabled=False):  # it may give cuDNN float16, for which no loss is scaled
        return _run(kernel, _in_type_of_weights(call))


def _in_type_of_weights(call: Call) -> Call:
    dtype = call["weights"][0].dtype
    state = [part.to(dtype) for part in _state_parts(call)]
    return _with_state(call, state) | {"input": call["input"].to(dtype)}


def _run(kernel: Kernel, call: Call) -> tuple[Tensor, ...]:
    if call["trains"] and call["dropout"] and call["layers"] > 1:
        return _layer_by_layer(kernel, call)
    return kernel(*(call | {"dropout": 0.0}).values())


def _layer_by_layer(kernel: Kernel, call: Call) -> tuple[Tensor, ...]:
    """Put torch's dropout between the layers. After each step's seeding, cuDNN would rebuild its own, and wait."""
    layers = call["layers"]
    weights_each = len(call["weights"]) // layers
    output = call["input"]
    final_states = []
    for layer in range(layers):
        single = _with_state(call, [part.chunk(layers)[layer] for part in _state_parts(call)])
        single["input"] = F.dropout(output, call["dropout"]) if layer else output
        single["weights"] = call["weights"][layer * weights_each : (layer + 1) * weights_each]
        with warnings.catch_warnings(action="ignore"):  # that one layer's weights are copied together
            output, *final_state = kernel(*(single | {"layers": 1, "dropout": 0.0}).values())
        final_states.append(final_state)
    return output, *map(torch.cat, zip(*final_states, strict=True))


def _state_parts(call: Call) -> list[Tensor]:
    """Return the tensors of the first state. An LSTM has a list of two, and the other layers have one tensor."""
    if isinstance(call["state"], Tensor):
        return [call["state"]]
    return call["state"]


def _with_state(call: Call, parts: list[Tensor]) -> Call:
    if isinstance(call["state"], Tensor):
        return call | {"state": parts[0]}
    return call | {"state": parts}


RECURRENT_LAYERS = tuple(
    Repair(f"{layer}.{form}", partial(_recurrent, names), above_autograd=True)
    for layer in ("lstm", "gru", "rnn_tanh", "rnn_relu")
    for form, names in _ARGUMENTS.items()
)
