"""A trained model as one ONNX file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from gene_nas.api.load import load_unchanged
from gene_nas.api.train import TrainingResult
from gene_nas.errors import UserError
from gene_nas.gradients.samples import Samples
from gene_nas.models.export import ExportError, export_onnx, export_table_onnx, require_onnx
from gene_nas.models.new_samples import as_batch, input_names, require_formats
from gene_nas.models.predictor import TablePredictor
from gene_nas.planning.spaces import PathLike, SpaceLike
from gene_nas.storage.model_file import InputFormat, ModelRecord
from gene_nas.storage.output_file import output_path, write_output
from gene_nas.tasks.interface import Interface
from gene_nas.tasks.seeding import seeded
from gene_nas.tasks.tables.onnx_inputs import describe_inputs

_CHECKED_SAMPLES = 8


@dataclass(frozen=True)
class ExportedModel:
    """An ONNX file that has been checked and written.

    Attributes:
        path: The file.
        metadata: What the file's metadata holds, such as `input`, `output` and `class_names`.
            docs/reference/formats.md lists it.
    """

    path: Path
    metadata: dict[str, Any]


def export_model(
    trained: TrainingResult | PathLike, out: PathLike = "model.onnx", *, space: SpaceLike | None = None
) -> ExportedModel:
    """Write a trained model, with its preprocessing, as one ONNX file that takes any batch size.

    Before anything is written, ONNX Runtime must give the model's own outputs on made-up samples, at three batch
    sizes. The training data is not needed. The extra `onnx` is.

    Args:
        trained: What `train_model` returned, its folder, or the `model.safetensors` in it.
        out: The file, which is replaced whole or not at all.
        space: For a model of your own that is given by its path, the space that holds it, as for `load_model`.

    Returns:
        The file's path and its metadata, which says what it takes and gives.

    Raises:
        ValueError: If the model cannot be loaded or converted, or the converted one gives other outputs.

    >>> export_model("trained", "model.onnx").metadata["class_names"]  # doctest: +SKIP
    ['cat', 'dog']
    """
    require_onnx()
    file = output_path(out, ".onnx", [Path(getattr(trained, "path", trained)).expanduser()])  # type: ignore[arg-type]
    model, saved = load_unchanged(trained, space)
    metadata = _metadata(saved)
    try:
        if isinstance(model, TablePredictor):
            content = export_table_onnx(model, metadata)
        else:
            content = export_onnx(model, _example(saved), metadata)
    except ExportError as error:
        raise UserError(f"{saved.arch!r} cannot be exported to ONNX, and nothing was written: {error}") from error
    write_output(file, content)
    return ExportedModel(file, metadata)


def _metadata(saved: ModelRecord) -> dict[str, Any]:
    interface = saved.interface
    if interface.table:
        inputs = describe_inputs(interface.table)
    elif interface.images:
        inputs = {"input": f"input: {interface.describe_input()}"}
    else:
        formats = require_formats(saved.inputs)
        shapes = (f"{each.dtype} of shape ({', '.join(map(str, ('batch', *each.shape)))})" for each in formats)
        inputs = {"input": "; ".join(map("{}: {}".format, input_names(formats), shapes))}
    about = {"output": describe_output(interface), "class_names": interface.class_names, "target": interface.target}
    return inputs | {key: value for key, value in about.items() if value is not None}


def describe_output(interface: Interface) -> str:
    """Say what a trained model gives for each sample, in all its forms."""
    if interface.target and not interface.class_names:
        return f"{interface.target}, in its own units"
    if not interface.class_names:
        return "the predicted numbers"
    if interface.shape.outputs == 1:
        return f"the {'probability' if interface.gives == 'probability' else 'logit'} of the second class"
    return "a logit for each class"


def _example(saved: ModelRecord) -> Samples:
    with seeded(0):
        if images := saved.interface.images:
            return torch.rand(_CHECKED_SAMPLES, *images.input_shape)
        formats = require_formats(saved.inputs)
        return as_batch([_noise(each) for each in formats], formats)


def _noise(wanted: InputFormat) -> torch.Tensor:
    low, high = wanted.bounds
    values = low + (high - low) * torch.rand(_CHECKED_SAMPLES, *wanted.shape, dtype=torch.float64)
    return values if getattr(torch, wanted.dtype).is_floating_point else values.round()
