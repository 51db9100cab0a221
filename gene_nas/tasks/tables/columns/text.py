"""A column of free text, beside other columns."""

import re
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from gene_nas.tasks.tables.cells import as_text
from gene_nas.tasks.tables.columns.column import Column, Continuous, Indicator
from gene_nas.tasks.tables.columns.graph import CATEGORIES, Entries, Graph

# Arrow and ONNX Runtime both read these patterns with RE2.
_MARKS = r"\x00-/:-@\[-`{-\xbf\x{2000}-\x{206f}\x{3000}-\x{303f}"  # spaces and punctuation
_UNSPACED = r"\x{3040}-\x{9fff}"  # Chinese and Japanese, in which each character counts as a word
_FEWEST_ROWS = 5  # that hold a word
_INSPECTED_ROWS = 20_000
_ROWS_AT_ONCE = 20_000


class Text(Column, frozen=True, kw_only=True, tag="text"):
    """Free text. Each of its commonest `words` gives an input that says whether a cell has it, in any letter case."""

    source = CATEGORIES
    step = "A cell of text_columns goes in whole, in Unicode's NFKC form. The graph finds the words in it."

    words: tuple[str, ...] = ()

    @classmethod
    def fit(cls, cells: pd.Series, most: int) -> Self:
        """Return the column with at most so many words, of which none is in nearly every row."""
        text = as_text(cells)
        sample = text.sample(min(len(text), _INSPECTED_ROWS), random_state=0)
        rows, words = _words(sample)
        counts = pd.DataFrame({"row": rows, "word": words}).drop_duplicates()["word"].value_counts()
        counts = counts[counts.between(_FEWEST_ROWS, len(sample) - _FEWEST_ROWS)].sort_index()
        commonest = counts.sort_values(ascending=False, kind="stable").index[:most]
        return cls(name=str(cells.name), has_gaps=not _has_words(text).all(), words=tuple(commonest))

    @property
    def title(self) -> str:
        return "Text"

    @property
    def remark(self) -> str:
        return f"{len(self.words):,} words"

    @property
    def size(self) -> int:
        return 1 + len(self.words)

    def encode(self, cells: pd.Series) -> np.ndarray:
        text = as_text(cells)
        entries = np.zeros((len(text), self.size), np.float16)
        entries[~_has_words(text), 0] = np.nan
        for start in range(0, len(text), _ROWS_AT_ONCE):
            rows, words = _words(text.iloc[start : start + _ROWS_AT_ONCE])
            places = pd.Index(self.words).get_indexer(words)
            entries[start + rows[places >= 0], 1 + places[places >= 0]] = 1
        return entries

    def inputs(self) -> list[Continuous | Indicator]:
        return [*(Indicator(entry, 1, 1) for entry in range(1, self.size)), *super().inputs()]

    def examples(self, count: int, random: np.random.RandomState) -> tuple[Any, np.ndarray]:
        texts = np.array([", ".join(random.choice([*self.words, "Unheard"], 8)) for _ in range(count)], object)
        texts[-1] = ""
        return texts, texts

    @classmethod
    def to_onnx(cls, graph: Graph, cells: str, columns: Sequence[Self]) -> list[Entries]:
        parts = []
        for place, column in enumerate(columns):
            text = graph.columns(cells, [place])
            has_words = graph.add("RegexFullMatch", text, pattern=f"(?s).*[^{_MARKS}].*")
            found = [graph.add("RegexFullMatch", text, pattern=_pattern(word)) for word in column.words]
            first = graph.add("Where", has_words, np.float32(0), np.float32("nan"))
            matrix = graph.add("Concat", first, graph.cast(graph.add("Concat", *found, axis=1), np.float32), axis=1)
            parts.append(Entries(matrix, [(column.name, entry) for entry in range(column.size)]))
        return parts

    @classmethod
    def metadata(cls, columns: Sequence[Self]) -> dict[str, Any]:
        return {"text_columns": [column.name for column in columns]}


def _has_words(text: pd.Series) -> np.ndarray:
    import pyarrow as pa
    import pyarrow.compute as pc

    return pc.match_substring_regex(pa.array(text), f"[^{_MARKS}]").to_numpy(zero_copy_only=False)


def _words(text: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Return all the words of the cells in lower case, with the position of each one's cell."""
    import pyarrow as pa
    import pyarrow.compute as pc

    cells = pc.utf8_lower(pa.array(text.str.normalize("NFKC")))
    cells = pc.replace_substring(cells, "\u03c2", "\u03c3")  # a final sigma, which upper case does not tell apart
    pieces = pc.split_pattern_regex(pc.replace_substring_regex(cells, f"([{_UNSPACED}])", r" \1 "), f"[{_MARKS}]+")
    words = pd.Series(pc.list_flatten(pieces), dtype=text.dtype)
    is_word = (words != "").to_numpy(bool)
    return pc.list_parent_indices(pieces).to_numpy()[is_word], words[is_word].reset_index(drop=True)


def _pattern(word: str) -> str:
    """Return the pattern of a text in which `_words` finds the word. A word has no character that needs an escape."""
    if re.fullmatch("[\u3040-\u9fff]", word):
        return f"(?s).*{word}.*"
    letters = word.replace("i", "[i\u0130]")  # Turkish has a dotted capital
    return f"(?s)(?:.*[{_MARKS}{_UNSPACED}])?(?i:{letters})(?:[{_MARKS}{_UNSPACED}].*)?"
