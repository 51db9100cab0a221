"""`gene-nas train`."""

import sys
from contextlib import redirect_stdout
from typing import Annotated, Any

from typer import Argument, Exit

import gene_nas
from gene_nas.cli import options
from gene_nas.cli.spec_flags import with_flags
from gene_nas.spec.training import TRAIN_OPTIONS


@with_flags(TRAIN_OPTIONS.values(), main=("out", "epochs"))
def train(
    run_or_cell: Annotated[
        str, Argument(metavar="RUN_OR_CELL", help="A run folder, for its winner; or a candidate, as for score.")
    ],
    dry_run: options.DryRun = False,
    json: options.Json = False,
    **flags: Any,
) -> None:
    """Train a run's winner or one candidate in full, test it, and save the model.

    The same command resumes an unfinished training.
    """
    from gene_nas.cli import display, train_output

    options.require_one_format(dry_run, json)
    with redirect_stdout(sys.stderr):  # the user's code may print
        plan = gene_nas.plan_training(run_or_cell.strip(), **flags)
        toml = plan.to_toml() if dry_run else None
    if toml:
        print(toml, end="")
        return
    with redirect_stdout(sys.stderr):
        train_output.print_plan(plan, flags["data_dir"])
        try:
            trained = plan.run_watched(train_output.watch)
        except KeyboardInterrupt:
            print(f"Interrupted. The same command resumes from the last checkpoint in {plan.out}.")
            raise Exit(options.INTERRUPTED) from None
    if json:
        display.print_json({"out": str(trained.path), **trained.result, "settings": trained.settings})
    else:
        train_output.print_result(trained.result, plan)
