"""An encoder as a list of tensor operations in plain values, which builds it again without its author's code.

A model's file may come from anyone. So only public operations of torch that make tensors from a tensor are ever run.
"""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Node
from torch.fx.node import map_aggregate

from search_spaces.pretrained.encoders import Encoder
from search_spaces.protocol import UnavailableError

_PYTHON_OPERATIONS: dict[str, Callable[..., Any]] = {
    "getitem": operator.getitem,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "aten.sym_size.int": Tensor.size,
}
_CHECKS = ("aten._assert_tensor_metadata.default",)  # they change no value
_TENSOR_TYPES = ("Tensor", "List[Tensor]")
_ENUMERATIONS = (torch.dtype, torch.memory_format, torch.layout)


def record(encoder: nn.Module, resolution: int) -> dict[str, Any] | None:
    """Return what `RecordedEncoder` takes, or None for an encoder that cannot be told as such a list."""
    try:
        images = torch.zeros(2, 3, resolution, resolution)
        module = torch.export.export(encoder, (images,), dynamic_shapes=[{0: torch.export.Dim("batch")}])
        graph = module.module(check_guards=False)
        state = encoder.state_dict()
        nodes = [node for node in graph.graph.nodes if str(node.target) not in _CHECKS]
        read = {node.target: operator.attrgetter(node.target)(graph) for node in nodes if node.op == "get_attr"}
        return {
            "state": {name: [_plain(each.dtype), list(each.shape)] for name, each in state.items()},
            "constants": {name: [_plain(t.dtype), t.tolist()] for name, t in read.items() if name not in state},
            "steps": [_step(node) for node in nodes],
        }
    except Exception:  # following someone's code can raise anything
        return None


def _step(node: Node) -> list[Any]:
    """Return a node's name, its kind, what it calls or reads, and its arguments."""
    target = str(node.target)
    if node.op == "call_function":
        target = target if target.startswith("aten.") else node.target.__name__  # type: ignore[union-attr]
        _operation(target)
    elif node.op not in ("placeholder", "get_attr", "output"):
        raise UnavailableError(f"it holds a {node.op}")
    return [node.name, node.op, target, map_aggregate(node.args, _plain), map_aggregate(node.kwargs, _plain)]


def _plain(value: Any) -> Any:
    if isinstance(value, Node):
        return {"node": value.name}
    if isinstance(value, _ENUMERATIONS):
        return {"torch": str(value).removeprefix("torch.")}
    if value is None or isinstance(value, int | float | str):
        return value
    raise UnavailableError(f"it holds a {type(value).__name__}")


def _restored(value: Any, results: Mapping[str, Any]) -> Any:
    if isinstance(value, list | tuple):
        return [_restored(each, results) for each in value]
    if not isinstance(value, dict):
        return value
    if "node" in value:
        return results[value["node"]]
    constant = getattr(torch, value["torch"])
    if not isinstance(constant, _ENUMERATIONS):
        raise UnavailableError(f"it names torch.{value['torch']}, which is no constant")
    return constant


def _operation(name: str) -> Callable[..., Any]:
    if name in _PYTHON_OPERATIONS:
        return _PYTHON_OPERATIONS[name]
    _, function, overload = name.split(".")
    operation = getattr(getattr(torch.ops.aten, function), overload)
    schema = operation._schema
    types = [str(each.type) for each in (*schema.arguments[:1], *schema.returns)]
    if function.startswith("_") or not (schema.arguments and schema.returns) or set(types) - {*_TENSOR_TYPES}:
        raise UnavailableError(f"it calls {name}, which makes no tensor from a tensor")
    return operation


class RecordedEncoder(Encoder):
    """The encoder that `record` described. Its tensors have the names that they had, for a model's file to fill."""

    def __init__(self, recording: Mapping[str, Any]) -> None:
        super().__init__()
        self._steps = recording["steps"]
        for name, (dtype, shape) in recording["state"].items():
            self._hold(name, torch.ones(shape, dtype=_restored(dtype, {})), is_stored=True)
        for name, (dtype, values) in recording["constants"].items():
            self._hold(name, torch.tensor(values, dtype=_restored(dtype, {})), is_stored=False)

    def _hold(self, name: str, tensor: Tensor, is_stored: bool) -> None:
        *path, last = name.split(".")
        owner: nn.Module = self
        for part in path:
            if not hasattr(owner, part):
                owner.add_module(part, nn.Module())
            owner = owner.get_submodule(part)
        owner.register_buffer(last, tensor, persistent=is_stored)

    def forward(self, inputs: Tensor, mask: Tensor | None = None) -> list[Tensor]:
        results: dict[str, Any] = {}
        for name, kind, target, arguments, keywords in self._steps:
            if kind == "placeholder":
                results[name] = inputs
            elif kind == "get_attr":
                results[name] = self.get_buffer(target)
            elif kind == "call_function":
                named = {key: _restored(value, results) for key, value in keywords.items()}
                results[name] = _operation(target)(*_restored(arguments, results), **named)
        return _restored(self._steps[-1][3][0], results)
