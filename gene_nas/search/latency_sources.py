"""The user's sources of latencies: a table, or a function that times an ONNX file on a device."""

import math
import re
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import torch

from gene_nas.errors import UserError
from gene_nas.metrics.metric import Candidate
from gene_nas.models.latency import shipped_file
from gene_nas.search.cell_list import numbering_of
from gene_nas.search.cell_table import RowCells, find_table, located, read_lines, require_single
from gene_nas.tasks.seeding import seeded
from gene_nas.tasks.tables.cells import GAPS
from gene_nas.tasks.tables.numbers import shown_decimal_mark
from gene_nas.trial import Trial
from search_spaces import Space

LatencyFunction = Callable[[str, Trial], float]
LatencySource = Mapping[str, float] | LatencyFunction

_COLUMN = "latency_ms"
_COMMA_EITHER_WAY = re.compile(r"[1-9]\d{0,2},\d{3}")


def read_latencies(path: Path, space: Space) -> dict[str, float]:
    """Return a table's milliseconds by each candidate's string. Of several rows for one, the slowest counts."""
    if not path.is_file():
        raise UserError(f"the table of latencies {path} is not a file: give `latency` FILE.csv or FILE.py:NAME")
    table = find_table(path, read_lines(path))
    if table is None or _COLUMN not in table.header:
        raise UserError(f"{path} needs a header with the column {_COLUMN}, and with index or arch")
    require_single(path, table.header, _COLUMN)
    numbering = numbering_of(space)
    cells = RowCells(numbering)
    column = table.header.index(_COLUMN)
    texts = [values[column] for values in table.rows.values() if len(values) > column]
    mark = shown_decimal_mark(pd.DataFrame({_COLUMN: texts}, dtype=str))
    latencies: dict[str, float] = {}
    for line, values in table.rows.items():
        with located(f"{path}, line {line}"):
            row = table.named(values)
            text = row.get(_COLUMN, "")
            if text.lower() not in GAPS:
                arch = numbering.arch(cells.index(row))
                number = _plain_number(text.removesuffix("ms").strip(), mark)
                latencies[arch] = max(_milliseconds(number), latencies.get(arch, 0))
    if not latencies:
        raise UserError(f"{path} has no row with a {_COLUMN}")
    return latencies


def _plain_number(text: str, mark: str | None) -> str:
    """Return a number with a decimal point and no thousands separator, given its column's decimal mark if it shows one.

    >>> _plain_number("1,500", "."), _plain_number("1,500", ","), _plain_number("1.207,5", ",")
    ('1500', '1.500', '1207.5')
    """
    if mark is None and _COMMA_EITHER_WAY.fullmatch(text):
        raise UserError(f"the latency {text!r} could have three decimals or be thousands: write it with no comma")
    separator = {".": ",", ",": r"\."}.get(mark or "", " ")
    return re.sub(rf"(?<=\d)(?:{separator}|['\s])(?=\d{{3}}(?!\d))", "", text).replace(",", ".")


def time_on_device(function: LatencyFunction, candidate: Candidate, trial: Trial, minutes: float) -> float:
    """Export a candidate, and return what the user's function says of the file. Raises `UserError` if that fails.

    The function runs in a thread of this process, so it may hold a connection. One that hangs is left behind.
    """
    try:
        with seeded(candidate.seed), torch.enable_grad():
            content = shipped_file(candidate).content
    except Exception as error:  # the user's model can raise anything
        raise UserError(f"it has no ONNX file: {error}") from error
    answer: Future[Any] = Future()

    def ask(path: Path) -> None:
        try:
            answer.set_result(function(str(path), trial))
        except BaseException as error:  # as by sys.exit
            answer.set_exception(error)

    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes(content)
        thread = threading.Thread(target=ask, args=(path,), daemon=True)
        thread.start()
        thread.join(60 * minutes)
    if not answer.done():
        raise UserError(f"the function ran past the `timeout` of {minutes:g} minutes")
    if failure := answer.exception():
        raise UserError(f"the function raised {type(failure).__name__}: {failure}")
    return _milliseconds(answer.result())


def _milliseconds(value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, RuntimeError):
        number = math.nan
    if not 0 < number < math.inf:
        raise UserError(f"the latency {value!r} is not a positive number of milliseconds")
    return number
