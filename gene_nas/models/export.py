"""Files that run a model without its code: a `torch.export` program, and an ONNX graph."""

import io
import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from gene_nas.errors import MissingExtraError
from gene_nas.gradients.samples import Samples, apply, call, count, take, tensors
from gene_nas.metrics import onnx_graph
from gene_nas.metrics.fast_paths import without_fast_paths
from gene_nas.metrics.onnx_graph import Flattened, first_line, portable, portable_inputs, quiet
from gene_nas.metrics.outputs import agree
from gene_nas.models.predictor import TablePredictor
from gene_nas.tasks.tables.onnx_inputs import example_rows, with_table_inputs

_TRACED_BATCH, _CHECKED_BATCHES, _LARGEST_CHECKED_BATCH = 2, (1, 3), 16
_TABLE_TOLERANCE = 1e-3
_PROVENANCE = "stack_trace", "from_node", "source_fn_stack"  # of a node, which names the files that it came from


class ExportError(Exception):
    """The model does something that the exporter cannot follow, or the exported file gives other results."""


def export_program(model: nn.Module, example: Samples, about: Mapping[str, object]) -> bytes:
    """Export a model as a `.pt2` file, which runs with torch alone, on a CPU and at any batch size.

    The loaded program is called as the model is. If the model returns a record, the program returns a dict.

    Args:
        model: Any module. A copy of it in evaluation mode is exported.
        example: A batch on which the file is checked. It is not stored.
        about: What travels in the file as `about.json`.

    Raises:
        ExportError: `torch.export` cannot follow the model, or the file does not give the model's outputs.

    Example:
        content = export_program(model, images, {"class_names": ["cat", "dog"]})
        logits = torch.export.load(io.BytesIO(content)).module()(images)
    """
    model, example = portable(model), _plain(_checked_example(example))
    model.register_forward_hook(lambda _, __, outputs: _plain(outputs))

    def saved(strict: bool) -> bytes:
        program, file = _traced(model, example, strict), io.BytesIO()
        _remove_provenance(program)
        torch.export.save(program, file, extra_files={"about.json": json.dumps(about)})
        loaded = torch.export.load(io.BytesIO(file.getvalue())).module()
        _require_same_outputs(lambda batch: tensors(call(loaded, batch)), model, example)
        return file.getvalue()

    # Plain tracing takes `len(batch)` for a constant. Strict tracing does not, but is slower and follows less Python.
    return _first_that_works(partial(saved, strict=False), partial(saved, strict=True))


def export_onnx(model: nn.Module, example: Samples, about: Mapping[str, object]) -> bytes:
    """Export a model as one self-contained ONNX file with a free batch size, checked in ONNX Runtime.

    Inputs and outputs are named by their keys in a mapping, or else `input` and `output`, numbered if there are
    several.

    Args:
        model: Any module. A copy of it in evaluation mode is exported.
        example: A batch on which the file is checked. It may hold NaN.
        about: The file's metadata. A string is stored as it is, and any other value as JSON.

    Raises:
        UserError: The extra `onnx` is not installed.
        ExportError: The model cannot be converted, or the file does not give the model's outputs.

    Example:
        content = export_onnx(model, images, {"class_names": ["cat", "dog"]})
        (logits,) = onnxruntime.InferenceSession(content).run(None, {"input": images.numpy()})
    """
    require_onnx()
    model, example = portable(model), _checked_example(example)
    flat, pair = Flattened(model, example), _traced_batch(example)

    def checked(convert: Callable[[], bytes]) -> bytes:
        graph = _annotated(convert(), about)
        session = onnx_graph.open_session(graph)

        def run(batch: Samples) -> list[Tensor]:
            return [torch.from_numpy(array) for array in session.run(None, onnx_graph.feed(session, flat, batch))]

        _require_same_outputs(run, model, example)
        return graph

    # Even if the graph is then recorded from a pass, `torch.export` shows that no branch depends on the values.
    program = _first_that_works(
        *(partial(_traced, flat, tuple(tensors(example)), strict) for strict in (False, True)),
    )
    return _first_that_works(
        partial(checked, partial(onnx_graph.exported_graph, flat, pair, program)),
        partial(checked, partial(onnx_graph.traced_graph, flat, pair, free_batch=True)),
    )


def export_table_onnx(model: TablePredictor, about: Mapping[str, object]) -> bytes:
    """Export a table's model as `export_onnx` does, with inputs that take numbers as they are and categories as text.

    The whole file is checked in ONNX Runtime, on made-up rows with every category, unknown ones and gaps.
    """
    table, (centre, spread) = model.interface.table, model.interface.target_scale
    assert table
    frame, inputs = example_rows(table)
    rows = model.encode(frame)
    network = export_onnx(model, rows, about)

    def checked() -> bytes:
        graph = with_table_inputs(network, table)
        session = onnx_graph.open_session(graph)
        for size in (*_CHECKED_BATCHES, len(rows)):
            (outputs,) = session.run(None, {name: array[:size] for name, array in inputs.items()})
            actual, expected = torch.from_numpy(outputs), model(rows[:size])
            # A regression is held to the spread of its target, beside which the mean may be vast.
            scale = max((expected - centre).abs().max().item(), spread)
            if actual.shape != expected.shape or not torch.allclose(actual, expected, 0, _TABLE_TOLERANCE * scale):
                raise ExportError(f"on a batch of {size}, the exported file does not give the model's outputs")
        return graph

    return _first_that_works(checked)


def require_onnx() -> None:
    """Raise a `UserError` if the extra `onnx` is not installed."""
    if not onnx_graph.has_onnx():
        raise MissingExtraError.of("onnx", "export to ONNX")


def _checked_example(example: Samples) -> Samples:
    """Return a batch large enough for every check, in which samples recur if there are too few."""
    size = min(max(count(example), *_CHECKED_BATCHES), _LARGEST_CHECKED_BATCH)
    return portable_inputs(take(example, torch.arange(size) % count(example)))


def _traced_batch(example: Samples) -> Samples:
    return portable_inputs(take(example, slice(_TRACED_BATCH)))


def _first_that_works(*attempts: Callable[[], Any]) -> Any:
    """Return the result of the first attempt that raises nothing. If all fail, the first one's reason is given."""
    reasons = []
    for attempt in attempts:
        try:
            with quiet(), torch.no_grad(), torch.random.fork_rng([]), without_fast_paths():
                return attempt()
        except Exception as error:  # tracing someone's code can raise anything
            reasons.append(str(error) if isinstance(error, ExportError) else first_line(error))
    raise ExportError(reasons[0])


def _traced(model: nn.Module, example: Samples, strict: bool) -> ExportedProgram:
    pair, shapes, batch = _traced_batch(example), torch.export.ShapesCollection(), torch.export.Dim(onnx_graph.BATCH)
    for tensor in tensors(pair):
        shapes[tensor] = {0: batch}
    args, kwargs = call(lambda *args, **kwargs: (args, kwargs), pair)
    program = torch.export.export(model, args, kwargs, dynamic_shapes=shapes, strict=strict)  # type: ignore[arg-type]
    program.example_inputs = apply(torch.zeros_like, (args, kwargs))  # they are saved, and the user's data is private
    return program


def _require_same_outputs(run: Callable[[Samples], list[Tensor]], model: nn.Module, example: Samples) -> None:
    for size in sorted({*_CHECKED_BATCHES, count(example)}):
        batch = take(example, slice(-size, None))
        actual, expected = run(portable_inputs(batch)), tensors(call(model, portable_inputs(batch)))
        # An exported `squeeze()` is fixed to the dimensions that it removed from the traced batch.
        same = (agree(a.squeeze(), e.squeeze()) for a, e in zip(actual, expected, strict=True))
        if not all(same):
            raise ExportError(f"on a batch of {size}, the exported file does not give the model's outputs")


def _plain(nest: Samples) -> Samples:
    """Turn records and mappings into dicts, and named tuples into tuples, so that loading needs no class of theirs."""
    if isinstance(nest, tuple | list):
        return tuple(_plain(part) for part in nest)
    if isinstance(nest, Tensor) or not tensors(nest):
        return nest
    return {key: _plain(part) for key, part in (nest if isinstance(nest, Mapping) else vars(nest)).items()}


def _remove_provenance(program: ExportedProgram) -> None:
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            for node in module.graph.nodes:
                for key in _PROVENANCE:
                    node.meta.pop(key, None)


def _annotated(graph: bytes, about: Mapping[str, object]) -> bytes:
    """Replace the exporter's notes, which hold stack traces, with `about`."""
    import onnx

    model = onnx.load_from_string(graph)
    _remove_notes(model)
    metadata = {key: value if isinstance(value, str) else json.dumps(value) for key, value in about.items()}
    onnx.helper.set_model_props(model, metadata)
    return model.SerializeToString()


def _remove_notes(message: Any) -> None:
    for field, value in message.ListFields():
        if field.name in ("doc_string", "metadata_props"):
            message.ClearField(field.name)
        elif field.message_type is not None:
            for part in [value] if hasattr(value, "ListFields") else value:
                _remove_notes(part)
