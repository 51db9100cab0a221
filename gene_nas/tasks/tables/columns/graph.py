"""The part of an ONNX graph that encodes a table's columns."""

from typing import Any, NamedTuple

import numpy as np

NUMBERS = "numbers"
CATEGORIES = "categories"
ML_DOMAIN = "ai.onnx.ml"


class Entries(NamedTuple):
    """A matrix of float32 in the graph. Each of its columns is a table's column and the number of an entry of that."""

    matrix: str
    places: list[tuple[str, int]]


class Graph:
    """The nodes that go before a network's, in the order in which they run."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []

    def add(self, operator: str, *arguments: Any, outputs: int = 1, **attributes: Any) -> str:
        """Append a node, and return its first output's name. An argument that is not a name becomes a constant."""
        from onnx import helper

        inputs = [each if isinstance(each, str) else self._constant(each) for each in arguments]
        names = [f"encoding/{len(self.nodes)}/{number}" for number in range(outputs)]
        self.nodes.append(helper.make_node(operator, inputs, names, **attributes))
        return names[0]

    def cast(self, values: str, dtype: type) -> str:
        from onnx import helper

        return self.add("Cast", values, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def columns(self, matrix: str, places: Any) -> str:
        """Select a matrix's columns, or with one place alone, that column as a vector."""
        return self.add("Gather", matrix, np.array(places, np.int64), axis=1)

    def _constant(self, value: Any) -> str:
        from onnx import numpy_helper

        return self.add("Constant", value=numpy_helper.from_array(np.asarray(value)))
