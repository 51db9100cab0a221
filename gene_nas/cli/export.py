"""`gene-nas export`."""

import sys
import textwrap
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Option

from gene_nas.cli import options
from gene_nas.cli.predict import OwnSpace, Trained

_LISTS = {"number_columns": "Columns of numbers", "category_columns": "Columns of categories", "class_names": "Classes"}


def export(
    folder: Trained,
    out: Annotated[Path, Option(metavar="FILE.onnx", help="The file to write.")] = Path("model.onnx"),
    space: OwnSpace = None,
    json: options.Json = False,
) -> None:
    """Write a trained model as one ONNX file for any batch size, checked in ONNX Runtime."""
    from gene_nas.api.export import export_model
    from gene_nas.cli import display

    with redirect_stdout(sys.stderr):  # the user's code may print
        exported = export_model(folder, out, space=space)
    metadata, size = exported.metadata, exported.path.stat().st_size
    if json:
        display.print_json({"out": str(exported.path), "bytes": size, **metadata})
        return
    print(f"Wrote {exported.path} ({size:,} bytes). In ONNX Runtime it gives the model's outputs.")
    for described in metadata["input"].split("; "):
        print("Input {!r}: {}".format(*described.split(": ", 1)))
    print(f"Output: {metadata['output']}")
    for key, title in _LISTS.items():
        if metadata.get(key):
            print(textwrap.shorten(f"{title}, in order: {', '.join(metadata[key])}", 200, placeholder=" ..."))
    print(f"The file's metadata has all of this, under {', '.join(metadata)}")
