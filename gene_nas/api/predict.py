"""Running a trained model on new samples, a few at a time, and writing its predictions."""

import csv
import io
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gene_nas.api.load import load_unchanged
from gene_nas.api.train import TrainingResult
from gene_nas.devices import reproducible, resolve_device
from gene_nas.errors import UserError
from gene_nas.executors.placement import Placement
from gene_nas.gradients.samples import apply, call, count
from gene_nas.metrics.validation import probabilities
from gene_nas.models.new_arrays import split_name
from gene_nas.models.new_samples import NewSamples, is_path, listed_inputs, open_samples
from gene_nas.models.predictor import Predictor
from gene_nas.planning.spaces import PathLike, SpaceLike
from gene_nas.storage.output_file import output_path, write_output
from gene_nas.storage.spreadsheet import as_text
from gene_nas.tasks.tables.reading import has_columns

_MOST_SAMPLES, _MOST_VALUES = 256, 2**18  # of a batch
_ROWS_AT_A_TIME = 10_000  # of the CSV file


@dataclass(frozen=True, eq=False)
class Predictions:
    """What a model predicts for some samples, in the order in which they were given.

    Attributes:
        predictions: Each sample's label as it was typed, or its number in the target's own units. A model that gives
            several numbers has a list for each sample.
        probabilities: An array with a row for each sample and a column for each of `class_names`; None for numbers.
        class_names: The labels that the model knows; None for numbers.
        samples: A data frame that says which sample each is: its `file`, its `line` in a text file or its `row` from
            1, and a table's identifiers.
        notices: Sentences on what was not as in training, such as unknown categories.
    """

    predictions: list[Any]
    probabilities: np.ndarray | None
    class_names: list[str] | None
    samples: pd.DataFrame
    notices: list[str]

    def __len__(self) -> int:
        return len(self.predictions)

    def to_dataframe(self) -> pd.DataFrame:
        """Return the columns of `samples`, then `prediction`, then `probability_CLASS` for each class."""
        if isinstance(self.predictions[0], list):
            return self.samples.join(pd.DataFrame(self.predictions).add_prefix("prediction_"))
        frame = self.samples.assign(prediction=self.predictions)
        if self.probabilities is None:
            return frame
        return frame.join(pd.DataFrame(self.probabilities, columns=self.class_names).add_prefix("probability_"))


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
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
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
    result = _predict_samples(
        model, [open_samples(each, saved) for each in given], place, on_progress or (lambda _: None)
    )
    if file:
        write_output(file, predictions_csv(result))
    return result


def predictions_csv(result: Predictions) -> bytes:
    """Return the predictions as a CSV file in UTF-8, in which a spreadsheet finds no formula."""
    frame, content = result.to_dataframe(), io.BytesIO()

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


def _predict_samples(
    model: Predictor, inputs: Sequence[NewSamples], device: torch.device, on_progress: Callable[[float], None]
) -> Predictions:
    """Run the model over all the inputs in turn. `on_progress` gets the share of the samples that is done."""
    values = max(math.prod(model.input_shape), math.prod(model.interface.shape.input_shape))
    size = min(max(_MOST_VALUES // values, 1), _MOST_SAMPLES)
    total, done, outputs = sum(len(each.places) for each in inputs), 0, []
    model.to(device)
    with reproducible(device, torch.get_num_threads()), torch.no_grad():
        for samples in inputs:
            for start in range(0, len(samples.places), size):
                outputs.append(_run(model, samples, slice(start, start + size), device))
                done += len(outputs[-1])
                on_progress(done / total)
    rows, is_several = torch.cat(outputs), len(inputs) > 1
    notices = [f"{each.source}: {text}" if is_several else text for each in inputs for text in each.notices]
    if not model.class_names:
        return Predictions(as_decimals(rows.squeeze(1).numpy()), None, None, _places(inputs), notices)
    shares = probabilities(rows, model.interface)
    names = [*model.class_names, *map(str, range(len(model.class_names), shares.shape[1]))]  # of spare outputs
    labels = [names[number] for number in shares.argmax(1).tolist()]
    return Predictions(labels, shares.numpy(), names[: shares.shape[1]], _places(inputs), notices)


def as_decimals(array: np.ndarray) -> list[Any]:
    """Return an array as lists of floats with no more digits than its type has.

    >>> as_decimals(np.array([0.1], np.float32))
    [0.1]
    """
    return array.astype(str).astype(float).tolist()


def _run(model: Predictor, samples: NewSamples, part: slice, device: torch.device) -> Tensor:
    """Return one row of finite outputs for each sample of the part, on the CPU."""
    batch = apply(lambda tensor: tensor.to(device), samples.read(part))
    try:
        outputs = call(model, batch)
    except Exception as error:  # the user's model can raise anything
        raise UserError(f"the model fails on {samples.source}: {type(error).__name__}: {error}") from error
    if sum(side > 1 for side in outputs.shape[1:]) > 1 or (count(batch) > 1 and outputs.shape[:1] != (count(batch),)):
        raise UserError(
            f"for {count(batch):,} samples the model gives the shape {tuple(outputs.shape)}, which is not one row for "
            "each: call it through gene_nas.load_model"
        )
    rows = outputs.cpu().to(torch.promote_types(outputs.dtype, torch.float32)).reshape(count(batch), -1)
    is_ruled_out = rows.isneginf() & rows.isfinite().any(1, keepdim=True) & bool(model.class_names)
    if (is_faulty := ~(rows.isfinite() | is_ruled_out).all(1)).any():
        place = samples.places.iloc[part.start + int(is_faulty.nonzero()[0]), :1]
        raise UserError(
            f"{samples.source}, {place.index[0]} {place.iloc[0]}: the model's output is not a number. "
            "Fill in any NaN or infinite value there"
        )
    return rows


def _places(inputs: Sequence[NewSamples]) -> pd.DataFrame:
    """Join the inputs' places. Where there are several inputs, each sample's file is named."""
    if len(inputs) == 1:
        return inputs[0].places
    frames = [
        each.places if "file" in each.places else each.places.astype(object).assign(file=each.source) for each in inputs
    ]
    joined = pd.concat(frames, ignore_index=True)
    return joined[["file", *joined.columns.drop("file")]].astype(object).where(joined.notna(), None)
