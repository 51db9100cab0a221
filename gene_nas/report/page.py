"""The page. The templates escape every value, and its policy lets a browser fetch nothing and run one script."""

import base64
import hashlib
import shlex
from collections.abc import Sequence
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from gene_nas import __version__
from gene_nas.report import charts, evidence, overview, tables
from gene_nas.report.training import TrainingView
from gene_nas.report.view import RunView
from gene_nas.report.wording import QUALITY_OF, WHAT_GENE_IS, choice_text, heading, label, number
from gene_nas.search.result import FATES

_PACKAGE = "gene_nas.report"


def render(runs: Sequence[RunView], trainings: Sequence[TrainingView], starting: Sequence[Path]) -> str:
    """Return the page on these searches and trainings. `starting` are the folders that have no record yet."""
    templates = Environment(
        loader=PackageLoader(_PACKAGE), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters.update(
        number=number, label=label, heading=heading, choice=choice_text, duration=_duration, argument=_argument
    )
    templates.globals.update(
        charts=charts,
        evidence=evidence,
        overview=overview,
        tables=tables,
        FATES=FATES,
        QUALITY_OF=QUALITY_OF,
        WHAT_GENE_IS=WHAT_GENE_IS,
        asdict=asdict,
        zip=zip,
    )
    script = (files(_PACKAGE) / "templates/tables.js").read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = templates.get_template("page.html")
    return page.render(
        runs=runs, trainings=trainings, starting=starting, script=script, digest=digest, version=__version__
    )


def _duration(seconds: float) -> str:
    """Return a time in the unit that suits it.

    >>> [_duration(seconds) for seconds in (2.04, 1273, 9000)]
    ['2.0 s', '21.2 min', '2.5 h']
    """
    size, unit = (3600, "h") if seconds >= 7200 else (60, "min") if seconds >= 120 else (1, "s")
    return f"{seconds / size:,.1f} {unit}"


def _argument(path: Path) -> str:
    """Return a path as it must be typed in a shell."""
    return shlex.quote(f"./{path}" if str(path).startswith("-") else str(path))
