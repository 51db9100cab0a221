"""The file of accuracies that a space's benchmark publishes: fetching it, and turning it into a CSV file."""

import hashlib
import sys
from pathlib import Path

from gene_nas.errors import UserError
from gene_nas.storage.files import write_whole
from gene_nas.tasks.download import cache_dir, fetch
from search_spaces import PublicTable, SearchSpace

_ROUNDING = 0.02


def fetch_public(space: SearchSpace, dataset: str) -> Path:
    """Return the published file of a space and a data set, from the cache if it is there.

    Raises `UserError` if there is none, or if it cannot be downloaded.
    """
    advice = "Give `truth` a CSV file"
    if hasattr(space, "nats_bench"):
        advice = "Give `truth` a NATS-Bench folder or a CSV file"
    table = _table(space, dataset)
    if table is None:
        raise UserError(f"there is no public table for {dataset} in the space {space_name(space)}. {advice}")
    name = f"{dataset}-accuracies.csv"
    if table.read:
        name = f"{table.sha256[:12]}-{Path(table.url).name}"
    return fetch([table.url], f"sha256:{table.sha256}", name, advice)


def public_csv(published: Path, space: SearchSpace, dataset: str) -> Path:
    """Return a published file as a CSV file. One of another kind is converted once, into the cache.

    Raises `UserError` if it is not what the space describes.
    """
    table = _table(space, dataset)
    if table is None or table.read is None:
        return published
    converted = cache_dir() / f"{dataset}-accuracies-{table.sha256[:12]}.csv"
    if converted.is_file():
        return converted
    print(f"Matching its rows with the {len(space):,} architectures of {space_name(space)}, once", file=sys.stderr)
    try:
        accuracies = [float(each) for each in table.read(published.read_bytes())]
        _require_the_benchmark_s(accuracies, space, dataset)
    except Exception as error:  # a file of another layout can raise nearly anything
        raise UserError(
            f"{published} cannot be read as the accuracies of {space_name(space)}: {error!r}. Give `truth` a CSV file"
        ) from error
    rows = "".join(f"{index},{accuracy:.6f}\n" for index, accuracy in enumerate(accuracies))
    converted.parent.mkdir(parents=True, exist_ok=True)
    write_whole(converted, f"index,accuracy\n{rows}".encode())
    return converted


def is_public(path: Path, space: SearchSpace, dataset: str) -> bool:
    """Return whether a file is the space's public table for that data set, byte for byte."""
    table = _table(space, dataset)
    return table is not None and hashlib.sha256(path.read_bytes()).hexdigest() == table.sha256


def space_name(space: SearchSpace) -> str:
    """Return what a message calls a space. The user's own need not have a name."""
    return getattr(space, "name", type(space).__name__)


def _table(space: SearchSpace, dataset: str) -> PublicTable | None:
    return getattr(space, "public_tables", {}).get(dataset)


def _require_the_benchmark_s(accuracies: list[float], space: SearchSpace, dataset: str) -> None:
    if len(accuracies) != len(space):
        raise ValueError(f"it has {len(accuracies):,} rows, not {len(space):,}")
    best = getattr(space, "best_accuracies", {}).get(dataset)
    if best is not None and not abs(max(accuracies) - best) <= _ROUNDING:
        raise ValueError(f"its best is {max(accuracies):g}, not {best:g}")
