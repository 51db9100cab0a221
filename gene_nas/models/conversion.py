"""What the exports to `torch.export` and to ONNX share: a model made ready, followed, and checked against the file."""

import io
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from gene_nas.gradients.samples import Samples, apply, call, count, take, tensors
from gene_nas.metrics.fast_paths import without_fast_paths
from gene_nas.metrics.outputs import agree
from gene_nas.tasks.interface import Interface
from search_spaces.copying import copied

BATCH = "batch"  # the name of the free dimension
TOKENS = "tokens"

_TRACED_BATCH = 2  # a dimension of one is taken for fixed
_CHECKED_BATCHES = (1, 3)

Result = TypeVar("Result")


class ExportError(Exception):
    """The model does something that the exporter cannot follow, or the exported file gives other results."""


@dataclass(frozen=True)
class Examples:
    """The samples on which a model is converted and checked.

    Attributes:
        samples: A batch of any size. It may hold NaN.
        free_batch: Whether the file takes any batch size. Otherwise it takes one sample.
        free_length: Whether the inputs are tokens and their mask, of any length.
        tolerance: By which share of the largest output the file may be off, if by more than rounding.
    """

    samples: Samples
    free_batch: bool = True
    free_length: bool = False
    tolerance: float = 0

    @classmethod
    def of(cls, samples: Samples, interface: Interface) -> "Examples":
        """Return the samples of a model with this interface."""
        return cls(samples, free_batch=not interface.mixes_batch, free_length=interface.text is not None)

    @property
    def free_axes(self) -> dict[int, str]:
        """The names of the inputs' dimensions that may have any size."""
        axes = {0: BATCH} if self.free_batch else {}
        return axes | {1: TOKENS} if self.free_length else axes

    def checked_batches(self) -> Iterator[Samples]:
        """Yield the batches on which the file must give the model's outputs."""
        yield from map(self.batch, self.checked_sizes)
        if self.free_length:
            shorter = apply(lambda tensor: tensor[:, 1:].contiguous(), self.batch(self.checked_sizes[-1]))
            tensors(shorter)[-1][0, 1:] = 0  # all but one of the first sample's tokens are padding
            yield shorter

    @property
    def checked_sizes(self) -> list[int]:
        """The batch sizes at which the file must give the model's outputs."""
        if not self.free_batch:
            return [1]
        return sorted({*_CHECKED_BATCHES, count(self.samples)})

    def batch(self, size: int) -> Samples:
        """Return a new batch on the CPU, in the default memory layout. Samples recur if there are too few."""
        batch = take(self.samples, torch.arange(size) % count(self.samples))
        return apply(lambda tensor: tensor.detach().cpu().clone(memory_format=torch.contiguous_format), batch)

    def traced_batch(self) -> Samples:
        """Return the batch on which an exporter follows the model."""
        return self.batch(_TRACED_BATCH if self.free_batch else 1)


def portable(model: nn.Module) -> nn.Module:
    """Copy a model to the CPU, in evaluation mode and in the default memory layout, which the file formats expect."""
    twin = copied(model).cpu().eval()
    for tensor in (*twin.parameters(), *twin.buffers()):
        if tensor.layout == torch.strided and not nn.parameter.is_lazy(tensor):
            tensor.data = tensor.data.clone(memory_format=torch.contiguous_format)
    return twin


def exported_program(model: nn.Module, batch: Samples, free_axes: Mapping[int, str], strict: bool) -> ExportedProgram:
    """Follow a model with `torch.export`, which fails if it branches on its values or on a free batch size.

    Plain tracing takes `len(batch)` for a constant. Strict tracing does not, but is slower and follows less Python.
    """
    shapes = torch.export.ShapesCollection()
    # The model itself says how many tokens it can take.
    sizes = {
        axis: torch.export.Dim(name) if axis == 0 else torch.export.Dim.DYNAMIC for axis, name in free_axes.items()
    }
    for tensor in tensors(batch) if sizes else ():
        shapes[tensor] = sizes
    args, kwargs = call(lambda *args, **kwargs: (args, kwargs), batch)
    program = torch.export.export(model, args, kwargs, dynamic_shapes=shapes, strict=strict)  # type: ignore[arg-type]
    program.example_inputs = apply(torch.zeros_like, (args, kwargs))  # they are saved, and the user's data is private
    return program


def require_same_outputs(run: Callable[[Samples], list[Tensor]], model: nn.Module, examples: Examples) -> None:
    """Raise `ExportError` unless `run`, which stands for an exported file, gives the model's outputs."""
    for batch in examples.checked_batches():
        actual = run(apply(Tensor.clone, batch))
        expected = tensors(call(model, batch))
        # An exported `squeeze()` is fixed to the dimensions that it removed from the traced batch.
        if not all(agree(a.squeeze(), e.squeeze(), examples.tolerance) for a, e in zip(actual, expected, strict=True)):
            raise other_outputs(count(batch))


def other_outputs(size: int) -> ExportError:
    """Return the error for a file that failed its check on a batch of this size."""
    return ExportError(f"on a batch of {size}, the exported file does not give the model's outputs")


def first_that_works(*attempts: Callable[[], Result]) -> Result:
    """Return the result of the first attempt that raises nothing. If all fail, `ExportError` has the first's reason."""
    reasons = []
    for attempt in attempts:
        try:
            with _quiet(), torch.no_grad(), torch.random.fork_rng([]), without_fast_paths():
                return attempt()
        except ExportError as error:
            reasons.append(str(error))
        except Exception as error:  # tracing someone's code can raise anything
            reasons.append(_first_line(error))
    raise ExportError(reasons[0])


def _first_line(error: BaseException) -> str:
    """Describe in one line the error at the root of a failed conversion."""
    while error.__cause__ is not None:
        error = error.__cause__
    line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {line}"


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence a conversion. One that fails prints its graph and pages of advice, though the next may succeed."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
