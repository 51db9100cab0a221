"""`gene-nas train`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from gene_nas.cli.options import INTERRUPTED, DataDir, Device, Json, expanded
from gene_nas.executors.placement import Placement


def train(
    run_or_cell: Annotated[
        str, Argument(metavar="RUN_OR_CELL", help="A run folder, for its winner; or a cell's string, index or name.")
    ],
    space: Annotated[
        str | None, Option("--space", metavar="SPACE", help="As in search. [default: the run's, else nb201]")
    ] = None,
    dataset: Annotated[
        str | None, Option(metavar="NAME|PATH", help="As in search. [default: the run's, else digits]")
    ] = None,
    data_dir: DataDir = None,
    epochs: Annotated[
        int | None, Option(help="The benchmark's short schedule has 12. [default: 200, or 90 in nats-size]")
    ] = None,
    holdout: Annotated[
        float | None,
        Option(
            metavar="SHARE",
            help="Test on this share of the images, and train on the rest. [default: 0.2 if there is no test set]",
        ),
    ] = None,
    batch_size: Annotated[int | None, Option(help="[default: 256, or less for few images]")] = None,
    lr: Annotated[float | None, Option(help="The first learning rate. [default: 0.1 x batch size / 256]")] = None,
    resolution: Annotated[int | None, Option(help="The side of the images that the network sees.")] = None,
    flip: Annotated[bool | None, Option(help="Whether images may be mirrored. [default: the run's, else yes]")] = None,
    seed: Annotated[int, Option(help="Seeds the weights and the batches.")] = 0,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", callback=expanded, help="[default: trained/CELL-DATASET-epochsE-seedS]"),
    ] = None,
    device: Device = "auto",
    threads: Annotated[int | None, Option(help="Another count rounds differently. [default: all cores]")] = None,
    json: Json = False,
) -> None:
    """Train a run's winner or one cell in full, test it, and save the model.

    The same command resumes an unfinished training.
    """
    Placement(device=device, threads=1 if threads is None else threads)  # a mistake shows before anything is loaded

    import torch

    from gene_nas.api.train import train_winner
    from gene_nas.api.training_folder import TrainingFolder
    from gene_nas.api.winner import choose, prepare
    from gene_nas.cli import display, images, train_output

    with redirect_stdout(sys.stderr):  # the user's code may print
        choice = choose(run_or_cell, space, dataset)
        train_output.print_choice(choice)
        winner = prepare(
            choice,
            data_dir,
            holdout,
            seed,
            epochs=epochs,
            batch_size=batch_size,
            lr=lr,
            resolution=resolution,
            flip=flip,
        )
        folder = TrainingFolder(out or winner.default_folder())
        images.announce(winner.split.train, winner.problem.dataset_name, data_dir)
        train_output.print_plan(winner, folder)
        try:
            record = train_winner(winner, folder, device, threads or torch.get_num_threads(), train_output.watch)
        except KeyboardInterrupt:
            print(f"Interrupted. The same command resumes from the last checkpoint in {folder.path}.")
            raise Exit(INTERRUPTED) from None
    if json:
        display.print_json({"out": str(folder.path), **record["result"], "settings": record["settings"]})
    else:
        train_output.print_result(record["result"], winner, folder)
