"""`model.pt2`: a classifier that runs with torch alone."""

import io
import json

import torch

from gene_nas.training.classifier import Classifier

_TRACED_BATCH, _CHECKED_BATCHES = 2, (1, 3)


class ExportError(Exception):
    """The network does something that `torch.export` cannot follow."""


def export(classifier: Classifier, about: dict[str, object]) -> bytes:
    """For any batch size. `about` travels in the file as `about.json`.

    Plain tracing takes `len(batch)` for a constant. Strict tracing does not, but is slower and follows less Python.
    """
    for strict in (False, True):
        try:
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
