"""`gene-nas doctor`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Option

from gene_nas.cli import options
from gene_nas.errors import UserError

if TYPE_CHECKING:
    from gene_nas import Diagnosis


def doctor(
    device: Annotated[
        str | None, Option(metavar="cpu|cuda:N|mps", help="The one device to check. [default: all that are visible]")
    ] = None,
    json: options.Json = False,
) -> None:
    """Print what a bug report needs, and check that each device gives the right answers."""
    from gene_nas import diagnose
    from gene_nas.cli import display

    diagnosis = diagnose(device and device.lower(), callback=None if json else _print_latest)
    if json:
        display.print_json(asdict(diagnosis) | {"passed": diagnosis.passed})
    if failed := [f"{check.name} on {check.device}" for check in diagnosis.checks if not check.passed]:
        raise UserError(f"these checks failed: {', '.join(failed)}")
    if not json:
        print(
            "\nAll checks passed. A first search needs no data of yours, and downloads nothing.\nNext: gene-nas search"
        )


def _print_latest(diagnosis: "Diagnosis") -> None:
    """Print each line at once, since a faulty driver may end the process."""
    from gene_nas.cli.display import say

    if diagnosis.checks:
        check = diagnosis.checks[-1]
        say(f"{check.device:<7} {check.name:<17} {'ok' if check.passed else 'FAILED':<7} {check.detail}")
    else:
        say(*(f"{name}: {value}" for name, value in diagnosis.facts.items()), "")
