"""`model.pt2`: a classifier that runs with torch alone."""

import io
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr

import torch

from gene_nas.training.classifier import Classifier

_TRACED_BATCH, _CHECKED_BATCHES = 2, (1, 3)


class ExportError(Exception):
    """The network does something that `torch.export` cannot follow."""


def export(classifier: Classifier, about: dict[str, object]) -> bytes:
    """For any batch size. `about` travels in the file as `about.json`.

    Plain tracing takes `len(batch)` for a constant. Strict tracing does not, but is slower and follows less Python.
    """
    classifier.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]  # as the archive expects
    for strict in (False, True):
        try:
            with _quiet():
                program = _traced(classifier, strict)
        except Exception as error:  # tracing someone's code can raise anything
            reason = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        else:
            file = io.BytesIO()
            torch.export.save(program, file, extra_files={"about.json": json.dumps(about)})
            return file.getvalue()
    raise ExportError(reason)


@torch.no_grad()
def _traced(classifier: Classifier, strict: bool) -> torch.export.ExportedProgram:
    example, batch = torch.zeros(_TRACED_BATCH, *classifier.input_shape), torch.export.Dim("batch")
    program = torch.export.export(classifier, (example,), dynamic_shapes=({0: batch},), strict=strict)
    exported = program.module()
    for size in _CHECKED_BATCHES:
        images = torch.rand(size, *classifier.input_shape)
        torch.testing.assert_close(exported(images), classifier(images), rtol=1e-3, atol=1e-3)
    return program


@contextmanager
def _quiet() -> Iterator[None]:
    """A trace that fails prints its graph and pages of advice, though the next one may succeed."""
    logging.disable()
    try:
        with redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(logging.NOTSET)
