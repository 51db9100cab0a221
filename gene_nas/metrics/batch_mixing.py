"""Models whose output for a sample depends on the rest of its batch, as under BatchNorm with no running statistics.

A user's new samples may come alone or in any company, so such a model is judged and run one sample at a time.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from gene_nas.errors import UserError
from gene_nas.gradients.isolation import restoring_generators
from gene_nas.gradients.samples import Samples, apply, count, refilled, take, tensors
from gene_nas.metrics.fast_paths import without_fast_paths
from gene_nas.metrics.outputs import agree, predictions
from gene_nas.tasks.task import reference_tensor, try_model

EXPLANATION = (
    "the model's output for a sample depends on the other samples of its batch, as under BatchNorm with "
    "track_running_stats=False, or an LSTM or attention without batch_first=True"
)
_MOST_SAMPLES = 16  # of the batch on which a model is tried


def with_outputs(model: nn.Module, chunks: Iterable[tuple[Any, Any]]) -> Iterator[tuple[Any, Any, Any]]:
    """Yield each chunk's inputs and targets, with the outputs that its samples get whatever their company."""
    run = partial(try_model, model)
    for number, (inputs, targets) in enumerate(chunks):
        if number == 0 and mixes_batch(model, inputs):
            run = partial(one_at_a_time, run)
        yield inputs, targets, run(inputs)


def mixes_batch(model: nn.Module, inputs: Samples) -> bool:
    """Say whether a model in evaluation mode gives a sample another output in this batch than alone.

    >>> mixes_batch(nn.Softmax(dim=0), torch.randn(4, 3)), mixes_batch(nn.Softmax(dim=1), torch.randn(4, 3))
    (True, False)
    """
    with restoring_generators(reference_tensor(model).device), without_fast_paths():
        try:
            return _differs_alone(model, inputs)
        except Exception:  # the inputs or the outputs have no row for each sample, as in a batch of graphs
            return False


def _differs_alone(model: nn.Module, inputs: Samples) -> bool:
    stride = math.ceil(count(inputs) / _MOST_SAMPLES)
    batch = take(inputs, slice(None, None, stride))
    together = _predict(model, batch)
    if count(batch) == 1 or len(together) != count(batch):
        return False
    apart = together.clone()
    for place in (0, count(batch) - 1):
        apart[place] = _predict_alone(model, batch, place)
    return not agree(apart, together)


def _predict_alone(model: nn.Module, batch: Samples, place: int) -> Tensor:
    try:
        return _predict(model, take(batch, slice(place, place + 1)))
    except Exception:  # it needs a batch of two, so the sample gets itself for company
        return _predict(model, take(batch, torch.tensor([place, place])))[0]


def _predict(model: nn.Module, batch: Samples) -> Tensor:
    return predictions(try_model(model, apply(Tensor.clone, batch)))  # a model may change its inputs


def one_at_a_time(run: Callable[[Samples], Any], batch: Samples) -> Any:
    """Return what `run` gives for a batch, with each sample's rows from a batch of that sample alone.

    Raises:
        UserError: The model fails on a single sample.

    >>> one_at_a_time(nn.Softmax(dim=0), torch.randn(2, 1)).tolist()
    [[1.0], [1.0]]
    """
    size = len(tensors(batch)[0])
    try:
        singles = [run(take(batch, slice(place, place + 1))) for place in range(size)]
    except Exception as error:  # the user's model can raise anything
        raise UserError(f"{EXPLANATION}, and it cannot predict a single sample: {error}") from error
    if size == 1:
        return singles[0]
    # Only a whole batch shows the outputs' shapes, since a model may squeeze a batch of one.
    outputs = run(batch)
    joined = []
    for whole, *rows in zip(tensors(outputs), *map(tensors, singles), strict=True):
        has_rows = whole.shape[:1] == (size,)
        joined.append(torch.stack(rows).reshape(whole.shape) if has_rows else whole)
    return refilled(outputs, joined)
