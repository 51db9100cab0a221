"""Keeping a user's text from being run as a formula when a spreadsheet opens a CSV file."""

import re
from typing import Any

# Where a spreadsheet may begin a cell, under whichever separator it assumes, and would find a formula.
_FORMULA = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=[ \t\r\n"]{0,100}[=+\-@])""")
_GUARD = re.compile(r"""(?:^|(?<=[;\t\r\n]))'(?=[ \t\r\n"]*[=+\-@])""")
_PLAIN_NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")


def as_text(value: Any) -> Any:
    """Return a value for a CSV cell, with an apostrophe before any text that a spreadsheet would take for a formula.

    Plain numbers, as text or not, are left alone, and so is whatever is not a string.

    >>> [as_text(value) for value in ("=1+1", "a;@b", "-1", -1, "-2.5e-3", "-1+1", "cat", None)]
    ["'=1+1", "a;'@b", '-1', -1, '-2.5e-3', "'-1+1", 'cat', None]
    """
    if not isinstance(value, str) or _PLAIN_NUMBER.fullmatch(value):
        return value
    return _FORMULA.sub("'", value)


def from_text(text: str) -> str:
    """Return a CSV cell's text without the apostrophes that `as_text` adds.

    >>> from_text(as_text("a;@b"))
    'a;@b'
    """
    return _GUARD.sub("", text)
