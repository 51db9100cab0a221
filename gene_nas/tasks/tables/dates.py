"""Reading a column of dates or times, however they are spelled, as days since 1970."""

import numpy as np
import pandas as pd

from gene_nas.tasks.tables.cells import GAPS_AMONG_NUMBERS, as_text, cell_error, is_among
from gene_nas.tasks.tables.numbers import read_numbers, sample_of

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = f"(?:{'|'.join(_MONTHS)})[a-z]*[.]?"
_YEAR = "(?:[0-9]{4}|[0-9]{2})"
_DAY_OR_MONTH_FIRST = rf"[0-9]{{1,2}}[/-][0-9]{{1,2}}[/-]{_YEAR}"
_DAY = (
    rf"(?:[0-9]{{4}}[/.-][0-9]{{1,2}}[/.-][0-9]{{1,2}}|{_DAY_OR_MONTH_FIRST}|[0-9]{{1,2}}[.][0-9]{{1,2}}[.][0-9]{{4}}"
    rf"|[0-9]{{2}}[.][0-9]{{2}}[.][0-9]{{2}}|[0-9]{{1,2}}[.]?[ -]{_MONTH},?[ -]{_YEAR}"
    rf"|{_MONTH} [0-9]{{1,2}},? [0-9]{{4}}|(?:19|20)[0-9]{{2}}-(?:0[1-9]|1[0-2]))"
)
_CLOCK = "[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:[.][0-9]+)?)?(?: ?[ap]m)?"
_ZONE = "z|utc|[+-][0-9]{2}(?::?[0-9]{2})?"
_TIME = f"{_CLOCK}(?: ?(?:{_ZONE}))?"
_ZONED = f"({_CLOCK}) ?(?:{_ZONE})$"
_THREE_PAIRS = "[0-9]{2}[/.-][0-9]{2}[/.-][0-9]{2}(?:[ tT].*)?"
_DIGITS_ALONE = "(?:1[89]|2[01])[0-9]{2}(?:0[1-9]|1[0-2])(?:[0-3][0-9](?:[0-9]{4}(?:[0-9]{2})?)?)?"
_SINCE_1970 = {"[0-9]{9,10}(?:[.][0-9]+)?": 86_400, "[0-9]{12,13}": 86_400_000}  # seconds and milliseconds, in a day
_DATE = rf"(?:{_DAY}(?:(?:t|,? ){_TIME})?|(?:[01]?[0-9]|2[0-3]):[0-5][0-9](?::[0-5][0-9])?(?: ?[ap]m)?)"
_SERIAL = "[1-6][0-9]{4}(?:[.,][0-9]+)?"  # a spreadsheet's count of days, which shows when a cell loses its format
_SERIAL_OF_1970 = 25_569
_WITH_A_YEAR = r"(?:.*[^0-9])?(?:19|20)[0-9]{2}(?:[^0-9].*)?"
_RESPELLINGS = (  # what pandas would not read, or would misread
    (r"^(?:Q([1-4])|([1-4])Q)[ /-]?([0-9]{4})$", r"\3Q\1\2"),
    *((rf"^([0-9]{{4}})[ /-]?Q{quarter}$", rf"\1-{3 * quarter - 2:02}") for quarter in (1, 2, 3, 4)),
    (r"^([0-9]{2})?([A-Z]{3})-?([0-2][0-9])$", r"\1 \2 20\3"),
    (r"^([0-9]{2})?([A-Z]{3})-?([3-9][0-9])$", r"\1 \2 19\3"),
)
_SHORTENINGS = (  # of dates in lower case, as mail, logs and letters have them
    (r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.]?,? +", ""),
    (r"([0-9])(?:st|nd|rd|th)(?: of)?([ ,])", r"\1\2"),
    (r",? at ", " "),
    (r"gmt([+-])", r"\1"),
    (r"gmt$", "utc"),
    (rf"^({_MONTH}) +([0-9]{{1,2}}) ({_TIME}) ([0-9]{{4}})$", r"\1 \2 \4 \3"),
    (rf"^([0-9]{{1,2}})/({_MONTH})/({_YEAR}):", r"\1/\2/\3 "),
    (rf"^([0-9]{{1,2}})/?({_MONTH})/?({_YEAR})", r"\1 \2 \3"),
    (r"^([0-9]{4})([0-9]{2})([0-9]{2})t([0-9]{2})([0-9]{2})([0-9]{2})", r"\1-\2-\3 \4:\5:\6"),
)
_LAST_DAYS = frozenset({"28", "29", "30"})  # as years, these would be 2028, 2029 and 1930
_FEWEST_READ = 0.9  # of a column's different values
_ADVICE = "Write the column's dates as year-month-day, as in 2024-12-31"


def _filled(cells: pd.Series) -> tuple[np.ndarray, pd.Series]:
    text = as_text(cells)
    is_filled = ~is_among(text, GAPS_AMONG_NUMBERS)
    return is_filled, text[is_filled]


def holds_dates(cells: pd.Series) -> bool:
    """Whether a column is meant to hold dates or times of day."""
    if pd.api.types.is_datetime64_any_dtype(cells):
        return True
    if pd.api.types.is_numeric_dtype(cells):
        return False
    text = sample_of(_filled(cells)[1]).str.lower()
    return len(text) > 0 and bool(text.str.fullmatch(_DATE).mean() > 0.8)


def shortened_dates(cells: pd.Series) -> pd.Series | None:
    """Dates in a longer or a packed form, rewritten in a usual one. None says that the column holds no such dates.

    >>> shortened_dates(pd.Series(["Tuesday, March 5th, 2024", "20240305T090000"])).tolist()
    ['march 5, 2024', '2024-03-05 09:00:00']
    """
    if holds_dates(cells) or not holds_dates(_shortened(sample_of(cells))):
        return None
    return _shortened(cells)


def _shortened(cells: pd.Series) -> pd.Series:
    text = as_text(cells).str.lower()
    for pattern, replacement in _SHORTENINGS:
        text = text.str.replace(pattern, replacement, regex=True)
    return text


def has_dotted_dates(cells: pd.Series) -> bool:
    """Whether a column has dates like 01.02.24, which always begin with the day."""
    return bool(as_text(sample_of(cells)).str.match("[0-9]{1,2}[.][0-9]{1,2}[.][0-9]").any())


def lacks_clock(cells: pd.Series) -> bool:
    """Whether none of a column's dates has a time of day."""
    return bool(sample_of(_filled(cells)[1]).str.lower().str.fullmatch(_DAY).all())


def shown_day_first(cells: pd.Series) -> bool | None:
    """Whether a column's dates like 31/12/2024 begin with the day, or None if no date in it tells."""
    if pd.api.types.is_datetime64_any_dtype(cells):
        return None
    text = as_text(cells)
    day_first = text.str.match("(?:1[3-9]|2[0-9]|3[01])[/-][0-9]{1,2}[/-]").sum()
    month_first = text.str.match("[0-9]{1,2}[/-](?:1[3-9]|2[0-9]|3[01])[/-]").sum()
    return bool(day_first > month_first) if day_first or month_first else None


def read_dates(cells: pd.Series, usual_day_first: bool | None = None, zone: str | None = None) -> np.ndarray:
    """A column as float64 days since 1970 in UTC, with NaN for its gaps.

    Args:
        cells: The column.
        usual_day_first: How to read 01/02/2024 where no other date in the column tells.
        zone: The zone of the times that have none, by default UTC. With "", each time is taken as its clock showed it.

    Raises:
        UserError: A cell is not a date, or nothing tells its day from its month.

    Example:
        >>> read_dates(pd.Series(["13/01/1970", "02/01/1970 12:00", "3 Jan 1970", ""])).tolist()
        [12.0, 1.5, 2.0, nan]
    """
    if pd.api.types.is_datetime64_any_dtype(cells):
        if cells.dt.tz is None:
            return _in_zone(_days(pd.to_datetime(cells)), zone)
        return _days(cells if zone == "" else pd.to_datetime(cells, utc=True))
    is_filled, text = _filled(cells)
    if len(text) and text.str.fullmatch(_SERIAL).all():
        return _in_zone(read_numbers(cells) - _SERIAL_OF_1970, zone)
    codes, distinct = pd.factorize(text)
    dates = pd.Series(distinct).str.lower()
    if zone == "":
        dates = dates.str.replace(_ZONED, r"\1", regex=True)
    is_date = dates.str.fullmatch(_DATE).to_numpy(bool)
    day_first = shown_day_first(dates)
    if day_first is None:
        day_first = usual_day_first
    if day_first is None and (doubtful := dates.str.match(_DAY_OR_MONTH_FIRST).to_numpy(bool)).any():
        raise cell_error(text, int(doubtful[codes].argmax()), f"could begin with the day or the month. {_ADVICE}")
    parsed = pd.to_datetime(_in_iso_order(dates, bool(day_first)), format="ISO8601", utc=True, errors="coerce")
    days = _days(parsed)
    if not (is_date := is_date & ~np.isnan(days)).all():
        problem = f"is not a date like the column's others. {_ADVICE}, or leave the cell empty"
        raise cell_error(text, int(is_date[codes].argmin()), problem)
    # The hours 1 to 11 of the afternoon, and 12 of the morning, were read as if they had no suffix.
    is_twelve = dates.str.contains("(?:^|[ t])12:").to_numpy(bool)
    is_early = dates.str.contains("(?:^|[ t])(?:0?[0-9]|1[01]):").to_numpy(bool)
    days = days + 0.5 * (dates.str.contains("[0-9] ?pm").to_numpy(bool) & is_early)
    days = days - 0.5 * (dates.str.contains("[0-9] ?am").to_numpy(bool) & is_twelve)
    if zone:
        days = np.where(dates.str.fullmatch(f".*{_ZONED}").to_numpy(bool), days, _in_zone(days, zone))
    values = np.full(len(cells), np.nan)
    values[is_filled] = days[codes]
    return values


def find_zone(cells: pd.Series) -> str:
    """The name of a column's time zone or its usual offset, or "" if its times have none.

    >>> find_zone(pd.Series(["2024-01-05 09:00-0500"])), find_zone(pd.Series(["2024-01-05 09:00"]))
    ('-05:00', '')
    """
    if name := getattr(getattr(cells.dtype, "tz", None), "key", None):
        return str(name)
    offsets = _offsets(cells)
    if len(offsets) == 0:
        return ""
    hours, minutes = divmod(abs(usual := int(np.quantile(offsets, 0.5, method="lower"))), 60)
    return f"{'-' if usual < 0 else '+'}{hours:02}:{minutes:02}"


def usual_offset(cells: pd.Series) -> float:
    """The days by which a column's clocks are ahead of UTC. It is that of summer, so that midnight keeps its day."""
    offsets = _offsets(cells)
    return float(offsets[offsets <= np.median(offsets) + 60].max() / 1440) if len(offsets) else 0.0


def _offsets(cells: pd.Series) -> np.ndarray:
    """The minutes ahead of UTC, for a sample of the cells that have a zone."""
    text = as_text(sample_of(cells.dropna())).str.lower()
    zones = text.str.extract(f"{_CLOCK} ?({_ZONE})$")[0].dropna().replace(["z", "utc"], "+00").str.replace(":", "")
    return np.array([int(f"{zone[0]}1") * (60 * int(zone[1:3]) + int(zone[3:] or 0)) for zone in zones])


def _in_zone(days: np.ndarray, zone: str | None) -> np.ndarray:
    """Days on the clocks of a zone, as days in UTC. An hour that comes twice is the earlier."""
    if not zone:
        return days
    clocks = pd.Series(pd.to_datetime((days * 86_400).round(), unit="s"))
    moments = clocks.dt.tz_localize(zone, ambiguous=np.ones(len(days), bool), nonexistent="shift_forward")
    return days + _days(moments.dt.tz_convert("UTC")) - _days(clocks)


def require_year_last(cells: pd.Series, first: float, last: float) -> None:
    """Refuse dates like 23-02-17 if, read with the year in front, they all lie between these two days."""
    if pd.api.types.is_datetime64_any_dtype(cells):
        return
    text = _filled(cells)[1]
    text = text[text.str.fullmatch(_THREE_PAIRS)]
    days = _days(pd.to_datetime(text.str[:8].str.replace("[/.]", "-", regex=True), format="%y-%m-%d", errors="coerce"))
    if len(days) and ((days >= first) & (days <= last)).all():
        raise cell_error(text, 0, f"could begin with the year or end with it. {_ADVICE}")


def require_years_at_end(cells: pd.Series) -> None:
    """Refuse training dates like 23-02-17 whose last numbers are the days of a month, and could not well be years."""
    text = _filled(sample_of(cells))[1]
    if text.str.fullmatch(_THREE_PAIRS).all() and set(text.str[6:8]) >= _LAST_DAYS:
        require_year_last(cells, -np.inf, np.inf)


def as_usual_dates(cells: pd.Series) -> pd.Series:
    """Rewrite dates that do not look it: 20241231, seconds since 1970, years, or periods such as 2024Q3.

    >>> as_usual_dates(pd.Series([20241231])).tolist(), as_usual_dates(pd.Series(["2024Q3"])).tolist()
    (['2024-12-31 00:00:00'], ['2024-07-01 00:00:00'])
    """
    if holds_dates(cells):
        return cells
    if (shortened := shortened_dates(cells)) is not None:
        return shortened
    is_filled, text = _filled(cells)
    text = text.str.removesuffix(".0")
    if text.str.fullmatch(_SERIAL).all():
        return cells
    days = np.full(len(cells), np.nan)
    if text.str.fullmatch(f"{_DIGITS_ALONE}|[12][0-9]{{3}}").all():
        digits = text.str.replace("^(....)$", r"\g<1>01", regex=True).str.replace("^(.{6})$", r"\g<1>01", regex=True)
        days[is_filled] = _days(pd.to_datetime(digits.str.ljust(14, "0"), format="%Y%m%d%H%M%S", errors="coerce"))
    elif in_a_day := next((count for digits, count in _SINCE_1970.items() if text.str.fullmatch(digits).all()), 0):
        days[is_filled] = text.astype(float) / in_a_day
    elif (others := read_other_dates(cells)) is not None:
        days = others
    moments = pd.Series(pd.to_datetime((days * 86_400).round(), unit="s").strftime("%Y-%m-%d %H:%M:%S"), cells.index)
    return as_text(cells).mask(~np.isnan(days), moments)


def read_other_dates(cells: pd.Series) -> np.ndarray | None:
    """Dates and periods that a model's inputs take as words, as days since 1970, or None if the column holds none.

    They serve only to put rows in order. A cell that cannot be read is a gap.

    >>> read_other_dates(pd.Series(["Friday, January 02, 1970", "03Jan1970", "1970Q2", "02/1970", "1970-W02"])).tolist()
    [1.0, 2.0, 90.0, 31.0, 4.0]
    """
    is_filled, text = _filled(cells)
    codes, distinct = pd.factorize(text)
    dates = pd.Series(distinct).str.upper()
    for pattern, replacement in _RESPELLINGS:
        dates = dates.str.replace(pattern, replacement, regex=True)
    dates = dates.where(dates.str.fullmatch(_WITH_A_YEAR))
    weeks = pd.to_datetime(dates.str.replace("-", "") + "1", format="%GW%V%u", utc=True, errors="coerce")
    days = _days(pd.to_datetime(dates.where(weeks.isna()), format="mixed", utc=True, errors="coerce").fillna(weeks))
    if np.isfinite(days).sum() <= _FEWEST_READ * len(days):
        return None
    values = np.full(len(cells), np.nan)
    values[is_filled] = days[codes]
    return values


def _days(moments: pd.Series) -> np.ndarray:
    since_1970 = moments.dt.tz_localize(None).to_numpy("datetime64[us]") - np.datetime64("1970-01-01")
    return since_1970 / np.timedelta64(1, "D")


def _in_iso_order(dates: pd.Series, day_first: bool) -> pd.Series:
    """Lower-case dates rewritten as ISO 8601, which pandas reads quickly and without guessing."""
    if dates.str.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[t ][0-9:.+-]+z?)?").all():
        return dates.str.upper()
    rewrites = [(r"([0-9]) ?[ap]m", r"\1"), (" ?utc$", ""), (rf"^({_MONTH}) ([0-9]+),?", r"\2 \1")]
    if dates.str.contains(_MONTH).any():
        for number, month in enumerate(_MONTHS, 1):
            rewrites.append((rf"^([0-9]+)[.]?[ -]{month}[a-z]*[.]?,?[ -]", rf"\1.{number}."))
    rewrites += [
        (r"^([0-9]{1,2})[/-]([0-9]{1,2})[/-]", r"\1.\2." if day_first else r"\2.\1."),
        (r"^([0-9]{1,2}[.][0-9]{1,2})[.]([3-9][0-9])($|[^0-9])", r"\1.19\2\3"),  # 1930 to 2029, as Excel has it
        (r"^([0-9]{1,2}[.][0-9]{1,2})[.]([0-2][0-9])($|[^0-9])", r"\1.20\2\3"),
        (r"^([0-9]{1,2})[.]([0-9]{1,2})[.]([0-9]{4}),?", r"\3-\2-\1"),
        (r"^([0-9]{1,2}:)", r"1970-01-01 \1"),
    ]
    for pattern, replacement in rewrites:
        dates = dates.str.replace(pattern, replacement, regex=True)
    return dates.str.upper()
