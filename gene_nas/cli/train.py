"""`gene-nas train`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from gene_nas.cli import options


def train(
    run_or_cell: Annotated[
        str, Argument(metavar="RUN_OR_CELL", help="A run folder, for its winner; or a candidate, as for score.")
    ],
    space: Annotated[
        str | None, Option("--space", metavar="SPACE", help="As in search. [default: the run's, else nb201]")
    ] = None,
    dataset: Annotated[
        str | None, Option(metavar="DATA", help="As in search. [default: the run's, else digits]")
    ] = None,
    target: options.Target = None,
    data_dir: options.DataDir = None,
    metric: options.QualityMetric = None,
    epochs: Annotated[
        int | None, Option(help="The length. [default: the benchmark's own, or fitted to your data]")
    ] = None,
    holdout: Annotated[
        float | None,
        Option(metavar="SHARE", help="Keep this share out of the training, to test on. [default: the run's, else 0.2]"),
    ] = None,
    batch_size: Annotated[int | None, Option(help="Samples per step. [default: fitted to the data]")] = None,
    lr: Annotated[
        float | None, Option(help="The peak learning rate. [default: the model's own, or by the batch]")
    ] = None,
    resolution: Annotated[int | None, Option(help="The side of the images that the network sees.")] = None,
    channels: Annotated[int | None, Option(help="The width of a cell network's first stage. [default: 16]")] = None,
    cells_per_stage: Annotated[int | None, Option(help="Its depth. [default: 5]")] = None,
    flip: Annotated[
        bool | None, Option(help="Whether images may be mirrored. [default: the run's, else if that keeps the class]")
    ] = None,
    class_weights: Annotated[
        bool | None, Option(help="Weigh the classes in the loss, so that each counts alike. [default: the run's]")
    ] = None,
    seed: Annotated[int | None, Option(help="Seeds the weights and the batches. [default: 0]")] = None,
    out: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            callback=options.expanded,
            help="The folder of the model. [default: trained/CELL-DATASET-epochsE-seedS]",
        ),
    ] = None,
    device: options.Device = "auto",
    threads: Annotated[
        int | None, Option(help="CPU threads. Another count rounds differently. [default: all cores]")
    ] = None,
    json: options.Json = False,
) -> None:
    """Train a run's winner or one candidate in full, test it, and save the model.

    The same command resumes an unfinished training.
    """
    flags = dict(locals())

    from gene_nas.cli import display, train_output
    from gene_nas.planning.training import plan_training
    from gene_nas.search.winner import run_training

    with redirect_stdout(sys.stderr):  # the user's code may print
        plan = plan_training(run_or_cell.strip(), flags)
        train_output.print_plan(plan, data_dir)
        try:
            trained = run_training(plan, train_output.watch)
        except KeyboardInterrupt:
            print(f"Interrupted. The same command resumes from the last checkpoint in {plan.folder.path}.")
            raise Exit(options.INTERRUPTED) from None
    if json:
        display.print_json({"out": str(trained.path), **trained.result, "settings": trained.settings})
    else:
        train_output.print_result(trained.result, plan)
