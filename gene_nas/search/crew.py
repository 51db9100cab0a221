"""The workers of a run. They start when the first job comes, and the run's record notes them."""

import platform
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from typing import Any, NamedTuple

from gene_nas import __version__
from gene_nas.executors.protocol import Executor, Station
from gene_nas.recipe import Recipe
from gene_nas.storage.run_folder import Record, RunFolder


class Crew(NamedTuple):
    executor: Executor
    recipe: Recipe  # with the precision settled


def enlist(executor: Executor, folder: RunFolder, record: Record) -> Crew:
    precision = settle_precision(record.precision, executor.stations)
    folder.write_record(replace(record, precision=precision, launches=[*record.launches, _describe(executor.stations)]))
    return Crew(executor, replace(record.settings.recipe, precision=precision))


def settle_precision(precision: str, stations: Sequence[Station]) -> str:
    """One precision for the whole run, so that a score does not depend on its worker."""
    if precision != "auto":
        return precision
    return "bfloat16" if all(station.hardware.native_bfloat16 for station in stations) else "float32"


def _describe(stations: Sequence[Station]) -> dict[str, Any]:
    versions = {"gene-nas": __version__, "python": platform.python_version()}
    for library in ("torch", "numpy", "scikit-learn", "ray"):
        with suppress(PackageNotFoundError):
            versions[library] = version(library)
    return {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "system": f"{platform.system()} {platform.machine()}",
        "versions": versions,
        "workers": [station._asdict() | {"hardware": station.hardware._asdict()} for station in stations],
    }
