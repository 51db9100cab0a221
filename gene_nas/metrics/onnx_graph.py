"""Converting a model to ONNX and running it, for the measurement of latency and for export."""

import importlib.util
import io
import logging
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any

import torch
from torch import Tensor, nn

from gene_nas.gradients.samples import Samples, apply, call, refilled, tensors
from gene_nas.metrics.fast_paths import without_fast_paths
from search_spaces.copying import copied

BATCH = "batch"  # the name of the free dimension

_OPSET = 18
_PACKAGES = "onnx", "onnxruntime", "onnxscript"
_FATAL_ONLY = 4  # ONNX Runtime's level of logging; its errors are also raised


def has_onnx() -> bool:
    """Say whether the extra `onnx` is installed, without importing it."""
    return all(importlib.util.find_spec(name) for name in _PACKAGES)


def portable(model: nn.Module) -> nn.Module:
    """Copy a model to the CPU, in evaluation mode and in the default memory layout, which the file formats expect."""
    twin = copied(model).cpu().eval()
    for tensor in (*twin.parameters(), *twin.buffers()):
        if tensor.layout == torch.strided and not nn.parameter.is_lazy(tensor):
            tensor.data = tensor.data.clone(memory_format=torch.contiguous_format)
    return twin


def portable_inputs(inputs: Samples) -> Samples:
    """Copy a batch to the CPU, in the default memory layout."""
    return apply(lambda tensor: tensor.detach().cpu().clone(memory_format=torch.contiguous_format), inputs)


class Flattened(nn.Module):
    """A model that takes and returns plain sequences of tensors, as an ONNX graph does.

    The tensors are named by their keys in a mapping, or else `input` and `output`, numbered if there are several.
    """

    def __init__(self, model: nn.Module, example: Samples) -> None:
        super().__init__()
        self.model, self.training = model, False
        self._nest = apply(lambda _: torch.empty(0), example)
        with torch.no_grad():
            outputs = call(model, portable_inputs(example))
        self.input_names = _names(example, "input")
        self.output_names = [name + "_out" if name in self.input_names else name for name in _names(outputs, "output")]

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(tensors(call(self.model, refilled(self._nest, inputs))))


def traced_graph(model: Flattened, example: Samples, *, free_batch: bool = False) -> bytes:
    """Convert by recording one pass. This is quick, but it takes a branch on the example's values for fixed."""
    file = io.BytesIO()
    # The exporter switches on a log in C++, to which it prints the whole graph if it fails.
    silencer = model.register_forward_pre_hook(lambda *_: torch._C._jit_set_onnx_log_enabled(False))
    with silencer, quiet(), without_fast_paths():
        torch.onnx.export(
            model,
            tuple(tensors(example)),
            file,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=_OPSET,
            input_names=model.input_names,
            output_names=model.output_names,
            dynamic_axes={name: {0: BATCH} for name in model.input_names} if free_batch else None,
        )
    return file.getvalue()


def exported_graph(model: Flattened, example: Samples, program: torch.export.ExportedProgram | None = None) -> bytes:
    """Convert through `torch.export`, which takes seconds and knows more operations.

    The batch size is that of the example, unless `program` is an export of the model in which it is free.
    """
    with quiet():
        converted = torch.onnx.export(
            model if program is None else program,
            tuple(tensors(example)),
            dynamo=True,
            verbose=False,
            opset_version=_OPSET,
            input_names=model.input_names,
            output_names=model.output_names,
        )
        assert converted is not None
        if program is not None:
            converted.rename_axes({converted.model.graph.inputs[0].shape[0].value: BATCH})  # type: ignore
        return converted.model_proto.SerializeToString()


def open_session(graph: bytes) -> Any:
    """Load a graph in ONNX Runtime, to run on the calling thread alone."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or the import starts to send events to its makers
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = _FATAL_ONLY
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def feed(session: Any, model: Flattened, inputs: Samples) -> dict[str, Any]:
    """Name a batch's tensors for `session.run`. A graph may have dropped those that the model does not read."""
    named = dict(zip(model.input_names, tensors(inputs), strict=True))
    return {each.name: named[each.name].numpy() for each in session.get_inputs()}


def first_line(error: BaseException) -> str:
    """Describe in one line the error at the root of a failed conversion."""
    while error.__cause__ is not None:
        error = error.__cause__
    line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {line}"


@contextmanager
def quiet() -> Iterator[None]:
    """Silence a conversion. One that fails prints its graph and pages of advice, though the next may succeed."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def _names(nest: Samples, default: str) -> list[str]:
    if isinstance(nest, Mapping):
        return [name for key, part in nest.items() for name in _names(part, str(key))]
    count = len(tensors(nest))
    return [default] if count == 1 else [f"{default}_{number}" for number in range(count)]
