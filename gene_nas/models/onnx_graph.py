"""Converting a module to an ONNX graph, and running that in ONNX Runtime."""

import importlib.util
import io
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from gene_nas.gradients.samples import Samples, apply, call, refilled, tensors
from gene_nas.models.conversion import (
    BATCH,
    Examples,
    ExportError,
    exported_program,
    first_that_works,
    portable,
    require_same_outputs,
)
from search_spaces.copying import copied

_OPSET = 20  # the first with the operators on text that a table's categories need
_PACKAGES = "onnx", "onnxruntime", "onnxscript"
_FATAL_ONLY = 4  # ONNX Runtime's level of logging; its errors are also raised


def has_onnx() -> bool:
    """Say whether the extra `onnx` is installed, without importing it."""
    return all(importlib.util.find_spec(name) for name in _PACKAGES)


def convert(model: nn.Module, examples: Examples) -> bytes:
    """Convert a model to a self-contained ONNX graph that gives its outputs in ONNX Runtime.

    Inputs and outputs are named by their keys in a mapping, or else `input` and `output`, numbered if there are
    several.

    torch has two exporters. The one that records a pass is tried first: it is several times quicker, and keeps a
    recurrent layer as one operator. The one that translates a `torch.export` program knows more operations.

    Args:
        model: Any module. A copy of it in evaluation mode is converted.
        examples: The samples on which the graph is checked.

    Raises:
        ExportError: The model cannot be converted, or the graph does not give the model's outputs.

    Example:
        (logits,) = open_session(convert(model, Examples(images))).run(None, {"input": images.numpy()})
    """
    model = portable(model)
    flat = first_that_works(partial(_Flattened, model, examples.traced_batch()))

    def checked(exporter: Callable[[], bytes]) -> bytes:
        graph = exporter()
        require_same_outputs(partial(_run, open_session(graph)), model, examples)
        return graph

    recorded = partial(checked, partial(_recorded_graph, flat, examples))
    if any(getattr(layer, "is_recordable", False) for layer in model.modules()):  # it vouches for itself
        with suppress(ExportError):
            return first_that_works(recorded)
    # A recording takes every branch for fixed, so `torch.export` must show that the model has none.
    follow = partial(exported_program, flat, tuple(tensors(examples.traced_batch())), examples.free_axes)
    program = first_that_works(partial(follow, strict=False), partial(follow, strict=True))
    translated = partial(checked, partial(_translated_graph, flat, program, examples.free_batch))
    if _reads_values(flat, examples):  # in a shortcut that it leaves out for `torch.export`, and perhaps for no other
        return first_that_works(translated, recorded)
    return first_that_works(recorded, translated)


def open_session(graph: bytes) -> Any:
    """Load a graph in ONNX Runtime, to run on the CPU and on the calling thread alone."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or the import starts to send events to its makers
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.inter_op_num_threads = 1
    options.log_severity_level = _FATAL_ONLY
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def named_arrays(batch: Samples) -> dict[str, np.ndarray]:
    """Return a batch's tensors as its graph takes them."""
    return {name: tensor.numpy() for name, tensor in zip(_names(batch, "input"), tensors(batch), strict=True)}


def _run(session: Any, batch: Samples) -> list[Tensor]:
    return [torch.from_numpy(array) for array in session.run(None, named_arrays(batch))]


class _Flattened(nn.Module):
    """A model that takes and returns plain sequences of tensors, as an ONNX graph does."""

    def __init__(self, model: nn.Module, batch: Samples) -> None:
        super().__init__()
        self.model = model
        self.training = False
        self._nest = apply(lambda _: torch.empty(0), batch)
        self.input_names = _names(batch, "input")
        output_names = _names(call(model, batch), "output")
        self.output_names = [f"{name}_out" if name in self.input_names else name for name in output_names]

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(tensors(call(self.model, refilled(self._nest, inputs))))


def _reads_values(model: _Flattened, examples: Examples) -> bool:
    """Say whether a model's Python code may look at a tensor's values, which those on the device `meta` lack."""
    inputs = [tensor.to("meta") for tensor in tensors(examples.traced_batch())]
    try:
        first_that_works(lambda: copied(model).to("meta")(*inputs))
    except ExportError:
        return True
    return False


def _recorded_graph(model: _Flattened, examples: Examples) -> bytes:
    # A table's features need this operator, which ONNX has and this exporter does not know.
    torch.onnx.register_custom_op_symbolic("aten::asinh", lambda graph, x: graph.op("Asinh", x), _OPSET)
    free_axes = dict.fromkeys(model.input_names, examples.free_axes)
    if examples.free_batch:
        free_axes |= {name: {0: BATCH} for name in model.output_names}
    file = io.BytesIO()
    # The exporter switches on a log in C++, to which it prints the whole graph if it fails.
    with model.register_forward_pre_hook(lambda *_: torch._C._jit_set_onnx_log_enabled(False)):
        torch.onnx.export(
            model,
            tuple(tensors(examples.traced_batch())),
            file,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=_OPSET,
            input_names=model.input_names,
            output_names=model.output_names,
            dynamic_axes=free_axes if examples.free_axes else None,
        )
    return _with_all_inputs(file.getvalue(), examples)


def _with_all_inputs(graph: bytes, examples: Examples) -> bytes:
    """Put back the inputs that the model does not read. A recording drops them, and a runtime would refuse them."""
    import onnx

    model = onnx.load_from_string(graph)
    del model.graph.input[:]
    for name, array in named_arrays(examples.batch(1)).items():
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        shape = [examples.free_axes.get(axis, size) for axis, size in enumerate(array.shape)]
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, kind, shape))
    return model.SerializeToString()


def _translated_graph(model: _Flattened, program: ExportedProgram, free_batch: bool) -> bytes:
    converted = torch.onnx.export(
        program,
        dynamo=True,
        verbose=False,
        opset_version=_OPSET,
        input_names=model.input_names,
        output_names=model.output_names,
    )
    assert converted is not None
    if free_batch:
        converted.rename_axes({converted.model.graph.inputs[0].shape[0].value: BATCH})  # type: ignore
    return converted.model_proto.SerializeToString()


def _names(nest: Samples, default: str) -> list[str]:
    if isinstance(nest, Mapping):
        return [name for key, part in nest.items() for name in _names(part, str(key))]
    count = len(tensors(nest))
    if count == 1:
        return [default]
    return [f"{default}_{number}" for number in range(count)]
