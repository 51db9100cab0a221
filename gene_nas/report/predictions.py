"""From a trained model and new samples to a CSV file of predictions."""

import csv
import io
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from gene_nas.api.load import load_unchanged
from gene_nas.api.new_arrays import split_name
from gene_nas.api.new_samples import is_path, listed_inputs, open_samples
from gene_nas.api.output_file import output_path, write_output
from gene_nas.api.predict import Predictions, predict_samples
from gene_nas.api.spaces import PathLike, SpaceLike
from gene_nas.api.train import TrainingResult
from gene_nas.devices import resolve_device
from gene_nas.errors import UserError
from gene_nas.executors.placement import Placement
from gene_nas.report.spreadsheet import as_text
from gene_nas.tasks.tables.reading import has_columns

_ROWS_AT_A_TIME = 10_000


def predict(
    trained: TrainingResult | PathLike,
    inputs: Any,
    *,
    space: SpaceLike | None = None,
    out: PathLike | None = None,
    device: str = "auto",
    on_progress: Callable[[float], None] | None = None,
) -> Predictions:
    """Predict a label or a number for each new sample. The training data is not needed.

    Args:
        trained: What `train_model` returned, its folder, or the `model.safetensors` in it.
        inputs: A path or a list of paths: image files, folders of images, tables, or .npy and .npz files. Or the
            samples themselves: a data frame, an array, a tensor, or a tuple or dict of arrays if the model takes
            several.
        space: For a model of your own that is given by its path, the space that holds it, as for `load_model`.
        out: A CSV file to write. It is replaced whole or not at all.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        on_progress: Called after each batch, with the share of the samples that is done.

    Returns:
        The labels or numbers in the order of the inputs, with the probabilities of the classes.

    Raises:
        ValueError: If an input does not fit the model, the model's code has changed, or `out` would destroy data.

    >>> import tempfile, torch
    >>> from gene_nas import train_model
    >>> x = torch.linspace(-1, 1, 200)[:, None]
    >>> models = {"linear": lambda classes: torch.nn.Linear(1, classes)}
    >>> with tempfile.TemporaryDirectory() as out:
    ...     trained = train_model("linear", models, (x, x[:, 0] > 0), epochs=20, out=out)
    ...     predict(trained, torch.tensor([[0.9], [-0.9]])).predictions
    ['1', '0']
    """
    Placement(device=device)  # which checks the name
    given, place = listed_inputs(inputs), resolve_device(device)
    file = None if out is None else output_path(out, ".csv", [split_name(each)[0] for each in given if is_path(each)])
    model, saved = load_unchanged(trained, space)
    if file and file.is_file() and saved.interface.table and has_columns(file, saved.interface.table.columns):
        raise UserError(f"{file} is a table of your data, and would be overwritten: give another `out`")
    result = predict_samples(
        model, [open_samples(each, saved) for each in given], place, on_progress or (lambda _: None)
    )
    if file:
        write_output(file, predictions_csv(result))
    return result


def predictions_csv(result: Predictions) -> bytes:
    """Return the predictions as a CSV file in UTF-8, in which a spreadsheet finds no formula."""
    frame, content = result.to_frame(), io.BytesIO()

    def write(line: str) -> None:
        """End a line with a line feed alone. If the writer were told to, it would not quote a carriage return."""
        content.write(f"{line[:-2]}\n".encode(errors="backslashreplace"))  # a file's name can be any bytes

    writer = csv.writer(SimpleNamespace(write=write))
    writer.writerow(map(as_text, frame.columns))
    for start in range(0, len(frame), _ROWS_AT_A_TIME):
        columns = (cells.to_numpy() for _, cells in frame.iloc[start : start + _ROWS_AT_A_TIME].items())
        writer.writerows(
            zip(*(map(as_text, each) if each.dtype == object else each.astype(str) for each in columns), strict=True)
        )
    return content.getvalue()
