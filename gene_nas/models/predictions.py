"""What a model predicted, and the CSV file of it."""

import csv
import io
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from gene_nas.errors import UserError
from gene_nas.models.new_arrays import split_name
from gene_nas.models.new_samples import is_path
from gene_nas.storage.output_file import output_path, require_no_other_table
from gene_nas.storage.spreadsheet import as_text
from gene_nas.tasks.classes import Label
from gene_nas.tasks.interface import Interface
from gene_nas.tasks.tables.reading import has_columns

_ROWS_AT_A_TIME = 10_000  # of the CSV file


@dataclass(frozen=True, eq=False)
class Predictions:
    """What a model predicts for some samples, in the order in which they were given.

    Attributes:
        predictions: Each sample's label, or its number in the target's own units. A label has the type that it had in
            training, which is text if it came from a text file. A model of several numbers has a list for each sample.
        probabilities: An array with a row for each sample and a column for each of `class_names`; None for numbers.
        class_names: The labels that the model knows; None for numbers.
        samples: A data frame that says which sample each is: its `file`, its `line` in a text file or its `row` from
            1, and a table's identifiers.
        notices: Sentences on what was not as in training, such as unknown categories.
    """

    predictions: list[Any]
    probabilities: np.ndarray | None
    class_names: list[Label] | None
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

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as plain values for JSON, with `samples` as a list for each column."""
        return {
            "predictions": self.predictions,
            "class_names": self.class_names,
            "probabilities": None if self.probabilities is None else as_decimals(self.probabilities),
            "samples": self.samples.to_dict("list"),
            "notices": self.notices,
        }

    def to_csv(self) -> bytes:
        """Return the data frame as a CSV file in UTF-8, in which a spreadsheet finds no formula."""
        frame = self.to_dataframe()
        content = io.BytesIO()

        def write(line: str) -> None:
            """End a line with a line feed alone. If the writer were told to, it would not quote a carriage return."""
            content.write(f"{line[:-2]}\n".encode(errors="backslashreplace"))  # a file's name can be any bytes

        writer = csv.writer(SimpleNamespace(write=write))
        writer.writerow(map(as_text, frame.columns))
        for start in range(0, len(frame), _ROWS_AT_A_TIME):
            rows = frame.iloc[start : start + _ROWS_AT_A_TIME]
            columns = [_cell_texts(cells.to_numpy()) for _, cells in rows.items()]
            writer.writerows(zip(*columns, strict=True))
        return content.getvalue()


def _cell_texts(cells: np.ndarray) -> Iterable[Any]:
    if cells.dtype == object:
        return map(as_text, cells)
    return cells.astype(str)


def as_decimals(array: np.ndarray) -> list[Any]:
    """Return an array as lists of floats with no more digits than its type has.

    >>> as_decimals(np.array([0.1], np.float32))
    [0.1]
    """
    return array.astype(str).astype(float).tolist()


def predictions_path(out: str | os.PathLike[str], inputs: Sequence[Any], interface: Interface) -> Path:
    """Return `out` as a path, having checked that it is new, or holds earlier predictions and is no input."""
    path = output_path(out, ".csv", [split_name(each)[0] for each in inputs if is_path(each)])
    if path.is_file() and interface.table and has_columns(path, interface.table.columns):
        raise UserError(f"{path} is a table of your data, and would be overwritten: give another `out`")
    require_no_other_table(path, _is_header, "predictions")
    return path


def _is_header(names: Sequence[str]) -> bool:
    """Say whether these are the columns of `Predictions.to_dataframe`."""
    ends_as_predictions = re.fullmatch(r"prediction(_\d+)?|probability_.*", names[-1], re.DOTALL)
    return names[0] in ("file", "line", "row") and bool(ends_as_predictions)
