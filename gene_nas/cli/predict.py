"""`gene-nas predict`."""

import shlex
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gene_nas.cli import options

_SECONDS_BEFORE_PROGRESS = 10

Trained = Annotated[Path, Argument(metavar="FOLDER", help="The folder that train wrote, or its model.safetensors.")]
OwnSpace = Annotated[
    str | None,
    Option(
        "--space", metavar="FILE.py:NAME", help="For a model of your own, the space or the backbone that it came from."
    ),
]


def predict(
    folder: Trained,
    inputs: Annotated[
        list[str],
        Argument(metavar="INPUT...", help="Image files, folders of images, tables, texts, or .npy and .npz files."),
    ],
    out: Annotated[
        Path | None, Option(metavar="FILE.csv", help="The file to write. [default: standard output]")
    ] = None,
    space: OwnSpace = None,
    device: options.Device = "auto",
    json: options.Json = False,
) -> None:
    """Predict with a trained model, and write a CSV with a row for each image or each row of a table."""
    import gene_nas
    from gene_nas.cli import display
    from gene_nas.cli.pace import WithoutLongestWaits
    from gene_nas.cli.progress import progress_bar

    pace = WithoutLongestWaits(1)
    with redirect_stdout(sys.stderr), progress_bar(1, seconds=10, pace=pace) as bar:  # the user's code may print
        started = time.monotonic()

        def show(share: float) -> None:
            if time.monotonic() - started > _SECONDS_BEFORE_PROGRESS and share < 1:
                bar.update(share, lambda left: f"Predicting: {int(100 * share)}%{left}")

        result = gene_nas.predict(folder, inputs, space=space, out=out, device=device, on_progress=show)
    for notice in result.notices:
        print(display.wrapped(notice), file=sys.stderr)
    if json:
        display.print_json(result.to_dict() | {"out": out and str(out)})
        return
    if out:
        print(display.wrapped(f"Wrote {display.counted(len(result), 'prediction')} to {out}"), file=sys.stderr)
    else:
        sys.stdout.buffer.write(result.to_csv())
        sys.stdout.flush()
    export = ["gene-nas", "export", str(folder), "--out", "model.onnx", *(["--space", space] if space else [])]
    print(f"To predict without this package, export the model.\nNext: {shlex.join(export)}", file=sys.stderr)
