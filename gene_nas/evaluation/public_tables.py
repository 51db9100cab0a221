"""Fetching the accuracies that a space's benchmark publishes, as a CSV file in the user's cache."""

import hashlib
import sys
from pathlib import Path

from gene_nas.errors import UserError
from gene_nas.storage.files import write_whole
from gene_nas.tasks.download import cache_dir, fetch
from search_spaces import PublicTable, SearchSpace

_ROUNDING = 0.02


def fetch_public(space: SearchSpace, dataset: str) -> Path:
    """Return the public table of a space and a data set. A file of another kind is converted once.

    Raises `UserError` if there is none, or if it cannot be downloaded or is not what the space describes.
    """
    name, table = getattr(space, "name", type(space).__name__), _table(space, dataset)
    advice = f"Give `truth` {'a NATS-Bench folder or ' if hasattr(space, 'nats_bench') else ''}a CSV file"
    if table is None:
        raise UserError(f"there is no public table for {dataset} in the space {name}. {advice}")
    checksum = f"sha256:{table.sha256}"
    if table.read is None:
        return fetch([table.url], checksum, f"{dataset}-accuracies.csv", advice)
    converted = cache_dir() / f"{dataset}-accuracies-{table.sha256[:12]}.csv"
    if not converted.is_file():
        original = fetch([table.url], checksum, f"{table.sha256[:12]}-{Path(table.url).name}", advice)
        print(f"Matching its rows with the {len(space):,} architectures of {name}, once", file=sys.stderr)
        try:
            accuracies = [float(each) for each in table.read(original.read_bytes())]
            _require_the_benchmark_s(accuracies, space, dataset)
        except Exception as error:  # a file of another layout can raise nearly anything
            raise UserError(f"{original} cannot be read as the accuracies of {name}: {error!r}. {advice}") from error
        rows = "".join(f"{index},{accuracy:.6f}\n" for index, accuracy in enumerate(accuracies))
        write_whole(converted, f"index,accuracy\n{rows}".encode())
    return converted


def is_public(path: Path, space: SearchSpace, dataset: str) -> bool:
    """Return whether a file is the space's public table for that data set, byte for byte."""
    table = _table(space, dataset)
    return table is not None and hashlib.sha256(path.read_bytes()).hexdigest() == table.sha256


def _table(space: SearchSpace, dataset: str) -> PublicTable | None:
    return getattr(space, "public_tables", {}).get(dataset)


def _require_the_benchmark_s(accuracies: list[float], space: SearchSpace, dataset: str) -> None:
    if len(accuracies) != len(space):
        raise ValueError(f"it has {len(accuracies):,} rows, not {len(space):,}")
    best = getattr(space, "best_accuracies", {}).get(dataset)
    if best is not None and not abs(max(accuracies) - best) <= _ROUNDING:
        raise ValueError(f"its best is {max(accuracies):g}, not {best:g}")
