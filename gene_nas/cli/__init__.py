"""The `gene-nas` command. Commands import what they need when they run, so that `--help` is instant."""

import gc
import os
import re
import signal
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from gene_nas import __version__
from gene_nas.cli.benchmark import benchmark
from gene_nas.cli.bound import bound
from gene_nas.cli.config_file import with_config
from gene_nas.cli.doctor import doctor
from gene_nas.cli.evaluate import evaluate
from gene_nas.cli.export import export
from gene_nas.cli.predict import predict
from gene_nas.cli.report import report
from gene_nas.cli.score import score
from gene_nas.cli.search import search
from gene_nas.cli.spec_flags import SectionedCommand
from gene_nas.cli.streams import write_any_text
from gene_nas.cli.train import train
from gene_nas.errors import UserError
from search_spaces import ArchitectureError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
for command in (search, score, report, train, predict, export, evaluate, benchmark, bound, doctor):
    app.command(cls=SectionedCommand)(with_config(command))


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"gene-nas {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Neural architecture search by Gene = L_S + 2 U_sgd, a score from a generalisation bound. Lower is better."""


def _with_flags(message: str) -> str:
    """Turn the arguments that the library names, as `probe_size`, into their flags."""
    commands: Any = typer.main.get_command(app)
    flags = {flag for command in commands.commands.values() for each in command.params for flag in each.opts}
    return re.sub(
        r"`(\w+)`", lambda name: flag if (flag := f"--{name[1].replace('_', '-')}") in flags else name[0], message
    )


def main(arguments: Sequence[str] | None = None) -> None:
    write_any_text()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # as Ctrl-C
    gc.set_threshold(20_000)  # at Python's 700, collections take a sixth of the time of importing torch
    # At OpenMP's 300,000, torch's threads spin while the one they wait for has no core, as beside any other program.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    try:
        app(arguments, prog_name="gene-nas")
    except (UserError, ArchitectureError) as error:
        sys.exit(f"Error: {_with_flags(str(error))}")
    except OSError as error:
        cause = error.strerror or error
        sys.exit(f"Error: {cause}: {error.filename}" if error.filename else f"Error: {cause}")
