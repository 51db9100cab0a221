"""The flags that several commands share, beside those that they take from the spec."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from gene_nas.errors import UserError
from gene_nas.spec import Recipe, data, strategy
from gene_nas.spec.flags import options_of

INTERRUPTED = 130  # the exit status
RECIPE = tuple(options_of(Recipe).values())


def lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def dataset_name(value: str | None) -> str | None:
    return value and data.dataset_name(value)


def score_name(value: str | None) -> str | None:
    return value and strategy.score_name(value)


def expanded(path: Path | None) -> Path | None:
    return path and path.expanduser()


def require_one_format(dry_run: bool, json: bool) -> None:
    if dry_run and json:
        raise UserError("`dry_run` prints TOML, and has no result for `json` to print: leave one out")


DataDir = Annotated[
    Path | None,
    Option(
        metavar="DIR", callback=expanded, help="Where CIFAR's Python or binary files are. Else they are downloaded."
    ),
]
Device = Annotated[str, Option(metavar="auto|cpu|cuda|cuda:N|mps", callback=lower, help="auto takes CUDA GPUs if any.")]
Truth = Annotated[
    Path | None,
    Option(metavar="PATH", callback=expanded, help="A NATS-Bench folder or a CSV. [default: fetch the public table]"),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object on standard output.")]
DryRun = Annotated[
    bool,
    Option("--dry-run", help="Write nothing, and print every value with its origin, as TOML that --config reads."),
]
