"""`model.pt2`: a model as a `torch.export` program, which runs with torch alone."""

import inspect
import io
import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from gene_nas.gradients.samples import Samples, call, tensors
from gene_nas.models.conversion import Examples, exported_program, first_that_works, portable, require_same_outputs

_PROVENANCE = "stack_trace", "from_node", "source_fn_stack"  # of a node, which names the files that it came from


def export_program(model: nn.Module, examples: Examples, about: Mapping[str, object]) -> bytes:
    """Export a model as a `.pt2` file, which runs on a CPU.

    The loaded program is called as the model is. If the model returns a record, the program returns a dict.

    Args:
        model: Any module. A copy of it in evaluation mode is exported.
        examples: The samples on which the file is checked. They are not stored.
        about: What travels in the file as `about.json`.

    Raises:
        ExportError: `torch.export` cannot follow the model, or the file does not give the model's outputs.

    Example:
        content = export_program(model, Examples(images), {"class_names": ["cat", "dog"]})
        logits = torch.export.load(io.BytesIO(content)).module()(images)
    """
    examples = replace(examples, samples=_plain(examples.samples))
    model = portable(model)
    model.register_forward_hook(lambda _, __, outputs: _plain(outputs))

    def saved(strict: bool) -> bytes:
        batch = examples.traced_batch()
        module = _with_keywords(model, batch) if isinstance(batch, Mapping) else model
        program = exported_program(module, batch, examples.free_axes, strict)
        _remove_provenance(program)
        file = io.BytesIO()
        torch.export.save(program, file, extra_files={"about.json": json.dumps(about)})
        loaded = torch.export.load(io.BytesIO(file.getvalue())).module()
        require_same_outputs(lambda batch: tensors(call(loaded, batch)), model, examples)
        return file.getvalue()

    return first_that_works(partial(saved, strict=False), partial(saved, strict=True))


def _with_keywords(model: nn.Module, names: Iterable[str]) -> nn.Module:
    """Wrap a model in one whose signature names its inputs. `torch.export` frees no dimension within `**kwargs`."""

    class Named(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, **inputs: Any) -> Any:
            return self.model(**inputs)

    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in ("self", *names)]
    Named.forward.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return Named().eval()


def _plain(nest: Samples) -> Samples:
    """Turn records and mappings into dicts, and named tuples into tuples, so that loading needs no class of theirs."""
    if isinstance(nest, tuple | list):
        return tuple(_plain(part) for part in nest)
    if isinstance(nest, Tensor) or not tensors(nest):
        return nest
    parts = nest if isinstance(nest, Mapping) else vars(nest)
    return {key: _plain(part) for key, part in parts.items()}


def _remove_provenance(program: ExportedProgram) -> None:
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            for node in module.graph.nodes:
                for key in _PROVENANCE:
                    node.meta.pop(key, None)
