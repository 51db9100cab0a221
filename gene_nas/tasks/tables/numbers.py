"""Reading a column of numbers as people type them: decimal commas, thousands separators, units and gaps."""

import re

import numpy as np
import pandas as pd

from gene_nas.tasks.tables.cells import GAPS_AMONG_NUMBERS, as_text, cell_error, is_among

_EXPONENT = r"(?:[eE][+-]?[0-9]+)?"
_PATTERNS = {  # by decimal mark; groups of two digits are India's
    mark: rf"[+-]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group} '][0-9]{{2,3}})*[{group} '][0-9]{{3}})(?:[{mark}][0-9]*)?"
    rf"|[{mark}][0-9]+){_EXPONENT}"
    for mark, group in (".,", ",.")
}
_EITHER_WAY = r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"
_WITH_UNIT = re.compile(
    r"[-(]?([$€£¥₹]|[A-Z]{1,2}\$|[A-Z]{3} )?\s*-?[0-9][0-9.,' ]*?\s*([^\s0-9.,()+-][^\s0-9]{0,11})?\)?"
)
_INFINITIES = frozenset(sign + word for sign in ("", "+", "-") for word in ("inf", "infinity", "∞"))
_SAMPLE_ROWS = 1_000
_MOST_UNITS = 4  # in one column; more kinds of letters are parts of codes


def sample_of(text: pd.Series) -> pd.Series:
    """About a thousand evenly spaced cells, which is enough to tell what a column holds."""
    return text.iloc[:: max(1, len(text) // _SAMPLE_ROWS)]


def filled_cells(text: pd.Series) -> pd.Series:
    """The cells that would not be gaps among numbers."""
    return text[~is_among(text, GAPS_AMONG_NUMBERS | _INFINITIES)]


def shown_decimal_mark(frame: pd.DataFrame) -> str | None:
    """The decimal mark that a text file's numbers show, or None if they show neither or both."""
    text = pd.concat([sample_of(cells) for _, cells in frame.iloc[:, :200].items()] or [pd.Series(dtype=str)])
    point, comma = (_matches(text, _PATTERNS[mark]) for mark in ".,")
    marks = [mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()]
    return marks[0] if len(marks) == 1 else None


def find_unit(cells: pd.Series) -> str:
    """The currency sign or unit that a column's numbers share, or "" if there is none.

    Example:
        >>> find_unit(pd.Series(["12 kg", "7.5 kg", ""])), find_unit(pd.Series(["1st", "2nd"]))
        ('kg', '')
    """
    if pd.api.types.is_numeric_dtype(cells):
        return ""
    text = filled_cells(as_text(sample_of(cells)))
    if _cast(text) is not None:
        return ""
    units = _units(text.iloc[:100])
    commonest = units.mode().iloc[0] if len(units) else ""
    return commonest if commonest != "%" and (units == commonest).mean() > 0.9 else ""


def require_one_unit(cells: pd.Series) -> None:
    """Refuse quantities in a few different units, such as 9 mm and 1.2 m. Codes such as 12A and 13B are none."""
    text = filled_cells(as_text(sample_of(cells)))
    units = _units(text)
    are_quantities = text.str.contains("[0-9] [^0-9]|[0-9][.,][0-9]|[0-9][kmc][gml]$|[$€£¥₹]").any()
    if (units != "").all() and 1 < units.nunique() <= _MOST_UNITS and are_quantities:
        commonest = units.mode().iloc[0]
        problem = f"is not in {commonest!r}, as most of the others are. Give them all in one unit"
        raise cell_error(text, int((units != commonest).argmax()), problem)


def _units(text: pd.Series) -> pd.Series:
    matches = [_WITH_UNIT.fullmatch(typed) for typed in text.str.normalize("NFKC")]
    return pd.Series([(match[1] or match[2] or "").strip() if match else "" for match in matches], dtype=object)


def holds_numbers(cells: pd.Series, unit: str = "") -> bool:
    """Whether a column is meant to hold numbers, so that a word in it is a mistake and not a category."""
    if pd.api.types.is_bool_dtype(cells) or isinstance(cells.dtype, pd.CategoricalDtype):
        return False
    if pd.api.types.is_numeric_dtype(cells) or pd.api.types.is_timedelta64_dtype(cells):
        return True
    text = as_text(cells)
    if _cast(text) is not None or _cast(text.str.replace(",", ".", regex=False)) is not None:
        return True
    text = filled_cells(text)
    if not _is_number(sample_of(text), unit).any():
        return False
    is_number = _is_number(text, unit)
    if is_number.all():
        return True
    words = text[~is_number].value_counts()
    if text[is_number].nunique() <= 20:  # levels, such as 0, 1, 2 and 3+, of which each recurs
        return bool(is_number.mean() > 0.5 and words.max() < np.clip(0.01 * len(text), 3, 10))
    return bool(len(words) <= 10 or is_number.mean() > 0.9)  # or else codes, of which some lack letters


def stray_words(text: pd.Series, unit: str = "") -> np.ndarray:
    """Mark the cells that are neither numbers nor gaps. A number in another unit than the given one is no word.

    >>> stray_words(pd.Series(["5 m", "n/a", "trace", "9 mm"]), "m").tolist()
    [False, False, True, False]
    """
    if _cast(text) is not None:
        return np.zeros(len(text), bool)
    is_word = ~is_among(text, GAPS_AMONG_NUMBERS | _INFINITIES) & ~_is_number(text, unit)
    return is_word & ~_matches(text, _WITH_UNIT.pattern) if unit else is_word


def read_numbers(cells: pd.Series, unit: str = "", usual_mark: str | None = None) -> np.ndarray:
    """A column as float64, with NaN for its gaps and infinities.

    Args:
        cells: The column.
        unit: A currency sign or unit to pass over.
        usual_mark: The decimal mark to assume where neither the column nor its file shows one.

    Raises:
        UserError: A cell is not a number, or is one like "1.234" in a file that does not tell how to read it.

    Example:
        >>> read_numbers(pd.Series(["1.234,5", "(2)", "n/a", "50%"])).tolist()
        [1234.5, -2.0, nan, 0.5]
    """
    if pd.api.types.is_timedelta64_dtype(cells):
        cells = cells.dt.total_seconds()
    if pd.api.types.is_numeric_dtype(cells):
        values = cells.to_numpy(np.float64, na_value=np.nan)
    else:
        text = as_text(cells)
        separator = cells.attrs.get("separator")
        mark = cells.attrs.get("decimal_mark") or usual_mark
        point_is_decimal = mark == "." or (mark is None and separator != ";")
        plain = None
        if point_is_decimal:
            plain = _cast(text)
        elif not text.str.contains(".", regex=False).any():
            plain = _cast(text.str.replace(",", ".", regex=False) if mark == "," else text)
        values = _read_formatted(text, unit, mark, separator) if plain is None else plain
    return np.where(np.isfinite(values), values, np.nan)


def _matches(text: pd.Series, pattern: str) -> np.ndarray:
    return text.str.fullmatch(pattern).to_numpy(bool)


def _cast(text: pd.Series) -> np.ndarray | None:
    """The column's values if all its cells are empty or plain numbers, which is the common and quick case."""
    import pyarrow as pa
    import pyarrow.compute as pc

    cells = pa.array(text)
    try:
        for part in (cells[:100], cells):  # a cast that fails is slow, so a few cells go first
            values = pc.if_else(pc.equal(part, ""), None, part).cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    return values.to_numpy(zero_copy_only=False)


def _bare(text: pd.Series, unit: str) -> pd.Series:
    """Numbers without their unit or per cent sign, in ASCII, and with any minus sign in front."""
    if not _matches(text, "[ -~]*").all():
        text = text.str.normalize("NFKC").str.replace("\u2212", "-").str.replace("\u2019", "'")
    if unit:
        whole = re.escape(unit)  # and only at either end, so that 9 mm is no number among metres
        text = text.str.replace(rf"^([(+-]*) *{whole} *(.*)$|^(.*?) *{whole}([)-]*)$", r"\1\2\3\4", regex=True)
    if _matches(text, ".*[%)-]").any():
        text = text.str.replace(r" ?%$", "", regex=True).str.replace(r"^\((.+)\)$|^(.+)-$", r"-\1\2", regex=True)
    return text


def _is_number(text: pd.Series, unit: str) -> np.ndarray:
    return _matches(_bare(text, unit), f"(?:{_PATTERNS['.']}|{_PATTERNS[',']})")


def _read_formatted(text: pd.Series, unit: str, mark: str | None, separator: str | None) -> np.ndarray:
    import pyarrow as pa

    is_filled = ~is_among(text, GAPS_AMONG_NUMBERS | _INFINITIES)
    text = text[is_filled]
    bare = _bare(text, unit)
    fits = {candidate: _matches(bare, pattern) for candidate, pattern in _PATTERNS.items()}
    if not (is_number := fits["."] | fits[","]).all():
        problem = f"is not a number in {unit!r}, as the others are" if unit else "is not a number, as the others are"
        raise cell_error(text, int(is_number.argmin()), f"{problem}. Correct it, or leave the cell empty")
    if fits["."].sum() != fits[","].sum():
        mark = "." if fits["."].sum() > fits[","].sum() else ","
    elif mark is None:
        # A point is doubtful between semicolons, and a comma anywhere but between commas.
        doubtful = _matches(bare, _EITHER_WAY) & (separator != ",")
        if separator != ";":
            doubtful = doubtful & bare.str.contains(",", regex=False).to_numpy(bool)
        if doubtful.any():
            advice = "Write it without a thousands separator, or with a fourth decimal"
            raise cell_error(text, int(doubtful.argmax()), f"could have three decimals or be thousands. {advice}")
        mark = "."
    if not fits[mark].all():
        problem = f"does not have the decimal mark {mark!r} of the column's other numbers. Write them all alike"
        raise cell_error(text, int(fits[mark].argmin()), problem)
    digits = bare.str.replace(f"[^0-9eE{mark}+-]", "", regex=True).str.replace(",", ".", regex=False)
    values = np.full(len(is_filled), np.nan)
    values[is_filled] = pa.array(digits).cast(pa.float64()).to_numpy(zero_copy_only=False)
    values[is_filled] /= np.where(text.str.endswith("%").to_numpy(bool), 100, 1)
    return values
