"""The signs by which a column is known: as codes, as text, as identifiers or as a copy of the target."""

import re

import numpy as np
import pandas as pd
import scipy  # its `stats` loads on first use

from gene_nas.tasks.tables.cells import as_text
from gene_nas.tasks.tables.numbers import filled_cells, find_unit, holds_numbers, sample_of, stray_words
from gene_nas.tasks.tables.statistics import Targets

_IDENTIFIER_WORDS = frozenset({"id", "uid", "uuid", "guid", "key", "no", "nr", "number", "idx", "rowid", "#"})
_CODE_WORDS = frozenset({"id", "code", "zip", "zipcode", "postcode"})
_TIME_WORDS = frozenset({"year", "month", "week", "day", "days", "hour", "time", "age"})
_CALENDAR_WORDS = frozenset({"date", "datetime", "timestamp", "ts", "t", "period", "quarter"} | _TIME_WORDS - {"age"})
_BIRTH_WORDS = frozenset({"birth", "birthday", "birthdate", "born", "dob"})
_NUMBER_WORDS = frozenset({"no", "nr", "number"})
_NUMBERED_THINGS = frozenset(
    {"account", "case", "claim", "client", "contract", "customer", "employee", "id", "invoice", "member", "order"}
    | {"patient", "phone", "policy", "record", "reference", "row", "sample", "serial", "ticket", "transaction"}
)
_OTHER_CODE_WORDS = frozenset({"postal", "postalcode", "plz", "pincode", "fips", "sku"})
# Digits with letters. Those that may be a unit, a factor such as K, or a mistyped 0 or 1 do not count.
_LETTERED = r"[A-Z]{1,3}-?[0-9]+[A-Z]?|[0-9]+[-/]?(?:[A-HJLNP-Z][A-Z]?|[a-c])[0-9]*"
_COMMON = 5  # rows of a value that recurs
_FEWEST_OF_COMMON = 0.05  # of the rows, in a column with a long tail
_FEWEST_SPACES = 1.5  # in a text, on average; a person's name has one
_MOST_WORDY_CATEGORIES = 50
_CHANCE = 1e-3


def _words_of(name: str) -> list[str]:
    return re.findall(r"[a-z]+|#", re.sub("([a-z])([A-Z])", r"\1 \2", name).lower()) or [""]


def is_named_as_code(name: str) -> bool:
    """Whether a column's name is like store_id or zip."""
    return _words_of(name)[-1] in _CODE_WORDS


def is_named_as_time(name: str) -> bool:
    """Whether a column's name is like year or order_date."""
    return not _CALENDAR_WORDS.isdisjoint(_words_of(name))


def is_named_for_birth(name: str) -> bool:
    """Whether a column's name is like date_of_birth. Such a date tells an age, and not when the row arose."""
    return not _BIRTH_WORDS.isdisjoint(_words_of(name))


def is_numeric_code(name: str, numbers: np.ndarray, most: int) -> bool:
    """Whether numbers without gaps stand for up to `most` categories, as those of store_id or zip do."""
    if not is_named_as_code(name) or (numbers % 1).any():
        return False
    return len(pd.unique(numbers)) <= min(most, len(numbers) / 2)


def is_code(cells: pd.Series, numbers: np.ndarray) -> bool:
    """Whether a column's numbers, given without gaps, may be codes: whole, and called so or padded with zeros."""
    name = str(cells.name)
    if (numbers % 1).any():
        return False
    if is_named_as_code(name) or _words_of(name)[-1] in _OTHER_CODE_WORDS:
        return True
    return not is_named_as_time(name) and bool(as_text(sample_of(cells)).str.fullmatch("0[0-9]+").any())


def is_stamp(name: str, numbers: np.ndarray) -> bool:
    """Whether numbers without gaps are dates, by their name and size: 20241231, seconds, a spreadsheet's days."""
    words = _words_of(name)
    if len(numbers) == 0 or not (is_named_as_time(name) or words[-1] in ("at", "on")):
        return False
    low, high = numbers.min(), numbers.max()
    if low >= 19_000_101 and high < 21_000_000:
        digits = pd.unique(numbers).astype(int).astype(str)
        return bool(pd.to_datetime(digits, format="%Y%m%d", errors="coerce").notna().all())
    is_serial = words[-1] in ("date", "day") and low >= 25_569 and high < 55_000  # from 1970 to 2050
    return bool(is_serial or any(low >= start and high < 2 * start for start in (1e9, 1e12)))  # from 2001 to 2033


def holds_words(cells: pd.Series) -> bool:
    """Whether a column holds anything but numbers, or whole numbers among which are codes such as 136A."""
    if not holds_numbers(cells, unit := find_unit(cells)):
        return True
    if unit or pd.api.types.is_numeric_dtype(cells):
        return False
    text = as_text(cells)
    if not stray_words(text).any():
        return False
    pattern = r"[\w/-]+" if is_named_as_code(str(cells.name)) else f"[0-9]+|{_LETTERED}"
    return bool(filled_cells(text).str.fullmatch(pattern).all())


def is_measured_number(name: str, numbers: np.ndarray, targets: Targets) -> bool:
    """Whether a column like "Reynolds number" holds a quantity, which the target follows, and no identifiers.

    The target may follow serial numbers too, in a sorted table. But those fill their span, or say what they number.
    """
    words = _words_of(name)
    if len(words) < 2 or words[-1] not in _NUMBER_WORDS or np.ptp(numbers) < 4 * len(numbers):
        return False
    if words[-2] in _NUMBERED_THINGS:
        return False
    tenths = numbers.argsort().argsort() * 10 // len(numbers)
    outcomes = targets.values if targets.are_classes else targets.values > np.median(targets.values)
    return bool(scipy.stats.chi2_contingency(pd.crosstab(tenths, outcomes)).pvalue < _CHANCE)


def is_text(text: pd.Series) -> bool:
    """Whether cells without gaps have several words or tags each, and recur too seldom to name categories."""
    distinct = text.nunique()
    is_varied = distinct > max(_MOST_WORDY_CATEGORIES, len(text) / _COMMON) or why_not_categories(text) is not None
    if not is_varied:
        return False
    return bool(sample_of(text).str.count("[ ,;|]+|[\u3040-\u30ff\uff0c\u3002]").mean() >= _FEWEST_SPACES)


def has_common_values(text: pd.Series) -> bool:
    """Whether values that recur fill some of the rows, however many others occur once."""
    counts = text.value_counts()
    return bool(counts[counts >= _COMMON].sum() >= _FEWEST_OF_COMMON * len(text))


def is_numeric_identifier(name: str, numbers: np.ndarray) -> bool:
    """Whether numbers without gaps only name their rows: whole, seldom repeated, and called so or counting the rows."""
    if len(numbers) < 5 or (numbers % 1).any():
        return False
    distinct = len(pd.unique(numbers))
    words = _words_of(name)
    if words[-1] in _IDENTIFIER_WORDS or words[0] == "id" or words in (["index"], ["row"], ["unnamed"]):
        return distinct > 0.9 * len(numbers)
    span = np.ptp(numbers) + 1
    # So many measurements within so narrow a span would repeat a value, but for one time in a thousand.
    counts_rows = distinct == len(numbers) and span <= 4 * distinct and distinct**2 / (2 * span) >= 7
    return bool(counts_rows and _TIME_WORDS.isdisjoint(words))


def why_not_categories(text: pd.Series) -> str | None:
    """The reason that text without gaps recurs too seldom to learn from, or None if it makes categories."""
    distinct = text.nunique()
    if distinct <= max(10, len(text) / 2) and (distinct < len(text) or distinct < 5):
        return None
    return "free text" if sample_of(text).str.count(" ").mean() >= 3 else "identifiers"


def is_relabelled(codes: np.ndarray, targets: np.ndarray) -> bool:
    """Whether the values and the targets determine each other, on enough rows to rule out chance."""
    codes, levels = pd.factorize(codes)
    if len(levels) < 2 or len(codes) < max(10, 2 * len(levels)):
        return False
    target_of = np.empty(len(levels), targets.dtype)
    target_of[codes] = targets
    return len(np.unique(target_of)) == len(levels) and bool((target_of[codes] == targets).all())


def is_rescaled(numbers: np.ndarray, targets: np.ndarray) -> bool:
    """Whether numbers are a linear function of the targets, with no more error than rounding explains."""
    if len(numbers) < 5 or np.ptp(numbers) == 0 or np.ptp(targets) == 0:
        return False
    x, y = (numbers - numbers.mean()) / np.ptp(numbers), (targets - targets.mean()) / np.ptp(targets)
    slope = (x @ y) / (y @ y)
    residuals = x - slope * y
    if residuals @ residuals > 1e-3 * (x @ x):
        return False
    rounding = _rounding_step(numbers) / np.ptp(numbers) + abs(slope) * _rounding_step(targets) / np.ptp(targets)
    return bool(np.abs(residuals).max() <= 0.75 * rounding + 1e-6)


def _rounding_step(numbers: np.ndarray) -> float:
    """The last decimal place that the numbers use, or 0 if they are not rounded."""
    return next((10.0**-places for places in range(9) if (numbers.round(places) == numbers).all()), 0.0)
