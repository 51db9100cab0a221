"""Running a trained model on new samples, a few at a time."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from gene_nas.devices import reproducible
from gene_nas.errors import UserError
from gene_nas.gradients.samples import apply, call, count
from gene_nas.metrics.validation import probabilities
from gene_nas.models.loading import LoadedModel
from gene_nas.models.new_samples import NewSamples, open_samples
from gene_nas.models.new_texts import open_texts
from gene_nas.models.predictions import Predictions, as_decimals
from gene_nas.models.predictor import Predictor

_MOST_SAMPLES = 256  # of a batch
_MOST_TEXTS = 16  # of a batch, which is padded to its longest
_MOST_VALUES = 2**18  # of a batch


def predict_inputs(
    loaded: LoadedModel, given: Sequence[Any], device: torch.device, on_progress: Callable[[float], None] | None
) -> Predictions:
    """Run the model over all the inputs in turn. `on_progress` gets the share of the samples that is done."""
    text = loaded.saved.interface.text
    inputs = open_texts(given, text) if text else [open_samples(each, loaded.saved) for each in given]
    model = loaded.model.to(device)
    size = _batch_size(model)
    total = sum(len(each.places) for each in inputs)
    done = 0
    outputs = []
    with reproducible(device, torch.get_num_threads()), torch.no_grad():
        for samples in inputs:
            for start in range(0, len(samples.places), size):
                outputs.append(_run(model, samples, slice(start, start + size), device))
                done += len(outputs[-1])
                if on_progress:
                    on_progress(done / total)
    return _as_predictions(torch.cat(outputs), model, inputs)


def _batch_size(model: Predictor) -> int:
    if model.interface.text:
        return _MOST_TEXTS
    values = max(math.prod(model.input_shape), math.prod(model.interface.shape.input_shape))
    return min(max(_MOST_VALUES // values, 1), _MOST_SAMPLES)


def _run(model: Predictor, samples: NewSamples, part: slice, device: torch.device) -> Tensor:
    """Return one row of finite outputs for each sample of the part, on the CPU."""
    batch = apply(lambda tensor: tensor.to(device), samples.read(part))
    try:
        outputs = call(model, batch)
    except Exception as error:  # the user's model can raise anything
        raise UserError(f"the model fails on {samples.source}: {type(error).__name__}: {error}") from error
    if sum(side > 1 for side in outputs.shape[1:]) > 1 or (count(batch) > 1 and outputs.shape[:1] != (count(batch),)):
        raise UserError(
            f"for {count(batch):,} samples the model gives the shape {tuple(outputs.shape)}, which is not one row for "
            "each: call it through gene_nas.load_model"
        )
    rows = outputs.cpu().to(torch.promote_types(outputs.dtype, torch.float32)).reshape(count(batch), -1)
    is_ruled_out = rows.isneginf() & rows.isfinite().any(1, keepdim=True) & bool(model.class_names)
    if (is_faulty := ~(rows.isfinite() | is_ruled_out).all(1)).any():
        place = samples.places.iloc[part.start + int(is_faulty.nonzero()[0]), :1]
        raise UserError(
            f"{samples.source}, {place.index[0]} {place.iloc[0]}: the model's output is not a number. "
            "Fill in any NaN or infinite value there"
        )
    return rows


def _as_predictions(rows: Tensor, model: Predictor, inputs: Sequence[NewSamples]) -> Predictions:
    if not model.class_names:
        return Predictions(as_decimals(rows.squeeze(1).numpy()), None, None, _places(inputs), _notices(inputs))
    shares = probabilities(rows, model.interface)
    spare_outputs = map(str, range(len(model.class_names), shares.shape[1]))
    names = [*model.class_names, *spare_outputs][: shares.shape[1]]
    labels = [names[number] for number in model.classify(rows).tolist()]
    return Predictions(labels, shares.numpy(), names, _places(inputs), _notices(inputs))


def _notices(inputs: Sequence[NewSamples]) -> list[str]:
    """Join the inputs' notices. Where there are several inputs, each notice names its own."""
    if len(inputs) == 1:
        return inputs[0].notices
    return [f"{each.source}: {text}" for each in inputs for text in each.notices]


def _places(inputs: Sequence[NewSamples]) -> pd.DataFrame:
    """Join the inputs' places. Where there are several inputs, each sample's file is named."""
    if len(inputs) == 1:
        return inputs[0].places
    frames = [
        each.places if "file" in each.places else each.places.astype(object).assign(file=each.source) for each in inputs
    ]
    joined = pd.concat(frames, ignore_index=True)
    return joined[["file", *joined.columns.drop("file")]].astype(object).where(joined.notna(), None)
