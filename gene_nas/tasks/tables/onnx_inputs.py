"""A table's encoding as ONNX operators, so that an exported model takes numbers as they are and categories as text.

The graph has up to two inputs. `numbers` is float64, with a column for each number or date of the table, and
`categories` is strings, with a column for each category. They give the matrix that ``Preparation.encode`` gives.
"""

from contextlib import suppress
from itertools import cycle, islice
from typing import Any

import numpy as np
import pandas as pd

from gene_nas.tasks.tables.cells import category_positions
from gene_nas.tasks.tables.preparation import LARGEST_VALUE, Column, Preparation

NUMBERS, CATEGORIES = "numbers", "categories"

_ML_DOMAIN, _ML_OPSET = "ai.onnx.ml", 2
_UNKNOWN = "a category that no table has"
_LEAST_EXAMPLES = 32
_MOST_DAYS = 100_000  # from 1970, in an example


def input_columns(table: Preparation) -> dict[str, list[Column]]:
    """The columns of each input that the graph has, in their order."""
    groups = {
        NUMBERS: [column for column in table.used if column.kind != "category"],
        CATEGORIES: [column for column in table.used if column.kind == "category"],
    }
    return {name: columns for name, columns in groups.items() if columns}


def describe_inputs(table: Preparation) -> dict[str, Any]:
    """What a user must know to feed the graph: a sentence under `input`, and the columns and their categories."""
    groups = input_columns(table)
    numbers, categories = groups.get(NUMBERS, []), groups.get(CATEGORIES, [])
    dates = [column.name for column in numbers if column.kind == "date"]
    sentences = []
    if numbers:
        sentence = f"{NUMBERS}: float64 of shape (batch, {len(numbers)}), in their own units, with NaN for a gap"
        sentences.append(f"{sentence} and dates as days since 1970" if dates else sentence)
    if categories:
        sentences.append(f"{CATEGORIES}: strings of shape (batch, {len(categories)}), of which an unknown one is a gap")
    return {
        "input": "; ".join(sentences),
        "number_columns": [column.name for column in numbers],
        "date_columns": dates,
        "category_columns": [column.name for column in categories],
        "categories": {column.name: list(column.categories) for column in categories},
    }


def example_rows(table: Preparation) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    """Made-up rows with every category, an unknown one and gaps, as a data frame and as the graph's inputs."""
    count = max(_LEAST_EXAMPLES, *(len(column.categories) + 2 for column in table.used))
    random = np.random.RandomState(0)
    cells: dict[str, Any] = {}
    values: dict[str, Any] = {}
    for column in table.used:
        if column.kind == "category":
            text = list(islice(cycle([*column.categories, "", _UNKNOWN]), count))
            cells[column.name] = values[column.name] = random.permutation(np.array(text, dtype=object))
            continue
        numbers = column.offset + column.divisor * (column.centre + column.spread * random.randn(count) / 2)
        numbers[random.choice(count, 2, replace=False)] = np.nan
        cells[column.name] = values[column.name] = numbers
        if column.kind == "date":
            values[column.name] = numbers.clip(-_MOST_DAYS, _MOST_DAYS)
            cells[column.name] = pd.to_datetime(values[column.name], unit="D")
    groups = input_columns(table).items()
    return pd.DataFrame(cells), {name: np.stack([values[each.name] for each in group], 1) for name, group in groups}


def with_table_inputs(graph: bytes, table: Preparation) -> bytes:
    """Put the encoding in front of an ONNX model whose one input is the encoded matrix."""
    import onnx
    from onnx import TensorProto, helper, numpy_helper

    model = onnx.load_from_string(graph)
    (encoded,) = model.graph.input
    batch, groups = encoded.type.tensor_type.shape.dim[0].dim_param, input_columns(table)
    nodes: list[onnx.NodeProto] = []
    inputs, parts = [], []

    def add(operator: str, *arguments: Any, **attributes: Any) -> str:
        """Append a node, of which any argument that is not a name becomes a constant, and return its output's name."""
        names = [
            each if isinstance(each, str) else add("Constant", value=numpy_helper.from_array(np.asarray(each)))
            for each in arguments
        ]
        nodes.append(helper.make_node(operator, names, [f"encoding/{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    if numbers := groups.get(NUMBERS):
        inputs.append(helper.make_tensor_value_info(NUMBERS, TensorProto.DOUBLE, [batch, len(numbers)]))
        offsets, divisors = np.array([(each.offset, each.divisor) for each in numbers], np.float64).T
        shifted = add("Clip", add("Div", add("Sub", NUMBERS, offsets), divisors), -LARGEST_VALUE, LARGEST_VALUE)
        is_finite = add("Less", add("Abs", NUMBERS), np.inf)
        parts.append(add("Where", is_finite, add("Cast", shifted, to=TensorProto.FLOAT), np.float32("nan")))
    if categories := groups.get(CATEGORIES):
        inputs.append(helper.make_tensor_value_info(CATEGORIES, TensorProto.STRING, [batch, len(categories)]))
        model.opset_import.append(helper.make_opsetid(_ML_DOMAIN, _ML_OPSET))
        for place, column in enumerate(categories):
            text, known = add("Gather", CATEGORIES, np.array([place], np.int64), axis=1), _spellings(column)
            lookup = {"keys_strings": list(known), "values_floats": list(known.values()), "default_float": np.nan}
            parts.append(add("LabelEncoder", text, domain=_ML_DOMAIN, **lookup))
    order = np.argsort(np.argsort(table.categorical, kind="stable")).astype(np.int64)
    matrix = add("Gather", add("Concat", *parts, axis=1), order, axis=1)
    add("Cast", matrix, to=encoded.type.tensor_type.elem_type)
    nodes[-1].output[0] = encoded.name
    nodes += model.graph.node
    for field, content in ((model.graph.node, nodes), (model.graph.input, inputs)):
        del field[:]
        field.extend(content)
    return model.SerializeToString()


def _spellings(column: Column) -> dict[str, float]:
    """The position of each category, also in the other spellings that reading a file with pandas or by hand gives."""
    texts = []
    for name in column.categories:
        texts += [name, f" {name}", name.lower(), name.upper(), name.title(), name.capitalize()]
        with suppress(ValueError):
            number = float(name.replace(",", "."))
            texts += [str(number), str(number).removesuffix(".0")]
    texts = list(dict.fromkeys(texts))
    positions = category_positions(pd.Series(texts, dtype=object), column.categories)
    return {text: float(position) for text, position in zip(texts, positions, strict=True) if position >= 0}
