"""The encoding of what the commands print."""

import io
import sys


def write_any_text() -> None:
    """Let standard output and error take any name. Windows would give a file or a pipe a small code page.

    These get UTF-8, as the CSV files do. A terminal keeps its encoding, and shows an escape for what that lacks.
    """
    for stream in (sys.stdout, sys.stderr):
        if not isinstance(stream, io.TextIOWrapper):  # as in a notebook
            continue
        if stream.isatty():
            stream.reconfigure(errors="backslashreplace")
        else:
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
