"""A column of categories."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from typing import Any, Self

import msgspec
import numpy as np
import pandas as pd

from gene_nas.tasks.tables.cells import (
    GAPS,
    YES_OR_NO,
    as_text,
    category_positions,
    count_categories,
    is_among,
    listing,
)
from gene_nas.tasks.tables.columns.column import Column, Continuous, Indicator
from gene_nas.tasks.tables.columns.graph import CATEGORIES, ML_DOMAIN, Entries, Graph
from gene_nas.tasks.tables.labels import find_labels
from gene_nas.tasks.tables.statistics import Targets, target_statistics

MOST_PLAIN = 255  # categories of a column without statistics; rarer ones are gaps
MOST_ONE_HOT = 64

_MOST_CATEGORIES = 50_000
_FEWEST_ROWS = 20  # of a category that has an input of its own beside the statistics
_GAPS = GAPS | {"na"}
_GAP, _UNKNOWN = -1, -2  # in place of a position
_UNHEARD_OF = "a category that no table has"
_NUMBER = re.compile(r"\+?(-?)0*(\d+)(?:[.,](\d*?)0*)?")
_MOST_ADDED_ZEROS = 3


class Category(Column, frozen=True, kw_only=True, tag="category"):
    """Categories. Common ones have an input each, and the rare ones share one. Many also have target statistics.

    The first entry is the category's position. An unknown one is a gap, or with statistics one more rare category.

    Attributes:
        categories: As they were typed, the commonest first.
        one_hot: How many of the first have an input of their own.
        statistics: For each statistic, its value for each category, for an unknown one, and for a gap.
    """

    source = CATEGORIES
    step = (
        "A category goes in as it is. The graph passes over spaces around it, its letter case, 1 and 0 for true and "
        "false, and a few padding zeros or decimals. For rarer spellings, first bring it to Unicode's NFKC form with "
        "single spaces, and write a number as categories has it."
    )

    categories: tuple[str, ...] = ()
    one_hot: int = 0
    statistics: tuple[tuple[float, ...], ...] = ()

    @classmethod
    def fit(cls, filled: pd.Series, rows: int, is_plain: bool = False) -> Self:
        """Return the column with all the categories in the `filled` cells of so many rows, and as yet no inputs."""
        categories = list(count_categories(filled))
        if not is_plain and len(categories) <= MOST_PLAIN:
            labels = find_labels(filled)  # of which CO and Co are two
            sizes = np.bincount(category_positions(filled, labels), minlength=len(labels))
            categories = [labels[place] for place in (-sizes).argsort(kind="stable")]
        return cls(name=str(filled.name), has_gaps=len(filled) < rows, categories=tuple(categories))

    def plain(self, one_hot: int) -> Self:
        """Return the column with at most so many inputs for single categories, and no statistics."""
        has_gaps = self.has_gaps or len(self.categories) > MOST_PLAIN
        one_hot = min(one_hot, len(self.categories))
        return msgspec.structs.replace(
            self, categories=self.categories[:MOST_PLAIN], one_hot=one_hot, has_gaps=has_gaps
        )

    def with_inputs(self, one_hot: int, cells: pd.Series, targets: Targets) -> Self:
        """Return the column with an input for each category if there are at most so many, and else with statistics."""
        if len(self.categories) <= one_hot:
            return self.plain(one_hot)
        positions = self.positions(cells)
        common = int(np.count_nonzero(np.bincount(positions[positions >= 0]) >= _FEWEST_ROWS))
        column = msgspec.structs.replace(self, one_hot=min(one_hot, common))
        return column._with_statistics(self.categories, cells, targets.standardised(targets.count))

    def refitted(self, cells: pd.Series, targets: Targets) -> Self:
        if not self.statistics:
            return self
        others = count_categories(as_text(cells)[self.positions(cells) == _UNKNOWN])
        return self._with_statistics((*self.categories, *others), cells, targets.standardised(len(self.statistics)))

    def _with_statistics(self, categories: tuple[str, ...], cells: pd.Series, targets: np.ndarray) -> Self:
        column = msgspec.structs.replace(self, categories=categories[:_MOST_CATEGORIES])
        table = target_statistics(column._levels(column.positions(cells)), len(column.categories) + 2, targets)
        return msgspec.structs.replace(column, statistics=tuple(map(tuple, table.T.round(4).tolist())))

    @property
    def title(self) -> str:
        return "Categories with target statistics" if self.statistics else "Categories"

    @property
    def remark(self) -> str:
        return f"{len(self.categories):,} values" if self.statistics else ""

    @property
    def size(self) -> int:
        return 1 + len(self.statistics)

    @property
    def unknown(self) -> float:
        """The first entry of a category that training did not have."""
        return len(self.categories) if self.statistics else np.nan

    def positions(self, cells: pd.Series) -> np.ndarray:
        """Return each cell's position among the categories, which is negative for a gap or an unknown one."""
        text = as_text(cells)
        positions = category_positions(text, self.categories)
        unmatched = positions < 0
        positions[unmatched] = np.where(is_among(text[unmatched], _GAPS), _GAP, _UNKNOWN)
        return positions

    def _levels(self, positions: np.ndarray) -> np.ndarray:
        """Return the places in `statistics`, whose last two a negative position counts from the end."""
        return positions % (len(self.categories) + 2)

    def _table(self) -> np.ndarray:
        """Return the entries of each category, of an unknown one, and of a gap."""
        return np.column_stack([[*range(len(self.categories)), self.unknown, np.nan], *self.statistics]).astype("f4")

    def encode(self, cells: pd.Series) -> np.ndarray:
        return self._table()[self.positions(cells)]

    def encode_training(self, cells: pd.Series, targets: Targets) -> np.ndarray:
        levels = self._levels(self.positions(cells))
        entries = self._table()[levels]
        if self.statistics:
            entries[:, 1:] = targets.out_of_fold(levels, len(self.statistics))
        return entries

    def inputs(self) -> list[Continuous | Indicator]:
        inputs: list[Continuous | Indicator] = [Continuous(entry, 0.0, 4.0, 4.0) for entry in range(1, self.size)]
        inputs += [Indicator(0, position, position) for position in range(self.one_hot)]
        if len(self.categories) > self.one_hot:
            inputs.append(Indicator(0, self.one_hot, _MOST_CATEGORIES))
        return inputs + super().inputs()

    def notices(self, cells: pd.Series, first_entries: np.ndarray) -> list[str]:
        positions = self.positions(cells)
        sentences = self._on_gaps(positions == _GAP)
        if (is_unknown := positions == _UNKNOWN).any():
            names = listing(as_text(cells)[is_unknown].value_counts().index.tolist())
            role = "a rare one" if self.statistics else "a gap"
            unknown = f"holds a category that the model does not know, which counts as {role}"
            sentences.insert(0, f"{self._in_rows(is_unknown)} {unknown}: {names}")
        return sentences

    def examples(self, count: int, random: np.random.RandomState) -> tuple[Any, np.ndarray]:
        known = self.categories[:: -(-len(self.categories) // (count - 2))]
        texts = np.array(list(islice(cycle([*known, "", _UNHEARD_OF]), count)), dtype=object)
        random.shuffle(texts[1:])
        return texts, texts

    @classmethod
    def to_onnx(cls, graph: Graph, cells: str, columns: Sequence[Self]) -> list[Entries]:
        """The cells of all the columns are looked up at once, each under the key `COLUMN:text`."""
        in_any_case, in_own_case = _lookups(columns)
        prefixes = np.array([f"{place}:" for place in range(len(columns))], object)
        keys = graph.add("StringConcat", prefixes, _trimmed(graph, cells))
        positions = _looked_up(graph, _lower_case(graph, keys), in_any_case)
        if in_own_case:
            exact = _looked_up(graph, keys, in_own_case)
            positions = graph.add("Where", graph.add("Equal", exact, np.float32(_UNKNOWN)), positions, exact)
        known = graph.add("Where", graph.add("Less", positions, np.float32(0)), np.float32("nan"), positions)
        plain = {place: column for place, column in enumerate(columns) if not column.statistics}
        parts = (
            [Entries(graph.columns(known, list(plain)), [(each.name, 0) for each in plain.values()])] if plain else []
        )
        for place, column in enumerate(columns):
            if column.statistics:
                rows = graph.add("Gather", column._table(), graph.cast(graph.columns(positions, place), np.int64))
                parts.append(Entries(rows, [(column.name, entry) for entry in range(column.size)]))
        return parts

    @classmethod
    def metadata(cls, columns: Sequence[Self]) -> dict[str, Any]:
        return {"categories": {column.name: list(column.categories) for column in columns}}


def filled_categories(text: pd.Series, is_plain: bool = False) -> pd.Series:
    """Return the cells that are no gaps. NA is a category among short codes, or where gaps are spelled otherwise.

    >>> filled_categories(pd.Series(["EU", "NA"])).tolist(), filled_categories(pd.Series(["rent", "NA"])).tolist()
    (['EU', 'NA'], ['rent'])
    """
    filled = text[~is_among(text, _GAPS)]
    if is_plain or filled.empty:
        return filled
    are_codes = filled.str.fullmatch("[A-Z][a-z]|[A-Z]{1,5}").mean() > 0.9 and not is_among(filled, YES_OR_NO).all()
    is_gap = is_among(text, GAPS)
    return text[~is_gap] if are_codes or is_gap.any() else filled


def _trimmed(graph: Graph, cells: str) -> str:
    pieces = graph.add("StringSplit", cells, maxsplit=0, outputs=2)
    # If all cells are blank there is no first piece, so the cells themselves come second.
    choices = graph.add("Concat", pieces, graph.add("Unsqueeze", cells, np.array([2], np.int64)), axis=2)
    return graph.add("Gather", choices, np.int64(0), axis=2)


def _lower_case(graph: Graph, cells: str) -> str:
    """Lower the letters of ASCII. Only the locale C is on every machine, and it knows no others."""
    row = graph.add("Reshape", cells, np.array([-1], np.int64))
    lowered = graph.add("StringNormalizer", row, case_change_action="LOWER", is_case_sensitive=1, locale="C")
    return graph.add("Reshape", lowered, graph.add("Shape", cells))


def _looked_up(graph: Graph, keys: str, positions: dict[str, float]) -> str:
    table: dict[str, Any] = {"keys_strings": list(positions), "values_floats": list(positions.values())}
    return graph.add("LabelEncoder", keys, domain=ML_DOMAIN, default_float=float(_UNKNOWN), **table)


def _lookups(columns: Sequence[Category]) -> tuple[dict[str, float], dict[str, float]]:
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


def _spellings(column: Category) -> dict[str, float]:
    """Return the position that `predict` finds for each category and gap, and for their other likely spellings."""
    variants = (text for name in column.categories for text in _variants(name))
    texts = list(dict.fromkeys([*column.categories, *variants, *sorted(_GAPS)]))
    positions = column.positions(pd.Series(texts, dtype=object))
    return {text: float(position) for text, position in zip(texts, positions, strict=True) if position != _UNKNOWN}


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
