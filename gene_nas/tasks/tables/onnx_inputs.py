"""A table's part of an ONNX file: the operators that encode its columns, and what the user must do first.

The graph has up to two inputs. `numbers` is float64, with a column for each number or date of the table, and
`categories` is strings, with one for each category or text. They give the matrix that ``Preparation.encode`` gives.
"""

from typing import Any

import numpy as np
import pandas as pd

from gene_nas.tasks.tables.columns import AnyColumn, Category, Date, Number, Text
from gene_nas.tasks.tables.columns.graph import CATEGORIES, ML_DOMAIN, NUMBERS, Entries, Graph
from gene_nas.tasks.tables.preparation import Preparation

_KINDS: tuple[Any, ...] = (Number, Date, Category, Text)
_ML_OPSET = 2
_EXAMPLES = 100

_READING = (
    "Read each cell as text, with the options in read_csv if you use pandas. Without keep_default_na=False, pandas "
    "takes categories such as None for gaps."
)
_CONTENTS = {
    NUMBERS: "float64 of shape ({}, {}), in their own units, with NaN for a gap",
    CATEGORIES: "strings of shape ({}, {}), as they were typed",
}


def _input_columns(table: Preparation) -> dict[str, list[AnyColumn]]:
    """Return the columns of each input that the graph has, in their order."""
    groups = {name: [column for column in table.used if column.source == name] for name in _CONTENTS}
    return {name: columns for name, columns in groups.items() if columns}


def describe_inputs(table: Preparation, batch: str) -> dict[str, Any]:
    """Return the metadata with which a program turns a table's text into the graph's inputs."""
    groups = _input_columns(table)
    metadata = {
        "input": "; ".join(f"{name}: {_CONTENTS[name].format(batch, len(each))}" for name, each in groups.items()),
        "preparation": [_READING, *(kind.step for kind in _KINDS if table.of_kind(kind))],
        "read_csv": {"sep": table.separator or ",", "dtype": "str", "keep_default_na": False},
        "decimal_mark": table.decimal_mark or ".",
        "number_columns": [column.name for column in groups.get(NUMBERS, ())],
        "category_columns": [column.name for column in groups.get(CATEGORIES, ())],
    }
    for kind in _KINDS:
        metadata |= kind.metadata(table.of_kind(kind))
    return metadata


def example_rows(table: Preparation) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    """Make up rows with common and unknown categories and gaps, as a data frame and as the graph's inputs."""
    random = np.random.RandomState(0)
    cells, values = {}, {}
    for column in table.used:
        cells[column.name], values[column.name] = column.examples(_EXAMPLES, random)
    inputs = {}
    for name, columns in _input_columns(table).items():
        inputs[name] = np.stack([values[column.name] for column in columns], axis=1)
    return pd.DataFrame(cells), inputs


def with_table_inputs(network: bytes, table: Preparation) -> bytes:
    """Put the encoding in front of an ONNX model whose one input is the encoded matrix."""
    import onnx
    from onnx import TensorProto, helper

    model = onnx.load_from_string(network)
    encoded = model.graph.input.pop()
    batch = encoded.type.tensor_type.shape.dim[0]
    types = {NUMBERS: TensorProto.DOUBLE, CATEGORIES: TensorProto.STRING}
    graph = Graph()
    parts: list[Entries] = []
    for name, columns in _input_columns(table).items():
        shape = [batch.dim_param or batch.dim_value, len(columns)]
        model.graph.input.append(helper.make_tensor_value_info(name, types[name], shape))
        for kind in _KINDS:
            if places := [place for place, column in enumerate(columns) if isinstance(column, kind)]:
                parts += kind.to_onnx(graph, graph.columns(name, places), table.of_kind(kind))
    entries = table.entries()
    order = np.argsort([entries[name].start + entry for part in parts for name, entry in part.places])
    matrix = graph.columns(graph.add("Concat", *(part.matrix for part in parts), axis=1), order)
    cast = helper.make_node("Cast", [matrix], [encoded.name], to=encoded.type.tensor_type.elem_type)
    nodes = [*graph.nodes, cast, *model.graph.node]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    if any(node.domain == ML_DOMAIN for node in graph.nodes):
        model.opset_import.append(helper.make_opsetid(ML_DOMAIN, _ML_OPSET))
    return model.SerializeToString()
