"""`gene-nas export`."""

import math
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
    """Write a trained model as one ONNX file with its preparation, checked in ONNX Runtime."""
    from gene_nas import export_model
    from gene_nas.cli import display

    with redirect_stdout(sys.stderr):  # the user's code may print
        exported = export_model(folder, out, space=space)
    metadata, size = exported.metadata, exported.path.stat().st_size
    if json:
        display.print_json({"out": str(exported.path), "bytes": size, **metadata})
        return
    display.say(f"Wrote {exported.path} ({_size_text(size)}). In ONNX Runtime it gives the model's outputs.")
    if exported.tokenizer:
        display.say(f"Its tokenizer is {exported.tokenizer}")
    for described in metadata["input"].split("; "):
        display.say("Input {!r}: {}".format(*described.split(": ", 1)))
    for step in metadata.get("preparation", ()):
        display.say(f"- {step}")
    display.say(f"Output: {metadata['output']}")
    if "class_number" in metadata:
        display.say(f"Output 'class_number': {metadata['class_number']}")
    for key, title in _LISTS.items():
        if metadata.get(key):
            display.say(textwrap.shorten(f"{title}, in order: {', '.join(metadata[key])}", 200, placeholder=" ..."))
    display.say(f"The file's metadata has all of this, under {', '.join(metadata)}")
    if metadata.get("category_columns"):
        display.say(
            "The file holds your data's categories and the words of its texts, which anyone who has it can read."
        )
    print(f"\nNext, in Python: onnxruntime.InferenceSession({str(exported.path)!r})")


def _size_text(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{math.ceil(size / 1e3)} kB"
