"""Reading texts without labels for a model of text: strings, the lines of a file, or a table's rows."""

import os
from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gene_nas.errors import UserError
from gene_nas.models.new_samples import NewSamples, numbered_places, table_places
from gene_nas.tasks.interface import TextFormat
from gene_nas.tasks.tables.cells import listing
from gene_nas.tasks.tables.reading import TABLE_SUFFIXES, read_table
from gene_nas.tasks.tables.text import joined_text, tokenized

_LINES = ".txt"


def open_texts(given: Sequence[Any], text: TextFormat) -> list[NewSamples]:
    """Open each file and each object among the inputs. Strings that name no such file are themselves texts."""
    inputs = []
    for are_texts, items in groupby(given, _is_text):
        if are_texts:
            inputs.append(_listed(list(items), text))
        else:
            inputs += [_opened(item, text) for item in items]
    return inputs


def _is_text(given: Any) -> bool:
    """A single word with a file's suffix is taken for a file even if there is none, so that a slip is noticed."""
    if not isinstance(given, str):
        return False
    if not given.lower().endswith((*TABLE_SUFFIXES, _LINES)):
        return True
    return len(given.split()) > 1 and not os.path.isfile(given)  # noqa: PTH113  # a text may be too long for a Path


def _opened(given: Any, text: TextFormat) -> NewSamples:
    if isinstance(given, pd.DataFrame):
        return _samples("the input", table_places(given), joined_text(given, text.columns), text)
    if not isinstance(given, str | os.PathLike):
        return _listed(list(given) if isinstance(given, Iterable) else [given], text)
    path = Path(given).expanduser()
    if not path.is_file():
        raise UserError(f"the input {str(given)!r} is no file: give texts, or a table with {listing(text.columns)}")
    if path.suffix.lower() != _LINES:
        frame = read_table(path, text.columns, keeps_empty_rows=True)
        return _samples(str(path), table_places(frame), joined_text(frame, text.columns), text)
    try:
        with path.open(encoding="utf-8-sig") as file:
            lines = [line.removesuffix("\n") for line in file]
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not in UTF-8: save it so, or as a CSV file") from error
    return _samples(str(path), pd.DataFrame({"line": np.arange(1, len(lines) + 1)}), lines, text)


def _listed(texts: list[Any], text: TextFormat) -> NewSamples:
    for place, each in enumerate(texts, start=1):
        if not isinstance(each, str):
            raise UserError(f"the model takes texts, and input {place} is a {type(each).__name__}")
    return _samples("the input", numbered_places(len(texts)), texts, text)


def _samples(source: str, places: pd.DataFrame, texts: Any, text: TextFormat) -> NewSamples:
    if len(texts) == 0:
        raise UserError(f"{source} has no texts")
    empty = sum(not each.strip() for each in texts)
    notices = [f"{empty:,} of {len(texts):,} texts are empty, and their predictions mean nothing"] if empty else []
    return NewSamples(source, places, lambda part: tokenized(texts[part], text.tokenizer), notices)
