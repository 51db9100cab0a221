"""What the columns of a table share: their names, their text, their gaps and the matching of their categories."""

import difflib
import re
import unicodedata
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from gene_nas.errors import UserError, needs_extra

GAPS = frozenset(
    {"", "?", "n/a", "n.a.", "nan", "nat", "null", "<na>", "\\n", "(null)", "(blank)", "#n/a", "#na", "#nv"}
    | {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)
"""Spellings of a gap in any column, in lower case."""

GAPS_AMONG_NUMBERS = GAPS | {"na", "none", "nil", "missing", "unknown", "-", "--", "---", "\u2013", "\u2014", ".", ".."}
"""Spellings of a gap among numbers or dates. Among words, the added ones can be categories."""

YES_OR_NO = frozenset({"yes", "no", "y", "n", "true", "false", "t", "f"})


def name_key(name: Hashable) -> str:
    """A column's name without its letter case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", str(name)).casefold())


def find_columns(frame: pd.DataFrame, names: Sequence[str]) -> list[Hashable]:
    """The frame's own labels for `names`, where the exact spelling comes before any other.

    Raises:
        UserError: A name matches no column, or several.
    """
    exact: dict[str, list[Hashable]] = {}
    similar: dict[str, list[Hashable]] = {}
    wanted = set(names)
    for label in frame.columns:
        exact.setdefault(str(label), []).append(label)
        if str(label) not in wanted:
            similar.setdefault(name_key(label), []).append(label)
    matches = [exact.get(name) or similar.get(name_key(name), []) for name in names]
    file = frame.attrs.get("file", "the table")
    if missing := [name for name, labels in zip(names, matches, strict=True) if not labels]:
        close = difflib.get_close_matches(missing[0], set(exact) - wanted, n=1)
        hint = f"Did you mean {close[0]!r}?" if close else f"Its header has {listing(list(exact))}"
        raise UserError(f"{file} has no column {listing(missing)}. {hint}")
    for name, labels in zip(names, matches, strict=True):
        if len(labels) > 1:
            raise UserError(f"{file} has {len(labels)} columns called {name!r}: give each its own name")
    return [labels[0] for labels in matches]


def listing(names: Sequence[str]) -> str:
    """The first few of `names` in quotes, for a message."""
    shown = ", ".join(repr(name[:40]) for name in names[:12])
    return shown if len(names) <= 12 else f"{shown} and {len(names) - 12:,} more"


def cell_error(cells: pd.Series, position: int, problem: str) -> UserError:
    """An error that names a cell's file, line, column and value, followed by `problem`."""
    place = f"{cells.index.name or 'row'} {cells.index[position]}"
    if "file" in cells.attrs:
        place = f"{cells.attrs['file']}, {place}"
    return UserError(f"{place}: {str(cells.iloc[position])[:60]!r} in the column {cells.name!r} {problem}")


def text_type() -> pd.StringDtype:
    """Return the type of a column of text. It is Arrow's, which the extra `tables` installs."""
    with needs_extra("tables", "a table"):
        return pd.StringDtype("pyarrow")


def as_text(cells: pd.Series) -> pd.Series:
    """Cells of any type as trimmed text, in which a missing value is empty."""
    if cells.dtype == object or isinstance(cells.dtype, pd.CategoricalDtype):
        cells = cells.astype(object).map(str, na_action="ignore")
    return cells.astype(text_type()).fillna("").str.strip()


def is_among(text: pd.Series, words: frozenset[str]) -> np.ndarray:
    """Which cells are one of the lower-case `words`, in any letter case."""
    return text.str.lower().isin(words).to_numpy(bool)


def _spelling(text: str) -> str:
    """Text without the differences that nobody means: Unicode forms, repeated spaces and the ".0" of a whole number."""
    text = " ".join(unicodedata.normalize("NFKC", text).replace("\u2019", "'").split())
    return re.sub(r"^(-?\d+)[.,]0$", r"\1", text)


def _resaved(text: str) -> str:
    """Text without what saving it elsewhere changes: letter case, decimal mark, padding zeros, and true for 1."""
    text = _spelling(text).casefold()
    text = {"true": "1", "false": "0"}.get(text, text)
    if number := re.fullmatch(r"\+?(-?)0*(\d+?)(?:[.,](\d*?)0*)?", text):
        return f"{number[1]}{number[2]}.{number[3] or ''}"
    return text


def count_categories(text: pd.Series) -> dict[str, int]:
    """How often each category occurs, the commonest first, each under its commonest spelling.

    Example:
        >>> count_categories(pd.Series(["Yes", "no", "YES", "Yes"]))
        {'Yes': 3, 'no': 1}
    """
    counts = sorted(text.value_counts().items(), key=lambda entry: (-entry[1], entry[0]))
    commonest = {typed.casefold(): count for typed, count in reversed(counts)}
    # In short codes, such as the genotypes Aa and aa, the case is the meaning, unless it seldom varies.
    keeps_case = (
        all(len(typed) <= 2 for typed in commonest)
        and not set(commonest) <= YES_OR_NO | {"m"}
        and sum(commonest.values()) < 0.9 * len(text)
    )
    names: dict[str, str] = {}
    totals: dict[str, int] = {}
    for typed, count in counts:
        name = names.setdefault(_spelling(typed) if keeps_case else _spelling(typed).casefold(), typed)
        totals[name] = totals.get(name, 0) + int(count)
    return dict(sorted(totals.items(), key=lambda entry: -entry[1]))


def category_positions(text: pd.Series, categories: Sequence[str]) -> np.ndarray:
    """Each cell's position among `categories` by the closest spelling, or -1 where it is none of them.

    Example:
        >>> category_positions(pd.Series(["7", "YES", "1,50", "maybe"]), ["Yes", "007", "1.5"])
        array([ 1,  0,  2, -1])
    """
    codes, distinct = pd.factorize(text)
    typed_values = distinct.tolist()
    positions = np.full(len(typed_values), -1)
    for key in (_spelling, lambda typed: _spelling(typed).casefold(), _resaved):
        known = {key(name): position for position, name in reversed(list(enumerate(categories)))}
        unmatched = np.flatnonzero(positions < 0)
        positions[unmatched] = [known.get(key(typed_values[index]), -1) for index in unmatched]
    return positions[codes]
