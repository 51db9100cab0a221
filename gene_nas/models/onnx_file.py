"""A trained model as one ONNX file, with its preparation in the graph or else in the metadata.

`export` writes this file, and a search times it.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gene_nas.errors import MissingExtraError, UserError
from gene_nas.models import onnx_graph
from gene_nas.models.conversion import Examples, ExportError, first_that_works, other_outputs
from gene_nas.models.new_samples import NESTED_INPUTS, input_names, made_up_batch
from gene_nas.models.onnx_decision import describe_class_number, with_class_number
from gene_nas.models.predictor import Predictor, TablePredictor
from gene_nas.storage.model_file import InputFormat, ModelRecord
from gene_nas.storage.output_file import write_output
from gene_nas.tasks.interface import Interface
from gene_nas.tasks.tables import onnx_inputs

_MADE_UP_SAMPLES = 4
_TABLE_TOLERANCE = 1e-3


@dataclass(frozen=True)
class ExportedModel:
    """An ONNX file that has been checked and written.

    Attributes:
        path: The file.
        metadata: What the file's metadata holds, such as `input`, `preparation`, `output` and `class_names`.
            docs/reference/formats.md describes it.
        tokenizer: For a model of text, the `tokenizer.json` that was written beside the file.
    """

    path: Path
    metadata: dict[str, Any]
    tokenizer: Path | None = None


@dataclass(frozen=True)
class OnnxFile:
    """The bytes of an ONNX file, its metadata, and the inputs of one made-up sample that it takes."""

    content: bytes
    metadata: dict[str, Any]
    sample: dict[str, np.ndarray]


def write_onnx(model: Predictor, saved: ModelRecord, path: Path) -> ExportedModel:
    """Write a model's ONNX file whole, or raise a `UserError` that says why there can be none."""
    try:
        file = onnx_file(model, saved.inputs)
    except ExportError as error:
        raise UserError(f"{saved.arch!r} cannot be exported to ONNX, and nothing was written: {error}") from error
    write_output(path, file.content)
    if saved.interface.text is None:
        return ExportedModel(path, file.metadata)
    tokenizer = path.with_suffix(".tokenizer.json")
    write_output(tokenizer, saved.interface.text.tokenizer.encode())
    return ExportedModel(path, file.metadata, tokenizer)


def onnx_file(model: Predictor, formats: Sequence[InputFormat] | None) -> OnnxFile:
    """Convert a model with its preparation, and check the result in ONNX Runtime on made-up samples.

    Args:
        model: The model, on the CPU.
        formats: Its inputs, if it takes neither images nor a table.

    Raises:
        MissingExtraError: The extra `onnx` is not installed.
        ExportError: The model cannot be converted, or the file does not give the model's outputs.
    """
    if not onnx_graph.has_onnx():
        raise MissingExtraError.of("onnx", "export to ONNX")
    interface = model.interface
    if isinstance(model, TablePredictor):
        graph, sample = first_that_works(partial(_table_graph, model))
    else:
        graph, sample = _tensor_graph(model, formats)
    if interface.decision.factors:
        graph = with_class_number(graph, interface)
    metadata = _metadata(interface, formats)
    return OnnxFile(_annotated(graph, metadata), metadata, sample)


def _tensor_graph(model: Predictor, formats: Sequence[InputFormat] | None) -> tuple[bytes, dict[str, np.ndarray]]:
    if images := model.interface.images:
        formats = [InputFormat(keyword=None, dtype="float32", shape=images.input_shape, bounds=(0, 1))]
    if not formats:
        raise ExportError(NESTED_INPUTS)
    tolerance = max(getattr(layer, "export_tolerance", 0) for layer in model.modules())
    examples = replace(Examples.of(made_up_batch(formats, _MADE_UP_SAMPLES), model.interface), tolerance=tolerance)
    return onnx_graph.convert(model, examples), onnx_graph.named_arrays(examples.batch(1))


def _table_graph(model: TablePredictor) -> tuple[bytes, dict[str, np.ndarray]]:
    """Put a table's encoding before its network, and check both on rows with every category, unknown ones and gaps."""
    table = model.interface.table
    assert table
    frame, inputs = onnx_inputs.example_rows(table)
    rows = model.encode(frame)
    examples = Examples(rows, free_batch=not model.interface.mixes_batch)
    graph = onnx_inputs.with_table_inputs(onnx_graph.convert(model, examples), table)
    session = onnx_graph.open_session(graph)
    centre, spread = model.interface.target_scale
    for size in examples.checked_sizes:
        (outputs,) = session.run(None, _first_rows(inputs, size))
        actual = torch.from_numpy(outputs)
        expected = model(rows[:size])
        # A regression is held to the spread of its target, beside which the mean may be vast.
        scale = max((expected - centre).abs().max().item(), spread)
        if actual.shape != expected.shape or not torch.allclose(actual, expected, 0, _TABLE_TOLERANCE * scale):
            raise other_outputs(size)
    return graph, _first_rows(inputs, 1)


def _first_rows(inputs: Mapping[str, np.ndarray], count: int) -> dict[str, np.ndarray]:
    return {name: array[:count] for name, array in inputs.items()}


def _metadata(interface: Interface, formats: Sequence[InputFormat] | None) -> dict[str, Any]:
    if interface.table:
        inputs = onnx_inputs.describe_inputs(interface.table, interface.batch_name)
    elif interface.images:
        inputs = {"input": f"input: {interface.describe_input()}", **interface.images.preparation()}
    elif interface.text:
        shape = f"int64 of shape ({interface.batch_name}, tokens)"
        inputs = {"input": f"input_ids: {shape}; attention_mask: {shape}", **interface.text.preparation()}
    else:
        assert formats
        shapes = [interface.describe_tensor(each.dtype, each.shape) for each in formats]
        inputs = {"input": "; ".join(map("{}: {}".format, input_names(formats), shapes))}
    outputs = {"output": interface.describe_output(), "class_names": interface.class_names, "target": interface.target}
    outputs |= describe_class_number(interface)
    return inputs | {key: value for key, value in outputs.items() if value is not None}


def _annotated(graph: bytes, metadata: Mapping[str, object]) -> bytes:
    """Replace the exporter's notes, which hold stack traces, with the metadata. What is not text becomes JSON."""
    import onnx

    model = onnx.load_from_string(graph)
    _remove_notes(model)
    texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in metadata.items()}
    onnx.helper.set_model_props(model, texts)
    return model.SerializeToString()


def _remove_notes(message: Any) -> None:
    for field, value in message.ListFields():
        if field.name in ("doc_string", "metadata_props"):
            message.ClearField(field.name)
        elif field.message_type is not None:
            parts = [value] if hasattr(value, "ListFields") else value
            for part in parts:
                _remove_notes(part)
