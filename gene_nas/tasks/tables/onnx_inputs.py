"""A table's part of an ONNX file, by kind of column: the operators that encode it, and what the user must do first.

The graph has up to two inputs. `numbers` is float64, with a column for each number or date of the table, and
`categories` is strings, with a column for each category. They give the matrix that ``Preparation.encode`` gives.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from typing import Any

import numpy as np
import pandas as pd

from gene_nas.tasks.tables.cells import GAPS_AMONG_NUMBERS, as_text, category_positions
from gene_nas.tasks.tables.preparation import LARGEST_VALUE, Column, Preparation

NUMBERS = "numbers"
CATEGORIES = "categories"

_ML_DOMAIN = "ai.onnx.ml"
_ML_OPSET = 2
_LEAST_EXAMPLES = 32

_READING = (
    "Read each cell as text, with the options in read_csv if you use pandas. Without keep_default_na=False, pandas "
    "takes categories such as None for gaps."
)


class _Graph:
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

    def _constant(self, value: Any) -> str:
        from onnx import numpy_helper

        return self.add("Constant", value=numpy_helper.from_array(np.asarray(value)))


def input_columns(table: Preparation) -> dict[str, list[Column]]:
    """Return the columns of each input that the graph has, in their order."""
    groups = {
        NUMBERS: _of_kind(table, "number", "date"),
        CATEGORIES: _of_kind(table, "category"),
    }
    return {name: columns for name, columns in groups.items() if columns}


def _of_kind(table: Preparation, *kinds: str) -> list[Column]:
    return [column for column in table.used if column.kind in kinds]


def describe_inputs(table: Preparation, batch: str) -> dict[str, Any]:
    """Return the metadata with which a program turns a table's text into the graph's inputs."""
    groups = input_columns(table)
    contents = {
        NUMBERS: "float64 of shape ({}, {}), in their own units, with NaN for a gap",
        CATEGORIES: "strings of shape ({}, {}), of which an unknown one is a gap",
    }
    inputs = [f"{name}: {contents[name].format(batch, len(columns))}" for name, columns in groups.items()]
    steps = {"number": _NUMBER_STEP, "date": _DATE_STEP, "category": _CATEGORY_STEP}
    return {
        "input": "; ".join(inputs),
        "preparation": [_READING, *(step for kind, step in steps.items() if _of_kind(table, kind))],
        "read_csv": {"sep": table.separator or ",", "dtype": "str", "keep_default_na": False},
        **_describe_numbers(table),
        **_describe_dates(table),
        **_describe_categories(table),
    }


def example_rows(table: Preparation) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    """Make up rows with every category, an unknown one and gaps, as a data frame and as the graph's inputs.

    The first row is an ordinary one, with no gap and the commonest categories.
    """
    count = max(_LEAST_EXAMPLES, *(len(column.categories) + 2 for column in table.used))
    random = np.random.RandomState(0)
    makers = {"number": _example_numbers, "date": _example_days, "category": _example_categories}
    values = {column.name: makers[column.kind](column, count, random) for column in table.used}
    dates = {column.name: pd.to_datetime(values[column.name], unit="D") for column in _of_kind(table, "date")}
    inputs = {}
    for name, columns in input_columns(table).items():
        inputs[name] = np.stack([values[column.name] for column in columns], axis=1)
    return pd.DataFrame(values | dates), inputs


def with_table_inputs(network: bytes, table: Preparation) -> bytes:
    """Put the encoding in front of an ONNX model whose one input is the encoded matrix."""
    import onnx
    from onnx import TensorProto, helper

    model = onnx.load_from_string(network)
    encoded = model.graph.input.pop()
    batch = encoded.type.tensor_type.shape.dim[0]
    encoders = {NUMBERS: _encode_numbers, CATEGORIES: _encode_categories}
    types = {NUMBERS: TensorProto.DOUBLE, CATEGORIES: TensorProto.STRING}
    graph = _Graph()
    parts = []
    for name, columns in input_columns(table).items():
        shape = [batch.dim_param or batch.dim_value, len(columns)]
        model.graph.input.append(helper.make_tensor_value_info(name, types[name], shape))
        parts.append(encoders[name](graph, columns))
    order = np.argsort(np.argsort(table.categorical, kind="stable")).astype(np.int64)
    matrix = graph.add("Gather", graph.add("Concat", *parts, axis=1), order, axis=1)
    cast = helper.make_node("Cast", [matrix], [encoded.name], to=encoded.type.tensor_type.elem_type)
    nodes = [*graph.nodes, cast, *model.graph.node]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    if any(node.domain == _ML_DOMAIN for node in graph.nodes):
        model.opset_import.append(helper.make_opsetid(_ML_DOMAIN, _ML_OPSET))
    return model.SerializeToString()


# Numbers

_NUMBER_STEP = (
    "A number loses its column's entry in units, and its thousands separators. Its decimal mark is the one that the "
    "column shows, or else decimal_mark. A percentage is a fraction, so 45% is 0.45. (2) and 2- are -2. A cell that "
    "is in gaps, once trimmed and in lower case, is NaN."
)


def _describe_numbers(table: Preparation) -> dict[str, Any]:
    return {
        "number_columns": [column.name for column in _of_kind(table, "number", "date")],
        "units": {column.name: column.unit for column in table.used if column.unit},
        "decimal_mark": table.decimal_mark or ".",
        "gaps": sorted(GAPS_AMONG_NUMBERS),
    }


def _encode_numbers(graph: _Graph, columns: Sequence[Column]) -> str:
    from onnx import TensorProto

    offsets = np.array([column.offset for column in columns], np.float64)
    divisors = np.array([column.divisor for column in columns], np.float64)
    shifted = graph.add("Div", graph.add("Sub", NUMBERS, offsets), divisors)
    clipped = graph.add("Clip", shifted, -LARGEST_VALUE, LARGEST_VALUE)
    is_finite = graph.add("Less", graph.add("Abs", NUMBERS), np.inf)
    return graph.add("Where", is_finite, graph.add("Cast", clipped, to=TensorProto.FLOAT), np.float32("nan"))


def _example_numbers(column: Column, count: int, random: np.random.RandomState) -> np.ndarray:
    encoded = column.centre + column.spread * random.randn(count) / 2
    encoded[random.choice(range(1, count), 2, replace=False)] = np.nan
    return column.offset + column.divisor * encoded


# Dates, which the graph takes as numbers

_DATE_STEP = (
    "A date becomes its days since 1970 in UTC, and a bare time its share of a day. 01/02/2024 begins with the day in "
    "the columns of day_first_columns, and else with the month. 01.02.2024 always begins with the day. A year of two "
    "digits lies from 1930 to 2029. A cell that is in gaps is NaN."
)
_MOST_DAYS = 100_000  # from 1970, in an example


def _describe_dates(table: Preparation) -> dict[str, Any]:
    dates = _of_kind(table, "date")
    return {
        "date_columns": [column.name for column in dates],
        "day_first_columns": [column.name for column in dates if column.day_first],
    }


def _example_days(column: Column, count: int, random: np.random.RandomState) -> np.ndarray:
    return _example_numbers(column, count, random).clip(-_MOST_DAYS, _MOST_DAYS)


# Categories

_CATEGORY_STEP = (
    "A category goes in as it is. The graph passes over spaces around it, its letter case, 1 and 0 for true and false, "
    "and a few padding zeros or decimals. For rarer spellings, first bring it to Unicode's NFKC form with single "
    "spaces, and write a number as categories has it."
)
_UNKNOWN = "a category that no table has"
_NUMBER = re.compile(r"\+?(-?)0*(\d+)(?:[.,](\d*?)0*)?")
_MOST_ADDED_ZEROS = 3


def _describe_categories(table: Preparation) -> dict[str, Any]:
    columns = _of_kind(table, "category")
    return {
        "category_columns": [column.name for column in columns],
        "categories": {column.name: list(column.categories) for column in columns},
    }


def _encode_categories(graph: _Graph, columns: Sequence[Column]) -> str:
    """Look up the cells of all the columns at once, each under the key `COLUMN:text`."""
    in_any_case, in_own_case = _lookups(columns)
    prefixes = np.array([f"{place}:" for place in range(len(columns))], object)
    keys = graph.add("StringConcat", prefixes, _trimmed(graph, CATEGORIES))
    positions = _looked_up(graph, _lower_case(graph, keys), in_any_case)
    if not in_own_case:
        return positions
    exact = _looked_up(graph, keys, in_own_case)
    return graph.add("Where", graph.add("IsNaN", exact), positions, exact)


def _trimmed(graph: _Graph, cells: str) -> str:
    pieces = graph.add("StringSplit", cells, maxsplit=0, outputs=2)
    # If all cells are blank there is no first piece, so the cells themselves come second.
    choices = graph.add("Concat", pieces, graph.add("Unsqueeze", cells, np.array([2], np.int64)), axis=2)
    return graph.add("Gather", choices, np.int64(0), axis=2)


def _lower_case(graph: _Graph, cells: str) -> str:
    """Lower the letters of ASCII. Only the locale C is on every machine, and it knows no others."""
    row = graph.add("Reshape", cells, np.array([-1], np.int64))
    lowered = graph.add("StringNormalizer", row, case_change_action="LOWER", is_case_sensitive=1, locale="C")
    return graph.add("Reshape", lowered, graph.add("Shape", cells))


def _looked_up(graph: _Graph, keys: str, positions: dict[str, float]) -> str:
    table: dict[str, Any] = {"keys_strings": list(positions), "values_floats": list(positions.values())}
    return graph.add("LabelEncoder", keys, domain=_ML_DOMAIN, default_float=np.nan, **table)


def _lookups(columns: Sequence[Column]) -> tuple[dict[str, float], dict[str, float]]:
    """Return the position of each key in lower case, and of the keys whose case is their meaning, as in Aa and aa."""
    in_any_case: dict[str, float] = {}
    in_own_case: dict[str, float] = {}
    for place, column in enumerate(columns):
        for text, position in _spellings(column).items():
            key = f"{place}:{text}"
            lowered = key.encode().lower().decode()  # ASCII alone, as in the graph
            if in_any_case.setdefault(lowered, position) != position:
                in_own_case[key] = position
    return in_any_case, in_own_case


def _spellings(column: Column) -> dict[str, float]:
    """Return the position that `predict` finds for each category, and for its other likely spellings."""
    texts = list(dict.fromkeys([*column.categories, *(text for name in column.categories for text in _variants(name))]))
    positions = category_positions(as_text(pd.Series(texts, dtype=object)), column.categories)
    return {text: float(position) for text, position in zip(texts, positions, strict=True) if position >= 0}


def _variants(name: str) -> Iterator[str]:
    """Yield the ways to type a category that the graph's own operators do not undo."""
    plain = " ".join(unicodedata.normalize("NFKC", name).split())
    for form in (name, plain, unicodedata.normalize("NFD", plain)):
        yield from (form, form.lower(), form.upper(), form.title(), form.capitalize(), form.casefold())
    for typed, other in (("'", "\u2019"), ("\u2019", "'"), (" ", "  "), (" ", "\xa0")):
        yield plain.replace(typed, other)
    yield from (f"{plain}\t", f"\t{plain}", f"{plain}\r", f"{plain}\xa0", f"\xa0{plain}")
    yield from _number_variants(plain)


def _number_variants(name: str) -> Iterator[str]:
    """Yield what spreadsheets and pandas make of a category that is a number, or true or false."""
    number = _NUMBER.fullmatch({"true": "1", "false": "0"}.get(name.casefold(), name))
    if number is None:
        return
    sign, whole, decimals = number.groups("")
    yield from ("true", "false")
    for count in range(_MOST_ADDED_ZEROS + 1):
        zeros = "0" * count
        yield f"{sign}{zeros}{whole}.{decimals}".removesuffix(".")
        yield f"{sign}{whole}.{decimals}{zeros}"
        yield f"{sign}{whole},{decimals}{zeros}"


def _example_categories(column: Column, count: int, random: np.random.RandomState) -> np.ndarray:
    texts = np.array(list(islice(cycle([*column.categories, "", _UNKNOWN]), count)), dtype=object)
    random.shuffle(texts[1:])
    return texts
